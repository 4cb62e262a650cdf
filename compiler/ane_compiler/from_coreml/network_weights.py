"""The stored forms of a NeuralNetwork's weights (`WeightParams` in NeuralNetwork.proto)."""

import math
from typing import Any

import numpy as np

from ane_compiler.from_coreml.operators import Operators
from ane_compiler.graph.composer import Unsupported, constant, replaced
from ane_compiler.graph.core import Value
from ane_compiler.weights.constants import Constant


def weights(o: Operators, p: Any, field: str, *shape: int, channel_axis: int = 0) -> Value:
    """In any of the stored forms. Quantised values are packed from the most significant bit."""
    given, shape = getattr(p, field), tuple(map(int, shape))

    def named(values: Any, part: str = "") -> Constant:
        o.c.allowance.grant(values.size)
        return o.c.graph.ledger.named(f"{o.c.origin.name}.{field}{part}", values)

    if given.float16Value:
        return constant(named(np.frombuffer(given.float16Value, "<f2").reshape(shape)).as_float())
    if given.floatValue:
        return constant(named(np.array(given.floatValue, np.float32).reshape(shape)))
    how, bits = given.quantization, given.quantization.numberOfBits
    if not (given.rawValue or given.int8RawValue) or not 1 <= bits <= 8:
        raise Unsupported("its weights are missing")
    stored: Any = np.frombuffer(given.int8RawValue, np.int8)
    if given.rawValue:
        stream = np.unpackbits(np.frombuffer(given.rawValue, np.uint8))
        count = math.prod(shape) if min(shape) > 0 else len(stream) // bits
        worth = (1 << np.arange(bits)[::-1]).astype(np.uint8)
        stored = stream[: count * bits].reshape(-1, bits) @ worth
    codes = named(stored.reshape(shape))
    if how.HasField("lookupTableQuantization"):
        table = named(np.array(how.lookupTableQuantization.floatValue, np.float32), ".lut")
        return constant(table.apply("look_up", codes), 1)
    along, linear = replaced((1,) * len(shape), channel_axis, -1), how.linearQuantization
    scale = named(np.array(linear.scale, np.float32), ".scale").reshape(along)
    if not linear.bias:
        return constant(codes * scale, scale)
    bias = named(np.array(linear.bias, np.float32), ".bias").reshape(along)
    return constant(codes * scale + bias, scale)
