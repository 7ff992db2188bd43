"""The command-line options that describe an input."""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from crowdsift.pipeline.readers import ReadOptions

INPUT_FORMATS = ("csv", "tsv", "jsonl", "json", "avro", "parquet", "excel")


def add_read_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading the input")
    group.add_argument(
        "--column",
        metavar="FIELD=NAME",
        type=_field_and_name,
        action="append",
        default=[],
        help="the column that holds a field, such as task=item_id; may be repeated",
    )
    group.add_argument(
        "--skip-label",
        metavar="TEXT",
        action="append",
        default=[],
        help="a label that means a skip, as an empty one does; may be repeated",
    )
    group.add_argument(
        "--input-format",
        choices=INPUT_FORMATS,
        help="by default, told from the file's name and first bytes",
    )
    group.add_argument(
        "--encoding",
        default="utf-8",
        metavar="NAME",
        help="of text files, such as cp1252 or utf-16 (default: %(default)s)",
    )
    group.add_argument(
        "--date-order",
        choices=("dmy", "mdy"),
        help="whether 01/02/2024 is day first or month first, where the file leaves it open",
    )
    group.add_argument(
        "--decimal-mark",
        choices=("point", "comma"),
        help="in durations such as 1,234, where the file leaves it open",
    )
    group.add_argument("--sheet", metavar="NAME", help="the sheet of an Excel workbook")
    group.add_argument(
        "--wide", action="store_true", help="the table has a row a task and a column a worker"
    )


def read_options(args: argparse.Namespace) -> "ReadOptions":
    from crowdsift.pipeline.readers import ReadOptions
    from crowdsift.schemas.checking import Spelling

    decimal_comma = None if args.decimal_mark is None else args.decimal_mark == "comma"
    return ReadOptions(
        spelling=Spelling(tuple(args.skip_label), args.date_order, decimal_comma),
        columns=dict(args.column),
        encoding=args.encoding,
        input_format=args.input_format,
        sheet=args.sheet,
        wide=args.wide,
    )


def _field_and_name(text: str) -> tuple[str, str]:
    field, _, name = map(str.strip, text.partition("="))
    if not field or not name:
        raise argparse.ArgumentTypeError(f"expected FIELD=NAME, such as task=item_id, not {text!r}")
    return field.lower(), name
