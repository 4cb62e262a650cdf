"""Small programs that tests start from."""

import numpy as np

from ane_arch.config import Config
from ane_compiler.h13.builder import Builder
from ane_compiler.layers import Convolution, Pointwise


def relu_program(shape=(1, 2, 3, 5)):
    builder = Builder()
    builder.add(Pointwise("relu"), [builder.input("x", shape)], builder.output("y", shape))
    return builder.finish()


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float16)


def convolutions(shape=(1, 4, 6, 9), channels=(5,), l2_bytes=Config.l2_bytes):
    """A builder of 3x3 convolutions in a row, so that a test can change its tasks."""
    builder = Builder(l2_bytes)
    source = builder.input("x", shape)
    for n, count in enumerate(channels, 1):
        size = (1, count, *shape[2:])
        result = builder.output("y", size) if n == len(channels) else builder.scratch(size)
        weights = normal(count, source.shape.channels, 3, 3, seed=n) / 4
        builder.add(Convolution(weights, normal(count), padding=(1, 1)), [source], result)
        source = result
    return builder
