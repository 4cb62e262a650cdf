"""`openane repair` on ONNX files, and what it does to the files around them."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import openane
from ane_compiler.graph.runtime import run_onnx
from tb.compiler.nets import Net, assert_close
from tb.data import DATA, needs_data

F16, F32 = np.float16, np.float32
LOWEST = np.finfo(F32).min


def ramp(low, high, *shape):
    return np.linspace(low, high, np.prod(shape), dtype=F32).reshape(shape)


def faint(net, x=None):
    x = x or net.input(net.normal(4, 64, scale=2**-7))
    return net.MatMul(x, net.normal(64, 16, scale=2**-10), name="faint")


def faint_then_strong(net):
    return net.MatMul(net.Relu(faint(net)), net.normal(16, 4, scale=2**12), name="strong")


def faint_with_a_folded_gain(net):
    """The factor is part of the layer, so the scale cannot be undone in it."""
    return net.Mul(faint(net), 0.5)


def faint_beside_a_shortcut(net):
    x = net.input(net.normal(1, 8, 6, 6, scale=2**-7))
    hidden = net.Conv(x, net.normal(8, 8, 3, 3, scale=2**-10), net.normal(8, scale=2**-16))
    hidden = net.MaxPool(net.Relu(hidden), kernel_shape=[2, 2])
    joined = net.Add(hidden, net.Conv(hidden, net.weights(8, 8, 1, 1)))
    return net.Tanh(net.Conv(joined, net.normal(4, 8, 1, 1, scale=2**11)))


def shared_weights(net):
    weights = net.constant(net.normal(64, 16, scale=2**-10))
    low, high = (net.input(net.normal(4, 64, scale=s)) for s in (2**-7, 2**7))
    return net.Add(
        net.MatMul(net.Relu(net.MatMul(low, weights)), net.normal(16, 16, scale=2**12)),
        net.MatMul(high, weights),
    )


def large_sums(net):
    hidden = net.MatMul(net.input(net.normal(4, 64, scale=200)), net.normal(64, 16, scale=200))
    return net.MatMul(net.Relu(hidden), net.normal(16, 4, scale=2**-12))


def log_of_power(net):
    x = net.input(ramp(0, 1, 4, 16) ** 4)
    return net.Log(net.Add(net.Mul(x, x), 1e-10))


def normalised_zeros(net):
    x = net.input(net.normal(4, 16, scale=30) * F32([[0], [1], [1], [1]]))
    return net.Mul(x, net.Reciprocal(net.Sqrt(net.Add(net.ReduceMean(net.Mul(x, x), [1]), 1e-12))))


def rms_norm(net):
    x = net.normal(8, 64)
    x[:, 7] = 900
    x = net.input(x)
    root = net.Sqrt(net.Add(net.ReduceMean(net.Pow(x, 2.0), [-1]), 1e-5))
    return net.Mul(net.Div(x, root), net.normal(64))


def massive_activation(net):
    """As a language model's first token has. No one scale holds its squares and the others'."""
    x = net.normal(8, 64, scale=0.05)
    x[0, 7] = 25_000
    x = net.input(x)
    return net.Div(x, net.Sqrt(net.Add(net.ReduceMean(net.Mul(x, x), [-1]), 1e-5)))


def mask(net):
    keep = net.input(F32([[1, 1, 0, 0]]))
    bias = net.Mul(net.Sub(1.0, keep), net.Cast(F32(LOWEST), to=onnx.TensorProto.FLOAT))
    return net.Softmax(net.Add(net.input(net.normal(3, 4)), bias))


def flat_attention(net, positions=16_384):
    q, k = (net.input(net.normal(*shape, scale=0.1)) for shape in ((2, 8), (8, positions)))
    return net.MatMul(net.Softmax(net.MatMul(q, k)), net.input(net.normal(positions, 8, scale=0.2)))


def fused_attention(net):
    q, k, v = (net.input(net.normal(1, 1, n, 8, scale=0.1)) for n in (2, 4096, 4096))
    return net.Attention(q, k, v)


def cancellation(net):
    """No scale helps where FP16 has too few bits."""
    x = net.Tanh(net.input(net.normal(4, 16)))
    return net.Relu(net.Sub(net.Add(x, 2000.0, name="up"), net.input(np.full((4, 16), 2000, F32))))


def wide(low, high):
    return lambda net: net.input(ramp(low, high, 2, 4, 8))


CASES = {
    "faint layer": (faint_then_strong, ["MatMul", "MatMul"]),
    "faint output": (faint, ["MatMul", "MatMul"]),
    "folded gain": (faint_with_a_folded_gain, None),
    "shortcut": (faint_beside_a_shortcut, None),
    "shared weights": (shared_weights, ["MatMul", "MatMul"]),
    "large sums": (large_sums, None),
    "epsilon": (log_of_power, ["Mul", "Add", "Log"]),
    "epsilon beyond any scale": (normalised_zeros, ["Add"]),
    "squares": (rms_norm, ["Pow"]),
    "squares beyond any scale": (massive_activation, ["Mul"]),
    "squares with no root": (
        lambda net: net.Mul(net.ReduceSumSquare(wide(-900, 900)(net), [2]), 1e-4),
        ["ReduceSumSquare", "Mul"],
    ),
    "log-softmax": (lambda net: net.Log(net.Softmax(wide(-40, 40)(net), axis=1)), ["Log"]),
    "mask": (mask, ["Cast"]),
    "attention": (flat_attention, ["MatMul", "MatMul"]),
    "fused attention": (fused_attention, ["Attention", "Attention"]),
    "softplus": (lambda net: net.Softplus(wide(-5, 30)(net)), ["Softplus"]),
    "mish": (lambda net: net.Mish(wide(-5, 30)(net)), ["Mish"]),
    "spelled softplus": (lambda net: net.Log(net.Add(net.Exp(wide(-5, 30)(net)), 1.0)), ["Log"]),
    "log-sum-exp": (
        lambda net: net.ReduceLogSumExp(wide(-40, 40)(net), [2], keepdims=0),
        ["ReduceLogSumExp"],
    ),
    "spelled log-sum-exp": (
        lambda net: net.Log(net.ReduceSum(net.Exp(wide(-40, 60)(net)), [2])),
        ["Log"],
    ),
    "width slice": (
        lambda net: net.Slice(wide(4200, 9000)(net), [2], [6], [2]),
        ["Slice", "Slice"],
    ),
}


def saved(folder, build, opset=23):
    net = Net(opset)
    model = net.model(build(net))
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", **net.inputs)
    return folder / "model.onnx", net.inputs


def assert_works(fixed, original, inputs, within):
    """By onnxruntime on both files, and the engine on the new one."""
    onnx.checker.check_model(fixed, full_check=True)
    new, old = onnx.load(fixed), onnx.load(original)
    assert (new.graph.input, new.graph.output) == (old.graph.input, old.graph.output)
    (wanted,), (exact,) = run_onnx(old, inputs), run_onnx(new, inputs)
    assert_close(exact, wanted, 1e-3 if wanted.dtype == F16 else 1e-5)
    (got,) = openane.compile(fixed).run(inputs).outputs.values()
    assert_close(got, wanted, within)


def errors(done):
    """Of the worst output, before and after; and how far the FP32 outputs moved."""
    trials = done.before.as_written, done.after.as_written
    worst = (max(error.relative for error in trial.outputs.values()) for trial in trials)
    return *(f"{share:.1%}" for share in worst), f"{done.fp32_difference:.1g}"


@pytest.mark.parametrize("name", CASES)
def test_a_trouble_is_mended_on_the_engine(tmp_path, name, figures):
    build, changed = CASES[name]
    model, inputs = saved(tmp_path, build)
    done = openane.repair(model, inputs, tmp_path / "fixed.onnx")
    assert done.passed and done.changes and done.is_minimal and not done.in_fp32
    assert changed in (None, [change.operator for change in done.changes])
    assert not done.after.as_written.findings
    assert_works(done.output, model, inputs, 0.01)
    done.show()
    if name == "attention":
        figures("Attention with nearly equal scores over 2^14 positions", *errors(done))


def test_weights_change_in_place_and_nothing_else_does(tmp_path):
    model, inputs = saved(tmp_path, faint_then_strong)
    done = openane.repair(model, inputs, tmp_path / "fixed.onnx")
    assert not done.before.passed and done.fp32_difference == 0
    old, new = (onnx.load(path).graph for path in (model, done.output))
    assert new.node == old.node
    pairs = zip(new.initializer, old.initializer, strict=True)
    up, down = (np.unique(numpy_helper.to_array(a) / numpy_helper.to_array(b)) for a, b in pairs)
    assert up.item() * down.item() == 1 and up.item() > 1


def test_a_trouble_that_reaches_no_output_is_left(tmp_path):
    def build(net):
        drowned = net.MatMul(
            net.input(net.normal(4, 8, scale=2**-7)), net.normal(8, 4, scale=2**-10)
        )
        return net.Add(net.Softplus(net.input(ramp(5, 30, 4, 4))), drowned)

    done = openane.repair(*saved(tmp_path, build), tmp_path / "fixed.onnx")
    assert [change.operator for change in done.changes] == ["Softplus"]


def test_a_sound_model_is_copied(tmp_path):
    model, inputs = saved(tmp_path, lambda net: net.Softplus(wide(-5, 9)(net)))
    done = openane.repair(model, inputs, tmp_path / "fixed.onnx")
    assert not done.changes and done.output.read_bytes() == model.read_bytes()


def test_a_large_factor_that_is_no_mask_keeps_its_meaning(tmp_path):
    def build(net):
        return net.Softmax(net.Mul(net.input(ramp(0, 1e-4, 2, 8)), 1e5))

    model, inputs = saved(tmp_path, build)
    assert_works(openane.repair(model, inputs, tmp_path / "x.onnx").output, model, inputs, 0.01)


def test_a_mask_whose_change_would_show_is_left_and_listed(tmp_path, command):
    model, inputs = saved(tmp_path, mask)
    np.savez(tmp_path / "all.npz", **inputs | {"x0": F32([[1, 1, 0, 0]])})
    np.savez(tmp_path / "none.npz", **inputs | {"x0": np.zeros((1, 4), F32)})
    samples = tmp_path / "all.npz", tmp_path / "none.npz"
    status, out, _ = command("repair", model, "--calibrate", *samples, "-o", tmp_path / "x.onnx")
    assert status == 0 and (tmp_path / "x.onnx").read_bytes() == model.read_bytes()
    assert "Left as it is:\n  Mul 'mul2': 0 x infinity" in out


def test_open_lengths_stay_open(tmp_path):
    net = Net()
    x = net.input(net.normal(8, 64, scale=300), shape=("rows", "columns"))
    y = net.Div(x, net.Sqrt(net.ReduceSum(net.Mul(x, x), [-1])))
    onnx.save(net.model(y), model := tmp_path / "model.onnx")
    done = openane.repair(model, [net.inputs, {x: net.normal(2, 16)}], tmp_path / "fixed.onnx")
    assert "each row" in done.changes[0].text
    other = {x: net.normal(3, 32, scale=5000)}
    assert openane.check(done.output, other, reference=model).passed
    assert not openane.check(model, other).passed


def test_flat_attention_is_left_able_to_be_sharp(tmp_path):
    model, inputs = saved(tmp_path, lambda net: flat_attention(net, 2048))
    done = openane.repair(model, inputs, tmp_path / "fixed.onnx")
    sharp = inputs | {"x0": inputs["x0"] * 1000}
    assert done.changes and not openane.check(done.output, sharp).as_written.overflowing


def test_a_tensor_that_a_branch_reads_keeps_its_scale_there(tmp_path):
    def build(net):
        y = net.Relu(faint(net))
        node = onnx.helper.make_node("Neg", [y], ["z"])
        z = onnx.helper.make_tensor_value_info("z", onnx.TensorProto.FLOAT, (4, 16))
        body = onnx.helper.make_graph([node], "body", [], [z])
        return net.If(net.input(np.array([True])), then_branch=body, else_branch=body)

    model, inputs = saved(tmp_path, build)
    assert_works(openane.repair(model, inputs, tmp_path / "x.onnx").output, model, inputs, 0.01)


@pytest.mark.parametrize("opset", [9, 13])
def test_older_opsets(tmp_path, opset):
    def build(net):
        y = net.ReduceLogSumExp(wide(-40, 40)(net), axes=[1])
        return net.MatMul(net.Mul(net.Tanh(y), 2**-7), net.normal(8, 4, scale=2**-9))

    model, inputs = saved(tmp_path, build, opset)
    assert_works(openane.repair(model, inputs, tmp_path / "x.onnx").output, model, inputs, 0.01)


def test_a_maximum_takes_its_axes_as_its_opset_has_them(tmp_path):
    def build(net):
        return net.Log(net.ReduceSum(net.Exp(wide(-40, 60)(net)), [1], keepdims=0))

    model, inputs = saved(tmp_path, build, 13)
    done = openane.repair(model, inputs, tmp_path / "fixed.onnx")
    assert "ReduceMax" in [node.op_type for node in onnx.load(done.output).graph.node]
    assert_works(done.output, model, inputs, 0.01)


def test_a_stable_norm_holds_far_from_its_samples(tmp_path):
    model, inputs = saved(tmp_path, rms_norm)
    fixed = openane.repair(model, inputs, tmp_path / "fixed.onnx").output
    for gain in (0.02, 50):
        assert openane.check(fixed, {"x0": inputs["x0"] * gain}, reference=model).passed


def test_a_model_in_fp16(tmp_path):
    def build(net):
        x = net.input(net.normal(4, 64, scale=300).astype(F16))
        return net.Sqrt(net.ReduceMean(net.Mul(x, x), [1]))

    model, inputs = saved(tmp_path, build)
    done = openane.repair(model, inputs, tmp_path / "fixed.onnx")
    onnx.checker.check_model(done.output, full_check=True)
    (got,) = openane.compile(done.output).run(inputs).outputs.values()
    assert_close(got, np.sqrt(np.mean(inputs["x0"].astype(F32) ** 2, 1, keepdims=True)), 0.005)


def test_the_last_resort_takes_few_nodes_off_the_engine(tmp_path):
    model, inputs = saved(tmp_path, cancellation)
    done = openane.repair(model, inputs, tmp_path / "fixed.onnx")
    hosted = [operation.name for operation in openane.compile(done.output).hosted]
    assert hosted == ["up", "sub2"] and set(done.in_fp32) == set(hosted)
    assert_works(done.output, model, inputs, 0.01)


def test_an_input_beyond_fp16_takes_its_own_layer_off_the_engine(tmp_path):
    net = Net()
    huge = net.MatMul(net.input(net.normal(4, 8, scale=1e6)), net.normal(8, 4, scale=1e-6))
    onnx.save(net.model(net.Tanh(huge)), model := tmp_path / "model.onnx")
    done = openane.repair(model, net.inputs, tmp_path / "fixed.onnx")
    assert done.in_fp32 == (huge,)
    assert_works(done.output, model, net.inputs, 0.01)


def test_a_model_that_is_all_fp32_is_no_repair(tmp_path):
    model, inputs = saved(tmp_path, lambda net: net.Sqrt(wide(1e9, 1e12)(net)))
    done = openane.repair(model, inputs, tmp_path / "fixed.onnx")
    assert not done.passed and "nothing on the engine" in done.obstacle


def test_every_sample_of_a_folder_counts(tmp_path, command):
    model, inputs = saved(tmp_path, lambda net: net.Softplus(wide(-5, 9)(net)))
    (folder := tmp_path / "samples").mkdir()
    for gain in (1, 3, 0.5):
        np.save(folder / f"{gain}.npy", inputs["x0"] * gain)
    fixed = tmp_path / "fixed.onnx"
    status, out, _ = command("repair", model, "--calibrate", folder, "-o", fixed, "--json")
    done = json.loads(out)
    assert (status, done["verdict"], done["output"]) == (0, "pass", str(fixed))
    assert [change["operator"] for change in done["changes"]] == ["Softplus"]
    assert (done["before"]["verdict"], len(done["after"]["inputs"])) == ("fail", 3)
    assert done["after"]["model_sha256"] == openane.check(fixed, inputs).model_sha256


def test_external_weights_go_beside_the_new_file(tmp_path):
    model, inputs = saved(tmp_path, faint_then_strong)
    onnx.save(onnx.load(model), model, save_as_external_data=True, location="taken.onnx.data")
    before = (tmp_path / "taken.onnx.data").read_bytes()
    with pytest.raises(openane.InputError, match="which is being read"):
        openane.repair(model, inputs, tmp_path / "taken.onnx")
    done = openane.repair(model, inputs, tmp_path / "fixed.onnx")
    assert (tmp_path / "fixed.onnx.data").is_file()
    assert (tmp_path / "taken.onnx.data").read_bytes() == before
    assert_works(done.output, model, inputs, 0.01)


def test_a_failure_writes_nothing(tmp_path, command):
    model, _ = saved(tmp_path, lambda net: net.Sqrt(wide(-1, 1)(net)))
    (fixed := tmp_path / "fixed.onnx").write_bytes(b"old")
    status, out, _ = command("repair", model, "--calibrate", tmp_path / "inputs.npz", "-o", fixed)
    assert status == 1 and out.startswith("FAIL") and "NaN in FP32" in out
    assert fixed.read_bytes() == b"old" and len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("model.onnx --calibrate inputs.npz -o model.onnx", "which is being read"),
        ("model.onnx --calibrate inputs.npz -o x.mlpackage", "name it .onnx"),
        ("model.onnx --calibrate inputs.npz -o absent/x.onnx", "there is no folder"),
        ("model.onnx -o x.onnx", "--calibrate"),
        ("model.mil --calibrate inputs.npz -o x.mil", "only an .onnx file or an .mlpackage"),
    ],
)
def test_refusals(tmp_path, monkeypatch, command, arguments, complaint):
    saved(tmp_path, faint)
    monkeypatch.chdir(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, _, err = command("repair", *arguments.split())
    assert status == 2 and complaint in err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@needs_data
@pytest.mark.regress
def test_basic_pitch(tmp_path, figures):
    model = DATA / "models" / "basic_pitch.onnx"
    audio = {"serving_default_input_2:0": np.load(DATA / "models/inputs/singing_22050hz.npy")}
    done = openane.repair(model, audio, tmp_path / "fixed.onnx")
    done.show()
    figures("basic-pitch on two seconds of singing", *errors(done))
    assert not done.before.passed and not done.in_fp32
    engine = openane.compile(done.output).run(audio).outputs.values()
    new, old = (run_onnx(onnx.load(path), audio) for path in (done.output, model))
    for got, exact, wanted in zip(engine, new, old, strict=True):
        assert_close(exact, wanted, 1e-5)
        assert np.linalg.norm(got - wanted) < 0.03 * np.linalg.norm(wanted)
