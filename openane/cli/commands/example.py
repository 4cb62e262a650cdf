"""Write a small program and a trained model, and print the commands to try on them."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from openane.cli import options as common
from openane.samples.catalogue import COMMANDS, example


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name", nargs="?", metavar="NAME", help=f"{' or '.join(COMMANDS)} (default: both)"
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    common.add_json(parser)


def execute(options: argparse.Namespace) -> int:
    samples = example(options.name, options.output)
    for name, remedy in samples.left_out.items():
        print(f"openane: {name} is left out: {remedy}", file=sys.stderr)
    if options.json:
        print(json.dumps(asdict(samples), default=str))
    else:
        print(*samples.commands, sep="\n")
    return 0
