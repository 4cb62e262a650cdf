"""One module a subcommand, each with `declare(parser)` and `execute(options)`."""
