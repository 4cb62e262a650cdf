"""Experiments that were recorded on real chips, as programs for this engine."""
