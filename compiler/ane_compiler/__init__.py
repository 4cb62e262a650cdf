"""Models to programs: importers, one graph, passes, layers, an L2 plan, descriptors."""
