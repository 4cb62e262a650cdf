"""Export in which each array of lanes is a loop that is generated from the lane's netlist.

Verilator unrolls a plain array into code that builds slowly and runs some ten times slower.
"""

from collections import Counter
from pathlib import Path
from textwrap import indent

from amaranth import Module, Shape
from amaranth.lib import wiring

from ane_rtl.lib.lane_array import LaneArray
from ane_rtl.verilog.export import Exporter, Placed, quietly_on_error
from ane_sim.fast.lane_code import LaneCode
from ane_sim.fast.netlist import Netlist
from ane_sim.fast.procedural import procedural_verilog
from ane_sim.fast.word_verilog import WORD

_OPENING = """\
#include <cstdint>
#include <cstring>
#if defined(VECTOR_LANES)
constexpr unsigned NATIVE_WIDTH = VECTOR_LANES;
#elif defined(__AVX512F__)
constexpr unsigned NATIVE_WIDTH = 16;
#elif defined(__AVX2__)
constexpr unsigned NATIVE_WIDTH = 8;
#else
constexpr unsigned NATIVE_WIDTH = 4;
#endif
"""

_LOOP = """\
namespace {name} {{
constexpr unsigned COUNT = {array.count}, VISIBLE = {array.visible};
constexpr unsigned IN_PITCH = {array.in_pitch}, OUT_PITCH = {array.out_pitch};
{vector}
struct alignas(64) State {{
{state}
}};
extern "C" void* {name}_new() {{
  State& s = *new State();
{start}
  return &s;
}}
extern "C" void {name}_delete(void* state) {{ delete static_cast<State*>(state); }}
extern "C" void {name}_scramble(void* state, unsigned long long noise) {{
  State& s = *static_cast<State*>(state);
  uint64_t seed = noise;
{scramble}
}}
extern "C" void {name}_step(void* state, const U* i, const U* shared) {{
  State& s = *static_cast<State*>(state);
{step}
}}
extern "C" void {name}_capture(void* state, const U* i, const U* shared, U select, U* o) {{
  const State& s = *static_cast<State*>(state);
  const unsigned first = select % (COUNT / VISIBLE) * (VISIBLE / WIDTH);
{capture}
}}
}}
"""

_IMPORTS = """\
  import "DPI-C" function chandle {name}_new();
  import "DPI-C" function void {name}_delete(chandle state);
  import "DPI-C" function void {name}_scramble(chandle state, longint unsigned noise);
  import "DPI-C" function void {name}_step(chandle state, bit [{i}:0] i, bit [{shared}:0] shared);
  import "DPI-C" function void {name}_capture(chandle state, bit [{i}:0] i,
      bit [{shared}:0] shared, int unsigned select, output bit [{o}:0] o);
"""

_SHELL = """\
module {name}(input clk, input rst, input step, input capture, input [{select}:0] select,
    input [{i}:0] i, input [{shared}:0] shared, output reg [{o}:0] o);
{imports}\
  chandle _state = {name}_new();
  final {name}_delete(_state);
  always @(posedge clk) begin
    if (capture) begin
      automatic bit [{o}:0] _captured;
      {name}_capture(_state, i, shared, select, _captured);
      o <= _captured;
    end
    if (step) {name}_step(_state, i, shared);
  end
endmodule
"""


class LoopExporter(Exporter):
    """The first `plain_lanes` lanes of each kind stay plain, so that a trace can show them.
    `code` is the C++ that the Verilog calls."""

    def __init__(self, plain_lanes: int = 0) -> None:
        super().__init__()
        self._plain_lanes = plain_lanes
        self._lanes_seen: Counter[str] = Counter()
        self._imports = ""
        self.code = _OPENING

    def convert_for_speed(
        self, block: wiring.Component, name: str, *, loses_power: bool = False
    ) -> str:
        """Verilog with the ports that `convert` gives, but no other names (procedural.py). Its C++
        must be compiled with the declarations in `Vtop__Dpi.h`."""
        with quietly_on_error():
            netlist = Netlist(block, WORD, self)
        return procedural_verilog(netlist, name, self._imports, loses_power=loses_power)

    def get_lane_array(self, array: LaneArray) -> Module:
        self._lanes_seen[array.kind] += array.count
        if self._lanes_seen[array.kind] <= self._plain_lanes:
            return super().get_lane_array(array)
        name = self._module_name(f"ane_{array.kind}_loop", array, array.count, array.visible)
        if name not in self.modules:
            self._define_loop(name, array)
        m = Module()
        m.submodules.loop = loop = Placed(name, array.signature)
        wiring.connect(m, wiring.flipped(array), loop)
        return m

    def _define_loop(self, name: str, array: LaneArray) -> None:
        members = array.signature.members
        tops = {port: Shape.cast(member.shape).width - 1 for port, member in members.items()}
        imports = _IMPORTS.format(name=name, **tops)
        self._imports += imports
        self.modules[name] = _SHELL.format(name=name, imports=imports, **tops)
        lane = LaneCode(array.make_lane())
        names = ("state", "start", "step", "capture", "scramble")
        parts = {part: indent(getattr(lane, part), "  ") for part in names}
        vector = Path(__file__).with_name("lane_vector.h").read_text()
        self.code += _LOOP.format(name=name, array=array, vector=vector, **parts)
