"""The engine on an FPGA: synthesis and its reports, the ULX3S board, and the link to it."""
