"""Repeat experiments that were recorded on real chips, and compare the figures."""

import argparse
import json

from openane.cli import options as common


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cases", nargs="*", metavar="CASE", help="by default, the quick ones")
    parser.add_argument(
        "--all", action="store_true", help="every case, and what the model does not explain"
    )
    common.add_engine(parser)
    common.add_json(parser)


def execute(options: argparse.Namespace) -> int:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    from openane.silicon import records

    config = common.config_of(options)
    chosen = records.select(options.cases, everything=options.all)
    rows = []
    with Console(stderr=True).status("") as status:
        for record in chosen:
            status.update(record.name)
            figure = record.repeat(options.backend, config)
            row = {"case": record.name, "chip": record.chip, "recorded": record.figure}
            rows.append({**row, "ours": figure, "matches": record.matches(figure)})
    unexplained = records.UNEXPLAINED if options.all else {}

    if options.json:
        print(json.dumps({"backend": options.backend, "cases": rows, "unexplained": unexplained}))
    else:
        table = Table("case", "chip", "recorded", f"ours ({options.backend})", "", box=box.SIMPLE)
        for row in rows:
            *cells, matches = row.values()
            table.add_row(*map(str, cells), "match" if matches else "[red]MISS")
        Console(width=100).print(table)
        print(f"Each figure is |y - reference| / |reference|, from {records.SOURCE}.")
        if unexplained:
            print("\nRecorded results that the model does not explain:")
            print(*(f"  {name}: {why}" for name, why in unexplained.items()), sep="\n")
    return 0 if all(row["matches"] for row in rows) else 1
