"""Planar engine: every operation, pooling, reduction and finish."""

import itertools
import random
from functools import partial

import cocotb
import numpy as np
from cocotb.triggers import RisingEdge

from ane_arch import tensors
from ane_arch.config import NAMED
from ane_arch.modes import (
    BINARY_TYPES,
    ONE,
    REDUCING,
    Finish,
    Format,
    Padding,
    PeOp,
    Reduction,
    TaskType,
)
from ane_arch.task import Task
from ane_golden import planar, wide
from ane_rtl.layouts import Run, TermRun
from ane_rtl.memory.fetcher import Fetch, Fetched
from ane_rtl.pe.planar import OFFSET_TAG, PlanarEngine
from ane_rtl.plan import PlanarPlan
from tb.rtl.failures import assert_bits, element, listed
from tb.rtl.harness import (
    bench_test,
    bits_of,
    collect,
    from_bus,
    from_task,
    generator,
    pack,
    send,
    start,
    to_bus,
    unpack,
    until,
)

CONFIG = NAMED["small"]
WIDTH, RUN, TERM = CONFIG.vector_width, Run(CONFIG), TermRun(CONFIG)
SHAPE = (2, 3, 2, 11)
WAVES = {
    "streams": ["clk", "i_valid", "i_ready", "fetched_valid", "o_valid", "o_ready"],
    "lane 0": [f"unit.lanes.lane0.logic.{n}[18:0]" for n in ("l_a", "l_b", "t_total", "r_v")],
    "reduction": ["reducer.o__valid", "finisher.r_valid", "finisher.r_r[18:0]"],
}


def design():
    return PlanarEngine(CONFIG)


class PlanarBench:
    def __init__(self, dut):
        self.dut, self.results = dut, collect(dut, "o", 0.2)
        self.reads = 0
        cocotb.start_soon(self.serve_fetches(collect(dut, "fetches", 0.2)))

    async def serve_fetches(self, requests):
        while True:
            await RisingEdge(self.dut.clk)
            if not requests:
                continue
            ask = unpack(Fetch(OFFSET_TAG), requests.pop(0))
            self.reads += 1
            row = np.broadcast_to(bits_of(self.fetched)[ask.group, ask.channel, ask.y], SHAPE[3])
            answer = pack(Fetched(WIDTH, OFFSET_TAG), data=to_bus(row[ask.x :], 16), tag=ask.tag)
            await send(self.dut, "fetched", [answer])

    async def check(
        self, task, first, second=None, streams_second=False, in_lanes=False, order=None
    ):
        """`in_lanes` pools without the reducer. `order` sorts the runs by their places."""
        streamed, self.fetched = (second, first) if streams_second else (first, second)
        task.groups, task.in_channels, task.in_height, task.in_width = SHAPE
        pools = task.task_type == TaskType.POOL
        self.dut.plan.value = from_task(
            PlanarPlan,
            task,
            streams_second=streams_second,
            pads_lowest=task.padding == Padding.LOWEST,
            uses_reducer=task.task_type in REDUCING or (pools and not in_lanes),
        )
        self.results.clear()
        longest = 1 if pools and not in_lanes else WIDTH
        words = list(terms(task, bits_of(streamed), longest))
        if order:
            words.sort(key=lambda word: order(unpack(TERM, word).run.place))
        # A reduction's last run goes alone, so that each stage by itself must keep `busy` up.
        for part in (words[:-1], words[-1:]) if task.task_type in REDUCING else (words,):
            await send(self.dut, "i", part, 0 if order else 0.2)
            await until(self.dut, lambda: not self.dut.busy.value)

        sources = (wide.load(source) for source in (first, second) if source is not None)
        wanted = bits_of(wide.store(planar.compute(task, *sources), Format(task.result_format)))
        got = np.zeros_like(wanted)
        for run in (unpack(RUN, word) for word in self.results):
            at = run.place
            got[at.group, at.channel, at.y, at.x :][: at.count] = from_bus(run.data, 16, at.count)

        def stimulus(at):
            """A pool or a reduction has its whole plane behind each result."""
            place = tuple(map(int, np.unravel_index(at, wanted.shape)))
            inputs = (
                listed(
                    bits_of(x)[place if x.shape == wanted.shape else place[:2]],
                    partial(element, format=task[f"src{n}_format"]),
                )
                for n, x in enumerate((first, second), 1)
                if x is not None
            )
            return f"at {place}, {' with '.join(inputs)} in {task}"

        assert_bits(got, wanted, stimulus, partial(element, format=task.result_format))
        return got


def terms(task, source, longest):
    """Each tap of each run, as the walker and the fetcher give them. Unused lanes hold decoys."""
    *planes, width = tensors.out_shape(task)
    down, across = tensors.windows(task)
    taps = list(np.ndindex(down.size, across.size))
    for (g, c, y), x, (j, i) in itertools.product(
        np.ndindex(*planes), range(0, width, longest), taps
    ):
        place = {"group": g, "channel": c, "y": y, "x": x, "count": min(longest, width - x)}
        row, lanes = y * down.stride + j - down.pad, {}
        for n in range(place["count"] if 0 <= row < SHAPE[2] else 0):
            if 0 <= (column := (x + n) * across.stride + i - across.pad) < SHAPE[3]:
                lanes[n] = source[g, c, row, column]
        data = to_bus([lanes.get(n, (0x7B00, 0xFB00)[n % 2]) for n in range(WIDTH)], 16)
        ends = {"low": min(lanes, default=0), "high": max(lanes, default=-1) + 1}
        ends |= {"first": (j, i) == taps[0], "last": (j, i) == taps[-1]}
        yield pack(TERM, run={"data": data, "place": place}, **ends)


def elements(shape, element):
    numbers = generator()
    if element is Format.FP16 and random.random() < 0.7:
        return (numbers.standard_normal(shape) * 2.0 ** random.randint(-14, 8)).astype(np.float16)
    return numbers.integers(0, 1 << 16, shape).astype(f"u{element.size}").view(element.dtype)


def random_task(**fields):
    formats = [random.choice([Format.FP16] * 3 + list(Format)) for _ in range(3)]
    task = Task(src1_format=formats[0], src2_format=formats[1], result_format=formats[2], **fields)
    for name, usual in {"pre_scale": ONE, "pe_scale": ONE, "pe_bias": 0, "epsilon": 0}.items():
        task.update(**{name: random.choice([usual, usual, 0x2E66, random.getrandbits(16)])})
    for name in ("src1_relu", "src2_relu", "src1_negate", "pe_relu", "pe_condition"):
        task.update(**{name: random.random() < 0.2})
    task.src2_mode = random.choice([2, 3])
    task.final_scale = random.choice([0x3F800000, 0x3D3A2E8C, random.getrandbits(32)])
    return task


async def check_random(bench, **fields):
    task, second = random_task(**fields), None
    if "UNARY" not in TaskType(task.task_type).name:
        is_gain = task.task_type == TaskType.OFFSET_GAIN
        second = elements((*SHAPE[:2], 2, 1) if is_gain else SHAPE, Format(task.src2_format))
    swapped = task.task_type in BINARY_TYPES and random.random() < 0.5
    await bench.check(task, elements(SHAPE, Format(task.src1_format)), second, swapped)


@bench_test
async def elementwise_operations(dut):
    await start(dut)
    bench = PlanarBench(dut)
    for _ in range(8):
        for op in PeOp:
            await check_random(bench, task_type=TaskType.BINARY, pe_op=op)
        await check_random(bench, task_type=TaskType.UNARY)
        await check_random(bench, task_type=TaskType.OFFSET_GAIN)


@bench_test
async def reductions_and_their_finishes(dut):
    await start(dut)
    bench = PlanarBench(dut)
    for kind, reduction, finish, _ in itertools.product(REDUCING, Reduction, Finish, range(3)):
        op = random.choice(list(PeOp))
        await check_random(bench, task_type=kind, reduction=reduction, finish=finish, pe_op=op)


@bench_test
async def pooling_in_the_lanes_and_in_the_reducer(dut):
    await start(dut)
    bench = PlanarBench(dut)
    for reduction, padding in itertools.product(Reduction, (Padding.ZERO, Padding.LOWEST)):
        task = random_task(task_type=TaskType.POOL, reduction=reduction, padding=padding)
        task.update(kernel_height=2, stride_y=1, pad_top=random.randrange(2), out_height=2)
        task.update(kernel_width=3, stride_x=2, pad_left=1, out_width=6, out_channels=SHAPE[1])
        x = elements(SHAPE, Format(task.src1_format))
        if padding == Padding.ZERO:
            await bench.check(task, x)
        if reduction != Reduction.SUM:
            task.update(final_scale=0x3F800000, epsilon=0)
            await bench.check(task, x, in_lanes=True)


@bench_test
async def totals_follow_each_other_closely(dut):
    await start(dut)
    bench = PlanarBench(dut)
    for finish in Finish:
        task = random_task(task_type=TaskType.POOL, finish=finish, out_channels=SHAPE[1])
        task.update(kernel_height=1, stride_y=1, out_height=2, kernel_width=1, stride_x=1)
        task.update(out_width=SHAPE[3], pre_scale=ONE, pe_scale=ONE, final_scale=0x3F800000)
        await bench.check(task, elements(SHAPE, Format(task.src1_format)))


@bench_test
async def a_sum_is_exact_until_its_one_rounding(dut):
    await start(dut)
    task = Task(task_type=TaskType.UNARY_REDUCE, src1_format=2, result_format=2)
    task.update(pre_scale=ONE, pe_scale=ONE, final_scale=0x3F800000)
    x = np.zeros(SHAPE, np.float16)
    x[0, 0, 0, :8] = [257, *[256] * 7]
    x[0, 1, :, -1], x[0, 1, 0, 0] = (60000, -60000), 2.0**-24
    got = await PlanarBench(dut).check(task, x)
    assert got[0, :2].ravel().tolist() == [0x6801, 0x0001]


@bench_test
async def terms_at_both_ends_of_the_reducers_grid(dut):
    await start(dut)
    bench, x = PlanarBench(dut), np.zeros(SHAPE, np.float16)
    task = Task(task_type=TaskType.UNARY_REDUCE, src1_format=2, result_format=2, pe_scale=ONE)
    # Times 2^15 twice, these lie around 2^32; times 2^-24, around 2^-30.
    for scales, values, back in (
        ((0x7800, 0x7800), (1.999, 2, 3, 3.998, 4, -5), 2.0**-30),
        ((0x0001, ONE), np.array([0.99, 1, 1.5, 2, 3.5, -1.5]) / 64, 2.0**30),
    ):
        task.pre_scale, task.pe_scale = scales
        task.final_scale = int(np.float32(back).view(np.uint32))
        x[:, :, 0, 0] = np.reshape(values, SHAPE[:2])
        assert len(np.unique(await bench.check(task, x))) > 3


@bench_test
async def an_offset_and_gain_are_read_once_for_each_channel(dut):
    await start(dut)
    bench, task = PlanarBench(dut), random_task(task_type=TaskType.OFFSET_GAIN)
    x = elements(SHAPE, Format(task.src1_format))
    # The second task's first channels are those that the first task had last.
    for order in (lambda run: (run.group, run.y, run.x), lambda run: (-run.group, run.channel)):
        bench.reads = 0
        pairs = elements((*SHAPE[:2], 2, 1), Format(task.src2_format))
        await bench.check(task, x, pairs, order=order)
        assert bench.reads == pairs.size
