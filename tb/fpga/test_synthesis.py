import json
import re
import sys
from pathlib import Path

import pytest
from amaranth import Fragment

from ane_arch.config import NAMED
from ane_arch.errors import ToolError
from ane_fpga.synth.blocks import BLOCKS
from ane_fpga.synth.flow import NETLIST, map_to_cells
from ane_fpga.synth.targets import TARGETS
from ane_rtl.engine import Engine


def synth(command, folder, *arguments):
    status, out, err = command("synth", *arguments, "--json", "-o", folder)
    assert status == 0, err
    return json.loads(out)


@pytest.mark.parametrize("block", ["accumulator", "lut", "control_dma", "queues"])
def test_a_core_block_has_no_latch_and_no_loop(command, tmp_path, block):
    report = synth(command, tmp_path, "--block", block, "--no-route")
    assert report["luts"] > 100 and report["ffs"] > 30 and report["fmax_mhz"] is None


def test_the_lane_takes_one_dsp_and_routes_at_100_mhz(command, tmp_path):
    report = synth(command, tmp_path, "--block", "lane")
    assert (report["dsps"], report["brams"]) == (1, 0) and report["fmax_mhz"] >= 100
    names = set(re.findall(r"\w+", (tmp_path / "design.v").read_text()))
    start, *_, end = report["critical_path"]
    assert all(re.match(r"\w+", name)[0] in names for name in (start, end))
    assert len(report["critical_path_ns"]) == len(report["critical_path"])
    assert sum(report["critical_path_ns"]) == pytest.approx(1000 / report["fmax_mhz"], rel=0.03)
    sums, rest = report["modules"]["accumulator"], report["modules"]["(top)"]
    assert sums["luts"] > 2 * 9 * 6 and (sums["dsps"], rest["dsps"]) == (0, 1)
    cells = json.loads((tmp_path / NETLIST).read_text())["modules"]["block"]["cells"].values()
    assert report["ffs"] == sum(cell["type"] == "TRELLIS_FF" for cell in cells)


@pytest.mark.regress
def test_the_system_routes_at_its_clock_and_yields_a_bitstream(command, tmp_path, figures):
    report = synth(command, tmp_path, "--config", "ulx3s")
    counts = (f"{report[kind]:,}" for kind in ("luts", "ffs", "dsps", "brams"))
    figures("The board", *counts, f"{report['fmax_mhz']:.2f}")
    assert report["fmax_mhz"] >= 50 and len(report["critical_path"]) >= 2
    assert b"Part: LFE5U-85F-6CABGA381" in Path(report["bitstream"]).read_bytes()[:64]
    cells = json.loads((tmp_path / NETLIST).read_text())["modules"]["system"]["cells"]
    for kind, part, count in (
        ("MULT18X18D", r"core0\b.*lane\d", 32),
        ("DP16KD", r"\bkmem\b", 8),
        ("DP16KD", r"\bl2\b", 32),
    ):
        assert (
            sum(c["type"] == kind and bool(re.search(part, n)) for n, c in cells.items()) == count
        )


@pytest.mark.regress
@pytest.mark.parametrize("block", [name for name in BLOCKS if name != "engine"])
def test_no_block_is_optimised_away(command, tmp_path, block):
    report = synth(command, tmp_path, "--block", block, "--no-route", "--set", "lanes=2")
    assert report["luts"] > 200 and report["ffs"] > 30
    assert block != "core" or (report["dsps"], report["brams"]) == (2, 8)


@pytest.mark.parametrize(
    ("target", "dsps", "routes"),
    [pytest.param("ice40", 2, True, marks=pytest.mark.regress), ("xilinx", 1, False)],
)
def test_other_families(command, tmp_path, target, dsps, routes):
    """One factor has 18 bits, and an iCE40's multiplier takes 16."""
    report = synth(command, tmp_path, "--block", "lane", "--target", target)
    assert report["dsps"] == dsps and report["luts"] > 100 and bool(report["fmax_mhz"]) == routes


@pytest.mark.parametrize("probe", [False, True])
def test_only_a_simulation_of_ulx3s_has_the_debug_windows(probe):
    engine = Fragment.get(Engine(NAMED["ulx3s"].updated({"lanes": 2}), probe=probe), None)
    assert ("debug" in (name for _, name, _ in engine.subfragments)) == probe


@pytest.mark.parametrize(
    "body", ["reg q; always @* if (a) q = b; assign y = q;", "wire w = a ^ y; assign y = w & b;"]
)
def test_a_latch_or_a_loop_fails(tmp_path, body):
    (tmp_path / "design.v").write_text(f"module block(input a, b, output y); {body} endmodule")
    with pytest.raises(ToolError, match=r"latch|problems in 'check -assert'"):
        map_to_cells(tmp_path, "block", TARGETS["ecp5"], lambda step: None)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--config", "m1"], "DSPs run out: 2,048 needed, 156 on the LFE5U-85F"),
        (["--config", "small"], "block RAMs run out"),
        (
            ["--block", "kmem", "--target", "ice40", "--set", "kmem_bytes=65536"],
            "block RAMs run out",
        ),
        (["--block", "nothing"], "choose from lane, accumulator"),
    ],
)
def test_what_cannot_fit_says_why(command, tmp_path, arguments, cause):
    status, _, err = command("synth", *arguments, "-o", tmp_path)
    assert status == 2 and cause in err.splitlines()[-1]


@pytest.mark.parametrize("arguments", [["--block", "lane"], ["--no-route"]])
def test_without_the_extra_it_says_what_to_install(command, tmp_path, monkeypatch, arguments):
    monkeypatch.setattr("shutil.which", lambda *name, **place: None)
    monkeypatch.setitem(sys.modules, "ane_fpga.board.system", None)
    monkeypatch.delattr("ane_fpga.board.system", raising=False)
    status, _, err = command("synth", *arguments, "-o", tmp_path)
    assert status == 2 and err.endswith("-m pip install 'openane[fpga]'\n") and "yosys" not in err
