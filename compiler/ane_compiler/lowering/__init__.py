"""From the fused graph to steps of one task each, and the places of their tensors."""
