"""Synthesis: blocks, targets, tools and reports."""
