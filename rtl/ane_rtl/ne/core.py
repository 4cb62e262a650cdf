"""A core: KMem, the weight decoder, and a row of MAC lanes that all take the same weight.

    sum[lane][slot] += window[lane] * weight[slot]      one slot a cycle

`ane_golden.mac.dot` is the golden twin of a sum. That lanes are output pixels is `ours`, from the
order in which Apple's compiler stores the weights.

The weight is the stored FP16 or int8 value, or the palette's entry at the stored index. In a unit
kernel it is 1.0. A bias is a weight too, on a window of ones.
"""

from functools import partial

from amaranth import Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from ane_arch.config import SUMS, Config
from ane_arch.modes import ONE, PALETTE_BITS, Format
from ane_rtl.fp import wide
from ane_rtl.lib.lane_array import LaneArray, pitch
from ane_rtl.lib.logic import Expr, assign, low_mask, struct, wire
from ane_rtl.memory.kmem import KernelMemory
from ane_rtl.ne import mac_lane
from ane_rtl.ne.accumulator import Sum, SumAddress
from ane_rtl.ne.decoder import Decoder, Value
from ane_rtl.ne.mac_lane import Factor, MacLane
from ane_rtl.ne.steps import Kind, Step, sum_address, uses_window

Readout = data.StructLayout({"address": SumAddress, "upper": 1, "select": 7})
"""`select` counts groups of `vector_width` lanes within the lower or the `upper` half."""


class Core(wiring.Component):
    """A value a cycle. The stages move with `advance`, and the owner keeps the step of each.

    cycle  stage    registers  does
    0      decode              the decoder gives a value as it is stored
    1      palette  p_*        looks it up, and takes it apart for the multiplier
    2      weight   w_*        sends it to every lane, with `window`; see mac_lane.py from here

    `window` and `sums` have the lower and the upper half of the lanes. `sums` and `scale` answer
    `read` a cycle later, and then hold. `decoder` and `kmem` are for the owner to connect.
    """

    def __init__(self, config: Config, number: int) -> None:
        self._config = config
        self.decoder, self.kmem = Decoder(config, number), KernelMemory(config)
        super().__init__(
            {
                "advance": In(1),
                "p_step": In(Step),
                "w_step": In(Step),
                "w_value": Out(Value),
                "window": In(config.lanes // 2 * pitch(Factor)).array(2),
                "draining": In(1),
                "read": In(1),
                "readout": In(Readout),
                "sums": Out(config.vector_width * pitch(Sum)).array(2),
                "scale": Out(16),
            }
        )

    def elaborate(self, platform: object) -> Module:
        # The lanes are built as two halves, so that a small tile need not leave half of them idle:
        # with `dual`, both halves see the same pixels, and the upper takes the next slot's weight.
        m, config, w_step, w_value = Module(), self._config, self.w_step, self.w_value
        m.submodules.decoder, m.submodules.kmem = self.decoder, self.kmem
        wiring.connect(m, self.decoder.kmem, self.kmem.reads)
        wiring.connect(m, self.decoder.pointers.kmem, self.kmem.seeks)

        p_value = Signal(Value)
        factors = [Signal(Factor, name=f"w_weight{n}") for n in range(2)]
        p_factors = self._unpack(m, p_value, self._look_up(m, p_value))
        with m.If(self.advance):
            m.d.sync += [p_value.valid.eq(0), w_value.valid.eq(0)]
            with m.If(self.decoder.value.valid):
                m.d.sync += p_value.eq(self.decoder.value)
            with m.If(p_value.valid):
                m.d.sync += w_value.eq(p_value)
                m.d.sync += [w.eq(p) for w, p in zip(factors, p_factors, strict=True)]

        issues = wire(m, "issues", self.advance & w_value.valid)
        in_flight = Signal(mac_lane.LATENCY - 1)
        m.d.sync += in_flight.eq(in_flight << 1 | issues)
        address = wire(m, "w_address", sum_address(w_step.banks, w_value.slot))
        scales = []
        for n, name in enumerate(("lower", "upper")):
            lane = partial(MacLane, config.int8_macs)
            lanes = LaneArray("mac_lane", lane, config.lanes // 2, config.vector_width)
            m.submodules[name] = lanes
            takes_second = w_step.banks.dual & n
            receives = wire(m, f"{name}_receives", issues & (~takes_second | w_value.two))
            reads = self.read & (self.readout.upper == n)
            m.d.comb += [
                lanes.step.eq(w_value.valid | in_flight.any()),
                lanes.i.eq(self.window[n]),
                lanes.shared.weight.eq(Mux(takes_second, factors[1], factors[0])),
                lanes.shared.update.valid.eq(receives & uses_window(w_step.kind)),
                *assign(lanes.shared.update, first=w_step.kind == Kind.BIAS, address=address),
                *assign(lanes.shared.drain, valid=self.draining, address=self.readout.address),
                lanes.capture.eq(reads),
                lanes.select.eq(self.readout.select),
                self.sums[n].eq(lanes.o),
            ]
            # A sum's post-scale waits at the same address, and leaves with it.
            m.submodules[f"{name}_scales"] = memory = Memory(shape=16, depth=SUMS, init=[])
            write = memory.write_port()
            read = memory.read_port(domain="comb")
            m.d.comb += [
                write.en.eq(receives & (w_step.kind == Kind.SCALE)),
                write.addr.eq(address),
                write.data.eq(Mux(takes_second, w_value.raw2, w_value.raw)),
                read.addr.eq(self.readout.address),
            ]
            scales.append(read.data)
        with m.If(self.read):
            m.d.sync += self.scale.eq(Mux(self.readout.upper, scales[1], scales[0]))
        return m

    def _look_up(self, m: Module, p_value: Expr) -> Expr:
        """The palette's entry for the value in stage P."""
        if not self._config.palettes:
            return Const(0, 16)
        m.submodules.palette = palette = Memory(shape=16, depth=1 << max(PALETTE_BITS), init=[])
        write = palette.write_port()
        read = palette.read_port()
        value, weights = self.decoder.value, self.decoder.weights
        m.d.comb += [
            write.en.eq(p_value.valid & (self.p_step.kind == Kind.PALETTE)),
            write.addr.eq(p_value.slot),
            write.data.eq(p_value.raw),
            read.en.eq(value.valid & weights.palette),
            read.addr.eq(value.raw & low_mask(weights.value_bits[:4], 8)),
        ]
        return read.data

    def _unpack(self, m: Module, p_value: Expr, entry: Expr) -> list[Expr]:
        """Both weights of stage P. A `fixed` one is an FP16 value that is not in the stream."""
        step, weights = self.p_step, self.decoder.weights
        is_tap = step.kind == Kind.TAP
        fixed = Signal(16)
        is_fixed = Signal()
        with m.If(is_tap):
            m.d.comb += is_fixed.eq(weights.palette | ~weights.stored)
            m.d.comb += fixed.eq(Mux(weights.palette, entry, ONE))
        with m.Elif(step.kind == Kind.SUM_BIAS):
            m.d.comb += [is_fixed.eq(1), fixed.eq(weights.sum_bias)]
        with m.Else():
            m.d.comb += is_fixed.eq(~weights.bias)
        element = wire(m, "p_format", Mux(is_tap & ~is_fixed, weights.weight_format, Format.FP16))

        factors = []
        for n, raw in enumerate((p_value.raw, p_value.raw2)):
            chosen = wire(m, f"p_raw{n}", Mux(is_fixed, fixed, raw))
            operand = wide.unpack(m, f"p_operand{n}", chosen, element)
            factor = struct(m, f"p_weight{n}", Factor, operand=operand)
            with m.If(is_tap & weights.integer):
                # Puts the product at the accumulator's last bit.
                m.d.comb += factor.operand.exponent.eq(mac_lane.UNSHIFTED - wide.INTEGER_EXPONENT)
                m.d.comb += factor.extra.eq(Mux(step.paired, p_value.raw2, 0))
            factors.append(factor)
        return factors
