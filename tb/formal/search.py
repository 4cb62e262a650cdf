"""Bounded searches from reset, by ABC, which finds a long trace far sooner than Z3 does."""

import json
from pathlib import Path

from ane_fpga.synth.tools import find_tool
from ane_sim.tools.toolchain import call
from tb.formal.sby import PREPARE

_TO_GATES = """
memory_map
setundef -undriven -anyseq
formalff -clk2ff -ff2anyinit
delete -output
techmap
opt -fast -keepdc
formalff -anyinit2ff
simplemap
dffunmap
aigmap
opt_clean
write_aiger -I -B -zinit -ywmap names.json proof.aig
"""


def broken(proof, names, cycles, folder):
    """Those of the assertions that a trace of at most so many cycles breaks."""
    kept = " ".join(f"c:{name} %d" for name in names)
    (folder / "proof.il").write_text(proof.rtlil)
    (folder / "gates.ys").write_text(PREPARE.format(dropped=f"t:$assert {kept}") + _TO_GATES)
    yosys = Path(find_tool("yosys"))
    call([yosys, "-qq", "-s", "gates.ys"], cwd=folder)
    outputs = json.loads((folder / "names.json").read_text())["asserts"]

    def is_broken(output):
        steps = (
            f"read proof.aig; fold; strash; &get; &cone -O {output} -R 1; &put; bmc3 -F {cycles}"
        )
        return "was asserted" in call([yosys.with_name("yosys-abc"), "-c", steps], cwd=folder)

    return {path[-1].lstrip("\\") for output, path in enumerate(outputs) if is_broken(output)}
