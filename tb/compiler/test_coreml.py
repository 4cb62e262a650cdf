"""Core ML's neural networks, and real models in both of its formats."""

import json

import numpy as np
import onnx
import pytest
from PIL import Image
from sklearn.datasets import load_digits

import openane
from ane_compiler.from_onnx.loading import load_tensor
from ane_compiler.graph.runtime import run_onnx
from openane.io.images import Levels, Picture
from tb.compiler.apple import QUANTISERS, builder, fp32, quantization_utils, saved
from tb.compiler.nets import Net, assert_close, snr_db
from tb.compiler.test_real_models import INPUTS, MODELS
from tb.data import needs_data


def test_layers_agree_with_their_onnx_twin(tmp_path):
    net, b = Net(), builder((4, 9, 9))
    w, v, dense = net.weights(4, 2, 3, 3), net.normal(4), net.weights(5, 8 * 8 * 7)
    x = net.Conv(net.input(net.normal(2, 4, 9, 9)), w, v, group=2, auto_pad="SAME_UPPER")
    b.add_convolution(
        "c",
        2,
        4,
        3,
        3,
        1,
        1,
        "same",
        2,
        w.transpose(2, 3, 1, 0),
        v,
        True,
        input_name="x",
        output_name="c",
    )
    x = net.PRelu(net.BatchNormalization(x, v, -v, v, v * v), v.reshape(4, 1, 1))
    b.add_batchnorm("n", 4, v, -v, v, v * v, "c", "n")
    b.add_activation("a", "PRELU", "n", "a", v)
    x = net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
    b.add_pooling("p", 2, 2, 2, 2, "MAX", "INCLUDE_LAST_PIXEL", "a", "p")
    x = net.Pad(net.Resize(x, "", [1.0, 1, 2, 2]), [0, 0, 1, 0, 0, 0, 0, 2], mode="reflect")
    b.add_upsample("u", 2, 2, "p", "u")
    b.add_padding("r", top=1, right=2, input_name="u", output_name="r", padding_type="reflection")
    x = net.Slice(x, [1, 3], [-2, -2], [2, 3])
    b.add_crop("k", 3, 2, 1, 2, [0, 0], ["r"], "k")
    x = net.Concat(x, net.Add(net.Mul(x, v.reshape(4, 1, 1)), x), axis=1)
    b.add_scale("s", v, None, False, "k", "s", shape_scale=[4])
    b.add_elementwise("e", ["s", "k"], "e", "ADD")
    b.add_elementwise("j", ["k", "e"], "j", "CONCAT")
    y = net.Gemm(net.Flatten(net.Transpose(x, perm=[0, 2, 3, 1])), dense, transB=1)
    b.add_flatten("f", 1, "j", "f")
    b.add_inner_product("y", dense, None, dense.shape[1], 5, False, "f", "y")
    (wanted,), inputs = run_onnx(net.model(y), net.inputs), {"x": net.inputs["x0"]}
    assert_close(fp32(saved(b, tmp_path), inputs)[0], wanted, 1e-5)
    assert openane.check(saved(b, tmp_path), inputs).passed


def test_an_image_classifier_in_bgr_with_a_scaler(command, tmp_path):
    b = builder((3, 2, 2), mode="classifier")
    b.add_pooling("p", 2, 2, 2, 2, "AVERAGE", "VALID", "x", "y", is_global=True)
    b.set_pre_processing_parameters(["x"], is_bgr=True, red_bias=-9, blue_bias=1, image_scale=0.5)
    b.set_class_labels(["blue", "green", "red"])
    Image.new("RGB", (5, 5), (100, 40, 20)).save(tmp_path / "a.png")
    openane.compile(saved(b, tmp_path)).save(tmp_path / "a.anez")
    files = ("--input", tmp_path / "a.png", "--output", tmp_path / "y.npz")
    status, out, _ = command("run", tmp_path / "a.anez", *files, "--json")
    assert status == 0 and json.loads(out)["classes"] == {"y": ["red"]}
    assert np.load(tmp_path / "y.npz")["y"].tolist() == [[11, 20, 41]]


@pytest.mark.parametrize(
    ("mode", "bits"), [("linear", 8), ("linear", 5), ("linear_symmetric", 8), ("linear_lut", 4)]
)
def test_quantised_weights_read_as_coremltools_restores_them(tmp_path, mode, bits):
    net, b = Net(), builder((40,))
    inputs = {"x": net.normal(40)}
    b.add_inner_product("y", net.normal(20, 40), None, 40, 20, False, "x", "y")
    quantization_utils._quantize_spec_weights(b.spec, bits, QUANTISERS[mode])
    program = openane.compile(saved(b, tmp_path))
    quantization_utils._dequantize_nn_spec(b.spec.neuralNetwork)
    restored = np.reshape(b.spec.neuralNetwork.layers[0].innerProduct.weights.floatValue, (20, 40))
    assert_close(program.run(inputs).outputs["y"][0], restored @ inputs["x"], 0.002)
    assert any(task.palette for task in program.compiled.tasks()) == (mode != "linear")


def test_every_unsupported_layer_is_listed(command, tmp_path):
    b = builder((4, 3, 3))
    b.add_random_normal_like("first", "x", "a")
    b.add_activation("between", "RELU", "a", "b")
    b.add_custom("second", ["b"], ["y"], b.spec.neuralNetwork.layers[0].custom)
    status, _, err = command("compile", saved(b, tmp_path), "-o", tmp_path / "a.anez")
    assert status == 2 and "'first'" in err and "'second'" in err and "between" not in err
    (tmp_path / "a.mlmodel").write_bytes(b.spec.SerializeToString()[:-9])
    assert "cannot be read" in command("run", tmp_path / "a.mlmodel")[2]
    (tmp_path / "a.mlpackage").mkdir()
    assert "Manifest.json" in command("run", tmp_path / "a.mlpackage")[2]


@needs_data
def test_mnist_keras_classifies_the_official_digits():
    program = openane.compile(MODELS / "mnist_keras.mlmodel")
    for number in range(3):
        x, scores = (
            load_tensor(INPUTS / f"mnist8_{side}_{number}.pb")[0] for side in ("input", "output")
        )
        assert program.run({"image": x}).outputs["prediction"].argmax() == scores.argmax()


@needs_data
def test_mnist_keras_agrees_on_400_enlarged_digits(figures):
    digits, path = load_digits(), MODELS / "mnist_keras.mlmodel"
    small = (Image.fromarray(image.astype("f4") * 255 / 16) for image in digits.images[:400])
    images = np.stack(
        [np.pad(image.resize((20, 20), Image.Resampling.BILINEAR), 4) for image in small]
    )
    inputs = {"image": images}
    got = openane.compile(path, shapes={"image": images.shape}).run(inputs).outputs["prediction"]
    wanted = fp32(path, inputs)[0].argmax(1)
    agreed, right = (got.argmax(1) == wanted).sum(), (wanted == digits.target[:400]).sum()
    figures("MNIST, Core ML", f"the same class on {agreed} of 400 digits")
    assert agreed >= 398 and right >= 280


@needs_data
@pytest.mark.regress
def test_waifu2x_doubles_a_photo(figures):
    path, shape = MODELS / "waifu2x_up_photo.mlmodel", (3, 156, 156)
    x = Picture.open(INPUTS / "astronaut.png").to_array("input", shape, Levels(scale=(1 / 255,)))
    (got,), (wanted,) = (
        openane.compile(path).run({"input": x}).outputs.values(),
        fp32(path, {"input": x}),
    )
    halved = wanted.reshape(3, 142, 2, 142, 2).mean(axis=(2, 4))
    figures("waifu2x, Core ML, on one photo", f"{snr_db(got, wanted):.1f} dB")
    assert snr_db(got, wanted) >= 55 and snr_db(halved, x[:, 7:-7, 7:-7]) >= 25


@needs_data
def test_the_basic_pitch_package_reads_as_its_onnx_twin(figures):
    audio, twin = np.load(INPUTS / "singing_22050hz.npy"), onnx.load(MODELS / "basic_pitch.onnx")
    wanted = run_onnx(twin, {twin.graph.input[0].name: audio.reshape(1, -1, 1).astype("f4")})
    got = fp32(MODELS / "basic_pitch.mlpackage", {"input_2": audio})
    worst = min(snr_db(*pair) for pair in zip(got, wanted[::-1], strict=True))
    figures("basic-pitch: our FP32 import of Core ML, against its ONNX twin", f"{worst:.0f} dB")
    for ours, theirs in zip(got, wanted[::-1], strict=True):
        assert_close(ours, theirs, 1e-3)
