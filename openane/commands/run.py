"""Run a program, or compile a model and run it."""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ane_arch.errors import InputError
from openane import model_options
from openane import options as common


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="an .hwx, .anec or .anez program, or a model")
    model_options.add_inputs(parser)
    parser.add_argument("--output", type=Path, metavar="OUT.npz", help="one array an output")
    model_options.add_compilation(parser)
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
    for path in filter(None, (options.output, options.waves)):
        files.check_writable(path)
        if path.resolve() == options.file.resolve():
            raise InputError(f"writing {path} would overwrite the program")
    if files.is_model(options.file):
        from openane import models

        source = models.open_model(options.file, options.output_name)
        inputs, calibration = model_options.read_data(options, source.inputs)
        prepared, inputs = models.prepare_for(source, inputs)
        program = models.build(prepared, calibration, config)
    elif options.calibrate or options.output_name:
        raise InputError("--calibrate and --output-name apply to models, not to programs")
    else:
        program = api.load(options.file)
        inputs, _ = model_options.read_data(options, program.inputs)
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

    classes = model_options.classes(program.model, result.outputs) if program.model else {}
    if options.json:
        shapes = {n: {"shape": a.shape, "dtype": str(a.dtype)} for n, a in result.outputs.items()}
        notes = {**model_options.notes(program.model), "classes": classes} if program.model else {}
        print(json.dumps({"backend": backend, **result.counters, "outputs": shapes, **notes}))
        return 0
    if program.model:
        model_options.print_notes(program.model)
    for name, array in result.outputs.items():
        values = np.array2string(array.ravel(), threshold=8, max_line_width=200)
        print(f"{name!r} {array.shape} {array.dtype}: {values}")
    for name, labels in classes.items():
        print(f"{name!r} is highest for {', '.join(map(repr, labels))}")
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
