"""Verilog for any block. Each kind of lane is converted once, however often it is placed."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from amaranth import (
    Assert,
    ClockSignal,
    Const,
    Fragment,
    Instance,
    Module,
    ResetSignal,
    Shape,
    Value,
)
from amaranth.back import verilog
from amaranth.hdl import UnusedElaboratable
from amaranth.hdl._ir import PortDirection
from amaranth.lib import wiring

from ane_rtl.lib.lane_array import ClockedLane, LaneArray
from ane_rtl.lib.logic import Expr
from ane_rtl.verilog import rams
from ane_rtl.verilog.shortcuts import shortcuts

WAKE = "_time_zero"
"""In each module, the register that starts its combinational processes."""


def ports(block: wiring.Component) -> dict[str, tuple[Expr, bool]]:
    """By their Verilog names, each with whether it is an input."""
    return {
        "_".join(map(str, path)): (Value.cast(value), member.flow == wiring.In)
        for path, member, value in block.signature.flatten(block)
        if not isinstance(value, Const)
    }


def directed_ports(block: wiring.Component) -> dict[str, tuple[Expr, PortDirection]]:
    """As Amaranth takes them."""
    return {
        port: (value, PortDirection.Input if is_input else PortDirection.Output)
        for port, (value, is_input) in ports(block).items()
    }


@contextmanager
def quietly_on_error() -> Iterator[None]:
    """Otherwise each block that was not reached warns of it, and buries the cause."""
    try:
        yield
    except BaseException:
        warnings.simplefilter("ignore", UnusedElaboratable)
        raise


class Exporter:
    """The Amaranth platform under which a design becomes a set of Verilog modules.

    Amaranth would write a module for each of the M1's 2,048 lanes. Here an array places instances
    of one module, which every array of the same lane shares. Each `sram` becomes an instance too,
    and is listed in `rams`.
    """

    def __init__(self) -> None:
        self.modules: dict[str, str] = {}
        self.designs: dict[str, Fragment] = {}
        self.rams: list[rams.Ram] = []
        self._variants: dict[str, list[object]] = {}

    def convert(self, block: wiring.Component, name: str) -> str:
        """Self-contained Verilog with `block` on top, under that name."""
        with quietly_on_error():
            self._define(block, name)
        return "\n".join(self.modules.values())

    def get_lane_array(self, array: LaneArray) -> Module:
        name = self._module_name(f"ane_{array.kind}", array)
        lane = ClockedLane(array.make_lane())
        if name not in self.modules:
            self._define(lane, name)
        lane._MustUse__silence = lane._lane._MustUse__silence = True
        return array.unrolled(lambda: Placed(name, lane.signature))

    def _module_name(self, stem: str, array: LaneArray, *sizes: int) -> str:
        """`stem` for the first lane, `stem_variant2` for one that differs in its class, parameters
        or `sizes`, and so on."""
        make = partial(array.make_lane)
        variant = make.func, make.args, make.keywords, sizes
        known = self._variants.setdefault(stem, [])
        if variant not in known:
            known.append(variant)
        number = known.index(variant) + 1
        return stem if number == 1 else f"{stem}_variant{number}"

    def _define(self, block: wiring.Component, name: str) -> None:
        directed = directed_ports(block)
        with shortcuts():
            design = self.designs[name] = Fragment.get(block, self)
            self.rams += rams.place_rams(design)
            text = verilog.convert(
                design, name, ports=directed, emit_src=False, strip_internal_attrs=True
            )
        if self.rams:
            self.modules[rams.MODULE] = rams.SOURCE.read_text()
        self.modules[name] = _plain_names(_woken_at_time_zero(text))


class AssertingExporter(Exporter):
    """For benches: a block's assertions stay in, and one that fails stops the simulation."""

    def add_assertion(self, m: Module, name: str, condition: Expr, when: Expr) -> None:
        with m.If(when & ~ResetSignal()):
            m.d.sync += Assert(condition, f"assertion {name} is broken")


class Placed(wiring.Component):
    """An instance of a Verilog module that has these ports, a clock and a reset."""

    def __init__(self, module: str, signature: wiring.Signature) -> None:
        self._module = module
        # As plain bits, or each field of each of 2,048 lanes would get a wire of its own.
        members = signature.members.items()
        super().__init__({name: port.flow(Shape.cast(port.shape)) for name, port in members})

    def elaborate(self, platform: object) -> Instance:
        pins = [
            ("i" if is_input else "o", n, value) for n, (value, is_input) in ports(self).items()
        ]
        return Instance(self._module, *pins, i_clk=ClockSignal(), i_rst=Const(0))


def _woken_at_time_zero(text: str) -> str:
    """An `always @*` first runs when something that it reads changes, and is X until then. So Yosys
    has each read a register with an initial value, but in SystemVerilog that value is no change
    (IEEE 1800-2017, 6.8). A nonblocking assignment is one in both languages, and comes after every
    process has begun to wait.

    Yosys forgets that register where it writes a plain connection as a process, as it does for the
    bits of a `reg` that no other process sets."""
    name = r"\\\$auto\$\S+dump_module\S+ "
    off, on = (f"/* verilator lint_{state} INITIALDLY */" for state in ("off", "on"))
    woken = rf"always @* begin\n    if ({WAKE}) begin end\n\1  end\n"
    text = re.sub(r"always @\*\n(.*\n)", woken, text)
    text = re.sub(f"reg {name} = 0;", f"reg {WAKE}; {off} initial {WAKE} <= 1'b0; {on}", text)
    return re.sub(name, WAKE, text)


def _plain_names(text: str) -> str:
    """Without `$`, and without dots in the names of modules. What has no name of its own starts
    with an underscore, which keeps it out of a simulator's trace."""
    modules = set(re.findall(r"^module \\(\S+) ", text, re.MULTILINE))

    def rename(match: re.Match[str]) -> str:
        name = match[1]
        if name in modules:
            return re.sub(r"\W", "__", name) + " "
        if name.startswith("$"):
            return "_t" + re.sub(r"\W", "_", name[1:]) + " "
        return match[0].replace("$", "__")

    return re.sub(r"\\(\S+) ", rename, text)
