"""The contract between the RTL, the golden model and the compiler: declarations, no arithmetic."""
