"""Show a program's ports, and the named fields of its tasks."""

import argparse
import json
from dataclasses import replace
from pathlib import Path

from ane_arch.errors import InputError
from openane.cli import options as common
from openane.cli import program_options
from openane.errors import check_task


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help=program_options.FILE)
    parser.add_argument("--task", type=int, metavar="N", help="only this task, counted from 0")
    common.add_json(parser)


def execute(options: argparse.Namespace) -> int:
    from ane_arch.descriptor import DescriptorError
    from openane import models
    from openane.display import listing

    loaded = models.load(options.file)
    program, model = loaded.compiled, loaded.model
    layers = model.layer_of_each_task() if model else []
    names = {entry.bar: entry.name for entry in (*model.inputs, *model.outputs)} if model else {}
    names |= {lookup.bar: lookup.name for lookup in model.lookups} if model else {}
    ports = [replace(port, name=names.get(port.bar, port.name)) for port in program.ports]
    count = program.task_count
    if options.task is not None:
        check_task(options.task, count)
    wanted = range(count) if options.task is None else range(options.task, options.task + 1)
    if not options.json:
        print(
            *map(listing.port_line, ports), *(listing.lost_lines(model) if model else ()), sep="\n"
        )

    tasks, number = [], 0
    try:
        for task in program.first_tasks(wanted.stop).tasks():
            if number in wanted and options.json:
                entry = {"number": number, "fields": {n: task[n] for n in task.fields}}
                tasks.append(entry | ({"layer": layers[number].name} if layers else {}))
            elif number in wanted:
                layer = f", of layer {layers[number].name!r}" if layers else ""
                print(
                    f"\ntask {number}: {listing.summary(task)}{layer}",
                    *listing.lines(task),
                    sep="\n",
                )
            number += 1
    except DescriptorError as error:
        raise InputError(f"{options.file}: task {number}: {error}") from None
    if options.json:
        described = [{**vars(port), "format": port.format.dtype} for port in ports]
        print(
            json.dumps(
                {"ports": described, "tasks": tasks} | (listing.notes(model) if model else {})
            )
        )
    return 0
