"""KMem and the weight decoder: dense, sparse, int8 and palettes."""

import itertools
import random

import numpy as np
from amaranth import Module
from amaranth.lib import wiring
from cocotb.triggers import ClockCycles, RisingEdge

from ane_arch import kernel
from ane_arch.config import Config
from ane_arch.kernel import Kernel
from ane_arch.memory import DeviceMemory
from ane_arch.modes import Format
from ane_arch.sizes import PAGE
from ane_arch.task import Task
from ane_rtl.memory.kmem import KernelMemory
from ane_rtl.ne.decoder import Decoder, Value
from ane_rtl.ne.steps import Kind, Seek, Step
from ane_rtl.plan import KernelLanePlan, WeightPlan
from tb.rtl.harness import (
    PATIENCE,
    bench_test,
    from_task,
    generator,
    pack,
    serve_reads,
    start,
    unpack,
    until,
)

CONFIG = Config(kmem_bytes=1024, bus_bytes=32, kernel_requests=4)
WAVES = {
    "steps": ["clk", "go", "done", "decoder.slot[8:0]", "decoder.commits"],
    "sparse": ["decoder.mask[7:0]", "decoder.mask_left[3:0]"],
    "KMem": ["kmem.filled[26:0]", "kmem.requested[26:0]", "dram_request_valid"],
}


class WithKmem(wiring.Component):
    def __init__(self):
        self.decoder, self.kmem = Decoder(CONFIG, 0), KernelMemory(CONFIG)
        self.inner = {n: self.decoder for n in self.decoder.signature.members if n != "kmem"}
        self.inner |= dict.fromkeys(("base", "lanes"), self.decoder.pointers)
        self.inner |= dict.fromkeys(("dram", "stop", "busy"), self.kmem)
        super().__init__(
            {name: block.signature.members[name] for name, block in self.inner.items()}
        )

    def elaborate(self, platform):
        m = Module()
        m.submodules.decoder, m.submodules.kmem = self.decoder, self.kmem
        wiring.connect(m, self.decoder.kmem, self.kmem.reads)
        wiring.connect(m, self.decoder.pointers.kmem, self.kmem.seeks)
        wiring.connect(m, self.kmem.dram, wiring.flipped(self.dram))
        m.d.comb += self.decoder.pointers.lanes[0].eq(self.lanes[0])
        for name in sorted(self.inner.keys() - {"dram", "lanes"}):
            inner, outer = getattr(self.inner[name], name), getattr(self, name)
            is_input = self.signature.members[name].flow == wiring.In
            m.d.comb += inner.eq(outer) if is_input else outer.eq(inner)
        return m


design = WithKmem


class WeightBench:
    def __init__(self, dut):
        self.dut, self.memory, self.faults = dut, DeviceMemory(), []
        self.buffer = self.memory.allocate(PAGE)
        serve_reads(dut, "dram_request", "dram_beats", self.memory, CONFIG)

    async def load(self, channels, taps, density=1.0, length=None, offset=0, **fields):
        """Packs random weights for one round of one core. Gives them by tap and slot."""
        dut, numbers = self.dut, generator()
        task = Task(groups=1, out_channels=channels, in_channels=taps, round_log2=5, **fields)
        task.update(kernel_width=1, kernel_height=1, stride_x=1, stride_y=1, phases_x=1, phases_y=1)
        self.task, self.bits = task, kernel.value_bits(task)
        stored = numbers.integers(0, 1 << self.bits, (1, channels, 1, taps))
        self.present = numbers.random(stored.shape) < density
        weights = stored.astype(np.uint16).view(np.float16) if self.bits == 16 else stored
        (stream,) = kernel.pack(task, Kernel(weights, self.present))
        dut.stop.value = dut.restart.value = 1
        await RisingEdge(dut.clk)
        await until(dut, lambda: not dut.busy.value)
        dut.stop.value = dut.restart.value = 0
        room = self.buffer.data[offset:][: len(stream)]
        room[:] = np.frombuffer(stream, np.uint8)[: len(room)]
        dut.base.value, self.faults = self.buffer.address, []
        dut.lanes_0.value = pack(KernelLanePlan, offset=offset, length=length or len(stream))
        dut.weights.value = from_task(WeightPlan, task, stored=1, value_bits=self.bits)
        return np.where(self.present, stored, -1)[0, :, 0].T

    async def step(self, kind, stall=0.0, **fields):
        dut, share, values = self.dut, {"each": self.task.out_channels}, []
        word = pack(Step, kind=kind, share=share, **fields)
        dut.coming.value = dut.next.value = dut.step.value = word
        dut.take.value = 1
        await ClockCycles(dut.clk, 2)
        dut.take.value = 0
        for _ in range(PATIENCE):
            dut.go.value = going = int(random.random() >= stall)
            await RisingEdge(dut.clk)
            self.cycles += kind == Kind.TAP
            self.faults += [
                name for name in ("ends_early", "bus_error") if getattr(dut, name).value
            ]
            values += [v for v in [unpack(Value, dut.value.value)] if v.valid]
            if going and dut.done.value:
                dut.go.value = 0
                return values
        raise AssertionError(f"the decoder is stuck in {kind}")

    async def unit(self, seek, dual=False, paired=False, stall=0.0, pause=0):
        """The weights that come out, by tap and slot; -1 where none does."""
        taps, mask = self.task.in_channels, (1 << self.bits) - 1
        got, self.cycles = np.full((taps, self.task.out_channels), -1), 0
        await self.step(Kind.SEEK, seek=seek)
        for _ in range(pause):
            await RisingEdge(self.dut.clk)
        if self.task.sparse:
            await self.step(Kind.COUNT)
        for tap in range(0, taps, 1 + paired):
            pair, last = paired and tap + 1 < taps, tap + 1 + paired >= taps
            for value in await self.step(
                Kind.TAP, stall, banks={"dual": dual}, paired=pair, last_tap=last
            ):
                got[tap, value.slot] = value.raw & mask
                if value.two or pair:
                    got[tap + pair, value.slot + value.two] = value.raw2 & mask
        await self.step(Kind.FINISH)
        return got


@bench_test
async def every_format_twice_over_whether_or_not_it_fits(dut):
    await start(dut)
    bench = WeightBench(dut)
    formats = [{"weight_format": Format.FP16}, {"weight_format": Format.INT8}]
    formats += [{"palette": 1, "palette_bits": bits} for bits in (1, 2, 4, 8)]
    formats += [{"palette": 1, "palette_bits": 1, "sparse_binary": 1}]
    for fields, sparse, channels in itertools.product(formats, (0, 1), (1, 3, 17, 32)):
        density = random.choice([0.1, 0.6, 1]) if sparse else 1
        taps, small = random.choice([1, 4, 23]), random.getrandbits(1)
        wanted = await bench.load(
            channels, taps, density, sparse=sparse, small_source=small, **fields
        )
        plain = not sparse and "palette" not in fields
        assert np.array_equal(await bench.unit(Seek.FIRST_GROUP, stall=0.2), wanted), bench.task
        assert np.array_equal(await bench.unit(Seek.SAME_ROUND, dual=plain), wanted), bench.task
        if plain and bench.bits == 8:
            assert np.array_equal(await bench.unit(Seek.SAME_GROUP, paired=True), wanted), (
                bench.task
            )
        assert not bench.faults


@bench_test
async def a_round_of_each_size_around_kmems_is_read_again(dut):
    await start(dut)
    bench = WeightBench(dut)
    for taps in range(10, 22):
        wanted = await bench.load(32, taps, weight_format=Format.FP16)
        for seek in (Seek.FIRST_GROUP, Seek.SAME_ROUND):
            assert np.array_equal(await bench.unit(seek, dual=True), wanted), taps


@bench_test
async def cycles_a_weight(dut):
    await start(dut)
    bench = WeightBench(dut)

    async def cycles(options, **fields):
        await bench.load(16, 16, length=1024, **fields)
        await bench.unit(Seek.FIRST_GROUP)
        await ClockCycles(dut.clk, 50)
        await bench.unit(Seek.SAME_ROUND, **options)
        return bench.cycles

    assert await cycles({}, weight_format=Format.FP16) == 256
    assert await cycles({"dual": True}, weight_format=Format.FP16) == 128
    assert await cycles({"paired": True}, weight_format=Format.INT8) == 128
    taken = await cycles({}, weight_format=Format.FP16, sparse=1, density=0.4)
    stored_in_mask = bench.present[0, :, 0].T.reshape(-1, 8).sum(axis=1)
    assert taken == np.maximum(stored_in_mask, 1).sum() < 128


@bench_test
async def only_bytes_that_are_needed_can_fault(dut):
    await start(dut)
    bench = WeightBench(dut)
    for taps, length, offset, faults in (
        (8, 127, 0, ["ends_early"]),
        (8, 128, 0, []),
        (8, 4096, PAGE - 128, []),
        (9, 4096, PAGE - 128, ["bus_error"]),
        (9, 128, PAGE - 128, ["ends_early"]),
    ):
        await bench.load(8, taps, length=length, offset=offset, weight_format=Format.FP16)
        await bench.unit(Seek.FIRST_GROUP)
        assert bench.faults == faults
    # The good beats behind a failed one have all come before the first weight is read.
    await bench.load(8, 8, length=1024, weight_format=Format.FP16)
    dut.base.value = bench.buffer.address - 64
    await bench.unit(Seek.FIRST_GROUP, pause=200)
    assert bench.faults == ["bus_error"]


@bench_test
async def a_sparse_round_must_end_within_its_count(dut):
    await start(dut)
    bench = WeightBench(dut)
    # A mask and eight weights for each tap.
    needed = 3 * (1 + 8 * 2)
    for count, length, faults in (
        (needed, kernel.COUNT_BYTES + needed, []),
        (needed - 1, None, ["ends_early"]),
        (needed, kernel.COUNT_BYTES + needed - 1, ["ends_early"]),
    ):
        await bench.load(8, 3, length=length, sparse=1, weight_format=Format.FP16)
        bench.buffer.data[0] = count
        await bench.unit(Seek.FIRST_GROUP)
        assert bench.faults == faults
