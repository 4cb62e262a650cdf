"""Logic, loops, pipelines, lane arrays and AXI. Nothing here knows of descriptors."""
