"""ResNet-18 with its trained weights. Skipped where they cannot be downloaded."""

import numpy as np
import pytest
from PIL import Image

import openane
from ane_compiler.graph.runtime import run_onnx
from examples import resnet
from tb.compiler.test_real_models import INPUTS, PHOTOS
from tb.data import needs_data

pytestmark = needs_data
CATS, ESPRESSO = range(281, 286), 967


@pytest.fixture(scope="module")
def model():
    try:
        return resnet.build(resnet.load_weights())
    except OSError as error:
        pytest.skip(f"cannot fetch {resnet.RESNET18}: {error}")


def test_it_meets_the_thresholds(model, figures):
    images = {"image": np.stack([resnet.prepare(Image.open(INPUTS / name)) for name in PHOTOS])}
    result = openane.compile(model, shapes={"image": images["image"].shape}).run(images)
    got, (wanted,) = result.outputs["logits"].astype(np.float64), run_onnx(model, images)
    cosine = (got * wanted).sum(1) / np.linalg.norm(got, axis=1) / np.linalg.norm(wanted, axis=1)
    error = np.abs(got - wanted).max()
    figures("ResNet-18, from timm", f"cosine {cosine.min():.7f}, logits within {error:.3f}")
    assert np.array_equal(got.argmax(1), wanted.argmax(1)) and not result.saturations
    assert cosine.min() >= 0.9999 and error <= 0.1
    assert got[1].argmax() in CATS and got[2].argmax() == ESPRESSO


@pytest.mark.regress
def test_the_rtl_gives_goldens_bits(model):
    image, program = resnet.prepare(Image.open(INPUTS / "chelsea.png")), openane.compile(model)
    rtl, golden = (
        program.run({"image": image}, backend=b, compare=False) for b in ("rtl", "golden")
    )
    print(f"{rtl.tasks} tasks, {rtl.cycles:,} cycles")
    assert rtl.outputs["logits"].tobytes() == golden.outputs["logits"].tobytes()
