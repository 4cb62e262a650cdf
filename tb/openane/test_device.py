import numpy as np
import pytest

import openane
from tb.compiler.nets import Net


@pytest.fixture(scope="module")
def program():
    net = Net()
    a, b = (net.input(np.zeros((1, 40), "f4"), name=name) for name in "ab")
    return openane.compile(net.model(net.Add(a, b, name="sum")))


@pytest.mark.parametrize("backend", ["golden", "rtl"])
def test_queued_jobs_run_in_order_on_arrays_that_stay(program, backend):
    with openane.Device(backend) as device:
        totals = device.zeros((6, 40))
        jobs = [
            device.submit(
                program,
                {"a": totals[n : n + 1], "b": np.full(40, n)},
                {"sum": totals[n + 1 : n + 2]},
            )
            for n in range(5)
        ]
        last = device.submit(program, {"a": totals[5:], "b": np.ones(40)})
        assert last.result().outputs["sum"].tolist() == [[11] * 40]
        assert not jobs[0].result().outputs
        assert [job.result().tasks for job in (*jobs, last)] == [1] * 6
        assert totals.read()[:, 0].tolist() == [0, 0, 1, 3, 6, 10]


def test_a_wrong_array_is_refused(program):
    device, b = openane.Device(), np.zeros(40)
    for inputs, expected in (
        ({"a": device.zeros((2, 40)), "b": b}, "has shape"),
        ({"c": device.zeros((40,)), "b": b}, "choose from 'a', 'b'"),
        ({"a": openane.Device().zeros((40,)), "b": b}, "another device"),
        ({"b": b}, "missing input"),
    ):
        with pytest.raises(openane.InputError, match=expected):
            device.submit(program, inputs)
    with pytest.raises(openane.InputError, match="2 rows"):
        device.zeros((2, 3))[1:3]
