"""What the datapath is told about the running task, or chained pair: its copy of the registers.

A plan does not change while the datapath is busy.
"""

from amaranth.lib import data, wiring
from amaranth.utils import exact_log2

from ane_arch.config import LOGICAL_CORES
from ane_arch.kernel import STREAM_LIMIT
from ane_arch.task import Task
from ane_arch.tensors import STRIDES
from ane_rtl.layouts import CHANNEL, GROUP, L2_ADDRESS, SIZE


def Strides(bits: int) -> data.StructLayout:
    return data.StructLayout({**dict.fromkeys(STRIDES, bits), "interleave_log2": 2})


def registers(*names: str) -> dict[str, int]:
    """Fields that are copied from the descriptor as they are."""
    return {name: Task.fields[name].width for name in names}


SourcePlan = data.StructLayout(
    {
        "dram": Strides(32),
        "l2": Strides(L2_ADDRESS),
        "format": 2,
        "staged": 1,
        "kept": 1,
        "channels": CHANNEL,
        "height": SIZE,
        "width": SIZE,
        "broadcast_c": 1,
        "broadcast_y": 1,
        "broadcast_x": 1,
        "transposed": 1,
        "is_gain": 1,
    }
)
"""The sizes are those before broadcast and transposition."""

ResultPlan = data.StructLayout(
    {"strides": Strides(32), "format": 2, "to_dram": 1, "transposed": 1, "alternate": 1}
)
"""`alternate`: the elements of a run are two columns apart."""

Axis = data.StructLayout({"size": 5, "padded": 6, "strided": 1, "pad": 5, "phased": 1})
"""The window along H or W. `strided` and `phased` mean a factor of 2."""

Geometry = data.StructLayout(
    {
        "groups": GROUP,
        "channels": CHANNEL,
        "height": SIZE,
        "width": SIZE,
        "y": Axis,
        "x": Axis,
        "fan_in": CHANNEL,
        "own_channels": 1,
        "padded_taps": 1,
        "pads_edges": 1,
    }
)
"""The outputs of the first task, and the inputs behind each."""

Tiling = data.StructLayout({"height": SIZE, "width": SIZE, "by_channel": 1, "run_limit": 5})

Flow = data.StructLayout({"starts_in_ne": 1, "chained": 1, "uses_lanes": 1})

STREAM = exact_log2(STREAM_LIMIT)
KernelLanePlan = data.StructLayout({"offset": 32, "length": STREAM})
KernelPlan = data.StructLayout(
    {
        "in_l2": 1,
        "base": 32,
        "lanes": data.ArrayLayout(KernelLanePlan, LOGICAL_CORES),
    }
)

WEIGHT_REGISTERS = (
    *("weight_format", "palette_bits", "small_source", "bias", "channel_scale"),
    *("round_log2", "cores_log2", "sum_bias"),
)
WeightPlan = data.StructLayout(
    {
        **registers(*WEIGHT_REGISTERS),
        "stored": 1,
        "sparse": 1,
        "palette": 1,
        "value_bits": 5,
        "integer": 1,
        "paired": 1,
        "has_table": 1,
        "phases_log2": 2,
    }
)

POST_REGISTERS = (
    *("ne_op", "activation", "post_scale", "post_shift", "sum_bias"),
    *("src1_relu", "src1_format", "result_format"),
)
PostPlan = data.StructLayout({**registers(*POST_REGISTERS), "from_lanes": 1, "pads_lowest": 1})

PLANAR_REGISTERS = (
    *("task_type", "pe_op", "pe_relu", "pe_condition", "src1_negate", "src2_mode"),
    *("pe_bias", "pe_scale", "pre_scale", "src1_relu", "src2_relu"),
    *("src1_format", "src2_format", "result_format"),
    *("reduction", "finish", "epsilon", "final_scale", "in_height", "in_width"),
)
PlanarPlan = data.StructLayout(
    {**registers(*PLANAR_REGISTERS), "streams_second": 1, "pads_lowest": 1, "uses_reducer": 1}
)

_PARTS = {
    "flow": Flow,
    "geometry": Geometry,
    "tiling": Tiling,
    "first": SourcePlan,
    "second": SourcePlan,
    "result": ResultPlan,
    "kernel": KernelPlan,
    "weights": WeightPlan,
    "post": PostPlan,
    "planar": PlanarPlan,
}
Plan = wiring.Signature({name: wiring.Out(part) for name, part in _PARTS.items()})
"""`first` is source 1 of the first task; `second` is the source that the PE reads for itself:
its source 2 or, if it `streams_second`, its source 1."""
