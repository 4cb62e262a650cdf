"""The figures that real chips gave, each with its chip and its public source."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ane_arch.config import Config
from ane_arch.errors import InputError
from ane_compiler.graph.ops import BinaryKind, FunctionName
from openane.silicon.experiment import AS_REFERENCE, Experiment, Figure
from openane.silicon.recipes import layers, probes, quantised, reductions

Recipe = Callable[[Config], Experiment]

_EXACT = 1e-12
"""Allows only for the order of float64 sums in the reference."""
_FLOAT32_REFERENCE = 5e-10
_FLOAT32_SUMS = 2e-6
_FLOAT32_MATRIX = 3e-6
"""Jacobi's matrix is a float32 product, and so depends on the BLAS."""
_THREE_DIGITS = 0.01


@dataclass(frozen=True)
class Record:
    chip: str
    source: str
    name: str
    figure: Figure
    """A relative error, a SHA-256, FP16 words, or that the output equals a reference."""
    experiment: Recipe
    tolerance: float = _EXACT
    """Of a relative error, as a share of itself."""
    assumed: str = ""
    """What the source leaves out, or did not itself run."""
    slow: bool = False
    """Left out unless it is asked for, as it is long on the RTL or only repeats another."""

    def repeat(self, backend: str, config: Config) -> Figure:
        experiment = self.experiment(config)
        result = experiment.program.run(experiment.inputs, backend=backend, config=config)
        return experiment.score(result.outputs)

    def matches(self, figure: Figure) -> bool:
        if isinstance(figure, str) or isinstance(self.figure, str):
            return figure == self.figure
        return abs(figure / self.figure - 1) <= self.tolerance


_FORGE = "sbryngelson/ANEForge"
_forge_m1 = partial(Record, "M1", _FORGE)
# Its device_compare_wattcomplete_results_M1.json is an M1 Max's (ane-guide, appendix F).
_forge_m1_max = partial(Record, "M1 Max", _FORGE)
_forge_m4 = partial(Record, "M4", _FORGE)
_forge_m5 = partial(Record, "M5", _FORGE)
_forge_unnamed = partial(Record, "not recorded", _FORGE)
_article = partial(Record, "M1", "eiln.github.io/posts/ane.html")
_guide = partial(Record, "M1", "sbryngelson/ane-guide")
_linux_m1 = partial(Record, "M1", "joshuaswarren/ane-linux-experiments")
_linux_m1_max = partial(Record, "M1 Max", "joshuaswarren/ane-linux-experiments")
_llms = partial(Record, "M5 Pro", "cadamcat/llms-on-apple-neural-engine")


def _gemm(m: int, k: int, n: int, scale_type: type[np.floating] = np.float64) -> Recipe:
    return partial(layers.gemm, m=m, k=k, n=n, scale_type=scale_type)


def _square(size: int) -> Recipe:
    return _gemm(size, size, size, np.float32)


def _conv(batch: int, channels: int) -> Recipe:
    return partial(layers.conv3x3, batch=batch, inputs=channels, outputs=channels, size=64)


def _rows(recipe: Callable[..., Experiment], *heights: int) -> Recipe:
    return partial(recipe, heights=heights)


def _binary(kind: BinaryKind, a: str, b: str) -> Recipe:
    return partial(probes.elementwise, kind=kind, a=a, b=b)


def _unary(name: FunctionName, word: str) -> Recipe:
    return partial(probes.function, name=name, word=word)


_fp16_chain = partial(quantised.hadamard_chain, quantised=False)
_int8_chain = partial(quantised.hadamard_chain, quantised=True)
_INT8_CHAIN_2 = "ee9c3e2b8026e63ddc4480a2d10b7f82e99f6dfff3bf08c83ae22de6d07ed4bf"
_QUIET_NAN, _OTHER_WEIGHTS = "the NaN 0x7e00", "other weights, so only three digits count"

# fmt: off
CHECKSUMS = (
    _forge_m1_max("gemm-64x256x256", 0.0012522854527169441, _gemm(64, 256, 256)),
    _forge_m1_max("gemm-128x1024x1024", 0.005521493491066958, _gemm(128, 1024, 1024), slow=True),
    _forge_m1("gemm-512", 0.0025780039702379166, _square(512)),
    _forge_m1("gemm-1024", 0.005528352999597531, _square(1024), slow=True),
    _forge_m1("gemm-4096", 0.027237621125542195, _square(4096), slow=True),
    _forge_unnamed("gemv-512x512", 0.0024445968323742575, _gemm(1, 512, 512), slow=True),
    _forge_m1_max("conv-relu-16to64", 0.00036636558584241826,
                  partial(layers.conv3x3, batch=1, inputs=16, outputs=64, size=32, relu=True)),
    _forge_m1("conv-64", 0.0003671660721200675, _conv(8, 64), slow=True),
    _forge_m1("conv-128", 0.00037520404231831836, _conv(8, 128), slow=True),
    _forge_m1("conv-256", 0.0003900783744201331, _conv(4, 256), slow=True),
    _forge_m4("conv-64-m4", 0.00036713452579315676, _conv(16, 64), slow=True),
    _forge_m1_max("dft-1024", 0.0003501405909518638, partial(layers.dft, size=1024)),
    _forge_m1_max("stencil-32-steps", 0.0014647346688676309, partial(layers.stencil, steps=32),
                  slow=True),
    _forge_m1_max("jacobi-25-steps", 0.00039985988472345587, partial(layers.jacobi, steps=25),
                  _FLOAT32_MATRIX),
    _forge_m1("relu-256x4096", 0.0002078010000954747, _rows(layers.relu, 256)),
    _forge_m1("gelu-256x4096", 0.002399125839984865, _rows(layers.gelu, 256), _FLOAT32_REFERENCE),
    _forge_m1("gelu-2048x4096", 0.0024010734360187464, _rows(layers.gelu, 256, 2048),
              _FLOAT32_REFERENCE, slow=True),
    _forge_m4("gelu-64x4096-m4", 0.0024077288650788567, _rows(layers.gelu, 64),
              _FLOAT32_REFERENCE, slow=True),
    _forge_m4("gelu-256x4096-m4", 0.0023955107862632993, _rows(layers.gelu, 64, 256),
              _FLOAT32_REFERENCE, slow=True),
    _forge_m4("gelu-1024x4096-m4", 0.0024012110017771985, _rows(layers.gelu, 64, 256, 1024),
              _FLOAT32_REFERENCE, slow=True),
    _forge_m4("gelu-2048x4096-m4", 0.002399864679010996, _rows(layers.gelu, 64, 256, 1024, 2048),
              _FLOAT32_REFERENCE, slow=True),
    _forge_unnamed("gelu-197x768", 0.0024046250554411483,
                   partial(layers.gelu, heights=[197], width=768, precision=np.float64), slow=True),
)

RECORDINGS = (
    _llms("fp16-chain-2", "b11fba9a7269a8f036c3c08595c815a2f634432896924d052958f9cfe46b4796",
          partial(_fp16_chain, layers=2)),
    _llms("fp16-chain-2-negated",
          "fd0ee45eba0b08437ba7da16d98db8dd5d6430feeacb958b2134cf2b96b86ec7",
          partial(_fp16_chain, layers=2, sign=-1)),
    _llms("fp16-chain-128", "c045b7364fd72189ca4b0bb1032ed0b71641d918d6b9620a663a5c7065adab83",
          partial(_fp16_chain, layers=128), slow=True),
    _llms("w8a8-chain-2", _INT8_CHAIN_2, partial(_int8_chain, layers=2)),
    _llms("w8a8-chain-2-negated",
          "783f81d03ec8179e9d3cd8111ef8a4631ac757337e5c682668de96cc628a7a05",
          partial(_int8_chain, layers=2, sign=-1)),
    _llms("w8a8-chain-128", "124d16a9ff510985a62463e7d392629811f215d57120962ec60248bf7e8e0440",
          partial(_int8_chain, layers=128), slow=True),
    # The chip had these weights in a 4-bit palette. To our compiler they are the same codes.
    _llms("w4a8-chain-2", _INT8_CHAIN_2, partial(_int8_chain, layers=2)),
    _llms("w4a8-split-adds", "3227b7a44a998c6014a91920fc9c55331f53efdfd3daf074a6be81ef8ccd5988",
          partial(_int8_chain, layers=2, group=32)),
    _llms("palette-groups", "e035dbd10e9eba2e0d9b89c2e3b63d35a183776d6cbdd2850f88f0fe839284a5",
          quantised.palette_groups),
    _llms("palette-groups-negated",
          "fe648e53eae16cc5be3acd78d186356c0148c0f98b8d282a5ce5fa20ae268a40",
          partial(quantised.palette_groups, sign=-1)),
    _llms("int-dot-channel-step", "abaa", partial(quantised.integer_dot, step_by_channel=True)),
    _llms("int-dot-tensor-step", "abaa", partial(quantised.integer_dot, step_by_channel=False),
          assumed="the word that was recorded with a step for each channel"),
    _llms("add-seven-pairs", "aa01 ad0a ae3d a7dd a6fd a9b1 ac32",
          _binary("add", "2813 ae3d ac46 9b02 a9b1 2567 9dc8",
                         "ad0a 24cc a7dd a6fd 2465 ac32 abaa")),
    _linux_m1("add-overflow", "7c00", _binary("add", "7bff", "7bff")),
    _linux_m1("add-mul-zero-sign", AS_REFERENCE, probes.add_then_multiply,
              assumed="which input is the second factor"),
    _linux_m1("runtime-matmul-64", AS_REFERENCE, probes.run_time_product),
    _linux_m1("channel-softmax-512", AS_REFERENCE, probes.channel_softmax,
              assumed="that the source's reference is correctly rounded"),
    _linux_m1_max("bias-1024-to-4096", 0.000208,
                  partial(probes.biased_product, inputs=1024, outputs=4096, seed=11),
                  _THREE_DIGITS, _OTHER_WEIGHTS, slow=True),
    _linux_m1_max("bias-4096-to-1024", 0.000207,
                  partial(probes.biased_product, inputs=4096, outputs=1024, seed=33),
                  _THREE_DIGITS, _OTHER_WEIGHTS, slow=True),
)

PROBES = (
    _article("article-pos-max", "77ff", partial(probes.repeated_sum, word="57ff")),
    _article("article-pos-over", "7c00", partial(probes.repeated_sum, word="5800")),
    _article("article-neg-min", "f800", partial(probes.repeated_sum, word="d800")),
    _article("article-neg-over", "fc00", partial(probes.repeated_sum, word="d801")),
    _guide("relu-nan", "7c00", _unary("relu", "7e00"), assumed=_QUIET_NAN),
    _guide("nan-plus-0", "7c00", _binary("add", "7e00", "0000"), assumed=_QUIET_NAN),
    _guide("inf-minus-inf", "0000", _binary("sub", "7c00", "7c00")),
    _guide("zero-times-inf", "0000", _binary("mul", "0000", "7c00")),
    _guide("subnormal-plus-0", "0001", _binary("add", "0001", "0000")),
    _guide("sqrt-neg", "0000", _unary("sqrt", "bc00")),
    _guide("rsqrt-neg", "0000", _unary("rsqrt", "bc00")),
)

RECORDS = (*CHECKSUMS, *RECORDINGS, *PROBES)
"""Those that the model gives."""

OPEN = tuple(
    record(name, figure, recipe, _FLOAT32_SUMS, slow=True)
    for record, name, figure, recipe in (
        (_forge_m1, "row-sum-256", 0.0007224220967624156, _rows(reductions.row_sum, 256)),
        (_forge_m1, "row-sum-2048", 0.0008092132072331672, _rows(reductions.row_sum, 256, 2048)),
        (_forge_m1, "row-softmax-256", 0.0010240666804474572, _rows(reductions.row_softmax, 256)),
        (_forge_m4, "row-sum-64-m4", 0.0007592270061840784, _rows(reductions.row_sum, 64)),
        (_forge_m4, "row-sum-256-m4", 0.0008192885359946541, _rows(reductions.row_sum, 64, 256)),
        (_forge_m4, "row-sum-1024-m4", 0.0008264193150660284,
         _rows(reductions.row_sum, 64, 256, 1024)),
        (_forge_m4, "row-softmax-64-m4", 0.0010453731724024647, _rows(reductions.row_softmax, 64)),
        (_forge_m4, "row-layer-norm-64-m4", 0.0006597042490412499,
         _rows(reductions.row_layer_norm, 64)),
        (_forge_m5, "row-sum-256-m5", 0.0008079179874948665, _rows(reductions.row_sum, 256)),
        (_forge_m1_max, "layer-norm", 0.0006666825403169065, reductions.layer_norm),
        (_forge_m1_max, "rms-norm", 0.0005579519158440576, reductions.rms_norm),
        (_forge_m1_max, "group-norm", 0.0007409982149321947, reductions.group_norm),
        (_forge_m1_max, "attention-197", 0.0015743203944934068, reductions.attention),
    )
)
"""Those that pass through the planar engine's reducer, whose rounding is unknown."""
# fmt: on

BY_NAME = {record.name: record for record in (*RECORDS, *OPEN)}

_GUIDE_DOT = "it may have run on the planar engine's reducer, which is unknown"
UNEXPLAINED = {
    "row_sum-256x4096": "the reducer is unknown; the open record row-sum-256",
    "softmax-256x4096": "the reducer is unknown; the open record row-softmax-256",
    "guide-4096-plus-1024": f"recorded 5116, ours 5120; {_GUIDE_DOT}",
    **{
        f"guide-cancel-{size}": f"recorded 4, ours 16; {_GUIDE_DOT}"
        for size in (4096, 8000, 16000, 30000)
    },
    "guide-tie-2049": "said to read 2048, but no inputs are published; "
    "every checksum needs ties away from zero, giving 2050",
    "subnormal-pair": "said to sum to 0 on an M1, but no inputs are published; "
    "the checksums need subnormals kept",
    "gelu-zero": "recorded -0.000543; the table's own knot, which the checksums need, is -0.000754",
    "silu-zero": "recorded -0.001259; the table's own knot is -0.001704",
    "slice-4096": "a crop along W turns 4096 into infinity; no known register says why",
    "int8-weight-4096": "with int8 weights, an input of 4096 gives infinity; ours stays finite",
    "sigmoid-3-bit20-clear": "a table goes wrong with `ne_enable` clear; ours faults instead",
    "m1-conv1x1-123": "recorded 12, 6, 12 for three equal sums; seems a slip in the set-up",
    "m1-gemm-189.5": "the task reads past its input; seems a slip in the set-up",
}


def select(names: Sequence[str], *, everything: bool = False) -> list[Record]:
    """By default, the quick ones."""
    for name in names:
        if name not in BY_NAME:
            raise InputError(f"no case {name!r}; choose from {', '.join(BY_NAME)}")
    return [BY_NAME[n] for n in names] or [r for r in BY_NAME.values() if everything or not r.slow]
