"""Trains a small CNN on scikit-learn's 8x8 digits, and classifies the rest on the engine.

python -m examples.digits [--backend rtl] [--save digits.onnx]
"""

import argparse
from functools import cache

import numpy as np
import onnx
from sklearn.datasets import load_digits

import openane
from openane.samples import cnn

HELD_OUT = 300


def dataset() -> tuple[cnn.Array, cnn.Array]:
    """Images from 0 to 1, and their labels, shuffled. The first `HELD_OUT` are never trained on."""
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    return (digits.images[order, None] / 16).astype(np.float32), digits.target[order]


@cache
def train() -> onnx.ModelProto:
    return cnn.train(*(array[HELD_OUT:] for array in dataset()))


def classify(backend: str, config: str = "m1") -> tuple[int, int]:
    """How many held-out digits the engine gets right, and of how many.

    On the RTL, every output bit is also held to the golden model.
    """
    images, labels = (array[:HELD_OUT] for array in dataset())
    program = openane.compile(train(), shapes={"image": images.shape}, config=config)
    logits = program.run({"image": images}, backend=backend, config=config).outputs["logits"]
    return int((logits.argmax(axis=1) == labels).sum()), len(labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backend", choices=("golden", "rtl"), default="golden")
    parser.add_argument("--config", default="m1")
    parser.add_argument("--save", metavar="OUT.onnx", help="keep the trained model")
    options = parser.parse_args()
    if options.save:
        onnx.save(train(), options.save)
    right, total = classify(options.backend, options.config)
    print(f"{right} of {total} held-out digits are right on {options.backend}")


if __name__ == "__main__":
    main()
