"""The compiled loops against the plain arithmetic, where random programs would seldom look."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ane_arch import kernel, tensors
from ane_arch.arithmetic import M1, Arithmetic
from ane_arch.modes import ONE, Activation, Format, NeOp, PeOp, SecondSource, TaskType
from ane_arch.task import Task
from ane_compiler import tables
from ane_golden import neural, patience, planar, streams, wide
from ane_golden.fast import engines, sums
from ane_golden.streams import Streams

EVERY_HALF = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
WORDS = st.integers(0, 0xFFFF) | st.sampled_from([0, 1, ONE, 0x7BFF, 0x7C00, 0x8000, 0xFE00])


def task_on(x, **fields):
    groups, channels, height, width = x.shape
    task = Task(groups=groups, in_channels=channels, in_height=height, in_width=width)
    task.update(out_channels=channels, out_height=height, out_width=width, post_scale=ONE)
    task.update(kernel_height=1, kernel_width=1, stride_x=1, stride_y=1, phases_x=1, phases_y=1)
    task.update(src1_format=Format.FP16, weight_format=Format.FP16, result_format=Format.FP16)
    task.update(**fields)
    return task


def assert_same_neural(task, x, streams, arithmetic=M1):
    """Gives the number of overflows."""
    y, overflows = neural.compute(task, wide.load(x), streams, arithmetic)
    wanted = wide.store(y, Format(task.result_format))
    got = np.empty_like(wanted)
    assert engines.run_neural(task, x, streams, got, arithmetic) == overflows
    np.testing.assert_array_equal(*(a.view(f"u{a.itemsize}") for a in (got, wanted)))
    return overflows


def assert_same_sums(a, w, bias=0, arithmetic=M1, **fields):
    """`a` is (group, tap, pixel), and `w` is (group, row, tap)."""
    x = a.reshape(*a.shape[:2], -1, min(a.shape[2], 1 << 14))
    task = task_on(x, out_channels=w.shape[1], **fields)
    bias = np.broadcast_to(np.float16(bias), w.shape[:2])[..., None]
    streams = Streams(bias, None, w[:, :, None], taps=kernel.taps(task))
    return assert_same_neural(task, x, streams, arithmetic)


@pytest.fixture
def ways(monkeypatch):
    """The loops that have run."""
    seen, dot = [], sums._dot

    def watched(*arguments, **constants):
        seen.append(constants["way"].name)
        return dot(*arguments, **constants)

    monkeypatch.setattr(sums, "_dot", watched)
    return seen


@pytest.mark.parametrize(
    ("way", "largest"), [("SINGLES", 16), ("DOUBLES", 2**13), ("IN_ORDER", np.inf)]
)
@pytest.mark.parametrize(
    "fractions", [[0x1FF], pytest.param([0, 1, 0x3FF], marks=pytest.mark.regress)]
)
def test_every_input_against_weights_of_each_exponent(way, largest, fractions, ways):
    """A second tap takes away the leading bits of each product, so the readout shows the last."""
    w = np.uint16([e << 10 | f | e % 2 << 15 for e in range(32) for f in fractions]).view("f2")
    exact = wide.load(w)[:, None] * wide.load(EVERY_HALF)
    inside = np.abs(exact) <= largest
    leading = np.where(inside & (np.abs(exact) > 2**-6), -exact, 0).clip(-65504, 65504)
    a = np.stack([np.where(inside, EVERY_HALF, 0), leading.astype("f2")], axis=1)
    assert_same_sums(a, np.stack([w, np.ones_like(w)], axis=1)[:, None])
    assert ways[-1] == way


@given(
    st.integers(0, 2**32),
    st.integers(1, 300),
    st.sampled_from([2e-3, 0.03, 0.7, 1.5, 5, 30, 150]),
    st.sampled_from([0, 1e-4, 1, 3e4]),
    WORDS,
)
@settings(max_examples=60)
def test_sums_of_any_size_and_the_order_of_overflows(seed, taps, scale, bias, last):
    r = np.random.default_rng(seed)
    a, w = (r.standard_normal(shape) * scale for shape in ((2, taps, 19), (2, 6, taps)))
    bias = (r.standard_normal((2, 6)) * bias).clip(-65504, 65504)
    assert_same_sums(a.astype("f2"), w.astype("f2"), bias, sum_bias=last if seed % 3 == 0 else 0)


@pytest.mark.parametrize(
    "arithmetic",
    [
        Arithmetic(10, 6, saturating=False),
        *(pytest.param(Arithmetic(*x), marks=pytest.mark.regress) for x in ((8, 8), (24, 24))),
    ],
    ids=str,
)
def test_sums_in_another_arithmetic(arithmetic):
    r = np.random.default_rng(0)
    for scale in (2e-3, 0.1, 1.5, 30, 1000):
        a, w, bias = (r.standard_normal(n) * scale for n in ((2, 99, 19), (2, 6, 99), (2, 6)))
        assert_same_sums(a.astype("f2"), w.astype("f2"), bias, arithmetic, sum_bias=0x1555)


@pytest.mark.parametrize("size", [0.49, 0.51, 1.3, 7.9, 21, 22])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_sum_that_grows_steadily_is_moved_in_time(size, sign):
    """The bounds are tight here. The bias cancels the sum, so that a lost bit would show."""
    a, w = np.full((1, 256, 3), size, "f2"), np.full((1, 2, 256), sign * 1.001, "f2")
    assert_same_sums(a, w, -256 * float(a.flat[0]) * float(w.flat[0]))


@pytest.mark.parametrize(("sparse", "overflows"), [(0, 0), (1, 1)])
def test_a_pair_of_int8_products_enters_the_sum_together(sparse, overflows):
    """Only a dense task pairs its taps. The first 66 nearly fill the sum."""
    room = M1.highest - 32752 * (1 << 16)
    a, w = np.int8([[[127]] * 65 + [[0], [127], [-127]]]), np.full((1, 1, 68), 127, np.int8)
    assert 0 <= room - 65 * 127 * 127 < 127 * 127
    formats = {"src1_format": Format.INT8, "weight_format": Format.INT8}
    assert assert_same_sums(a, w, 32752, sparse=sparse, **formats) == overflows


@pytest.mark.parametrize("result", Format)
@given(WORDS, st.sampled_from([0, 3, 31]), st.sampled_from([None, tables.GELU, tables.TANH]))
@settings(max_examples=12)
def test_every_input_through_the_post_processor(result, scale, shift, table):
    x = EVERY_HALF.reshape(1, 4, 4, -1)
    task = task_on(x, ne_op=NeOp.BYPASS, result_format=result, post_scale=scale, post_shift=shift)
    task.activation = Activation.TABLE if table else scale % 2
    assert_same_neural(task, x, Streams(table=table))


@pytest.mark.parametrize("op", PeOp)
@given(st.integers(0, 0x1FFFF), WORDS, WORDS, WORDS)
@settings(max_examples=10)
def test_every_input_through_the_planar_engine(op, seed, pre_scale, scale, bias):
    """The second source lies some binades from the first, where sums have ties."""
    r = np.random.default_rng(seed)
    near = EVERY_HALF.view("u2") + r.integers(-14 << 10, 14 << 10, 1 << 16).astype("u2")
    a, b = (x.view("f2").reshape(1, 4, 4, -1) for x in (EVERY_HALF, near))
    task = task_on(a, task_type=TaskType.BINARY, pe_op=op, src2_format=Format.FP16)
    task.update(pre_scale=pre_scale or ONE, pe_scale=scale or ONE, pe_bias=bias)
    task.src2_mode = r.choice([SecondSource.PLAIN, SecondSource.NEGATED])
    for flag in ("src1_relu", "src2_relu", "src1_negate", "pe_condition", "pe_relu"):
        task.update(**{flag: r.random() < 0.2})
    engines.run_planar(task, [a, b], got := np.empty(tensors.in_shape(task), "f2"))
    wanted = wide.store(planar.compute(task, wide.load(a), wide.load(b)))
    np.testing.assert_array_equal(got.view("u2"), wanted.view("u2"))


@pytest.mark.parametrize("limit", [0, float("inf")])
def test_a_sparse_stream_may_end_with_its_last_mask(monkeypatch, limit):
    """A mask of one bit is followed by one value, and the last mask has none."""
    monkeypatch.setattr(patience, "LIMIT", limit)
    stream, steps = np.uint8([0b100, 7, 7, 0]), streams._steps(16)
    assert np.array_equal(streams._places(stream, steps, 2), [0, 3])
    assert streams._places(stream[:3], steps, 2) is None
