"""The faults in `faults/`, and planting one in a copy of its package.

Each table there is a source file, and each of its keys a fault: [text that occurs once in the file,
what replaces it]. A third string says why the fault changes nothing that can be seen; it must then
survive. `judges` must catch it, cheapest first: benches, suites of judge.py, or tests as
`FILE::NAME`.
A fault that has the name of an assertion in the RTL must be caught by that assertion.
"""

import re
import shutil
import tomllib
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path


@dataclass(frozen=True)
class Mutant:
    name: str
    file: str
    """From its package down, as in `ane_rtl/fp/wide.py`."""
    judges: list[str]
    right: str
    wrong: str
    equivalent: str = ""
    """Why no test can catch it, if none can."""

    @property
    def package(self) -> Path:
        return Path(str(files(self.file.partition("/")[0])))

    def mutated(self) -> str:
        source = (self.package.parent / self.file).read_text()
        if (places := source.count(self.right)) != 1:
            raise LookupError(f"{self.right!r} is in {places} places of {self.file}, not one")
        return source.replace(self.right, self.wrong)

    def plant(self, folder: Path) -> None:
        """With `folder` first on Python's path, the package then has this fault."""
        shutil.copytree(self.package, folder / self.package.name)
        (folder / self.file).write_text(self.mutated())


MUTANTS = [
    Mutant(name, file, faults["judges"], *change)
    for path in sorted(Path(__file__).with_name("faults").glob("*.toml"))
    for file, faults in tomllib.loads(path.read_text()).items()
    for name, change in faults.items()
    if name != "judges"
]

ASSERTIONS = {
    name
    for path in Path(str(files("ane_rtl"))).rglob("*.py")
    for name in re.findall(r'\.(?:always|stable|offer_holds)\(\s*"(\w+)"', path.read_text())
}
