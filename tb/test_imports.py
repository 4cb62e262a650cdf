"""Each package imports only those that the architecture allows."""

import ast
from importlib.resources import files
from pathlib import Path

import pytest

ALLOWED = {
    "ane_arch": set(),
    "ane_golden": {"ane_arch"},
    "ane_rtl": {"ane_arch"},
    "ane_sim": {"ane_arch", "ane_rtl"},
    "ane_compiler": {"ane_arch", "ane_golden"},
    "ane_fpga": {"ane_arch", "ane_rtl"},
}


def imported_by(package):
    for path in Path(str(files(package))).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


@pytest.mark.parametrize("package", ALLOWED)
def test_imports(package):
    ours = {*ALLOWED, "openane", "tb", "bench"} - {package}
    assert ours.intersection(imported_by(package)) <= ALLOWED[package]
