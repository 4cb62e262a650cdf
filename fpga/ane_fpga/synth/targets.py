"""The FPGA families, and how their cells count as resources."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

RESOURCES = {"luts": "LUTs", "ffs": "flip-flops", "dsps": "DSPs", "brams": "block RAMs"}
ASIC = "asic"
"""The target that is no FPGA; see asic.py."""
SEED = 1
"""Of the placer. Not every placement of the board routes and meets its clock."""


@dataclass(frozen=True)
class Target:
    device: str
    synthesis: str
    cells: Mapping[str, tuple[str, int]]
    """For a pattern of cell types: the resource, and how much of it one cell takes."""
    capacity: Mapping[str, int] = field(default_factory=dict)
    bram_bytes: int = 2048
    router: tuple[str, ...] = ()
    mapping: tuple[str, ...] = ("{synthesis} -run coarse:check",)
    """The steps of `synthesis` after the design has been read and checked."""

    def cost(self, cell_type: str) -> dict[str, int]:
        taken = (cost for pattern, cost in self.cells.items() if re.fullmatch(pattern, cell_type))
        return dict.fromkeys(RESOURCES, 0) | dict(taken)

    def shortages(self, needs: Mapping[str, int]) -> list[str]:
        return [
            f"{RESOURCES[name]} run out: {needs[name]:,} needed, {most:,} on the {self.device}"
            for name, most in self.capacity.items()
            if needs.get(name, 0) > most
        ]


TECHMAPS = ("compare.v", "add.v")
"""Beside this file. A script finds them in the folder that it runs in."""
_DSP = "-D DSP_A_MAXWIDTH=18 -D DSP_B_MAXWIDTH=18 -D DSP_A_MINWIDTH=2 -D DSP_B_MINWIDTH=2"
# A net in a full device takes about 1 ns. Told 0.3 ns, ABC builds long chains of LUTs.
_TO_LUTS = "&dch;&if,-W,1000,-C,16;&mfs"
_IN_BLOCK_RAM = "m:*unit.places.* m:*units.storage.* m:*events.line?.* m:*launches"
"""Memories with a synchronous read, most so shallow that Yosys would spend LUTs on them."""
_ECP5_MAPPING = (
    # The `coarse` steps of synth_ecp5, less `share`, which is slow and finds nothing to share.
    "tribuf -logic; deminout; opt_expr; opt_clean",
    "opt -nodffe -nosdff; fsm; opt; wreduce; peepopt; opt_clean",
    *(f"techmap -map {name}" for name in TECHMAPS),
    "opt_expr; opt_clean",
    f"techmap -map +/mul2dsp.v {_DSP} -D DSP_NAME=$__MUL18X18",
    "techmap -map +/lattice/dsp_map_18x18.v; chtype -set $mul t:$__soft_mul",
    # Only a carry is merged into a sum. A third term would take full adders, at two LUTs a bit.
    "alumacc t:$add r:B_WIDTH<=2 %i %ci2:+[A,Y]",
    # A FIFO or a queue uses no row in the cycle that writes it, so its block RAM needs no bypass.
    f'setattr -set no_rw_check 1 -set ram_style "block" {_IN_BLOCK_RAM}',
    "opt; memory -nomap; opt_clean",
    # LUT RAM takes a LUT and a half for each bit of a row, and two rows of flip-flops take one.
    'setattr -set ram_style "logic" t:$mem_v2 r:SIZE<=2 %i',
    "{synthesis} -run map_ram:map_luts",
    # A second round starts from the structure of the first one's LUTs, and saves 3% of them.
    f"abc9 -maxlut 4 -script +&scorr;&sweep;{_TO_LUTS};&st;{_TO_LUTS}",
    "clean",
    "{synthesis} -run map_cells:check",
)

TARGETS = {
    "ecp5": Target(
        "LFE5U-85F",
        # Wide LUTs would take twice the area, for some 15% more speed. -cmp2softlogic is no
        # substitute for compare.v: it maps `constant < x` to `constant <= x` (seen in Yosys 0.71).
        "synth_ecp5 -nowidelut",
        {
            "LUT4": ("luts", 1),
            "CCU2C": ("luts", 2),
            "TRELLIS_DPR16X4": ("luts", 6),
            "TRELLIS_FF": ("ffs", 1),
            "MULT18X18D": ("dsps", 1),
            "P?DPW?16KD": ("brams", 1),
        },
        {"luts": 83_640, "ffs": 83_640, "dsps": 156, "brams": 208},
        router=("nextpnr-ecp5", "--85k", "--package", "CABGA381", "--speed", "6"),
        mapping=_ECP5_MAPPING,
    ),
    "ice40": Target(
        "iCE40 UP5K",
        "synth_ice40 -dsp",
        {
            "SB_LUT4": ("luts", 1),
            "SB_DFF.*": ("ffs", 1),
            "SB_MAC16": ("dsps", 1),
            "SB_RAM40_4K.*": ("brams", 1),
        },
        {"luts": 5280, "ffs": 5280, "dsps": 8, "brams": 30},
        bram_bytes=512,
        router=("nextpnr-ice40", "--up5k", "--package", "sg48"),
    ),
    "xilinx": Target(
        "Xilinx 7 series",
        "synth_xilinx -family xc7 -noiopad",
        {
            r"LUT\d|INV|SRL.*": ("luts", 1),
            "RAM(32|64)X1D": ("luts", 2),
            "RAM(32M|64M|128X1D|256X1S)": ("luts", 4),
            "FD.E": ("ffs", 1),
            "DSP48E1": ("dsps", 1),
            "RAMB18E1": ("brams", 1),
            "RAMB36E1": ("brams", 2),
        },
    ),
}
