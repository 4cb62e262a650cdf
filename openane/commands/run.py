"""Run a program."""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ane_arch.errors import InputError
from openane import options as common


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="an .hwx or .anec program")
    parser.add_argument(
        "--input",
        action="extend",
        nargs="+",
        default=[],
        metavar="[NAME=]FILE",
        help="an .npy or .npz file; NAME is a port's name, or barN",
    )
    parser.add_argument("--output", type=Path, metavar="OUT.npz", help="one array an output")
    common.add_engine(parser, board=True)
    parser.add_argument(
        "--no-compare", action="store_true", help="do not hold the RTL to the golden model"
    )
    parser.add_argument(
        "--waves", type=Path, metavar="OUT.fst", help="trace the RTL (implies --backend rtl)"
    )
    common.add_json(parser)


def execute(options: argparse.Namespace) -> int:
    import numpy as np

    from openane import api, files

    config = common.config_of(options, api.default_config(options.backend))
    program = api.load(options.file)
    inputs = files.read_inputs(options.input, program.inputs)
    for path in filter(None, (options.output, options.waves)):
        files.check_writable(path)
        if path.resolve() == options.file.resolve():
            raise InputError(f"writing {path} would overwrite the program")
    backend = "rtl" if options.waves and options.backend == "golden" else options.backend
    with _progress(program.compiled.task_count, options.waves) as progress:
        result = program.run(
            inputs,
            backend=backend,
            config=config,
            compare=not options.no_compare,
            waves=options.waves,
            port=options.port,
            progress=progress,
        )
    if options.output:
        files.write_arrays(options.output, result.outputs)

    if options.json:
        shapes = {n: {"shape": a.shape, "dtype": str(a.dtype)} for n, a in result.outputs.items()}
        print(json.dumps({"backend": backend, **result.counters, "outputs": shapes}))
        return 0
    for name, array in result.outputs.items():
        values = np.array2string(array.ravel(), threshold=8, max_line_width=200)
        print(f"{name!r} {array.shape} {array.dtype}: {values}")
    shown = (n for n in ("tasks", "macs", "saturations", "cycles") if n in result.counters)
    print(", ".join(f"{name} {result.counters[name]:,}" for name in shown))
    if backend != "golden" and not options.no_compare:
        print("The RTL and the golden model agree on every bit.")
    return 0


@contextmanager
def _progress(tasks: int, waves: Path | None) -> Iterator[Callable[[int, int], None]]:
    """Shows how far the RTL is and, however the run ends, how to open its trace."""
    from rich.console import Console

    started = False
    with Console(stderr=True).status("") as status:

        def show(ended: int, cycles: int) -> None:
            nonlocal started
            started = True
            status.update(f"{ended} of {tasks} tasks, {cycles:,} cycles")

        try:
            yield show
        finally:
            if waves and started:
                from ane_sim.waves import viewer_command

                print(f"Open the trace with: {viewer_command(waves)}", file=sys.stderr)
