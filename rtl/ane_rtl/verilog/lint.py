"""What Verilator would say of the generated Verilog, and why it does not matter."""

WAIVERS = {
    "WIDTHEXPAND": "Yosys writes each operand at its own width, and lets Verilog extend it",
    "WIDTHTRUNC": "Yosys keeps the low bits of a shift or a product by assigning it",
    "CASEINCOMPLETE": "every case has a default value, assigned ahead of it",
    "CASEOVERLAP": "cases are written in order of priority",
    "CMPCONST": "a comparison with a limit can become constant in some configurations",
    "UNSIGNED": "likewise, for a limit of zero",
    "ASCRANGE": "with `tile_requests` at 1, a FIFO has addresses of no bits",
    "UNOPTFLAT": "one field of a struct feeds another; no bit feeds itself, as synthesis checks",
}
