"""The importers of Core ML models and of MIL text."""
