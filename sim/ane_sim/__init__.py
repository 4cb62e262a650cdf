"""Simulation of the RTL under Verilator, and the driver that talks to it."""
