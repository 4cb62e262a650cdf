"""docs/tour.md tells the truth about its trace. tb/test_docs.py follows its links to the source."""

import pytest

from docs import draw_waveform, tour
from docs.draw_waveform import PAGE, TERM, TOTAL
from tb.manual import pages
from tb.sim.test_tools import assert_layout_is_in

TEXT = PAGE.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    path = tmp_path_factory.mktemp("tour") / "tour.fst"
    assert (tour.run(path).outputs["y"].reshape(3, 4) == tour.WEIGHTS @ tour.X).all()
    assert assert_layout_is_in(path) > 0
    return draw_waveform.read(path)


def test_the_steps_come_in_their_order(trace):
    cycles = draw_waveform.steps(trace)
    writes = [cycle for cycle, valid in enumerate(trace["m_axi_wvalid"]) if valid]
    data = trace["m_axi_wdata"]
    assert len(cycles) == 12 and cycles[7] == writes[0] and data[cycles[9]] == data[writes[-1]]


def test_the_taps_are_those_of_the_table(trace):
    rows = pages.rows(TEXT)[1:]
    taps = zip(tour.X[:, 0], tour.WEIGHTS[0], draw_waveform.terms(trace), strict=True)
    seen, total = [], 0
    for x, weight, cycle in taps:
        total += x * weight
        words = (f"`{trace[name][cycle]:x}`" for name in (TERM, TOTAL))
        seen.append([f"{x:g} x {weight:g}", *words, f"{total:g}"])
    assert rows and rows == seen[: len(rows)]
