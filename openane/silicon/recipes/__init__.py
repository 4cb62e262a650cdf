"""What each source ran, rebuilt: the same inputs, and a program for this engine."""
