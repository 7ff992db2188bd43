"""Write DIR/report.html, one page that works offline, and the action files in DIR/actions/.

  crowdsift report out/
  crowdsift report out/ --mturk-workers User_123_workers.csv

The run may still be going. If its input was an MTurk or Toloka export, the action files include
one that the platform takes back. Review it before you upload it: crowdsift itself never approves,
rejects or blocks. Each report replaces the last one's files.
"""

import argparse
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directory", type=Path, metavar="DIR", help="a run's --out folder")
    add(
        "--confidence",
        type=float,
        metavar="P",
        help="a task below this needs more answers (default: the run's --confidence, or 0.8)",
    )
    add(
        "--export",
        action="append",
        default=[],
        metavar="FILE",
        help="an MTurk or Toloka export to fill in, in place of the run's inputs; may be repeated",
    )
    add(
        "--mturk-workers",
        metavar="FILE",
        help="the CSV from MTurk's Manage Workers page, to fill in",
    )
    add("--encoding", metavar="NAME", help="of those files (default: the run's)")


def main(args: argparse.Namespace) -> None:
    from crowdsift.pipeline.report import write_report

    page = write_report(
        args.directory,
        confidence=args.confidence,
        exports=args.export,
        mturk_workers=args.mturk_workers,
        encoding=args.encoding,
        note=lambda text: print(text, file=sys.stderr),
    )
    print(f"Wrote {page} and the action files in {args.directory / 'actions'}", file=sys.stderr)
