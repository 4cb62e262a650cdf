"""Text, tables, plots and progress, for people to read."""
