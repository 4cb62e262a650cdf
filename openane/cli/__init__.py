"""The `openane` command. Each subcommand imports what it needs only when it runs."""

import argparse
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from ane_arch.errors import BusError, InputError, ToolError
from openane.cli import commands
from openane.errors import EngineFault, Mismatch

_STATUSES = {Mismatch: 1, BusError: 1, InputError: 2, ToolError: 2, EngineFault: 3}
_INTERRUPTED, _PIPE_CLOSED = 130, 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _Parser(
        prog="openane",
        description="An open model of Apple's M1 Neural Engine.",
        epilog="Exit status: 0 done, 1 a check failed or a mismatch, 2 bad or unsupported input, "
        "3 an engine fault.",
    )
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for _, name, _ in pkgutil.iter_modules(commands.__path__):
        command = import_module(f"{commands.__name__}.{name}")
        subparser = subparsers.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.declare(subparser)
        subparser.set_defaults(execute=command.execute)
    try:
        options = parser.parse_args(arguments)
        status: int = options.execute(options)
        sys.stdout.flush()
    except (Mismatch, BusError, InputError, ToolError, EngineFault) as error:
        print(f"openane: {error}", file=sys.stderr)
        return next(code for kind, code in _STATUSES.items() if isinstance(error, kind))
    except KeyboardInterrupt:
        print("openane: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    return status
