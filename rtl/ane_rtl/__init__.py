"""The engine, in Amaranth. `engine.Engine` is the top; `export` turns it into Verilog."""
