"""One module per command, with `add_arguments(parser)` and `main(args)`.

They import heavy libraries inside `main`, so that `--help` returns at once.
"""
