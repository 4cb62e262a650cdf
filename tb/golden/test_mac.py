import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ane_golden import mac, wide
from ane_golden.fast_mac import gather_dot


def fast(a, w, first=0, last=0, **options):
    """`a` is (pixel, tap) and `w` is (row, tap)."""
    starts = (np.zeros(1, int), np.arange(len(a)) * a.shape[1], np.arange(a.shape[1]))
    sums = gather_dot(a, starts, w[None], np.full((1, len(w)), first), last, **options)
    return sums.value[0], sums.overflowed[0]


@pytest.mark.parametrize(
    ("value", "word"), [(127.9375, 0x77FF), (128, 0x7C00), (-128, 0xF800), (-128.125, 0xFC00)]
)
def test_the_limits_measured_on_an_m1(value, word):
    sums = mac.dot(np.full((1, 256), float(value)), np.ones(256))
    assert wide.store(mac.read_out(sums)).view(np.uint16) == word


def test_the_drop_looks_at_exponents_and_not_at_the_product():
    almost_four = 1.999 * 1.999
    assert mac.product(np.array(1.999 * 2**-8), np.array(1.999 * 2**-8)) == round(almost_four)
    assert mac.product(np.array(1.999 * 2**-8), np.array(1.999 * 2**-9)) == 0
    assert mac.product(np.array(2.0**-24), np.array(512.0)) == 2
    assert mac.product(np.array(2.0**-20), np.array(8.0)) == 1, "a subnormal's exponent is -14"


def test_fast_products_for_every_input_against_some_weights():
    a = wide.from_bits(np.arange(1 << 16))[:, None]
    w = wide.from_bits([e << 10 | f for e in range(64) for f in (0, 0x1FF, 0x3FF)])[:, None]
    wanted = mac.dot(a[None], w[:, None])
    assert np.array_equal(fast(a, w), wanted)


@given(st.integers(0, 2**32), st.integers(1, 90), st.sampled_from([1e-3, 1, 30, 150]))
def test_fast_sums_keep_the_order_of_overflows(seed, taps, scale):
    numbers = np.random.default_rng(seed)
    a, w = (
        wide.load((numbers.standard_normal((n, taps)) * scale).astype(np.float16)) for n in (19, 3)
    )
    first, last = numbers.integers(-(1 << 31), 1 << 31, 2) >> numbers.integers(0, 20, 2)
    wanted = mac.Sums.zeros((3, 19))
    for term in (
        np.array(first),
        *np.moveaxis(mac.product(a[None], w[:, None]), -1, 0),
        np.array(last),
    ):
        wanted = mac.accumulate(wanted, term)
    assert np.array_equal(fast(a, w, first, int(last)), wanted)


def test_a_pair_of_int8_products_enters_the_sum_together():
    a, w, nearly_full = np.array([[127.0, -127.0]]), np.array([[127.0, 127.0]]), mac.HIGHEST - 5
    assert fast(a, w, nearly_full, integer=True, paired=True) == (nearly_full, False)
    assert fast(a, w, nearly_full, integer=True) == (mac.HIGHEST, True)
