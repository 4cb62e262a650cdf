"""The `digits` sample: a CNN that is trained on the spot, on digits that are drawn here."""

import io
from functools import cache

import numpy as np
from onnx import ModelProto, TensorProto, helper
from PIL import Image, ImageDraw

from openane.samples import cnn

_STROKES = (
    "41 23 26 48 58 76 73 51 41",
    "33 51 58",
    "23 31 61 73 28 78",
    "21 71 44 65 76 68 28",
    "68 61 26 86",
    "71 31 24 64 76 68 28",
    "61 33 26 38 68 76 65 26",
    "21 71 48",
    "41 22 66 77 58 38 27 72 61 41",
    "74 35 23 41 61 73 76 48",
)
"""For each digit, the corners of one line: x and then y, on a grid of 9 by 9."""
_GRID, _PICTURE, _SHRUNK = 9, 64, 8
_TRAINING_DIGITS = 1500


def _draw(digit: int, random: np.random.Generator) -> Image.Image:
    """White on black, with a shaky hand, a slant and a pen of its own."""
    corners = np.array([[int(x), int(y)] for x, y in map(tuple, _STROKES[digit].split())])
    shaken = corners / _GRID - 0.5 + random.normal(0, 0.03, corners.shape)
    slanted = shaken @ random.normal(np.eye(2), 0.1) + random.normal(0, 0.04, 2)
    picture = Image.new("L", (_PICTURE, _PICTURE))
    line = ((slanted + 0.5) * _PICTURE).ravel().tolist()
    ImageDraw.Draw(picture).line(line, 255, width=int(random.integers(5, 10)), joint="curve")
    return picture


def drawn(count: int, seed: int) -> tuple[cnn.Array, cnn.Array]:
    """Images and their labels. Each is shrunk as `openane run` shrinks a picture."""
    random, labels = np.random.default_rng(seed), np.arange(count) % len(_STROKES)
    size, bilinear = (_SHRUNK, _SHRUNK), Image.Resampling.BILINEAR
    images = np.array([_draw(int(n), random).resize(size, bilinear) for n in labels])
    return (images[:, None] / 255).astype(np.float32), labels


def trained() -> ModelProto:
    """Takes `image`. Gives the ten `logits`, and the `digit` whose logit is highest."""
    model = cnn.train(*drawn(_TRAINING_DIGITS, seed=0))
    model.graph.node.append(helper.make_node("ArgMax", ["logits"], ["digit"], axis=1, keepdims=0))
    model.graph.output.append(helper.make_tensor_value_info("digit", TensorProto.INT64, ["N"]))
    return model


@cache
def make() -> dict[str, bytes]:
    picture = io.BytesIO()
    _draw(7, np.random.default_rng(1)).save(picture, "PNG")
    return {"digits.onnx": trained().SerializeToString(), "seven.png": picture.getvalue()}
