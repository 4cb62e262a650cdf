"""Small models that ask for everything are refused before the memory is asked for."""

import resource
import sys
import tracemalloc

import numpy as np
import pytest
from onnx import helper, numpy_helper

import openane
from ane_arch import sizes
from ane_arch.host import Manager
from ane_compiler.from_coreml.model import Model_pb2
from ane_compiler.graph import allowance
from tb.compiler.nets import TINY_L2, Net

HUGE = 300_000_000
ONE = numpy_helper.from_array(np.float32([1]))
OPSETS = [helper.make_opsetid("", 19), helper.make_opsetid("local", 1)]


@pytest.fixture(autouse=True)
def capped():
    """Should a limit break, the test fails, and the machine lives."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    if sys.platform == "linux" and before[0] == resource.RLIM_INFINITY:
        with open("/proc/self/statm") as file:
            used = int(file.read().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (used + (2 << 30), before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_DATA, before)


def assert_refused(model, cause="the limit", **options):
    tracemalloc.start()
    try:
        with pytest.raises(openane.InputError, match=cause):
            openane.compile(model, **options)
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()


def filled(net, *shape):
    return net.ConstantOfShape(shape, value=ONE)


RUNAWAYS = {
    "fill": lambda n, x: filled(n, 28_000, 28_000),
    "range": lambda n, x: n.Range(0.0, 1e9, 1.0),
    "outer sum": lambda n, x: n.Add(filled(n, 30_000, 1), filled(n, 30_000)),
    "outer test": lambda n, x: n.GreaterOrEqual(filled(n, 40_000, 1), filled(n, 40_000)),
    "expand": lambda n, x: n.Expand(n.normal(4), [HUGE, 4]),
    "tile": lambda n, x: n.Tile(n.normal(4), [HUGE]),
    "one hot": lambda n, x: n.OneHot([1], HUGE, [0.0, 1.0]),
    "slow pool": lambda n, x: n.MaxPool(filled(n, 1, 1, 999, 999), kernel_shape=[500, 500]),
    "slow conv": lambda n, x: n.Conv(filled(n, 1, 1, 999, 999), filled(n, 1, 1, 500, 500)),
    "edge": lambda n, x: n.Pad(x, [0, 0, 0, 0, 0, 4 * HUGE], mode="edge"),
    "resize": lambda n, x: n.Resize(x, "", "", [1, 1, HUGE], mode="linear"),
    "nearest": lambda n, x: n.Resize(x, "", "", [1, 1, HUGE + 1]),
    "triangle": lambda n, x: n.Trilu(n.Expand(x, [1, HUGE // 4, 4])),
    "spread taps": lambda n, x: n.ConvTranspose(x, n.normal(1, 1, 2), dilations=[HUGE]),
    "phases": lambda n, x: n.ConvTranspose(x, n.normal(1, 9, 1), strides=[2_000_000]),
    "average": lambda n, x: n.AveragePool(x, kernel_shape=[2], pads=[0, HUGE]),
    "long slice": lambda n, x: n.Slice(n.Expand(n.normal(1), [30_000_000]), [1], [HUGE]),
    "scattered": lambda n, x: n.Gather(x, n.random.integers(0, 4, 400_000), axis=2),
    "rank": lambda n, x: n.Reshape(x, [1] * 99 + [4]),
}


@pytest.mark.parametrize("case", RUNAWAYS)
def test_onnx(case):
    net = Net()
    assert_refused(net.model(RUNAWAYS[case](net, net.input(net.normal(1, 1, 4)))))


def test_folded_constants_count_together_and_stored_ones_add_to_the_limit(monkeypatch):
    def negated(times):
        net = Net()
        y = net.normal(100)
        for _ in range(times):
            y = net.Neg(y)
        return net.model(net.Add(net.input(net.normal(100)), y))

    monkeypatch.setattr(allowance, "FOLDED_ELEMENTS", 400)
    assert openane.compile(negated(20)).outputs
    assert_refused(negated(21), "2,100 elements; the limit for this model is 2,000")


def calling(bodies):
    """Function n calls those that `bodies[n]` lists; the model calls the last."""
    functions = []
    for n, callees in enumerate(bodies):
        nodes = [helper.make_node("Relu", ["t0"], ["t1"])]
        for k, callee in enumerate(callees, 1):
            nodes.append(helper.make_node(f"f{callee}", [f"t{k}"], [f"t{k + 1}"], domain="local"))
        outputs = nodes[-1].output
        functions.append(helper.make_function("local", f"f{n}", ["t0"], outputs, nodes, OPSETS))
    net = Net()
    model = net.model(net.Relu(net.input(net.normal(4))))
    model.graph.node[0].op_type, model.graph.node[0].domain = f"f{len(bodies) - 1}", "local"
    return helper.make_model(model.graph, opset_imports=OPSETS, functions=functions)


def test_functions():
    assert openane.compile(calling([[], [0, 0], [1, 1]])).compiled.task_count == 7
    assert_refused(calling([[], *([n, n] for n in range(30))]), "too many nodes")
    assert_refused(calling([[], *([n] for n in range(sizes.NESTING_LIMIT))]), "nested too deeply")
    assert_refused(calling([[1], [0]]), "calls itself")


def test_nodes_in_any_order_but_not_in_a_circle():
    net = Net()
    x = net.input(net.integers(4))
    model = net.model(y := net.Neg(net.Relu(x)))
    model.graph.node.reverse()
    got = openane.compile(model).run(net.inputs).outputs[y]
    assert np.array_equal(got, -net.inputs[x].clip(0))
    model.graph.node[1].input[0] = y
    assert_refused(model, "depends on its own result")


def test_operations_are_counted_as_they_are_made(monkeypatch):
    monkeypatch.setattr(allowance, "NODE_LIMIT", 100)
    net = Net()
    y = net.Conv(net.input(net.normal(1, 1, 20, 20)), net.input(net.normal(1, 1, 19, 19)))
    assert_refused(net.model(y), "too many operations")


def test_tasks_are_counted_as_they_are_made(monkeypatch):
    net = Net()
    y = net.Transpose(net.input(np.broadcast_to(np.float32(0), [2] * 24)))
    assert_refused(net.model(y), "too many tasks; the limit is 65,535")
    monkeypatch.setattr(Manager.task_count, "limit", 6)
    assert_refused(calling([[], [0, 0], [1, 1]]), "too many tasks; the limit is 6")


def test_a_product_that_outgrows_l2_says_so():
    net = Net()
    y = net.MatMul(net.input(net.normal(1, 2049)), net.input(net.normal(2049, 2)))
    assert_refused(net.model(y), "L2 of 4,096 bytes holds 2,048", config=TINY_L2)


def ints(*values):
    return f"tensor<int32, [{len(values)}]>({list(values)})"


@pytest.mark.parametrize(
    "operation",
    [
        f"fill(shape = {ints(28_000, 28_000)})",
        f"range_1d(start = 0, end = {HUGE}, step = 1)",
        f"tile(x = column, reps = {ints(1, 30_000)})",
        "mod(x = column, y = row)",
        "linear_activation(x = column, alpha = row)",
        "select(cond = column, a = row, b = row)",
        f"split(x = x, axis = 0, num_splits = {HUGE})",
        f"resize_bilinear(x = x, target_size_width = {HUGE})",
        f'pad(x = x, pad = {ints(0, 4 * HUGE)}, mode = "replicate")',
    ],
    ids=lambda operation: operation.partition("(")[0],
)
def test_mil(operation):
    assert_refused(f"""program(1.3) {{ func main<ios18>(tensor<fp16, [1, 4]> x) {{
        tensor<fp16, [?, 1]> column = fill(shape = {ints(30_000, 1)}, value = 1.0);
        tensor<fp16, [?]> row = fill(shape = {ints(30_000)}, value = 1.0);
        tensor<fp16, [?, ?]> y = {operation};
    }} -> (y); }}""")


@pytest.mark.parametrize(
    ("layer", "settings"),
    [
        ("fillStatic", {"targetShape": [28_000, 28_000]}),
        ("rangeStatic", {"endValue": HUGE, "stepSizeValue": 1}),
        ("upsample", {"scalingFactor": [1, HUGE]}),
        ("split", {"nOutputs": HUGE}),
    ],
)
def test_neural_network(tmp_path, layer, settings):
    inputs = [] if "Static" in layer else ["x"]
    network = {"layers": [{"input": inputs, "output": ["y"], layer: settings}]}
    x = {"name": "x", "type": {"multiArrayType": {"shape": [1, 1, 4]}}}
    spec = Model_pb2.Model(
        description={"input": [x], "output": [{"name": "y"}]}, neuralNetwork=network
    )
    (tmp_path / "m.mlmodel").write_bytes(spec.SerializeToString())
    assert_refused(tmp_path / "m.mlmodel")
