"""From the host's registers to a plan for the datapath."""
