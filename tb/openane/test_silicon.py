import json
import subprocess
import sys

import pytest

from ane_arch.config import NAMED
from openane.api import Program
from openane.silicon.records import (
    BY_NAME,
    CHECKSUMS,
    OPEN,
    PROBES,
    RECORDINGS,
    RECORDS,
    UNEXPLAINED,
)
from tb.data import DATA, needs_data, silicon_cases

IN_THE_MANUAL = ("gemm-64x256x256", "conv-relu-16to64", "gelu-256x4096")
LONG_ON_THE_RTL = ("gemm-4096", "conv-128", "conv-256", "gelu-2048x4096", "gelu-2048x4096-m4")
LONG_ON_THE_RTL += ("jacobi-25-steps", "stencil-32-steps")
LONG_ON_THE_RTL += tuple(record.name for record in RECORDINGS if record.slow)


def test_the_quick_records_match_on_golden_and_name_their_chips(command):
    status, out, _ = command("silicon", "--json")
    report = json.loads(out)
    matched = {case["case"]: case["chip"] for case in report["cases"] if case["matches"]}
    assert (status, matched) == (0, {r.name: r.chip for r in RECORDS if not r.slow})
    assert (report["open"], report["unexplained"]) == ([], {})


@pytest.mark.regress
def test_every_record_matches_on_golden_and_no_open_one_does(command):
    status, out, _ = command("silicon", "--all", "--json")
    report = json.loads(out)
    assert [c["case"] for c in report["cases"] if c["matches"]] == [r.name for r in RECORDS]
    assert [c["case"] for c in report["open"] if not c["matches"]] == [r.name for r in OPEN]
    assert all(0.3 < case["ours"] / case["recorded"] < 1.3 for case in report["open"])
    assert (status, report["unexplained"]) == (0, UNEXPLAINED)


@pytest.mark.parametrize(
    "record",
    [
        pytest.param(r, id=r.name, marks=[pytest.mark.regress] * (r.name in LONG_ON_THE_RTL))
        for r in RECORDS
    ],
)
def test_records_match_on_the_full_size_rtl(record, figures):
    ours = record.repeat("rtl", NAMED["m1"])
    if record.name in IN_THE_MANUAL:
        figures(f"`{record.name}`", record.chip, str(record.figure), str(ours))
    assert record.matches(ours)


def test_an_open_record_is_shown_as_open_and_fails_nothing(command):
    status, out, _ = command("silicon", "row-sum-64-m4", "add-overflow")
    (line,) = (line.split() for line in out.splitlines() if "row-sum" in line)
    assert (status, line[1], line[-1]) == (0, "M4", "open") and out.startswith("1 of 1 records")


@pytest.mark.parametrize(
    "name", ["gemm-64x256x256", "palette-groups", "add-seven-pairs", "runtime-matmul-64"]
)
def test_one_wrong_bit_misses(name, command, monkeypatch, run=Program.run):
    def flipping_a_bit(*arguments, **options):
        result = run(*arguments, **options)
        result.outputs["y"].view("u2").flat[5] ^= 1
        return result

    monkeypatch.setattr(Program, "run", flipping_a_bit)
    status, out, _ = command("silicon", name)
    assert status == 1 and "MISS" in out


def test_the_records_need_no_optional_library():
    script = "import sys, openane.silicon.records; sys.exit('onnx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@needs_data
def test_the_checksums_and_probes_are_those_of_the_reference_data():
    recorded, vectors = silicon_cases("checksum"), silicon_cases("vector")
    wanted = {n: (c["expected"]["relerr"], c["expected"]["rel_tol"]) for n, c in recorded.items()}
    assert {r.name: (r.figure, r.tolerance) for r in CHECKSUMS} == {
        name: figures for name, figures in wanted.items() if name not in UNEXPLAINED
    }
    assert all(recorded[name]["status"] == "no model" for name in UNEXPLAINED.keys() & recorded)
    for probe in PROBES:
        case = vectors[probe.name]
        assert (probe.figure, probe.chip) == (case["expected"]["hex"], case["chip"])


@needs_data
def test_the_recordings_are_those_of_the_reference_data():
    manifest = json.loads((DATA / "silicon/recordings/manifest.json").read_text())["recordings"]
    assert {case["name"] for case in manifest} == {r.name for r in (*RECORDINGS, *OPEN)}
    for case in manifest:
        record, recorded = BY_NAME[case["name"]], case["recorded"]
        assert (record.chip, record in OPEN) == (case["chip"], case["expected"] == "open")
        assert case["source"].startswith(record.source)
        assert "reference" in recorded or record.figure in recorded.values()


def test_a_figure_that_overflows_is_still_json(command):
    status, out, _ = command("silicon", "dft-1024", "--set", "integer_bits=2", "--json")
    assert status == 1 and json.loads(out)["cases"][0]["ours"] == "inf"
