"""The cache of tools and builds: what it fills again, and what it does not."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from ane_sim import build, cache
from ane_sim.toolchain import toolchain
from tb.rtl import benches
from tb.rtl.ne import bench_lut


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    toolchain()  # Found, or installed, before the user's cache is hidden.
    monkeypatch.setenv("OPENANE_CACHE", str(tmp_path / "cache"))


def test_it_fills_once_and_never_keeps_half_a_build():
    fills = []

    def fill(folder):
        fills.append(list(folder.iterdir()))
        (folder / "part").touch()
        time.sleep(0.05)
        if len(fills) == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.entry("thing", fill)
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: cache.entry("thing", fill), range(4)))) == 1
    assert fills == [[], []]


DAMAGE = {
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "garbled": lambda path: path.write_bytes(b"\xff\n\0" + path.read_bytes()[3:]),
    "deleted": lambda path: path.unlink(),
    "not executable": lambda path: path.chmod(0o644),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("victim", ["bin/tool", ".complete"])
def test_damage_is_mended(damage, victim):
    fills = []

    def fill(folder):
        fills.append(folder)
        (folder / "bin").mkdir()
        (folder / "bin/tool").write_text("a whole program")
        (folder / "bin/tool").chmod(0o755)

    folder = cache.entry("thing", fill)
    (folder / ".DS_Store").touch()
    assert cache.entry("thing", fill) == folder and len(fills) == 1
    DAMAGE[damage](folder / victim)
    tool = cache.entry("thing", fill) / "bin/tool"
    assert tool.read_text() == "a whole program" and os.access(tool, os.X_OK)
    assert len(fills) == (1 if (damage, victim) == ("not executable", ".complete") else 2)


def test_a_run_that_waits_says_for_what(capsys):
    filling, said = threading.Event(), []

    def fill(folder):
        filling.set()
        deadline = time.monotonic() + 20
        while "\n" not in "".join(said) and time.monotonic() < deadline:
            time.sleep(0.05)
            said.append(capsys.readouterr().err)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(cache.entry, "thing", fill, "the thing")
        filling.wait()
        cache.entry("thing", fill, "the thing")
    assert "".join(said) == "Waiting for another run to prepare the thing\n"


@pytest.fixture
def steps(tmp_path, monkeypatch):
    """Asks for a build, and gives the steps that it took."""
    taken = []

    def compile_design(folder, recipe, files):
        taken.append("compile")
        (folder / recipe.output).write_text(files["design.sv"])

    def ask(sources="first", verilog="module", checkout="here", header="", **options):
        def export():
            taken.append("export")
            return {"design.sv": verilog}

        harness = tmp_path / checkout / "harness.cpp"
        harness.parent.mkdir(exist_ok=True)
        harness.write_text('#include "harness.h"')
        harness.with_suffix(".h").write_text(header)
        taken.clear()
        recipe = build.Recipe("design.so", [harness], **options)
        assert build.cached_build(recipe, export, sources, "a design").read_text() == verilog
        return taken

    monkeypatch.setattr(build, "build", compile_design)
    assert ask() == ["export", "compile"]
    return ask


def test_the_same_hardware_is_compiled_once(steps):
    assert steps() == []
    assert steps(checkout="elsewhere") == []
    assert steps(sources="with a new comment") == ["export"]


def test_all_that_is_compiled_is_in_the_key(steps, monkeypatch):
    changes = [
        {"sources": "edited", "verilog": "another module"},
        {"header": "int n;"},
        {"traced": True},
        {"optimisation": "-O0"},
        *({flags: ["-x"]} for flags in ("verilator_flags", "compile_flags", "link_flags")),
    ]
    for change in changes:
        assert steps(**change) == ["export", "compile"], change
    monkeypatch.setattr(build, "toolchain", lambda: replace(toolchain(), identity="upgraded"))
    assert steps() == ["export", "compile"]


def test_a_library_that_is_cut_short_is_built_again(steps):
    (library,) = cache.root().rglob("design.so")
    os.truncate(library, 3)
    assert steps() == ["export", "compile"]


def test_the_key_of_a_bench_covers_all_that_it_imports(tmp_path):
    (tmp_path / "bench.py").write_text("import numpy\nfrom near import design")
    (tmp_path / "near.py").write_text("def design():\n    import far")
    (tmp_path / "far.py").write_text("WIDTH = 8")
    (tmp_path / "other.py").touch()
    sources = benches.sources(tmp_path / "bench.py", [tmp_path])
    assert sources.keys() == {"__main__", "near", "far"} and sources["far"] == "WIDTH = 8"
    assert "tb.rtl.ne.post_bench" in benches.sources(bench_lut.__file__)
