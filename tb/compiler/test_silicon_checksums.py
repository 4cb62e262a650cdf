"""The M1's own error figures, through ONNX files and `openane run`."""

import numpy as np
import pytest

from openane.silicon import records
from openane.silicon.recipes import layers
from tb.compiler.nets import Net

_LARGE = ("gemm-4096", "conv-256")
CASES = [
    pytest.param(record, id=record.name, marks=[pytest.mark.regress] * (record.name in _LARGE))
    for record in records.RECORDS
    if record.name.startswith(("gem", "conv"))
]


@pytest.mark.parametrize("record", CASES)
def test_the_figure_matches(record, command, tmp_path, monkeypatch):
    # Take the recipe's data before it becomes a program.
    monkeypatch.setattr(layers, "_one_layer", lambda *parts: parts)
    layer, x, reference, _ = record.experiment(None)
    net, weights = Net(), layer.weights.astype(np.float32)
    if record.name.startswith("conv"):
        y = net.Conv(
            net.input(x[None].astype(np.float16).astype(np.float32)), weights, pads=[1] * 4
        )
        y = net.Relu(y) if layer.activation else y
    else:
        rows = x[:, 0].T.astype(np.float16).astype(np.float32)
        y, reference = net.Gemm(net.input(rows), weights[:, :, 0, 0], transB=1), reference[:, 0].T
    model, inputs = net.save(tmp_path, y)
    assert command("run", model, "--input", inputs, "--output", tmp_path / "y.npz")[0] == 0
    got = np.load(tmp_path / "y.npz")[y].astype(np.float64).reshape(reference.shape)
    assert record.matches(np.linalg.norm(got - reference) / np.linalg.norm(reference))
