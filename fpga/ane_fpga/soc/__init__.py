"""What another design needs to use the engine."""
