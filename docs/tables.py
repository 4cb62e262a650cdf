"""The manual's tables that are written for it: by a command, behind a comment that has its name,
or row by row, by tests."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

FOLDER = Path(__file__).parent
Rows = Iterable[Sequence[str]]


def markdown(headings: Sequence[str], rows: Rows) -> str:
    """A column of figures is set to the right."""
    body = list(rows)
    is_words = [any(re.match(r"[^-+\d]", row[n]) for row in body) for n in range(len(headings))]
    rule = "".join("|---" if words else "|--:" for words in is_words) + "|\n"
    return "".join([_line(headings), rule, *map(_line, body)])


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |\n"


def with_table(page: str, name: str, table: str) -> str:
    """The page's text, with this table in the place of that name."""
    place = rf"(<!-- Written by {re.escape(name)}\. -->\n\n)(\|.*\n)*"
    return _replaced(page, place, table, f"the table of {name}")


def with_row(cells: Sequence[str]) -> str:
    """The text of results.md, with this row in the place of the one with the same first cell."""
    return _replaced("results.md", rf"(\n)\| {re.escape(cells[0])} \|.*\n", _line(cells), cells[0])


def _replaced(page: str, place: str, new: str, what: str) -> str:
    """The pattern's first group stays."""
    text, count = re.subn(place, lambda old: old[1] + new, (FOLDER / page).read_text("utf-8"))
    if count != 1:
        raise LookupError(f"{page} has {count} places for {what}")
    return text


def publish(name: str, headings: Sequence[str], rows: Rows) -> None:
    """Prints measured figures, and puts them in results.md."""
    print(table := markdown(headings, rows), flush=True)
    (FOLDER / "results.md").write_text(with_table("results.md", name, table), "utf-8")


def publish_row(cells: Sequence[str]) -> None:
    (FOLDER / "results.md").write_text(with_row(cells), "utf-8")
