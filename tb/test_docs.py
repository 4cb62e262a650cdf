"""The manual's commands run as written, and all that it names exists."""

import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import openane
from bench.measure import COUNT, Target, report
from docs import generate, tables
from tb.manual import pages
from tb.manual.pages import PAGES, ROOT
from tb.manual.reader import Reader, check_names

NOT_IN_REGRESS = {
    "make regress": "it runs this test",
    "make setup": "the README's `make test` begins with it, from nothing",
    "make formal": "`make test` and `make regress` run all its tests",
    "make coverage": "the sign-off runs it beside `make regress`",
    "make bench": "its speeds hold only on an idle machine",
    "openane synth --config ulx3s": "tb/fpga/test_synthesis.py builds the same bitstream",
}
"""Nor does it repeat the tests that a page runs with `pytest`. It runs all other slow commands."""


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """A folder with no reference data beside it."""
    (tmp_path / "openane").mkdir()
    monkeypatch.chdir(tmp_path / "openane")
    monkeypatch.setattr("openane.sweeping.run.default_folder", lambda: tmp_path / "stored")


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def cases():
    """A page runs whole in `make regress` only for a slow command that no earlier page has."""
    seen = {*NOT_IN_REGRESS}
    for page in PAGES:
        examples = list(pages.examples(text_of(page)))
        if page == "README.md":
            seen |= {example.text for example in examples}
        slow = {x.text for x in examples if x.is_slow and not x.text.startswith("pytest ")} - seen
        seen |= slow
        if examples:
            yield pytest.param(page, (), id=page)
        if slow:
            yield pytest.param(page, slow, id=f"{page}-slow", marks=pytest.mark.regress)


@pytest.mark.parametrize(("page", "slow"), list(cases()))
def test_examples_run(scratch, page, slow):
    reader = Reader()
    for example in pages.examples(text_of(page)):
        try:
            if example.needs_a_board or (example.is_slow and example.text not in slow):
                check_names(example.text)
            else:
                reader.type(example)
        except Exception as error:
            error.add_note(f"{page}:{example.line}: {example.text}")
            raise


@pytest.mark.regress
def test_the_readme_from_nothing(scratch):
    """Its other commands run before `make test`, and so with only what `make sim` installs."""
    reader = Reader(installed=False)
    for example in sorted(
        pages.examples(text_of("README.md")), key=lambda x: x.text == "make test"
    ):
        assert example.text == "make test" or not list(Path().glob(".venv/*/*/*/coremltools"))
        reader.type(example)


def test_the_commands_that_example_prints_run(tmp_path, command):
    for line in openane.example(folder=tmp_path).commands:
        words = line.split()
        assert command(*words[3 if words[1] == "-m" else 1 :])[0] == 0, line


@pytest.mark.parametrize(
    "block",
    [
        "sh\nopenane disasm absent.hwx",
        "sh\nmake no-such-target",
        "sh\nfalse | cat",
        "python\nimport openane\nopenane.lode",
        "toml\ndram_latency = 1",
        "\ntrue",
    ],
)
def test_a_wrong_example_fails(scratch, block):
    (example,) = pages.examples(f"```{block}\n```\n")
    reader = Reader()
    with pytest.raises((AssertionError, AttributeError, ValueError, subprocess.CalledProcessError)):
        reader.type(example)


@pytest.mark.parametrize(
    "line",
    ["make nothing", "openane walk", "openane run --tusk", "python -m tb.absent", "pytest tb/x"],
)
def test_a_wrong_name_fails(line):
    with pytest.raises((AssertionError, subprocess.CalledProcessError)):
        check_names(line)


@pytest.mark.parametrize("page", [page for page in PAGES if page != "CHANGELOG.md"])
def test_commands_and_files_in_sentences_exist(page):
    spans = set(pages.spans(text_of(page)))
    for span in spans:
        check_names(span)
    folders = [ROOT, *ROOT.glob("*/"), *ROOT.glob("*/ane_*/"), *ROOT.glob("*/ane_*/*/")]
    files = (span for span in spans if re.fullmatch(r"[a-z_0-9/]+\.py", span))
    tests = [*ROOT.glob("tb/*/"), *ROOT.glob("tb/*/*/")]
    assert [x for x in files if not any((folder / x).exists() for folder in folders + tests)] == []


def test_no_other_page_repeats_a_result():
    """A result is told by its digits: a number with thousands, or with a fraction and a unit."""
    figure = re.compile(r"\b\d{1,3}(?:,\d{3})+\b|\b\d+\.\d+ (?:dB|GB/s|MHz|ms|s)\b")
    sizes = {"1,024", "2,048", "3,000", "4,096", "8,192"}
    results = set(figure.findall(text_of("docs/results.md"))) - sizes
    counts = Counter(x for page in PAGES for x in set(figure.findall(text_of(page))))
    assert len(results) > 30 and [x for x in results if counts[x] > 1] == []


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    assert pages.broken_links(ROOT / page) == []


def test_a_broken_link_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# The `a.b` page\n[1](#the-ab-page) [2](a.md#gone) ![3](b.png) [4](a.md)")
    assert pages.broken_links(page) == ["a.md#gone", "b.png"]


def test_the_readme_lists_every_page():
    listed = {link.partition("#")[0] for link in pages.links((ROOT / "README.md").read_text())}
    assert set(PAGES[1:]) <= listed


@pytest.mark.parametrize("page", generate.TABLES)
def test_generated_tables_are_current(page):
    assert (generate.FOLDER / page).read_text() == generate.renewed(page), "run `make docs`"


def test_each_table_that_a_command_writes_has_its_place_and_is_filled():
    sources = [*ROOT.glob("bench/*.py"), *ROOT.glob("tb/*/__main__.py")]
    calls = re.findall(r'(?:publish|report)\(\s*"(.*?)"', "".join(map(Path.read_text, sources)))
    places = re.findall(r"<!-- Written by (.*)\. -->\n\n(?:\|.*\n){3}", text_of("docs/results.md"))
    assert sorted(calls) == sorted(places)


def test_only_a_test_that_passes_publishes_its_row(tmp_path):
    shutil.copytree(ROOT / "docs", tmp_path / "docs", ignore=shutil.ignore_patterns("*.*g", "*.md"))
    page = tmp_path / "docs/results.md"
    page.write_text(old := "\n| a | 0 |\n| a b | 0 |\n| b | 0 |\n")
    (tmp_path / "test_x.py").write_text(
        "def test_a(figures): figures('a', '1')\n"
        "def test_b(figures): figures('b', '1'); assert False\n"
        "def test_c(figures): figures('c', '1')\n"
    )
    for flags, wanted in (([], old), (["--publish"], old.replace("a | 0", "a | 1"))):
        command = [sys.executable, "-m", "pytest", "-p", "tb.figures", *flags]
        environment = {"PYTHONPATH": str(ROOT)}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
        assert b"2 failed, 1 passed" in done.stdout and page.read_text() == wanted


def test_publishing_changes_one_table(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "FOLDER", tmp_path)
    page = "<!-- Written by a. -->\n\n{}\nText.\n\n<!-- Written by a: b. -->\n\n| old |\n"
    (tmp_path / "results.md").write_text(page.format("| old |\n| old |\n"))
    assert report("a", [Target("Cycles", 1234, most=1000, form=COUNT), Target("Gain", 1.5)]) == 1
    rows = "| Cycles | 1,234 | at most 1,000: **missed** |\n| Gain | 1.5 |  |\n"
    wanted = page.format("| Figure | Measured | Target |\n|---|--:|---|\n" + rows)
    assert (tmp_path / "results.md").read_text() == wanted
