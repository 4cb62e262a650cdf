"""Write the engine as Verilog, with a C header of its registers and its lint waivers."""

import argparse
import json
from pathlib import Path

from openane.cli import options as common
from openane.display.text import say


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    common.add_config(parser, "m1")
    common.add_json(parser)


def execute(options: argparse.Namespace) -> int:
    from rich.console import Console

    from ane_fpga.soc.bundle import TOP, bundle
    from openane.cli import outputs
    from openane.io import output

    config, folder = common.config_of(options), options.output
    with output.making(folder):
        with Console(stderr=True).status("Elaborating"):
            files = {name: text.encode() for name, text in bundle(config).items()}
        output.write_folder(folder, files, outputs.files_read(options))
    names = [str(folder / name) for name in files]
    if options.json:
        print(json.dumps({"top": TOP, "files": names}))
    else:
        say(*names)
    return 0
