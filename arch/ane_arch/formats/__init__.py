"""The files that hold programs: `.hwx`, `.anec` and `.anez`."""
