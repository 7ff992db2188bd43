"""Write a simulated crowd, at once or as a paced feed."""

import io
import signal
import sys
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

import polars as pl

from crowdsift.pipeline.formats import write_table
from crowdsift.schemas.errors import InputError

LINE_FORMATS = ("csv", "tsv", "jsonl")
FORMATS = (*LINE_FORMATS, "avro", "parquet")

# Fixed, so that a seed always gives the same file.
_START = datetime(2025, 1, 6, 9, tzinfo=UTC)
_TICK_SECONDS = 0.02


def file_format(path: str) -> str:
    extension = "jsonl" if path == "-" else Path(path).suffix[1:].lower()
    if extension not in FORMATS:
        raise InputError(f"{path} must end in one of .{', .'.join(FORMATS)}")
    return extension


def check_destination(path: str, rate: float | None) -> None:
    if file_format(path) not in LINE_FORMATS and rate is not None:
        raise InputError(f"a paced feed is written in lines: use .{', .'.join(LINE_FORMATS)}")
    if rate is not None and not 0 < rate < float("inf"):
        raise InputError(f"--rate must be above 0, not {rate}")


def save(table: pl.DataFrame, path: str, schema_name: str | None = None) -> None:
    extension = file_format(path)
    if path == "-":
        for rows in table.iter_slices():
            sys.stdout.buffer.write(_lines(rows, extension, header=False))
    elif extension == "avro" and schema_name is None:
        table.write_avro(path, name="Truth")
    else:
        write_table(table, path, extension, schema_name)


def save_answers(answers: pl.DataFrame, path: str, minutes: float) -> None:
    """Write the answers with times spread evenly over `minutes`, or with none if that is 0."""
    if minutes:
        elapsed = pl.int_range(pl.len()) * (minutes * 60_000) // pl.len()
        answers = answers.with_columns(time=_START + pl.duration(milliseconds=elapsed))
    save(answers, path, "answer")


def feed(answers: pl.DataFrame, path: str, rate: float) -> None:
    """Write `rate` answers a second at the present time, in whole lines, until done or Ctrl-C."""
    extension = file_format(path)
    # Polars adds a handler of its own, with which one Ctrl-C can be raised twice.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    start, sent = time.monotonic(), 0
    with _open(path) as file, suppress(KeyboardInterrupt):
        while sent < answers.height:
            due = min(int((time.monotonic() - start) * rate) + 1, answers.height)
            if due > sent:
                rows = answers[sent:due].with_columns(time=datetime.now(UTC))
                file.write(_lines(rows, extension, header=sent == 0))
                file.flush()
                sent = due
            time.sleep(_TICK_SECONDS)


def _lines(rows: pl.DataFrame, extension: str, header: bool) -> bytes:
    """Bytes for one write: Ctrl-C cannot split a line, and a closed pipe is a BrokenPipeError."""
    buffer = io.BytesIO()
    write_table(rows, buffer, extension, header=header)
    return buffer.getvalue()


def _open(path: str) -> AbstractContextManager[BinaryIO]:
    return nullcontext(sys.stdout.buffer) if path == "-" else open(path, "wb")
