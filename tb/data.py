"""The reference data: Apple-compiled programs, recorded results and models."""

import os
from pathlib import Path

import pytest

DATA = Path(os.environ.get("OPENANE_DATA", Path(__file__).parents[2] / "shared"))
HAVE_DATA = (DATA / "programs" / "manifest.json").is_file()
needs_data = pytest.mark.skipif(
    not HAVE_DATA, reason=f"no reference data in {DATA}; set OPENANE_DATA"
)
