"""Builds a timm ResNet as ONNX from its safetensors, without torch, and classifies photos.

python -m examples.resnet [PHOTO ...] [--backend rtl] [--save resnet18.onnx]
"""

import argparse
import sys
from collections.abc import Mapping
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import openane

Weights = Mapping[str, NDArray[Any]]

RESNET18 = "timm/resnet18.a1_in1k"
SIZE = 224
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_NORM_PARTS = ("weight", "bias", "running_mean", "running_var")


def load_weights(model: str = RESNET18) -> Weights:
    """From a safetensors file, or by a name on the Hugging Face hub."""
    return load_file(
        model if Path(model).is_file() else hf_hub_download(model, "model.safetensors")
    )


def build(weights: Weights) -> onnx.ModelProto:
    """The weights' names give the depth, and the kind of block. Batch norms are left unfolded."""
    nodes = []

    def node(kind: str, name: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def conv(x: str, name: str, norm: str, stride: int) -> str:
        pad = weights[f"{name}.weight"].shape[-1] // 2
        x = node("Conv", name, x, f"{name}.weight", strides=[stride] * 2, pads=[pad] * 4)
        return node("BatchNormalization", norm, x, *(f"{norm}.{part}" for part in _NORM_PARTS))

    def block(x: str, name: str, stride: int) -> str:
        depth, shortcut = 3 if f"{name}.conv3.weight" in weights else 2, x
        if f"{name}.downsample.0.weight" in weights:
            shortcut = conv(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        for n in range(1, depth + 1):
            x = conv(x, f"{name}.conv{n}", f"{name}.bn{n}", stride if n == depth - 1 else 1)
            x = node("Add", f"{name}.add", x, shortcut) if n == depth else x
            x = node("Relu", f"{name}.act{n}", x)
        return x

    x = node("Relu", "act1", conv("image", "conv1", "bn1", 2))
    x = node("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage in range(1, 5):
        names = (f"layer{stage}.{number}" for number in count())
        for number, name in enumerate(takewhile(lambda n: f"{n}.conv1.weight" in weights, names)):
            x = block(x, name, 2 if stage > 1 and number == 0 else 1)
    x = node("Flatten", "flatten", node("GlobalAveragePool", "pool", x))
    node("Gemm", "logits", x, "fc.weight", "fc.bias", transB=1)

    used = {name for each in nodes for name in each.input}
    graph = helper.make_graph(
        nodes,
        "resnet",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["N", 3, SIZE, SIZE])],
        [
            helper.make_tensor_value_info(
                "logits", TensorProto.FLOAT, ["N", len(weights["fc.bias"])]
            )
        ],
        [numpy_helper.from_array(array, name) for name, array in weights.items() if name in used],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def prepare(photo: Image.Image) -> NDArray[np.float32]:
    """The centre square, as CHW with ImageNet's levels."""
    square = ImageOps.fit(photo.convert("RGB"), (SIZE, SIZE), Image.Resampling.BICUBIC)
    return ((np.asarray(square) / 255 - _MEAN) / _STD).transpose(2, 0, 1).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", nargs="*", type=Path)
    parser.add_argument("--model", default=RESNET18, help="a hub name, or a .safetensors file")
    parser.add_argument("--backend", choices=("golden", "rtl"), default="golden")
    parser.add_argument("--save", metavar="OUT.onnx", help="keep the ONNX model")
    options = parser.parse_args()
    if not options.photos and not options.save:
        parser.error("give photos to classify, or --save")
    try:
        images = [prepare(Image.open(path)) for path in options.photos]
        model = build(load_weights(options.model))
        if options.save:
            onnx.save(model, options.save)
    except (OSError, ValueError) as error:
        print(f"resnet: {error}", file=sys.stderr)
        sys.exit(2)
    program = openane.compile(model) if images else None
    for path, image in zip(options.photos, images, strict=True):
        assert program
        result = program.run({"image": image}, backend=options.backend)
        (logits,) = result.outputs["logits"]
        best = ", ".join(f"{n} ({logits[n]:.2f})" for n in logits.argsort()[::-1][:3])
        cycles = f", in {result.cycles:,} cycles" if result.cycles else ""
        print(f"{path}: ImageNet classes {best}{cycles}")


if __name__ == "__main__":
    main()
