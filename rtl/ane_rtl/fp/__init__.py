"""Floating-point formats, and their operations as pipeline stages."""
