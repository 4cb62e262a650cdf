"""Streams text from a small language model that runs on the engine.

python -m examples.generate "What is the capital of France?" [--tokens 16] [--backend rtl]
"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator

import numpy as np

import openane
from examples.llama import SMOLLM2, Array, Llama, body_inputs

BLOCK = 16
"""A prompt is read so many tokens at a time, which shares the cost of the weights."""
_CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"


class Decoder:
    """Its cache stays in the device's memory, where each job writes its tokens' rows."""

    def __init__(self, llama: Llama, device: openane.Device, context: int, block: int = BLOCK):
        self.llama, self.device, self.context, self.block = llama, device, context, block
        self.position = 0
        self.cache = device.zeros((context + block, *llama.entry))
        self.hidden = device.zeros((block, llama.width))
        self.bodies = {size: openane.compile(llama.body(size, context)) for size in {1, block}}
        self.head = openane.compile(llama.head(1))
        self.counters: Counter[str] = Counter()
        """Of the latest `feed`."""

    def feed(self, ids: list[int]) -> Array:
        """The logits of the token after these. Each job is queued while the one before runs."""
        if not ids or self.position + len(ids) > self.context:
            raise ValueError(f"the context holds 1 to {self.context} tokens")
        jobs = []
        for first in range(0, len(ids), self.block):
            part = ids[first : first + self.block]
            size = self.block if len(part) > 1 else 1
            inputs = body_inputs(part, self.position, size, self.context)
            rows = self.cache[self.position : self.position + size]
            jobs.append(
                self.device.submit(
                    self.bodies[size],
                    {**inputs, "cache": self.cache[: self.context]},
                    {"hidden": self.hidden[:size], "entries": rows},
                )
            )
            self.position += len(part)
        jobs.append(
            self.device.submit(self.head, {"hidden": self.hidden[len(part) - 1 : len(part)]})
        )
        self.counters = sum((Counter(job.result().counters) for job in jobs), Counter())
        logits: Array = jobs[-1].result().outputs["logits"][0]
        return logits

    def generate(self, ids: list[int]) -> Iterator[int]:
        """Greedily, until the text or the context ends."""
        ends = np.ravel(self.llama.config["eos_token_id"])
        while (token := int(self.feed(ids).argmax())) not in ends:
            yield token
            if self.position == self.context:
                return
            ids = [token]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt")
    parser.add_argument("--model", default=SMOLLM2, help="a hub name, or a folder")
    parser.add_argument("--tokens", type=int, default=16, help="the most to generate")
    parser.add_argument("--context", type=int, default=128, help="the cache's length, in tokens")
    parser.add_argument(
        "--raw", action="store_true", help="continue the prompt, with no chat frame"
    )
    parser.add_argument("--backend", choices=("golden", "rtl"), default="golden")
    options = parser.parse_args()
    try:
        llama, tokenizer = Llama.load(options.model)
        ids = tokenizer.encode(options.prompt if options.raw else _CHAT.format(options.prompt)).ids
        if not 0 < len(ids) <= options.context or options.tokens < 1:
            raise ValueError(f"the prompt has {len(ids)} tokens; see --context and --tokens")
        with openane.Device(options.backend) as device:
            decoder = Decoder(llama, device, options.context, BLOCK if len(ids) > 1 else 1)
            text = tokenizer.decode_stream(skip_special_tokens=True)
            for _, token in zip(range(options.tokens), decoder.generate(ids), strict=False):
                print(text.step(token) or "", end="", flush=True)
    except (OSError, ValueError) as error:
        print(f"generate: {error}", file=sys.stderr)
        sys.exit(2)
    counted = decoder.counters
    figures = ", ".join(f"{counted[name]:,} {name}" for name in ("tasks", "macs", "saturations"))
    if options.backend == "rtl":
        moved = sum(counted[f"{dma}_bytes"] for dma in ("kernel", "source", "result"))
        figures += f", {counted['cycles']:,} cycles, {moved:,} DRAM bytes"
    print(f"\nThe last step: {figures}")


if __name__ == "__main__":
    main()
