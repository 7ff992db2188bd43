"""The `crowdsift` command: parse, dispatch, and turn errors into exit statuses."""

import argparse
import importlib
import logging
import os
import sys
from collections.abc import Sequence

from crowdsift.schemas.errors import InputError

COMMANDS = {
    "run": "turn answers into decisions and worker verdicts",
    "report": "write one HTML page about a run, and its action files",
    "simulate": "make a crowd with known truth, as a file or a paced feed",
    "evaluate": "score a run's decisions against known truth",
    "plan": "the chance of a right decision for a crowd, or the crowd needed for a target",
    "timing": "correlate workers' completion times on chosen tasks",
}

EXAMPLES = """\
get started:
  crowdsift simulate --out crowd.csv --truth truth.csv
  crowdsift run crowd.csv --out out/
  crowdsift evaluate out/ --truth truth.csv
  crowdsift report out/

Each command has its own --help."""


def main(argv: Sequence[str] | None = None) -> int:
    # Importing Beam without its Google extra logs a warning about BigQuery.
    logging.getLogger().addFilter(lambda record: "apitools" not in record.getMessage())
    parser = _parser()
    args, unknown = parser.parse_known_args(argv)
    if hasattr(args, "beam_args"):
        args.beam_args = unknown
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    try:
        args.main(args)
    except InputError as error:
        print(f"crowdsift: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        # The reader left, as `head` does. Python would flush into the closed pipe at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        print(f"crowdsift: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("crowdsift: interrupted", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="crowdsift",
        description="Decisions and fair worker verdicts from crowd answers.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        module = importlib.import_module(f"crowdsift.pipeline.commands.{name}")
        command = commands.add_parser(
            name,
            help=summary,
            description=module.__doc__,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        module.add_arguments(command)
        command.set_defaults(main=module.main)
    return parser
