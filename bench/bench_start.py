"""How quickly `openane run` ends on a tiny convolution, against Python's import of NumPy."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from ane_arch.formats.anec import write_anec
from ane_compiler.h13.builder import Builder
from ane_compiler.layers import Convolution
from bench.measure import Target, report

MOST_RATIO, RUNS = 5, 7
SHAPE = (1, 8, 8, 8)


def seconds(folder: str, *arguments: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began


def main() -> int:
    numbers, builder = np.random.default_rng(0), Builder()
    layer = Convolution(numbers.standard_normal((8, 8, 3, 3)).astype(np.float16))
    builder.add(layer, [builder.input("x", SHAPE)], builder.output("y", (1, 8, 6, 6)))
    commands = (
        ("-c", "import numpy"),
        ("-m", "openane", "run", "conv.anec", "--input", "x.npy", "--output", "y.npz"),
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "conv.anec").write_bytes(write_anec(builder.finish()))
        np.save(Path(folder, "x.npy"), numbers.standard_normal(SHAPE))
        times = [[seconds(folder, *command) for command in commands] for _ in range(RUNS)]
    numpy, run = np.min(times, axis=0)
    print(f"The best of {RUNS}: {run:.2f} s to run, and {numpy:.2f} s to import NumPy")
    ratio = Target(
        "`openane run` on a tiny layer, in imports of NumPy", run / numpy, most=MOST_RATIO
    )
    return report("bench_start", [ratio])


if __name__ == "__main__":
    sys.exit(main())
