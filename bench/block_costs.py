"""Each block of `ulx3s` on the ECP5 and on a cell library.

python -m bench.block_costs LIBERTY
"""

import sys
import tempfile
from pathlib import Path

from ane_arch.config import NAMED
from ane_fpga.synth import asic, flow
from ane_fpga.synth.blocks import BLOCKS
from ane_fpga.synth.targets import RESOURCES
from docs.tables import publish

_MADE_OF_OTHERS = ("core", "array", "engine")
"""Each takes many minutes in standard cells."""


def row(block: str, liberty: Path) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        fpga = flow.synthesise(block, NAMED["ulx3s"], "ecp5", Path(folder), route=False)
        chip = asic.synthesise(block, NAMED["ulx3s"], liberty, Path(folder))
    counts = (f"{n:,}" for n in (fpga.luts, fpga.ffs, fpga.dsps, fpga.brams))
    cells = (f"{chip.area_um2 / 1e6:.3f}", f"{chip.memory_bits:,}", f"{chip.period_ns:.1f}")
    return [f"`{block}`", *counts, *cells]


def main(liberty: str) -> None:
    rows = (row(block, Path(liberty)) for block in BLOCKS if block not in _MADE_OF_OTHERS)
    headings = ["Block", *RESOURCES.values(), "Cells, mm²", "Memory bits", "Period, ns"]
    publish("block_costs", headings, rows)


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
