"""The `openane` command. Each subcommand imports what it needs only when it runs."""

import sys


def main(arguments: list[str] | None = None) -> int:
    """Even the imports are inside the `try`, so that Ctrl-C gives one line from the start."""
    try:
        from openane.cli.terminal import guarded

        return guarded(lambda: _dispatch(arguments))
    except KeyboardInterrupt:
        print("openane: interrupted", file=sys.stderr)
        return 130


def _dispatch(arguments: list[str] | None) -> int:
    from openane.cli.parser import parse

    options = parse(arguments)
    status: int = options.execute(options)
    return status
