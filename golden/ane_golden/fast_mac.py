"""The rules of `mac`, as loops that the compiler vectorises.

Two facts make them fast. A product of FP16 values, and that plus a half, are exact in float32
wherever it matters. And order matters only on overflow, so a sum that cannot overflow is added
in any order; the others are added term by term.
"""

import numba
import numpy as np
from numpy.typing import NDArray

from ane_golden import mac
from ane_golden.mac import HIGHEST, LEAST_EXPONENT_SUM, LOWEST, Integers, Sums
from ane_golden.wide import Floats

Singles = NDArray[np.float32]
Exponents = NDArray[np.int8]
_PIXELS = 16
"""Gathered together, so that each row of weights is loaded once for all of them."""


def gather_dot(
    inputs: Floats,
    starts: tuple[Integers, Integers, Integers],
    weights: Floats | Singles,
    first: Integers,
    last: int,
    *,
    integer: bool = False,
    paired: bool = False,
) -> Sums:
    """sums[s, r, p] = first[s, r] + sum over t of weights[s, r, t] * input(s, p, t) + last.

    `starts` holds an offset into the flat `inputs` for each set s, pixel p and tap t.
    `integer` sums plain products; `paired` adds each two taps together first.
    """
    shape = (*weights.shape[:2], len(starts[1]))
    sums = Sums(np.empty(shape, np.int64), np.zeros(shape, np.bool_))
    a = inputs.astype(np.float32).ravel()
    w = np.ascontiguousarray(weights, np.float32)
    a_exponents = _exponents(a)
    least = _exponents(w.ravel()).reshape(w.shape)
    np.subtract(np.int8(LEAST_EXPONENT_SUM), least, out=least)
    if not integer:
        a *= np.float32(mac.GRID)
    _gather_dot(a, a_exponents, *starts, w, least, first, last, 2 if paired else 1, *sums)
    return sums


@numba.njit(cache=True)
def _exponents(values: Singles) -> Exponents:
    words, found = values.view(np.uint32), np.empty(len(values), np.int8)
    for n in range(len(words)):
        found[n] = max((words[n] >> 23 & 0xFF) - 127, -14)
    return found


@numba.njit(inline="always")
def _rounded(product: np.float32) -> np.float32:
    """Ready to be truncated."""
    half: np.float32 = np.copysign(np.float32(0.5), product)
    return product + half


@numba.njit(inline="always")
def _term(a: np.float32, exponent: np.int8, w: np.float32, least: np.int8) -> np.int32:
    return np.int32(_rounded(a * w if exponent >= least else np.float32(0)))


@numba.njit(cache=True)
def _unordered(
    a: Singles, exponents: Exponents, w: Singles, least: Exponents
) -> tuple[np.int32, np.int32, np.int32, np.int32]:
    """Four pixels against one row of weights."""
    s0 = s1 = s2 = s3 = np.int32(0)
    for t in range(len(w)):
        s0 = np.int32(s0 + _term(a[0, t], exponents[0, t], w[t], least[t]))
        s1 = np.int32(s1 + _term(a[1, t], exponents[1, t], w[t], least[t]))
        s2 = np.int32(s2 + _term(a[2, t], exponents[2, t], w[t], least[t]))
        s3 = np.int32(s3 + _term(a[3, t], exponents[3, t], w[t], least[t]))
    return s0, s1, s2, s3


@numba.njit(inline="always")
def _accumulate(total: int, term: int) -> int:
    """Without a limit: a result outside Q16.16 stands for an overflow, and stays."""
    if not LOWEST <= total <= HIGHEST:
        return total
    return total + term if LOWEST <= term <= HIGHEST else term


@numba.njit(cache=True)
def _ordered(
    a: Singles, exponents: Exponents, w: Singles, least: Exponents, first: int, last: int, step: int
) -> int:
    total = _accumulate(0, first)
    for start in range(0, len(w), step):
        term = 0
        for t in range(start, min(start + step, len(w))):
            if exponents[t] >= least[t]:
                term += int(_rounded(a[t] * w[t]))
        total = _accumulate(total, term)
    return int(_accumulate(total, last))


@numba.njit(cache=True, fastmath=True)
def _norm(values: Singles) -> float:
    squares = 0.0
    for value in values:
        squares += np.float64(value) * np.float64(value)
    return float(np.sqrt(squares))


@numba.njit(cache=True)
def _gather_dot(
    inputs: Singles,
    input_exponents: Exponents,
    sets: Integers,
    pixels: Integers,
    taps: Integers,
    w: Singles,
    least: Exponents,
    first: Integers,
    last: int,
    step: int,
    values: Integers,
    overflowed: NDArray[np.bool_],
) -> None:
    a = np.zeros((_PIXELS, len(taps)), np.float32)
    exponents = np.zeros((_PIXELS, len(taps)), np.int8)
    a_norms, w_norms = np.zeros(_PIXELS), np.zeros(w.shape[1])
    for s in range(len(sets)):
        for r in range(w.shape[1]):
            w_norms[r] = _norm(w[s, r])
        for block in range(0, len(pixels), _PIXELS):
            count = min(_PIXELS, len(pixels) - block)
            for p in range(count):
                start = sets[s] + pixels[block + p]
                for t in range(len(taps)):
                    at = np.uint64(start + taps[t])
                    a[p, t], exponents[p, t] = inputs[at], input_exponents[at]
                a_norms[p] = _norm(a[p])
            for r in range(w.shape[1]):
                row, row_least = w[s, r], least[s, r]
                # Cauchy-Schwarz bounds every partial sum; each term may round up by a half.
                room = 0.999 * HIGHEST - abs(first[s, r]) - abs(last) - len(taps)
                for base in range(0, count, 4):
                    four = _unordered(
                        a[base : base + 4], exponents[base : base + 4], row, row_least
                    )
                    for p in range(base, min(base + 4, count)):
                        if a_norms[p] * w_norms[r] < room:
                            total = first[s, r] + four[p - base] + last
                        else:
                            total = _ordered(
                                a[p], exponents[p], row, row_least, first[s, r], last, step
                            )
                            overflowed[s, r, block + p] = not LOWEST <= total <= HIGHEST
                        values[s, r, block + p] = min(max(total, LOWEST), HIGHEST)
