"""The one graph that every importer builds."""
