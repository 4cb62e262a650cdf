"""The planar engine: elementwise operations and reductions."""
