import json

import pytest

from ane_arch.config import NAMED
from openane.silicon import records
from openane.silicon.recipes import Experiment
from openane.silicon.records import RECORDS, UNEXPLAINED
from tb.data import needs_data, silicon_cases

OVER_300M_MACS = ("gemm-4096", "conv-128", "conv-256")


def test_every_checksum_matches_on_golden(command):
    status, out, _ = command("silicon", "--all", "--json")
    report = json.loads(out)
    assert [case["case"] for case in report["cases"] if case["matches"]] == [
        r.name for r in RECORDS
    ]
    assert (status, report["unexplained"]) == (0, UNEXPLAINED)


@pytest.mark.parametrize(
    "record",
    [
        pytest.param(r, id=r.name, marks=[pytest.mark.regress] * (r.name in OVER_300M_MACS))
        for r in RECORDS
    ],
)
def test_checksums_match_on_the_full_size_rtl(record):
    assert record.matches(record.repeat("rtl", NAMED["m1"]))


def test_one_wrong_bit_misses(command, monkeypatch):
    score = Experiment.score

    def flipping_a_bit(experiment, outputs):
        outputs["y"].view("u2")[0, 5, 0, 7] ^= 1
        return score(experiment, outputs)

    monkeypatch.setattr(Experiment, "score", flipping_a_bit)
    status, out, _ = command("silicon", "gemm-64x256x256")
    assert status == 1 and "MISS" in out


@needs_data
def test_the_records_are_those_of_the_reference_data():
    recorded = silicon_cases("checksum")
    wanted = {n: (c["expected"]["relerr"], c["expected"]["rel_tol"]) for n, c in recorded.items()}
    assert {r.name: (r.figure, r.tolerance) for r in records.RECORDS} == {
        name: figures for name, figures in wanted.items() if name not in UNEXPLAINED
    }
    assert all(recorded[name]["status"] == "no model" for name in UNEXPLAINED.keys() & recorded)
