import pytest

from tb.compiler import draws
from tb.compiler.nets import TINY_L2

kinds = pytest.mark.parametrize("kind", draws.KINDS, ids=lambda kind: kind.__name__)


@kinds
def test_layers_agree_with_onnxruntime(kind):
    for seed in range(30):
        draws.check(kind, seed, config=TINY_L2 if seed % 2 else "m1")


@kinds
def test_the_rtl_runs_them_bit_for_bit(kind):
    for seed in range(100, 103):
        draws.check(kind, seed, backend="rtl")


@pytest.mark.regress
@kinds
def test_many_more(kind):
    for seed in range(1000, 1300):
        draws.check(kind, seed, config=TINY_L2 if seed % 2 else "m1")
    for seed in range(2000, 2040):
        draws.check(kind, seed, backend="rtl")
