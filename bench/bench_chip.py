"""`m1-measured` and `estimate --chip` against what real chips, and Apple's compiler, say."""

import lzma
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import openane
from ane_arch.config import NAMED
from ane_arch.formats.anec import read_anec
from ane_sim.native import NativeEngine
from bench import bench_dma, models
from bench.measure import COUNT, Target, report
from docs.tables import publish

CONFIG = "m1-measured"
CHIP_TFLOPS = 9.6
"""Of the sixteen convolutions on an M1 Max, with the call (`silicon`; sbryngelson/ANEForge)."""
CHIP_KERNEL_GB_PER_S = 51
"""On an M1 or M1 Max (`silicon`; sbryngelson/ane-guide). DRAM's latency is fitted to it."""
MOST_OVER_APPLE = 1.25


def sixteen_convolutions(channels: int = 256, size: int = 32) -> onnx.ModelProto:
    shape, kernel = (1, channels, size, size), (channels, channels, 3, 3)
    rng, nodes, weights = np.random.default_rng(0), [], []
    for n in range(16):
        values = rng.standard_normal(kernel, np.float32) * (2 / (9 * channels)) ** 0.5
        weights.append(numpy_helper.from_array(values, f"w{n}"))
        nodes.append(helper.make_node("Conv", [f"x{n}", f"w{n}"], [f"sum{n}"], pads=[1] * 4))
        nodes.append(helper.make_node("Relu", [f"sum{n}"], [f"x{n + 1}"]))
    x, y = (helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, shape) for n in (0, 16))
    return helper.make_model(helper.make_graph(nodes, "sixteen", [x], [y], weights), ir_version=8)


def kernel_gb_per_s() -> float:
    with NativeEngine(NAMED[CONFIG]) as engine:
        return bench_dma.MIB / bench_dma.slope(engine, bench_dma.kernel_bound, (2, 4)) / 1e9


def main() -> int:
    packed = models.reference("programs/resnet50/resnet50.rand.anec.xz").read_bytes()
    resnet = openane.profile(read_anec(lzma.decompress(packed)), config=CONFIG).total
    assert resnet.apple_us
    tflops = openane.profile(sixteen_convolutions(), config=CONFIG).total.ops_per_second / 1e12
    judge, command = models.reference("silicon/speed.py"), Path(sys.executable).with_name("openane")
    judged = subprocess.run([sys.executable, judge, "--openane", command], stdout=PIPE, text=True)
    print(judged.stdout)
    *_, within, errors = judged.stdout.splitlines()
    publish("bench_chip: calls", ["`estimate --chip` against real Macs"], [[within], [errors]])
    apple_ms, rates = resnet.apple_us / 1e3, (n * CHIP_KERNEL_GB_PER_S for n in (0.95, 1.05))
    return judged.returncode | report(
        "bench_chip",
        [
            Target("Apple's own ResNet-50, on zeros, cycles", resnet.cycles, form=COUNT),
            Target("The same, ms", resnet.seconds * 1e3, most=MOST_OVER_APPLE * apple_ms),
            Target("Its compiler's estimate, ms", apple_ms),
            Target("Sixteen 3x3 convolutions of 256 channels, 32x32, TFLOP/s", tflops, CHIP_TFLOPS),
            Target("Weights of a one-row product, GB/s, fitted", kernel_gb_per_s(), *rates),
        ],
    )


if __name__ == "__main__":
    sys.exit(main())
