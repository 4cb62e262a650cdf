"""Renews the tables of the manual that repeat what the source declares.

python -m docs.generate
"""

import ast
import inspect
from collections import defaultdict
from itertools import groupby, pairwise

from ane_arch.config import NAMED, RUN_TIME, Config
from docs.tables import FOLDER, markdown, with_table
from openane.silicon.records import BY_NAME, UNEXPLAINED
from openane.silicon.rules import RULES


def _value(name: str, value: int) -> str:
    for unit, size in (("MiB", 1 << 20), ("KiB", 1 << 10)):
        if name.endswith("_bytes") and value >= size:
            return f"{value // size} {unit}"
    return str(value).lower()


def _configurations() -> str:
    (definition,) = ast.parse(inspect.getsource(Config)).body
    meanings = {}
    for statements in pairwise(ast.iter_child_nodes(definition)):
        match statements:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                meanings[name] = " ".join(text.split())
    rows = (
        [
            f"`{name}`",
            *(_value(name, vars(config)[name]) for config in NAMED.values()),
            f"{meanings.get(name, '')}{' Needs no build.' * (name in RUN_TIME)}".strip(),
        ]
        for name in vars(Config())
    )
    return markdown(["Field", *(f"`{name}`" for name in NAMED), "Notes"], rows)


def _unexplained() -> str:
    results = defaultdict(list)
    for name, why in UNEXPLAINED.items():
        results[why].append(f"`{name}`")
    return markdown(["Result", "Why"], ([", ".join(names), why] for why, names in results.items()))


def _rules() -> str:
    rows = []
    for block, rules in groupby(RULES.values(), lambda rule: rule.block):
        rows.append([f"**{block}**", "", ""])
        for rule in rules:
            by_chip = defaultdict(list)
            for name in rule.records:
                by_chip[BY_NAME[name].chip].append(f"`{name}`")
            records = (f"{chip}: {', '.join(names)}" for chip, names in by_chip.items())
            rows.append([rule.name, rule.statement, ". ".join([f"`{rule.evidence}`", *records])])
    return markdown(["Rule", "Statement", "Evidence"], rows)


TABLES = {"configurations.md": _configurations, "numerics.md": _rules, "fidelity.md": _unexplained}


def renewed(page: str) -> str:
    return with_table(page, "`make docs`", TABLES[page]())


if __name__ == "__main__":
    for page in TABLES:
        (FOLDER / page).write_text(renewed(page), encoding="utf-8")
