"""The manual's examples, links and anchors."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", "CHANGELOG.md", *sorted(f"docs/{x.name}" for x in ROOT.glob("docs/*.md"))]

_SLOW = re.compile(r"needs the network|takes (minutes|hours)")


@dataclass(frozen=True)
class Example:
    language: str
    """`sh` for one command, or the tag of a whole block."""
    text: str
    line: int
    comment: str = ""

    @property
    def is_slow(self):
        return bool(_SLOW.search(self.comment))

    @property
    def needs_a_board(self):
        return "needs a board" in self.comment


@cache
def _tokens(text):
    return MarkdownIt().enable("table").parse(text)


def examples(text):
    """All but the blocks that are tagged `text`, which hold output or a diagram."""
    for block in (token for token in _tokens(text) if token.type == "fence"):
        first = block.map[0] + 2
        if block.info == "sh":
            for number, line in enumerate(block.content.splitlines(), first):
                command, _, comment = line.partition("  # ")
                yield Example("sh", command.strip(), number, comment)
        elif block.info != "text":
            yield Example(block.info, block.content, first)


def spans(text):
    """The code within sentences and tables."""
    parts = (part for token in _tokens(text) for part in token.children or ())
    return [part.content for part in parts if part.type == "code_inline"]


def rows(text):
    """The cells of each row of each table, as they are written."""
    lines = (line for line in text.splitlines() if line.startswith("| "))
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def anchors(text):
    """As GitHub makes them."""
    tokens = _tokens(text)
    headings = (tokens[n + 1] for n, token in enumerate(tokens) if token.type == "heading_open")
    words = ("".join(part.content for part in heading.children) for heading in headings)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in words}


def links(text):
    parts = (part for token in _tokens(text) for part in token.children or ())
    targets = (part.attrGet("href") or part.attrGet("src") for part in parts)
    return [target for target in targets if target and "://" not in target]


def broken_links(page):
    def resolves(link):
        name, _, anchor = link.partition("#")
        path = page.parent / name if name else page
        return path.exists() and (not anchor or anchor in anchors(path.read_text()))

    return [link for link in links(page.read_text()) if not resolves(link)]
