"""One whole decode step of SmolLM2 on the `m1` RTL, against the bandwidth of KernelDMA."""

import sys

import openane
from ane_arch.config import NAMED
from bench import models
from bench.bench_dma import KERNEL_GB_PER_S
from bench.measure import Target, report
from examples.generate import Decoder

CONTEXT, LEAST_SHARE = 128, 0.85


def main() -> int:
    config, llama = NAMED["m1"], models.smollm2()
    with openane.Device("rtl", config) as device:
        decoder = Decoder(llama, device, CONTEXT, block=1)
        decoder.feed([llama.config["bos_token_id"]])
    counted = decoder.counters
    seconds = config.seconds(counted["cycles"])
    rate = counted["kernel_bytes"] / seconds / 1e9
    print(
        f"A decode step takes {counted['tasks']:,} tasks and {counted['cycles']:,} cycles: "
        f"{1 / seconds:.1f} tokens/s, {counted['kernel_bytes']:,} kernel bytes at {rate:.2f} GB/s"
    )
    return report([Target("share of KernelDMA's rate", rate / KERNEL_GB_PER_S, LEAST_SHARE)])


if __name__ == "__main__":
    sys.exit(main())
