"""Run programs or models on many configurations of the RTL, and compare them."""

import argparse
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ane_arch.config import Config, load_config
from ane_arch.errors import InputError, ToolError
from openane.cli import options as common
from openane.cli import program_options

if TYPE_CHECKING:
    from openane.workloads import Workload


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help=program_options.FILE)
    parser.add_argument(
        "--vary",
        action="extend",
        nargs="+",
        default=[],
        metavar="FIELD=A,B",
        help="the values of a field of the configuration, or of a compile option",
    )
    common.add_config(parser, "m1", several=True)
    program_options.add_shapes(parser)
    parser.add_argument("--csv", type=Path, metavar="OUT.csv", help="every figure of each point")
    common.add_plot(parser, "each point's time")
    parser.add_argument(
        "--jobs", type=int, metavar="N", help="points at a time (default: a core each)"
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    parser.add_argument(
        "--store", type=Path, metavar="DIR", help="where results are kept (default: the cache)"
    )
    common.add_json(parser)


def execute(options: argparse.Namespace) -> int:
    from openane.cli import outputs
    from openane.display import tables
    from openane.sweeping.points import Point
    from openane.sweeping.run import sweep

    configs = options.config or ["m1"]
    for config in configs:
        load_config(config)
    for path in options.files:
        if not path.exists():
            raise InputError(f"{path}: No such file or directory")
    outputs.check(options, csv=tables.CSV)
    if any(path.is_file() for path in outputs.files_written(options)):
        outputs.spare(options, (file for path in options.files for file in _model_files(path)))
    points = Point.grid(_workloads(options), configs, _values(options))
    found = sweep(
        points, jobs=options.jobs, scheduler=options.scheduler, store=options.store, progress=True
    )
    if options.json:
        print(json.dumps({"points": found.records()}))
    else:
        found.show()
    if options.csv:
        found.write_csv(options.csv)
    if options.plot:
        found.plot(options.plot)
    return 1 if found.failures else 0


def _model_files(path: Path) -> Sequence[Path]:
    from openane import models
    from openane.display import plots, tables
    from openane.io import files

    try:
        return models.open_model(path, ()).files if files.is_model(path) else []
    except (InputError, ToolError):
        # Its points will say why. Any file near it may hold its weights, but for earlier results.
        beside = [*path.parent.glob("*"), *path.parent.glob("weights/*")]
        near = path.rglob("*") if path.is_dir() else beside
        return [file for file in near if file.suffix.lower() not in (*tables.CSV, *plots.FORMATS)]


def _values(options: argparse.Namespace) -> dict[str, list[object]]:
    """Of each field that is set or varied."""
    from openane.workloads import compile_options

    values = {name: [value] for name, value in common.settings_of(options).items()}
    for argument in options.vary:
        name, _, text = (part.strip() for part in argument.partition("="))
        parts = [part.strip() for part in text.split(",")]
        if not all(parts):
            raise InputError(f"--vary takes FIELD=A,B, not {argument!r}")
        if name in values:
            raise InputError(f"{name} is set or varied twice")
        values[name] = list(map(common.value_of, parts))
    known = [*vars(Config()), *compile_options()]
    for name in values:
        if name not in known:
            raise InputError(f"unknown setting {name!r}; choose from {', '.join(known)}")
    return values


def _workloads(options: argparse.Namespace) -> "dict[str, Workload]":
    """By their file names, or by their paths if two of those are the same."""
    from openane import models
    from openane.io import files

    is_clear = len({path.name for path in options.files}) == len(set(options.files))
    paths = {path.name if is_clear else str(path): path for path in options.files}
    if not options.shape and not options.constant:
        return paths
    inputs = {n: models.open_model(p, ()).inputs for n, p in paths.items() if files.is_model(p)}
    known = {declared.name: declared for own in inputs.values() for declared in own}
    shapes, constants = program_options.read_shapes(options, list(known.values()))
    if unknown := [name for name in (*shapes, *constants) if name not in known]:
        raise InputError(f"no model has an input named {unknown[0]!r}")

    def compile_for(name: str, config: Config, **settings: Any) -> "Workload":
        own = [declared.name for declared in inputs[name]]
        return models.compile(
            paths[name],
            shapes={key: shape for key, shape in shapes.items() if key in own},
            constants={key: array for key, array in constants.items() if key in own},
            config=config,
            **settings,
        )

    return paths | {name: partial(compile_for, name) for name in inputs}
