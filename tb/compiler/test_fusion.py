"""Fusion keeps the order in which the model applies its operations."""

from itertools import product

from tb.compiler.nets import Net

STAGES = (
    lambda net, x, other: net.Mul(x, -2.0),
    lambda net, x, other: net.Add(x, 3.0),
    lambda net, x, other: net.Abs(x),
    lambda net, x, other: net.Relu(x),
    lambda net, x, other: net.Sub(x, other),
    lambda net, x, other: net.Sub(other, x),
    lambda net, x, other: net.Mul(other, x),
    lambda net, x, other: net.ReduceSum(x, [1]),
)


def test_every_three_stages_of_the_planar_engine():
    """On small integers, so each result is exact."""
    for first, second in product(STAGES, repeat=2):
        net = Net()
        x, other = (net.input(net.integers(6, 4)) for _ in range(2))
        outputs = [third(net, second(net, first(net, x, other), other), other) for third in STAGES]
        net.agrees(*outputs, within=0)
