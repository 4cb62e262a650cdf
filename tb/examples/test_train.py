"""The training example: its gradients, its loss scale, and what it learns."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from examples.train import networks, tasks
from examples.train.__main__ import scaled
from examples.train.trainer import FP32


def tiny_bert(width=64):
    random = np.random.default_rng(0)
    shapes = {
        "up": (2 * width, width),
        "down": (width, 2 * width),
        "norm1": (width,),
        "norm2": (width,),
    }
    found = {f"embeddings.{kind}_embeddings.weight": (64, width) for kind in ("word", "position")}
    found |= {f"embeddings.LayerNorm.{part}": (width,) for part in ("weight", "bias")}
    for number in (0, 1):
        for name, path in networks._BERT.items():
            shape = found[f"encoder.layer.{number}.{path}.weight"] = shapes.get(
                name, (width, width)
            )
            found[f"encoder.layer.{number}.{path}.bias"] = shape[:1]
    return {
        name: random.normal(name.endswith("Norm.weight"), 0.1, shape).astype(np.float32)
        for name, shape in found.items()
    }


TASKS = {"cnn": tasks.cnn, "block": lambda: tasks.block(tiny_bert())}


@pytest.mark.parametrize("name", TASKS)
def test_each_gradient_is_the_slope_of_the_loss(name):
    task = TASKS[name]()
    for array in task.weights.values():
        array += 0.02 * (array == 0)  # A blank pixel and no bias would sit on the ReLU's corner.
    trainer, (x, loss) = task.trainer(FP32), task.batch(0)
    for weight, gradient in trainer.gradients(x, loss, 1)[1].items():
        # A softmax does not notice what is added to every key.
        if weight != "key_bias":
            length, losses = np.linalg.norm(gradient), []
            for step in (0.003, -0.003):
                trainer.weights[weight] = task.weights[weight] + step * gradient / length
                losses.append(loss(trainer.predict(x).astype(np.float64))[0])
            trainer.weights[weight] = task.weights[weight]
            assert (losses[0] - losses[1]) / 0.006 == pytest.approx(length, rel=0.05), weight


def test_a_loss_scale_saves_small_gradients_and_backs_off_from_an_overflow():
    task = TASKS["block"]()
    engine, exact = task.trainer("golden"), task.trainer(FP32)
    (lost, error), (few, small) = (scaled(task, engine, exact, scale) for scale in (1, 4096))
    assert lost > 10 * few and error > 2 * small and small < 0.01
    engine.scale, before = 2.0**26, task.score(engine)
    task.train(engine, 5)
    assert engine.skipped and task.score(engine) < 0.9 * before


def scores(task):
    """At first, and after training in FP32 and on the engine."""
    trainers = list(map(task.trainer, (FP32, "golden")))
    first = task.score(trainers[0])
    for trainer in trainers:
        task.train(trainer, task.steps)
    return first, *map(task.score, trainers)


@pytest.mark.regress
def test_the_cnn_learns_as_well_as_in_fp32(figures):
    _, exact, engine = found = scores(tasks.cnn())
    title = "CNN, 240 steps: held-out digits that are right, of 300"
    figures(title, *(f"{score:.1f}%" for score in found))
    assert exact > 95 and abs(engine - exact) <= 1


@pytest.fixture(scope="module")
def minilm():
    try:
        return tasks.block(load_file(hf_hub_download(tasks.MINILM, "model.safetensors")))
    except OSError as error:
        pytest.skip(f"cannot fetch {tasks.MINILM}: {error}")


@pytest.mark.regress
def test_minilms_block_learns_as_well_as_in_fp32(minilm, figures):
    first, exact, engine = found = scores(minilm)
    title = "MiniLM's block, 30 steps: mean squared error on held-out tokens"
    figures(title, *(f"{score:.5f}" for score in found))
    assert exact < 0.7 * first and engine == pytest.approx(exact, rel=0.01)


@pytest.mark.regress
def test_minilms_block_needs_a_loss_scale_in_a_range(minilm, figures):
    trainers = minilm.trainer("golden"), minilm.trainer(FP32)
    lost, errors = zip(*(scaled(minilm, *trainers, 2**n) for n in (0, 4, 8, 12, 20)), strict=True)
    figures("Become zero", *(f"{share:.1%}" for share in lost))
    figures("Relative error against FP32", *(f"{share:.1%}" for share in errors))
    assert errors[0] > 0.5 and max(errors[-2:]) < 0.01
    assert not np.isfinite(scaled(minilm, *trainers, 2**24)[1])


@pytest.mark.regress
@pytest.mark.parametrize("name", TASKS)
def test_a_whole_step_is_bit_equal_on_the_rtl(name):
    task = TASKS[name]()
    rtl, golden = trainers = list(map(task.trainer, ("rtl", "golden")))
    for trainer in trainers:
        task.train(trainer, 1)
    for weight, before in task.weights.items():
        assert np.array_equal(rtl.weights[weight], golden.weights[weight])
        assert weight == "key_bias" or not np.array_equal(rtl.weights[weight], before)
