"""What `compile`, `run` and `check` cost at ten times ResNet-18's layers, pixels and weights.

Each command runs in a process of its own. The targets are for the whole command. Starting Python
could hide a fast growth, so the time beyond that of a tiny network is shown too.
"""

import math
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from bench.measure import Target, report
from docs.tables import publish
from examples import resnet

FACTOR, MOST_GROWTH = 10, 12
COMMANDS = {
    "compile": "compile model.onnx -o model.anez",
    "run": "run model.onnx --input image.npy",
    "check": "check model.onnx --input image.npy",
}


class Size(NamedTuple):
    """By default, ResNet-18's."""

    blocks: int = 2
    """In each of the four stages."""
    side: int = 224
    width: int = 64
    """Channels in the first stage."""


TINY = Size(blocks=1, side=32, width=4)
GROWN = {
    "layers": Size(blocks=2 * FACTOR),
    "pixels": Size(side=round(224 * math.sqrt(FACTOR))),
    "weights": Size(width=round(64 * math.sqrt(FACTOR))),
}


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def write(size: Size, folder: Path) -> tuple[int, int]:
    """Random weights, scaled to keep each layer within FP16. Gives the nodes and the weights."""
    random, weights = np.random.default_rng(0), {}

    def normal(*shape: int) -> NDArray[Any]:
        return random.standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[1:]))

    def conv(name: str, norm: str, *shape: int, gain: float = 1) -> None:
        weights[f"{name}.weight"] = normal(*shape, shape[-1])
        for part, mean in {"weight": gain, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            weights[f"{norm}.{part}"] = mean + normal(shape[0]) / 100

    channels = size.width
    conv("conv1", "bn1", channels, 3, 7)
    for stage, number in np.ndindex(4, size.blocks):
        name, before, channels = f"layer{stage + 1}.{number}", channels, size.width << stage
        conv(f"{name}.conv1", f"{name}.bn1", channels, before, 3)
        conv(f"{name}.conv2", f"{name}.bn2", channels, channels, 3, gain=0.2)
        if channels != before:
            conv(f"{name}.downsample.0", f"{name}.downsample.1", channels, before, 1)
    weights |= {"fc.weight": normal(1000, channels), "fc.bias": normal(1000)}
    model = resnet.build(weights)
    for axis in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        axis.dim_value = size.side
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "image.npy", random.standard_normal((1, 3, size.side, size.side), np.float32))
    return len(model.graph.node), sum(array.size for array in weights.values())


def cost_of(command: str, folder: str) -> Cost:
    line = [sys.executable, "-m", "openane", *command.split()]
    child = subprocess.Popen(line, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(f"openane {command} ended with status {child.returncode}")
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e6)


def measure(name: str, size: Size) -> dict[str, Cost]:
    with tempfile.TemporaryDirectory() as folder:
        # A child's peak memory starts at its parent's, so this process never holds a model.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            nodes, weights = pool.submit(write, size, Path(folder)).result()
        costs = {verb: cost_of(command, folder) for verb, command in COMMANDS.items()}
    print(f"{name}: {nodes} nodes, {size.side**2:,} pixels, {weights / 1e6:.1f} M weights")
    for verb, (seconds, megabytes) in costs.items():
        print(f"  {verb:<8}{seconds:>7.2f} s{megabytes:>7,.0f} MB", flush=True)
    return costs


def main() -> int:
    measure("Filling the caches", TINY)
    start, plain = measure("Start-up", TINY), measure("ResNet-18", Size())
    rows = [["ResNet-18", *(f"{x.seconds:.1f} s, {x.megabytes:,.0f} MB" for x in plain.values())]]
    growths, beyond = [], []
    for name, size in GROWN.items():
        rows.append([f"Ten times the {name}"])
        for verb, cost in measure(rows[-1][0], size).items():
            idle = start[verb].seconds
            beyond.append((cost.seconds - idle) / (plain[verb].seconds - idle))
            ratios = [after / before for before, after in zip(plain[verb], cost, strict=True)]
            rows[-1].append(", ".join(f"{ratio:.1f}x" for ratio in ratios))
            growths += ratios
    publish("bench_growth: commands", ["Model", *(f"`{verb}`" for verb in COMMANDS)], rows)
    worst = Target("The most growth of a time or of memory", max(growths), most=MOST_GROWTH)
    return report("bench_growth", [worst, Target("Of a time beyond start-up", max(beyond))])


if __name__ == "__main__":
    sys.exit(main())
