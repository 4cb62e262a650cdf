"""What the M1's accumulator and table cost in LUTs, and what they buy a CNN and a transformer.

python -m examples.arithmetic arithmetic.png
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image
from sklearn.datasets import load_sample_image
from tokenizers import Tokenizer

import openane
from ane_arch.arithmetic import M1
from examples import resnet
from openane.display import plots

MINILM = "Xenova/all-MiniLM-L6-v2"
SENTENCE = "Interest rates rose again in March, and house prices fell for the third month in a row."
VALUES = {
    "integer_bits": (6, 8, 12, 20),
    "fraction_bits": (8, 12, 20, 24),
    "knots": (9, 17, 65, 129),
}
"""Each is tried with the other fields as the M1 has them."""


def cnn() -> openane.Scored:
    photo = Image.fromarray(load_sample_image("flower.jpg"))
    return openane.Scored(resnet.build(resnet.load_weights()), {"image": resnet.prepare(photo)})


def transformer() -> openane.Scored:
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json")).compile()
    ids = np.trim_zeros(np.array(tokenizer.encode(SENTENCE).ids, np.int64))[None]
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    return openane.Scored(hf_hub_download(MINILM, "onnx/model.onnx"), inputs)


def models() -> dict[str, openane.Scored]:
    return {"ResNet-18": cnn(), "MiniLM": transformer()}


def study(scored: dict[str, openane.Scored]) -> openane.Sweep:
    usual = {field: getattr(M1, field) for field in VALUES}
    variants = [usual, *(usual | {field: n} for field in VALUES for n in VALUES[field])]
    points = [openane.Point(name, scored[name], "m1", x) for name in scored for x in variants]
    return openane.sweep(points, estimate=True, area="arithmetic", progress=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("plot", type=Path, metavar="OUT.png")
    options = parser.parse_args()
    try:
        plots.check_format(options.plot)
        found = study(models())
        found.show()
        found.plot(options.plot)
    except (OSError, openane.InputError, openane.ToolError) as error:
        print(f"arithmetic: {error}", file=sys.stderr)
        sys.exit(2)
    sys.exit(1 if found.failures else 0)


if __name__ == "__main__":
    main()
