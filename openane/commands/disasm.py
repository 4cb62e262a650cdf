"""Show a program's ports, and the named fields of its tasks."""

import argparse
import json
from pathlib import Path

from ane_arch.errors import InputError
from openane import options as common


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="an .hwx or .anec program")
    parser.add_argument("--task", type=int, metavar="N", help="only this task, counted from 0")
    common.add_json(parser)


def execute(options: argparse.Namespace) -> int:
    from ane_arch.containers import read_program
    from ane_arch.descriptor import DescriptorError
    from openane import listing

    program = read_program(options.file)
    count = program.task_count
    if options.task is not None and not 0 <= options.task < count:
        raise InputError(f"there is no task {options.task}; the program has 0 to {count - 1}")
    wanted = range(count) if options.task is None else range(options.task, options.task + 1)
    if not options.json:
        print(*map(listing.port_line, program.ports), sep="\n")

    tasks, number = [], 0
    try:
        for _, task in zip(range(wanted.stop), program.tasks(), strict=False):
            if number in wanted and options.json:
                tasks.append({"number": number, "fields": {n: task[n] for n in task.fields}})
            elif number in wanted:
                print(f"\ntask {number}: {listing.summary(task)}", *listing.lines(task), sep="\n")
            number += 1
    except DescriptorError as error:
        raise InputError(f"{options.file}: task {number}: {error}") from None
    if options.json:
        ports = [{**vars(port), "format": port.format.dtype} for port in program.ports]
        print(json.dumps({"ports": ports, "tasks": tasks}))
    return 0
