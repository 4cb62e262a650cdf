"""Options that several subcommands take."""

import argparse

from ane_arch.config import NAMED, Config, load_config
from ane_arch.errors import InputError


def add_engine(parser: argparse.ArgumentParser, *, board: bool = False) -> None:
    backends = ("golden", "rtl", *("fpga",) * board)
    parser.add_argument("--backend", choices=backends, default="golden")
    if board:
        parser.add_argument("--port", metavar="DEVICE", help="the board's serial port")
    add_config(parser, "m1, or on a board ulx3s" if board else "m1")


def add_config(parser: argparse.ArgumentParser, default: str) -> None:
    choices = f"{', '.join(NAMED)} (default: {default})"
    parser.add_argument("--config", metavar="NAME|FILE.toml", help=choices)
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="FIELD=VALUE",
        help="change one field of the configuration",
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def config_of(options: argparse.Namespace, default: str = "m1") -> Config:
    settings = {}
    for setting in options.set:
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not equals:
            raise InputError(f"--set takes FIELD=VALUE, not {setting!r}")
        settings[name] = _value(text)
    return load_config(options.config or default).updated(settings)


def _value(text: str) -> object:
    try:
        return int(text, 0)
    except ValueError:
        return {"true": True, "false": False}.get(text.lower(), text)
