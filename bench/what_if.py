"""The what-if sweeps of docs/results.md. Results are stored, so an interrupted run goes on."""

import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import openane
from bench import models
from bench.cliff import MADERIX
from docs.tables import publish
from examples import resnet
from openane import Config, Point, Profile
from openane.generating.llama import Llama
from openane.workloads import Workload

_FASTER_CHIP = {"clock_mhz": 1500, "dram_gb_per_s": 100}
"""Without these, neither the bus nor the DRAM can carry 50 GB/s more."""
VARIANTS: dict[str, dict[str, object]] = {
    "`m1`": {},
    "`dma_overlap`": {"dma_overlap": True},
    "`l2_to_kmem`": {"l2_to_kmem": True},
    "`kernel_requests=4`": {"kernel_requests": 4},
    "`clock_mhz=1500`, `dram_gb_per_s=100`": _FASTER_CHIP,
    "both of those: weights 50 GB/s faster": {"kernel_requests": 4, **_FASTER_CHIP},
    "[weights as tiles](compiler.md#weights-as-tiles)": {"weights_as_tiles": True},
}
CONTEXTS, SENTENCES = (128, 2048), (24, 128)
HEAD_PARTS = 16
_LAYER_END = r"/encoder/layer\.\d+/output/LayerNorm/Add_1"
GEMMS = [
    # The engine, the size, the rows that are simulated, and whether the matrices lie row by row.
    ("m1", 1024, 1024, False),
    ("m1", 2048, 512, False),
    ("m1", 4096, 256, False),
    ("m1", 1024, 256, True),
    ("m1", 2048, 256, True),
    ("m4", 2048, 1024, False),
    ("m4", 4096, 1024, False),
]
ON_SILICON = {
    ("m1", 1024): 0.94,
    ("m1", 2048): 1.68,
    ("m1", 4096): 2.7,
    **{("m4", size): rate for size, rate in MADERIX.items()},
}
"""TFLOP/s, timed from the host. docs/results.md has the sources."""


def swept(points: list[Point]) -> list[Profile]:
    found = openane.sweep(points, progress=True)
    if found.failures:
        sys.exit("\n".join(f"{row.point}: {row.error}" for row in found.failures))
    return [row.profile for row in found.rows if row.profile]


def on_each_variant(name: str, workload: Workload) -> list[Profile]:
    return swept([Point(name, workload, "m1", settings) for settings in VARIANTS.values()])


def decoding(llama: Llama) -> dict[str, list[float]]:
    """A step is one layer and one part of the head, each times its number."""
    table = llama.weights[name := "lm_head.weight"]
    weights = {**llama.weights, name: table[: len(table) // HEAD_PARTS]}
    part = Llama(replace(llama.shape, layers=1), weights)
    heads = [profile.total for profile in on_each_variant("SmolLM2's head", part.head(1))]
    columns = {}
    for context in CONTEXTS:
        layers = on_each_variant(f"SmolLM2 at {context}", part.body(1, context))
        columns[f"SmolLM2, context {context:,}"] = [
            llama.shape.layers * p.total.seconds + HEAD_PARTS * head.seconds
            for p, head in zip(layers, heads, strict=True)
        ]
    return columns


def encoding(model: onnx.ModelProto) -> dict[str, list[float]]:
    """A pass is the embeddings, the first layer times the number of layers, and the output."""
    ends = [n.output[0] for n in model.graph.node if re.fullmatch(_LAYER_END, n.name)]

    def first_layer(tokens: int, config: Config, **options: Any) -> openane.Program:
        shapes = {declared.name: (1, tokens) for declared in model.graph.input}
        return openane.compile(model, shapes=shapes, outputs=ends[:1], config=config, **options)

    def seconds(profile: Profile) -> float:
        inside = (x for x in profile.layers if x.name.startswith("/encoder") and x.kind != "Output")
        return profile.total.seconds + (len(ends) - 1) * sum(x.seconds for x in inside)

    return {
        f"MiniLM, {tokens} tokens": list(
            map(seconds, on_each_variant(f"MiniLM at {tokens}", partial(first_layer, tokens)))
        )
        for tokens in SENTENCES
    }


def classifying(weights: resnet.Weights) -> dict[str, list[float]]:
    profiles = on_each_variant("ResNet-18", resnet.build(weights))
    return {"ResNet-18": [profile.total.seconds for profile in profiles]}


def show_variants(seconds: Mapping[str, list[float]]) -> None:
    rows = [
        [name, *(f"{x[0] / x[n]:.1f}" for x in seconds.values())] for n, name in enumerate(VARIANTS)
    ]
    publish("what_if: variants", ["Variant", *seconds], rows[1:])


def gemm(size: int, rows: int, by_rows: bool) -> onnx.ModelProto:
    """So many rows of a computed matrix, times a constant square one."""
    weights = np.random.default_rng(0).standard_normal((size, size), np.float32)
    shape, operands = ((rows, size), ["x", "w"]) if by_rows else ((size, rows), ["w", "x"])
    graph = helper.make_graph(
        [helper.make_node("MatMul", operands, ["y"])],
        "gemm",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, shape)],
        [numpy_helper.from_array(weights, "w")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def show_gemms() -> None:
    points = [Point(f"GEMM {case[0]}", gemm(*case), config) for config, *case in GEMMS]
    cells = []
    for (config, size, rows, by_rows), profile in zip(GEMMS, swept(points), strict=True):
        rate = f"{profile.total.ops_per_second / 1e12:#.3g}"
        layout, measured = "rows" if by_rows else "channels", ON_SILICON.get((config, size), "")
        cells.append([f"`{config}`", f"{size:,}", layout, f"{rows:,}", rate, str(measured)])
    headings = ["Engine", "Size", "Stored by", "Rows simulated", "TFLOP/s", "On silicon"]
    publish("what_if: GEMMs", headings, cells)


def main() -> None:
    llama, encoder, weights = models.smollm2(), models.minilm(), models.resnet_weights()
    show_variants(decoding(llama) | encoding(encoder) | classifying(weights))
    show_gemms()


if __name__ == "__main__":
    main()
