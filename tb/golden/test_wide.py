from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ane_arch.modes import Format
from ane_golden import wide

halves = st.integers(0, 0xFFFF).map(lambda bits: float(wide.from_bits(bits)))


def nearest(exact):
    """Eleven bits, ties away from zero, in exact arithmetic."""
    if not exact:
        return 0
    unit = Fraction(2) ** 60
    while abs(exact) < 1024 * unit:
        unit /= 2
    return int(abs(exact) / unit + Fraction(1, 2)) * unit * (1 if exact > 0 else -1)


@given(halves, halves)
def test_operations_round_as_exact_arithmetic_would(a, b):
    assert Fraction(float(wide.add(a, b))) == nearest(Fraction(a) + Fraction(b))
    assert Fraction(float(wide.multiply(a, b))) == nearest(Fraction(a) * Fraction(b))


def test_the_store():
    values = np.array([2.0**-25, -(2.0**-25), -(2.0**-26), -0.0, 65504, 65536, -1e30])
    words = [0x0001, 0x8001, 0x0000, 0x8000, 0x7BFF, 0x7C00, 0xFC00]
    assert wide.store(values).view(np.uint16).tolist() == words
    values = np.array([0.5, -0.5, 2.5, 127.5, -200, 300])
    assert wide.store(values, Format.INT8).tolist() == [1, -1, 3, 127, -128, 127]
    assert wide.store(values, Format.UINT8).tolist() == [1, 0, 3, 128, 0, 255]
