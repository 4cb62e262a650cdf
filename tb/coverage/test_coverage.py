"""The plan stays true to the RTL, and a hole fails the report unless it is waived."""

import pytest

from ane_sim.native import build_engine
from tb.coverage import __main__ as coverage
from tb.coverage.counts import Item
from tb.coverage.instrument import bins
from tb.coverage.plan import PLAN
from tb.coverage.verilog import modules
from tb.programs.running import CONFIGS

HIT = {Item(kind, "engine", "irq"): 1 for kind in coverage.KINDS}


def test_the_plan_names_signals_that_exist():
    """In `small` as it is traced, which is built anyway. It lacks two parts."""
    source = build_engine(CONFIGS["small"], traced=True).with_name("engine.sv").read_text()
    planned = {module.block for module in modules(source) if list(bins(module))}
    assert planned == {b for b in PLAN if not b.startswith(("kernel_router", "platform"))}


@pytest.mark.parametrize(
    ("hole", "unexplained"),
    [
        (Item("toggle", "bridge", "address", 1), 0),
        (Item("toggle", "bridge", "address", 2), 1),
        (Item("line", "bridge", "fsm_state", 9, "else: if (_t1) begin"), 0),
        (Item("line", "bridge", "fsm_state", 9, "if: if (_t1) begin"), 1),
        (Item("functional", "bridge", "address"), 1),
    ],
)
def test_a_hole(hole, unexplained):
    assert coverage.report({**HIT, hole: 0}) == unexplained
    assert coverage.report({**HIT, hole: 3}) == 0
