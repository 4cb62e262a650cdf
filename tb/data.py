"""The reference data: Apple-compiled programs, recorded results and models."""

import json
import os
from pathlib import Path

import pytest

DATA = Path(os.environ.get("OPENANE_DATA", Path(__file__).parents[2] / "shared"))
HAVE_DATA = (DATA / "programs" / "manifest.json").is_file()
needs_data = pytest.mark.skipif(
    not HAVE_DATA, reason=f"no reference data in {DATA}; set OPENANE_DATA"
)


def manifest(name="manifest.json"):
    """The programs of one set, and their vectors; none without the data."""
    return json.loads((DATA / "programs" / name).read_text()) if HAVE_DATA else []


def program_files():
    return [DATA / "programs" / entry["file"] for entry in manifest()]


def silicon_cases(kind):
    path = DATA / "silicon" / "silicon-vectors.json"
    cases = json.loads(path.read_text()) if HAVE_DATA else []
    return {case["id"]: case for case in cases if case["kind"] == kind}
