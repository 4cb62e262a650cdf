"""Rewrites of the graph: folding, repairs, then fusion."""
