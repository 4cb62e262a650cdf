"""ControlDMA: packets, descriptor chains, stalls and malformed input."""

import random
import struct
from itertools import pairwise

from cocotb.triggers import ClockCycles
from cocotb.utils import get_sim_time

from ane_arch import descriptor
from ane_arch.config import NAMED
from ane_arch.descriptor import FULL, SHORT, DescriptorError
from ane_arch.faults import FaultCode
from ane_arch.memory import DeviceMemory
from ane_arch.sizes import PAGE
from ane_arch.task import ADDRESSES, HEADER, Task
from ane_rtl.control.control_dma import ControlDma, Loaded, RegisterWrite
from ane_rtl.layouts import Launch
from ane_sim.traces import engine_view
from ane_sim.traces.view import Group, bits, named, number
from tb.rtl.failures import assert_word
from tb.rtl.harness import bench_test, collect, pack, send, serve_reads, start, unpack, until

CONFIG = NAMED["small"]
WAVES = {
    "launch": Group(
        {"address": bits("launch__payload.address"), "tasks": number("launch__payload.task_count")},
        when="launch_valid & launch_ready",
    ),
    "read": Group(
        {"address": bits("dram__request__payload.address")},
        "dram_request_valid & dram_request_ready",
    ),
    **engine_view.descriptors(""),
    "register": Group(
        {name: bits(f"writes__payload.{name}") for name, _ in RegisterWrite}, "writes_valid"
    ),
    "loaded": Group(
        {"fault": named("loaded__payload.fault", FaultCode), "last": bits("loaded__payload.last")},
        when="loaded_valid & loaded_ready",
    ),
}


def design():
    return ControlDma(CONFIG)


class ControlBench:
    def __init__(self, dut, stall=0.3):
        self.dut, self.memory = dut, DeviceMemory()
        self.buffer = self.memory.allocate(PAGE)
        self.writes = collect(dut, "writes")
        serve_reads(dut, "dram_request", "dram_beats", self.memory, CONFIG, stall)
        dut.base.value = self.buffer.address

    def put(self, offset, raw):
        room = self.buffer.data[offset:][: len(raw)]
        room[:] = list(raw[: len(room)])

    async def run(self, offset, length, count=1):
        """The writes and the `Loaded` of each descriptor, up to the job's end."""
        dut, seen = self.dut, []
        launch = {"address": self.buffer.address + offset, "words_minus_1": length // 4 - 1}
        await send(dut, "launch", [pack(Launch, **launch, task_count=count)])
        while not seen or not (seen[-1][1].last or seen[-1][1].fault):
            await until(dut, lambda: dut.loaded_valid.value)
            writes = [unpack(RegisterWrite, word) for word in self.writes]
            self.writes.clear()
            await ClockCycles(dut.clk, random.randint(1, 30))
            assert not self.writes, "registers changed before the descriptor was taken"
            seen.append(
                ([(w.address, w.value) for w in writes], unpack(Loaded, dut.loaded_payload.value))
            )
            dut.loaded_ready.value = 1
            await ClockCycles(dut.clk, 1)
            dut.loaded_ready.value = 0
        if seen[-1][1].fault:
            # As the job runner does: the reset lasts until no read is open.
            dut.rst.value = 1
            await ClockCycles(dut.clk, 80)
            dut.rst.value = 0
        await ClockCycles(dut.clk, 3)
        assert dut.launch_ready.value and not dut.dram_request_valid.value
        return seen

    async def check(self, raw, offset=0):
        """One descriptor, against the contract's decoder. Gives its writes and its fault."""
        self.put(offset, raw)
        ((writes, loaded),) = await self.run(offset, len(raw))
        stimulus = f"{len(raw)} bytes at offset {offset:#x}, {raw.hex(' ', -4)}"
        try:
            wanted, fault = descriptor.decode(raw).words, FaultCode.NONE
        except DescriptorError as error:
            wanted, fault = dict(writes), error.code
        assert_word(loaded.fault, fault, stimulus, lambda x: f"{x:#x} ({FaultCode(x).name})")
        for address, value in dict(writes).items():
            assert address in wanted, (
                f"a stray write of {value:#x} to {address:#x}, from {stimulus}"
            )
            assert_word(value, wanted[address], f"register {address:#x}, from {stimulus}")
        assert dict(writes) == wanted, f"some registers were not written, from {stimulus}"
        return [write for write in writes if write[0] < HEADER], loaded.fault


def words(*values):
    return struct.pack(f"<{len(values)}I", *values)


def random_task(**fields):
    registers = {a: random.getrandbits(32) for a in (*ADDRESSES, *range(HEADER, HEADER + 44, 4))}
    return Task(registers, **{"has_kernel_writer": 0, **fields})


@bench_test
async def packets_of_1_62_and_64_words(dut):
    await start(dut)
    bench, header, values = ControlBench(dut), bytes(40), list(range(100, 164))
    writes, _ = await bench.check(header + words(0xF401F800, *values[:62]))
    assert writes == [(0x1F800 + 4 * n, 100 + n) for n in range(62)]
    assert await bench.check(header + words(0x0000C804, 7)) == ([(0xC804, 7)], FaultCode.NONE)
    # No block has 64 registers: all 64 words count as values, and the last two are refused.
    raw = header + words(0xFC01F800, *values, 0x0000C804, 7)
    assert await bench.check(raw) == ([*writes, (0xC804, 7)], FaultCode.UNKNOWN_REGISTER)


@bench_test
async def descriptors_of_504_628_and_632_bytes_at_any_offset(dut):
    await start(dut)
    bench = ControlBench(dut)
    for length, packets, long_header in ((504, SHORT, 0), (628, FULL, 0), (632, FULL, 1)):
        raw = descriptor.encode(random_task(has_kernel_writer=long_header), packets)
        assert len(raw) == length
        for offset in (0, 4, 28, 4096 - 100, PAGE - length):
            assert (await bench.check(raw, offset))[1] == FaultCode.NONE


@bench_test
async def a_chain_follows_its_headers_and_ends_on_the_count(dut):
    await start(dut)
    bench = ControlBench(dut, stall=0.6)
    offsets, packets = (0x2000, 0x100, 0xFF0, 0x3000, 0x2000), (FULL, SHORT, FULL, SHORT, FULL)
    lengths = [len(descriptor.encode(Task(), form)) for form in packets]
    raws = []
    for n in range(4):
        task = random_task(next_offset=offsets[n + 1], next_words_minus_1=lengths[n + 1] // 4 - 1)
        raws.append(descriptor.encode(task, packets[n]))
        bench.put(offsets[n], raws[-1])
    for count in (1, 3, 6):
        seen = await bench.run(offsets[0], lengths[0], count)
        assert [dict(w) for w, _ in seen] == [
            descriptor.decode(raws[n % 4]).words for n in range(count)
        ]
        assert [loaded.last for _, loaded in seen] == [0] * (count - 1) + [1]


@bench_test
async def a_descriptor_is_fetched_behind_the_one_before(dut):
    """So its words follow at once, a cycle each."""
    await start(dut)
    bench, stream = ControlBench(dut, stall=0.3), descriptor.link([Task()] * 3)
    bench.put(0, stream)
    dut.loaded_ready.value = 1
    launch = pack(Launch, address=bench.buffer.address, words_minus_1=156, task_count=3)
    await send(dut, "launch", [launch])
    ends = []
    for _ in range(3):
        await until(dut, lambda: dut.loaded_valid.value)
        ends.append(get_sim_time("ns"))
    assert [later - earlier for earlier, later in pairwise(ends)] == [157 + 3] * 2
    dut.loaded_ready.value = 0


@bench_test
async def malformed_descriptors(dut):
    await start(dut)
    bench, good = ControlBench(dut), descriptor.encode(random_task())
    for raw, fault in (
        (good[:36], FaultCode.PACKET_OVERRUN),
        (descriptor.encode(random_task(has_kernel_writer=1))[:40], FaultCode.PACKET_OVERRUN),
        (good[:44], FaultCode.PACKET_OVERRUN),
        (good[:-4], FaultCode.PACKET_OVERRUN),
        (good + words(0x00024008, 1), FaultCode.UNKNOWN_REGISTER),
        (good + words(0x0C00003C, 1, 2), FaultCode.UNKNOWN_REGISTER),
        (good[:40], FaultCode.NONE),
    ):
        assert (await bench.check(raw))[1] == fault
    bench.put(PAGE - 600, good)
    ((_, loaded),) = await bench.run(PAGE - 600, len(good), count=5)
    assert loaded.fault == FaultCode.FETCH_ERROR
    # Only the first beat fails.
    ((_, loaded),) = await bench.run(-4, len(good))
    assert loaded.fault == FaultCode.FETCH_ERROR
    for _ in range(25):
        raw, at = bytearray(good), random.choice([0x18, 0x28, 0x124, 0x168, 0x1DC, 0x228, 0x254])
        raw[at + random.randrange(4)] ^= 1 << random.randrange(8)
        await bench.check(bytes(raw))
