"""`make mutate`: plants each fault in a copy of the source, and asks the benches to catch it."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from docs.tables import markdown, publish
from tb.mutation.judge import Ruling
from tb.mutation.mutants import ASSERTIONS, MUTANTS, Mutant

_ROOT = Path(__file__).parents[2]
_MOST_SECONDS = 1800
_OUTCOMES = {"caught": "Caught", "survived": "Change nothing", None: "Not as expected"}


def trial(judge: str, mutant: Mutant | None = None) -> Ruling:
    with tempfile.TemporaryDirectory() as folder:
        if mutant:
            mutant.plant(Path(folder))
        path = os.pathsep.join([folder, str(_ROOT), *sys.path])
        try:
            done = subprocess.run(
                [sys.executable, "-P", "-m", "tb.mutation.judge", judge],
                cwd=_ROOT,
                env={**os.environ, "PYTHONPATH": path, "TMPDIR": folder},
                capture_output=True,
                text=True,
                timeout=_MOST_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return Ruling("error", f"{judge} did not end in {_MOST_SECONDS} s")
    if done.returncode:
        return Ruling("error", done.stderr[-2000:])
    return Ruling(*json.loads(done.stdout))


def rule_on(mutant: Mutant, broken: set[str]) -> Ruling:
    unfit = Ruling("error", "its bench fails without it")
    rulings = (unfit if judge in broken else trial(judge, mutant) for judge in mutant.judges)
    ruling = next((r for r in rulings if r.outcome != "survived"), Ruling("survived"))
    by_another = ruling.outcome == "caught" and not ruling.detail.endswith(f" {mutant.name}")
    if by_another and mutant.name in ASSERTIONS:
        return Ruling("error", f"caught, but not by its assertion ({ruling.detail})")
    return ruling


def select(words: list[str]) -> list[Mutant]:
    def matches(mutant, word):
        return word == mutant.name or f"/{word.strip('/')}" in f"/{mutant.file}"

    for word in words:
        if not any(matches(mutant, word) for mutant in MUTANTS):
            sys.exit(f"{word!r} is neither the name of a fault nor part of the path of one")
    return [m for m in MUTANTS if not words or any(matches(m, word) for word in words)]


def main(arguments=None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="faults by name, or by file or folder, as in pe/")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 8))
    parser.add_argument("--no-control", action="store_true", help="trust that the benches pass")
    options = parser.parse_args(arguments)
    mutants, outcomes, unexpected, broken = select(options.only), defaultdict(Counter), [], set()
    # A bench that fails anyway would seem to catch everything.
    controls = [] if options.no_control else sorted({j for m in mutants for j in m.judges})
    with ThreadPoolExecutor(options.jobs) as pool:
        for judge, ruling in zip(controls, pool.map(trial, controls), strict=True):
            if ruling.outcome != "survived":
                print(f"{judge} does not pass without a fault: {ruling.detail}", flush=True)
                broken.add(judge)
        rulings = pool.map(partial(rule_on, broken=broken), mutants)
        for mutant, ruling in zip(mutants, rulings, strict=True):
            where, remark = Path(mutant.file).stem, ruling.detail or mutant.equivalent
            print(f"{ruling.outcome:<9}{where:<16} {mutant.name:<40} {remark}", flush=True)
            is_expected = ruling.outcome == ("survived" if mutant.equivalent else "caught")
            outcomes[mutant.package.name][ruling.outcome if is_expected else None] += 1
            unexpected += [] if is_expected else [mutant.name]
    rows = [
        [f"`{package}`", *(str(counts[kind]) for kind in _OUTCOMES)]
        for package, counts in sorted(outcomes.items())
    ]
    headings = ["Faults in", *_OUTCOMES.values()]
    if options.only or options.no_control:
        print(markdown(headings, rows))
    else:
        publish("`make mutate`", headings, rows)
    if unexpected:
        print("Not as expected:", *unexpected)
    return int(bool(unexpected or broken))


if __name__ == "__main__":
    sys.exit(main())
