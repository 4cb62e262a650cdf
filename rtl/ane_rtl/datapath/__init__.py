"""Cuts a task into tiles, and joins the memories to the two engines."""
