"""From steps to descriptors and kernel streams."""
