"""A weight-bound stack on the `m1` RTL, in each form that coremltools can compress it to."""

import math
import sys
import tempfile

import numpy as np

import openane
from bench.measure import Target, report, status
from docs.tables import publish
from tb.compiler import compressed

LAYERS, WIDTH = 4, 1024
MOST_ERROR = 0.003
MOST_SHARE = {"4-bit": 0.5, "2-bit": 0.5, "int4": 0.65, "6-bit": 0.6, "int8": 0.6, "63%": 0.5}
"""Of the cycles in FP16, by the first word of the form."""


def main() -> int:
    stack, x = compressed.stack(LAYERS, WIDTH), np.random.default_rng(1).normal(size=(1, WIDTH))
    cycles, errors, rows, targets = {}, [], [], []
    for form in compressed.FORMS:
        model = compressed.compressed(stack, form)
        with tempfile.TemporaryDirectory() as folder:
            model.save(path := f"{folder}/stack.mlpackage")
            program = openane.compile(path, engine_only=True)
        result, wanted = (
            program.run({"x": x}, backend="rtl", compare=True),
            compressed.in_fp32(model, x),
        )
        (got,), counted = result.outputs.values(), result.counters
        cycles[form] = counted["cycles"]
        errors.append(np.abs(got - wanted).max() / np.abs(wanted).max())
        bits = 8 * counted["kernel_bytes"] / (LAYERS * WIDTH**2)
        share = Target(
            form,
            cycles[form] / cycles["FP16"],
            most=MOST_SHARE.get(form.split()[0], math.inf),
            form=".2f",
        )
        rows.append([form, f"{bits:.2f}", f"{cycles[form]:,}", *share.row()[1:]])
        targets.append(share)
    headings = ["Weights", "Bits streamed for each", "Cycles", "Share of FP16's", "Target"]
    publish("bench_compression: forms", headings, rows)
    error = Target("Worst error against FP32", max(errors), most=MOST_ERROR, form=".2%")
    return report("bench_compression", [error]) | status(targets)


if __name__ == "__main__":
    sys.exit(main())
