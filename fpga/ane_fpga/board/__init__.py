"""The ULX3S top, its serial bridge and the host's link."""
