"""The `conv` sample: one task, a 3x3 convolution with ReLU."""

import io

import numpy as np

from ane_arch.formats.anec import write_anec
from ane_compiler.h13.builder import Builder
from ane_compiler.layers import Convolution

_INPUT, _OUTPUT = (1, 3, 8, 16), (1, 16, 8, 16)


def make() -> dict[str, bytes]:
    """Inputs and weights are small multiples of 1/4, so every sum is exact in FP16."""
    random = np.random.default_rng(0)
    weights = (random.integers(-3, 5, (_OUTPUT[1], _INPUT[1], 3, 3)) / 4).astype(np.float16)
    builder = Builder()
    result = builder.output("y", _OUTPUT)  # libane wants the outputs' buffers first.
    layer = Convolution(weights, padding=(1, 1), activation="relu")
    builder.add(layer, [builder.input("x", _INPUT)], result)
    x = io.BytesIO()
    np.save(x, random.integers(0, 4, _INPUT).astype(np.float16))
    return {"conv.anec": write_anec(builder.finish()), "x.npy": x.getvalue()}
