"""Run a program, or compile a model and run it."""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ane_arch.config import Config
from openane.cli import model_options, program_options
from openane.cli import options as common

if TYPE_CHECKING:
    from openane.api import Program


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help=program_options.FILE)
    model_options.add_inputs(parser)
    parser.add_argument("--output", type=Path, metavar="OUT.npz", help="one array an output")
    model_options.add_compilation(parser)
    model_options.add_mapping(parser)
    common.add_engine(parser, board=True)
    parser.add_argument(
        "--no-compare", action="store_true", help="do not hold the RTL to the golden model"
    )
    parser.add_argument(
        "--waves", type=Path, metavar="OUT.fst", help="trace the RTL (implies --backend rtl)"
    )
    parser.add_argument("--trace-task", type=int, metavar="N", help="limit --waves to this task")
    common.add_json(parser)


def execute(options: argparse.Namespace) -> int:
    import numpy as np

    from openane import api
    from openane.display import listing
    from openane.display.units import simulated_time
    from openane.io import files

    config = common.config_of(options, api.default_config(options.backend))
    files.check_outputs([options.output, options.waves], program_options.files_read(options))
    program, inputs = program_options.read(options, config)
    backend = "rtl" if options.waves and options.backend == "golden" else options.backend
    with _progress(program, config, options.waves) as progress:
        result = program.run(
            inputs,
            backend=backend,
            config=config,
            compare=not options.no_compare,
            waves=options.waves,
            trace_task=options.trace_task,
            port=options.port,
            progress=progress,
        )
    if options.output:
        files.write_arrays(options.output, result.outputs)

    timing = {} if result.cycles is None else {"seconds": config.seconds(result.cycles)}
    classes = model_options.classes(program.model, result.outputs) if program.model else {}
    if options.json:
        shapes = {n: {"shape": a.shape, "dtype": str(a.dtype)} for n, a in result.outputs.items()}
        notes = {**listing.notes(program.model), "classes": classes} if program.model else {}
        figures = {**result.counters, **timing}
        print(json.dumps({"backend": backend, **figures, "outputs": shapes, **notes}))
        return 0
    if program.model:
        model_options.print_notes(program.model)
    for name, array in result.outputs.items():
        values = np.array2string(array.ravel(), threshold=8, max_line_width=200)
        print(f"{name!r} {array.shape} {array.dtype}: {values}")
    for name, labels in classes.items():
        print(f"{name!r} is highest for {', '.join(map(repr, labels))}")
    shown = (n for n in ("tasks", "macs", "saturations", "cycles") if n in result.counters)
    counts = ", ".join(f"{name} {result.counters[name]:,}" for name in shown)
    if timing:
        counts += f" ({simulated_time(timing['seconds'])} at {config.clock_mhz:,} MHz)"
    print(counts)
    if backend != "golden" and not options.no_compare:
        print("The RTL and the golden model agree on every bit.")
    return 0


@contextmanager
def _progress(
    program: "Program", config: Config, waves: Path | None
) -> Iterator[Callable[[int, int], None]]:
    """Shows how far the RTL is and, however the run ends, how to open its trace."""
    from openane.display.progress import following

    started = False

    def tell(ended: int, cycles: int) -> None:
        nonlocal started
        started = cycles > 0
        show(ended, cycles)

    try:
        with following(program, config) as show:
            yield tell
    finally:
        if waves and started:
            from ane_sim.waves import viewer_command

            print(f"Open the trace with: {viewer_command(waves)}", file=sys.stderr)
