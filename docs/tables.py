"""The manual's tables that a command writes. Each stands behind a comment that has its name."""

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
    first, *others = (f"| {' | '.join(row)} |\n" for row in (headings, *body))
    return "".join([first, rule, *others])


def with_table(page: str, name: str, table: str) -> str:
    """The page's text, with this table in the place of that name."""
    place = rf"(<!-- Written by {re.escape(name)}\. -->\n\n)(\|.*\n)*"
    text, count = re.subn(place, lambda old: old[1] + table, (FOLDER / page).read_text("utf-8"))
    if count != 1:
        raise LookupError(f"{page} has {count} places for the table of {name}")
    return text


def publish(name: str, headings: Sequence[str], rows: Rows) -> None:
    """Prints measured figures, and puts them in results.md."""
    print(table := markdown(headings, rows), flush=True)
    (FOLDER / "results.md").write_text(with_table("results.md", name, table), "utf-8")
