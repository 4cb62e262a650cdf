"""Other compilers, and the machines that cannot be tried here."""

import random
import re
import shlex
import shutil
from pathlib import Path

import pytest

from ane_arch.config import NAMED
from ane_arch.errors import ToolError
from ane_sim import native
from ane_sim.driver import Driver
from ane_sim.tools import build
from ane_sim.tools.toolchain import call, compiler, toolchain
from tb.programs.generator import generate
from tb.programs.running import assert_same, place


@pytest.fixture
def use_compiler(monkeypatch):
    def use(command):
        monkeypatch.setenv("CXX", command)
        toolchain.cache_clear()
        return toolchain()

    yield use
    toolchain.cache_clear()


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"not on PATH: {', '.join(missing)}")


def test_flags_follow_the_compilers_target(use_compiler, tmp_path):
    cxx = tmp_path / "my c++"
    cxx.symlink_to(shutil.which(compiler()[0]))
    linux = use_compiler(f"'{cxx}' -D__x86_64__ -D__ELF__")
    mac = use_compiler(f"'{cxx}' -U__x86_64__ -U__ELF__")
    assert mac.cxx[0] == str(cxx) and mac.identity != linux.identity
    assert linux.processor_flags and "-Wl,-Bsymbolic" in linux.library_flags
    assert not mac.processor_flags and mac.library_flags == ("-shared",)


def test_a_verilator_on_path_brings_the_compressors_beside_it(use_compiler, monkeypatch):
    """As in an active conda environment."""
    usual = toolchain()
    monkeypatch.setenv("PATH", str(usual.verilator.parent), prepend=":")
    assert use_compiler(shlex.join(usual.cxx)) == usual


@pytest.mark.parametrize(
    ("command", "cause"), [("no-such++ -O1", r"no-such\+\+ is not on PATH"), ("'g++", "CXX is not")]
)
def test_a_bad_compiler_is_named(use_compiler, command, cause):
    with pytest.raises(ToolError, match=cause):
        use_compiler(command)


def test_the_workflow_tries_each_machine_with_actions_that_declare_node_24():
    workflow = (Path(__file__).parents[2] / ".github/workflows/test.yml").read_text()
    assert re.search(r"os: macos-", workflow) and re.search(r"os: ubuntu-\S+-arm", workflow)
    oldest = {"actions/checkout": 5, "actions/setup-python": 6}
    used = re.findall(r"uses: (\S+)@v(\d+)", workflow)
    assert used and all(int(version) >= oldest[action] for action, version in used)


@pytest.mark.regress
@needs("clang++")
def test_an_engine_that_clang_built_equals_golden(use_compiler):
    use_compiler("clang++")
    config = NAMED["small"]
    with native.NativeEngine(config) as engine:
        driver = Driver(engine)
        for seed in range(50):
            sample = generate(random.Random(seed), config)
            assert assert_same(driver, config, *place(sample)).fault is None


CROSS_COMPILER = """#!/bin/sh
case " $* " in
  *" -c "*) exec '{zig}/zig' c++ -target aarch64-macos -fno-sanitize=undefined -g0 "$@" ;;
  *) exec clang++ --target=arm64-apple-macos15 -fuse-ld=lld -nostdlib \\
       -Wl,-undefined,dynamic_lookup -L'{stubs}' -lSystem "$@" ;;
esac
"""
OF_LIBCXX = r"__Z(T[ISTV])?N?K?(St|10__cxxabi)|__Z(n[wa]|d[la])|___(cxa|gxx|dynamic)_"
"""Mangled names: those in `std`, `new` and `delete`, and those of exceptions and casts."""


@pytest.mark.regress
@needs("clang++", "ld64.lld", "llvm-nm")
def test_the_engine_links_for_apple_silicon(use_compiler, monkeypatch, tmp_path):
    """Without Apple's SDK. Zig ships macOS's headers and the symbols of libSystem, but not those of
    libc++. So the link may leave symbols open, and each must then be one of libc++'s."""
    zig = Path(pytest.importorskip("ziglang", reason="needs `pip install ziglang`").__file__).parent
    config, cxx = NAMED["m1"], tmp_path / "c++"
    # The list is for arm64e and its variants, which not every lld takes for arm64.
    system = (zig / "lib/libc/darwin/libSystem.tbd").read_text()
    (tmp_path / "libSystem.tbd").write_text(re.sub(r"arm64e(\.\w+)?-", "arm64-", system))
    cxx.write_text(CROSS_COMPILER.format(zig=zig, stubs=tmp_path))
    cxx.chmod(0o755)
    use_compiler(str(cxx))
    monkeypatch.setenv("OPENANE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("ZIG_GLOBAL_CACHE_DIR", str(tmp_path / "zig"))
    monkeypatch.setattr(build, "HASTY", "-O0")
    build.build(tmp_path, native.recipe(config), native.export_engine(config))

    library = tmp_path / "engine.so"
    assert library.read_bytes()[:8].hex() == "cffaedfe0c000001", "64-bit Mach-O, for arm64"
    symbols = call(["llvm-nm", "-m", "--extern-only", library])
    assert "(__TEXT,__text) external _ane_open" in symbols
    left_open = re.findall(r"(\S+) \(dynamically looked up\)", symbols)
    assert left_open and [name for name in left_open if not re.match(OF_LIBCXX, name)] == []
