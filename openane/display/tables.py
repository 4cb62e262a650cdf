"""Tables of figures, for a terminal and as CSV. Users' text stays text in both."""

import csv
import io
from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from openane.display.text import printable
from openane.io import output

CSV = (".csv", ".txt")
_ANY_WIDTH = 1000
_FORMULA_OPENINGS = ("=", "+", "-", "@")


def show(
    headings: Sequence[str], *sections: Iterable[Sequence[str]], words: Container[str]
) -> None:
    """The columns headed by `words` are set to the left. No figure is cut or folded to fit."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(Text(heading), justify="left" if heading in words else "right")
    for rows in sections:
        table.add_section()
        for row in rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=_ANY_WIDTH).print(table)


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """UTF-8, with a column for each key of any row."""
    output.check_name(path, *CSV)
    text = io.StringIO()
    columns = list(dict.fromkeys(key for row in rows for key in row))
    writer = csv.writer(text)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    output.write(path, text.getvalue().encode())


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if value is None or isinstance(value, int | float):
        return value
    text = printable(str(value))
    # A spreadsheet would run it.
    return f"'{text}" if text.lstrip().startswith(_FORMULA_OPENINGS) else text
