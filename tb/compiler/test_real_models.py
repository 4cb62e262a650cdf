"""Trained models against onnxruntime, and bit for bit on the RTL."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper, version_converter
from PIL import Image
from scipy.signal import resample_poly
from sklearn.datasets import load_digits

import openane
from ane_compiler.from_onnx.loading import load_tensor
from ane_compiler.graph.runtime import run_onnx
from openane.io.images import Levels, Picture
from tb.compiler.nets import Net, assert_close, snr_db
from tb.data import DATA, needs_data

pytestmark = needs_data
MODELS = DATA / "models"
INPUTS = MODELS / "inputs"
PHOTOS = ("astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg", "text.png")
RECIPES = {
    "mnist8": ((1, 1, 28, 28), Levels()),
    "resnet8_nhwc": ((1, 32, 32, 3), Levels()),
    "vww_int8_nhwc": ((1, 96, 96, 3), Levels(mean=(128,))),
    "ppocr_cls": ((1, 3, 48, 192), Levels(mean=(127.5,), std=(127.5,))),
    "ultraface_rfb320": ((1, 3, 240, 320), Levels(mean=(127,), std=(128,))),
    "espcn_x3": ((1, 1, 224, 224), Levels(scale=(1 / 255,))),
}


class Trained:
    def __init__(self, name):
        self.model, (self.shape, self.levels) = onnx.load(MODELS / f"{name}.onnx"), RECIPES[name]
        weights = {tensor.name for tensor in self.model.graph.initializer}
        (self.input,) = (x.name for x in self.model.graph.input if x.name not in weights)
        self.program = openane.compile(self.model, shapes={self.input: self.shape})

    def photo(self, name):
        return Picture.open(INPUTS / name).to_array(self.input, self.shape, self.levels)

    def both(self, arrays):
        """For each output, the engine's results and onnxruntime's, stacked."""
        dtype = self.program.inputs[0].dtype
        feeds = [{self.input: array.reshape(self.shape).astype(dtype)} for array in arrays]
        got = zip(*(self.program.run(feed).outputs.values() for feed in feeds), strict=True)
        wanted = zip(*(run_onnx(self.model, feed) for feed in feeds), strict=True)
        return [tuple(map(np.concatenate, pair)) for pair in zip(got, wanted, strict=True)]


def test_mnist_gives_the_official_vectors():
    mnist = Trained("mnist8")
    for number in range(3):
        x, wanted = (
            load_tensor(INPUTS / f"mnist8_{side}_{number}.pb")[0] for side in ("input", "output")
        )
        (got,) = mnist.program.run({mnist.input: x}).outputs.values()
        assert_close(got, wanted, 0.001)


def test_mnist_agrees_on_400_digits(figures):
    small = (Image.fromarray(image.astype("f4") * 255 / 16) for image in load_digits().images[:400])
    digits = [np.pad(image.resize((20, 20), Image.Resampling.BILINEAR), 4) for image in small]
    ((got, wanted),) = Trained("mnist8").both(digits)
    agreed = (got.argmax(1) == wanted.argmax(1)).sum()
    figures("MNIST-8", f"the same class on {agreed} of 400 digits")
    assert agreed >= 398


TITLES = {
    "resnet8_nhwc": "ResNet-8, NHWC",
    "ppocr_cls": "PP-OCR direction classifier",
    "ultraface_rfb320": "UltraFace RFB-320",
    "espcn_x3": "ESPCN x3, on two photos",
}


@pytest.mark.parametrize("name", TITLES)
def test_within_6_db_of_the_emulation(name, figures):
    entries = json.loads((MODELS / "manifest.json").read_text())["models"]
    (emulated,) = (entry["emulated"]["q"] for entry in entries if entry["file"] == f"{name}.onnx")
    trained = Trained(name)
    photos = PHOTOS[:2] if name == "espcn_x3" else PHOTOS
    worst = min(snr_db(*pair) for pair in trained.both(map(trained.photo, photos)))
    figures(TITLES[name], f"{worst:.1f} dB")
    assert worst >= emulated["worst_output_snr_db"] - 6


def test_the_int8_model_gives_onnxruntimes_class(figures):
    trained = Trained("vww_int8_nhwc")
    ((got, wanted),) = trained.both(map(trained.photo, PHOTOS))
    agreed = (got.argmax(1) == wanted.argmax(1)).sum()
    figures("Visual wake words, int8", f"the same class on {agreed} photos")
    assert got.dtype == np.int8 and agreed == len(PHOTOS)
    assert len(set(wanted.argmax(1))) == 2


LARGE = ("vww_int8_nhwc", "ppocr_cls", "ultraface_rfb320", "espcn_x3")


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.regress] * (n in LARGE)) for n in RECIPES]
)
def test_the_rtl_gives_goldens_bits(name):
    trained = Trained(name)
    inputs = {trained.input: trained.photo("astronaut.png")}
    rtl, golden = (trained.program.run(inputs, backend=b, compare=False) for b in ("rtl", "golden"))
    print(f"{name}: {rtl.tasks} tasks, {rtl.cycles:,} cycles")
    for output, array in golden.outputs.items():
        assert rtl.outputs[output].tobytes() == array.tobytes()


def test_basic_pitch_fails_at_the_log_after_its_epsilon(command):
    audio = INPUTS / "singing_22050hz.npy"
    status, out, _ = command("check", MODELS / "basic_pitch.onnx", "--input", audio, "--json")
    first = json.loads(out)["as_written"]["first_break"]
    assert status == 1 and first["kind"].startswith("Log")
    assert any("before it, the constant 1e-10 rounds to 0" in cause for cause in first["causes"])


@pytest.mark.regress
def test_a_detector_with_its_suppression_finds_the_astronauts_face(figures):
    trained, net = Trained("ultraface_rfb320"), Net()
    scores, boxes = trained.model.graph.output
    inputs = {trained.input: trained.photo("astronaut.png").reshape(trained.shape).astype("f")}
    best, places = net.TopK(net.Gather(scores.name, 1, axis=2), [200], results=2)
    boxes = net.Gather(boxes.name, net.Reshape(places, [-1]), axis=1)
    kept = net.NonMaxSuppression(boxes, net.Reshape(best, [1, 1, -1]), [10], [0.3], [0.7])
    faces = net.Gather(boxes, net.Gather(kept, 2, axis=1), axis=1)
    model = version_converter.convert_version(trained.model, 11)
    model.ir_version = 7
    model.graph.node.extend(net.nodes)
    model.graph.initializer.extend(net.initializers)
    del model.graph.output[:]
    model.graph.output.append(helper.make_empty_tensor_value_info(faces))
    program, (wanted,) = openane.compile(model), run_onnx(model, inputs)
    engine, host = program.contents.engine.macs, sum(x.macs for x in program.hosted)
    found = f"the same face, with {engine:,} MACs on the engine and {host:,} on the host"
    figures("UltraFace with TopK and NMS, on one photo", found)
    assert wanted.shape == (1, 1, 4) and engine >= 0.99 * (engine + host)
    assert_close(program.run(inputs).outputs[faces], wanted, 0.005)
    assert openane.check(model, inputs).passed


def test_silero_follows_a_voice_from_chunk_to_chunk():
    model = onnx.load(MODELS / "silero_vad_16k.onnx")
    rate, shapes = {"sr": np.array(16000)}, {"input": (1, 576), "state": (2, 1, 128)}
    program = openane.compile(model, shapes=shapes, constants=rate, engine_only=True)
    audio = resample_poly(np.load(INPUTS / "singing_22050hz.npy").ravel(), 320, 441).astype("f")
    own = theirs = np.zeros(shapes["state"], "f")
    for chunk in audio[: 6 * 576].reshape(6, 1, 576):
        got, own = program.run({"input": chunk, "state": own}).outputs.values()
        wanted, theirs = run_onnx(model, {"input": chunk, "state": theirs, **rate})
        assert_close(own, theirs, 0.02)
        assert got == pytest.approx(wanted, abs=0.01)
