"""The command line's parser, gathered from `commands/`."""

import argparse
import pkgutil
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from ane_arch.errors import InputError
from openane.cli import commands


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """Its `execute` is the subcommand."""
    parser = _Parser(
        prog="openane",
        description="An open model of Apple's M1 Neural Engine.",
        epilog="Exit status: 0 done, 1 a check failed or a mismatch, 2 bad or unsupported input, "
        "or too little memory or disk, 3 an engine fault.",
    )
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for _, name, _ in pkgutil.iter_modules(commands.__path__):
        command = import_module(f"{commands.__name__}.{name}")
        subparser = subparsers.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.declare(subparser)
        subparser.set_defaults(execute=command.execute)
    return parser.parse_args(arguments)
