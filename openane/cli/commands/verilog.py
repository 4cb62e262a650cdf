"""Write the engine as Verilog, with a C header of its registers and its lint waivers."""

import argparse
import json
from pathlib import Path

from ane_arch.errors import InputError
from openane.cli import options as common


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    common.add_config(parser, "m1")
    common.add_json(parser)


def execute(options: argparse.Namespace) -> int:
    from rich.console import Console

    from ane_fpga.soc.bundle import TOP, bundle

    config, folder = common.config_of(options), options.output
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with Console(stderr=True).status("Elaborating"):
            files = {folder / name: text for name, text in bundle(config).items()}
        for path, text in files.items():
            path.write_text(text)
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}") from None
    names = [str(path) for path in files]
    print(json.dumps({"top": TOP, "files": names}) if options.json else "\n".join(names))
    return 0
