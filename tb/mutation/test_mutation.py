"""The list of faults stays true to the source, and the script tells its outcomes apart."""

from pathlib import Path

import pytest

from tb.mutation import __main__ as mutate
from tb.mutation.judge import SUITES, is_test
from tb.mutation.mutants import ASSERTIONS, MUTANTS, Mutant
from tb.rtl.benches import BENCHES


@pytest.mark.parametrize("mutant", MUTANTS, ids=lambda mutant: mutant.name)
def test_a_fault_has_exactly_one_place(mutant):
    """If the RTL has moved on, edit the fault in faults/ to follow it."""
    source = mutant.mutated()
    if mutant.file.endswith(".py"):
        compile(source, mutant.file, "exec")


def test_every_bench_has_a_fault_to_catch():
    assert {mutant.judges[0] for mutant in MUTANTS} >= set(BENCHES)
    for judge in {judge for mutant in MUTANTS for judge in mutant.judges} - {*BENCHES, *SUITES}:
        file, _, name = judge.partition("[")[0].partition("::")
        assert is_test(judge) and f"def {name}(" in (Path(__file__).parents[2] / file).read_text()
    assert len({mutant.name for mutant in MUTANTS}) == len(MUTANTS) >= 60
    assert sum(bool(mutant.equivalent) for mutant in MUTANTS) <= 0.05 * len(MUTANTS)


def test_every_assertion_has_a_fault_that_breaks_it():
    assert ASSERTIONS
    assert {mutant.name for mutant in MUTANTS if mutant.judges[0] in BENCHES} >= ASSERTIONS


def test_selecting_faults():
    assert {mutant.file for mutant in mutate.select(["queues"])} == {"ane_rtl/control/queues.py"}
    assert mutate.select([MUTANTS[3].name]) == [MUTANTS[3]]
    with pytest.raises(SystemExit, match="'queeus' is neither"):
        mutate.select(["queeus"])


@pytest.mark.parametrize(
    ("judge", "wrong", "outcome"),
    [
        ("accumulator", "a_old.value - self.term", "caught"),
        ("accumulator", "self.term + a_old.value", "survived"),
        ("accumulator", "a_old.value + self.missing", "error"),
        # A failed assertion, but in the build.
        ("programs", "__import__('numpy').testing.assert_(0)", "error"),
    ],
)
@pytest.mark.regress
def test_outcomes(monkeypatch, capsys, judge, wrong, outcome):
    mutant = Mutant("probe", "ane_rtl/ne/accumulator.py", [judge], "a_old.value + self.term", wrong)
    monkeypatch.setattr(mutate, "MUTANTS", [mutant])
    assert mutate.main(["--no-control"]) == (outcome != "caught")
    assert capsys.readouterr().out.startswith(outcome)
