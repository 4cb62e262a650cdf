"""Each bench must fail on a bug planted in a copy of the source."""

import os
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest

from tb.rtl import benches

BUGS = [
    ("mac", "ane_rtl/ne/mac_lane.py", "exponents < _LEAST", "exponents <= _LEAST"),
    ("accumulator", "ane_rtl/ne/accumulator.py", "a_old.overflowed | self.too", "self.too"),
    ("lut", "ane_rtl/ne/interpolator.py", "p.index + ~p.descends", "p.index + 1"),
    ("post", "ane_rtl/ne/post.py", "self.index < term.high", "self.index <= term.high"),
    ("weights", "ane_rtl/ne/decoder.py", "Mux(weights.small_source, 3, 1)", "1"),
    ("planar", "ane_rtl/pe/finisher.py", "tested <= 1 << 34", "tested < 1 << 33"),
    ("control_dma", "ane_rtl/control/control_dma.py", "HEADER_WORDS - 1 + long_header", "9"),
    ("queues", "ane_rtl/control/queues.py", "eq(~slot.slot)", "eq(slot.slot)"),
    ("source_dma", "ane_rtl/memory/source_dma.py", "b_left <= to_boundary", "b_left <= 16"),
    ("results", "ane_rtl/memory/result_dma.py", "Mux(merges, held_strobes, 0)", "held_strobes"),
    ("fetcher", "ane_rtl/memory/fetcher.py", "eq(self.l2.grant)", "eq(self.l2.request)"),
    ("engine", "ane_rtl/control/tiler.py", "last, axis.padded", "last, axis.size - 1"),
    ("lane_loops", "ane_sim/lane_vector.h", "Signed(a) < Signed(b)", "a < b"),
]


def test_every_bench_has_one():
    assert {bench for bench, *_ in BUGS} == set(benches.BENCHES)


@pytest.mark.parametrize(("bench", "file", "right", "wrong"), BUGS, ids=[bug[0] for bug in BUGS])
@pytest.mark.regress
def test_the_bench_fails(tmp_path, bench, file, right, wrong):
    package = file.partition("/")[0]
    shutil.copytree(str(files(package)), tmp_path / package)
    source = (tmp_path / file).read_text()
    assert source.count(right) == 1
    (tmp_path / file).write_text(source.replace(right, wrong))
    # Failed tests, and not a failed build.
    script = f"from tb.rtl import benches; print(benches.run({bench!r}).failures)"
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    environment, root = {**os.environ, "PYTHONPATH": path}, Path(__file__).parents[2]
    failures = subprocess.check_output([sys.executable, "-c", script], cwd=root, env=environment)
    assert int(failures) > 0
