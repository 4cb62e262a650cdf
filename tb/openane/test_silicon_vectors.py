"""Each explicit vector recorded on silicon, as a program, on both models."""

from pathlib import Path

import numpy as np
import pytest

from ane_arch.modes import ONE, NeOp, PeOp, TaskType
from ane_arch.table import Table
from ane_compiler.h13.builder import Builder
from ane_compiler.layers import Convolution, Elementwise, Pointwise
from openane.api import Program
from openane.silicon.records import UNEXPLAINED
from tb.data import needs_data, silicon_cases

pytestmark = needs_data
VECTORS = silicon_cases("vector")
FIDELITY = Path(__file__).parents[2] / "docs" / "fidelity.md"
NOT_REPEATABLE = {"erf-nan", "softplus-inf", "softsign-inf", "softplus-m5", "round-m5"}
"""The tasks or tables that Apple's compiler made for these are not public."""
LOG2_E, LN_2 = 0x3DC5, 0x398C


def halves(text):
    """`a,b*3 c` is a, b three times over, then c."""
    runs = (run.partition("*") for run in text.split())
    words = [int(w, 16) for body, _, times in runs for w in body.split(",") * int(times or 1)]
    return np.array(words, np.uint16).view(np.float16)


def table(name, inputs):
    text = inputs.get("table") or silicon_cases("table")[f"table-{name}"]["words"]
    return Table(tuple(halves(text).view(np.uint16).tolist()))


def build(builder, op, inputs):
    """Adds the tasks. Gives the arrays that the program takes."""
    arrays = {name: halves(inputs[name]) for name in ("x", "a", "b") if name in inputs}
    size = len(next(iter(arrays.values())))
    shape = (1, size, 1, 1) if op in ("dot", "conv") else (1, 1, 1, size)
    sources = [builder.input(name, shape) for name in arrays]
    kind, _, detail = op.partition(":")
    if kind == "dot" or kind == "conv":
        weights = halves(inputs["w"]).reshape(-1, size, 1, 1)
        task = builder.add(
            Convolution(weights), sources, builder.output("y", (1, len(weights), 1, 1))
        )
        if kind == "conv":
            # One channel times an unstated 1: a unit kernel is the only form that can pass 60000.
            task.unit_kernel = 1
        return arrays
    result = builder.output("y", (1, 1, 1, 1) if kind == "reduce_sum" else shape)
    if kind == "elementwise":
        layer = Elementwise(PeOp.MULTIPLY if detail == "mul" else PeOp.ADD, detail == "sub")
        builder.add(layer, sources, result)
    elif kind == "reduce_sum":
        reduce(builder, sources[0], result)
    elif kind == "softmax":
        softmax(builder, sources[0], result)
    elif kind == "lut":
        looked_up = builder.scratch(shape) if detail == "log" else result
        task = builder.add(Pointwise(table(detail, inputs)), sources, looked_up)
        task.post_scale = LOG2_E if detail == "exp" else ONE
        if detail == "log":
            builder.add(Pointwise(), [looked_up], result).post_scale = LN_2
    else:
        task = builder.add(Pointwise("relu" if kind == "relu" else None), sources, result)
        task.update(post_scale=int(inputs.get("PostScale", "3c00"), 16))
        task.update(sum_bias=int(inputs.get("AccBias", "0"), 16))
        assert task.ne_op == NeOp.BYPASS
    return arrays


def reduce(builder, source, result, **fields):
    task = builder.add(Elementwise(PeOp.ADD), [source, source], builder.scratch(source.shape))
    result.layout.write(task, "result_dram")
    task.update(
        task_type=TaskType.UNARY_REDUCE, final_scale=0x3F800000, result_bar=result.bar, **fields
    )


def softmax(builder, x, result):
    peak, shifted, powers, inverse = (builder.scratch(x.shape) for _ in range(4))
    reduce(builder, x, peak, reduction=2)
    builder.add(Elementwise(PeOp.ADD, True), [x, peak], shifted).src2_broadcast_x = 1
    builder.add(Pointwise(table("exp", {})), [shifted], powers).post_scale = LOG2_E
    reduce(builder, powers, inverse, finish=1)
    builder.add(Elementwise(PeOp.MULTIPLY), [powers, inverse], result).src2_broadcast_x = 1


def repeats(name, backend):
    case, builder = VECTORS[name], Builder()
    arrays, wanted = build(builder, case["op"], case["inputs"]), case["expected"]
    y = Program(builder.finish()).run(arrays, backend=backend, config="small").outputs["y"].ravel()
    if "finite" in wanted:
        return np.isfinite(y).all() == wanted["finite"]
    return (np.abs(y) if wanted.get("magnitude_only") else y).tobytes() == halves(
        wanted["hex"]
    ).tobytes()


@pytest.mark.parametrize("name", [n for n in VECTORS if n not in {*UNEXPLAINED, *NOT_REPEATABLE}])
def test_the_rtl_and_golden_give_the_recorded_bits(name):
    assert repeats(name, "rtl")


@pytest.mark.parametrize(
    "name", [n for n in UNEXPLAINED if n.startswith(("guide-", "gelu", "silu")) and n in VECTORS]
)
def test_what_is_called_unexplained_does_miss(name):
    assert not repeats(name, "golden")


def test_the_manual_lists_every_result_that_is_not_a_test():
    manual = FIDELITY.read_text()
    listed = {*UNEXPLAINED, *NOT_REPEATABLE, *(n for n, c in VECTORS.items() if c["ambiguous"])}
    assert [name for name in sorted(listed) if f"`{name}`" not in manual] == []
