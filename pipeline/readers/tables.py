"""Recognise a table of answers, and check its rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import and_

import polars as pl

from crowdsift.pipeline.readers.delimited import Rows
from crowdsift.pipeline.readers.layouts import Layout, long_layout
from crowdsift.pipeline.readers.options import ReadOptions
from crowdsift.schemas.checking import Checked, check_rows
from crowdsift.schemas.columns import REQUIRED, candidate_names


def is_answer_header(names: Sequence[str], options: ReadOptions) -> bool:
    return candidate_names(names, options.columns).keys() >= set(REQUIRED)


def choose_layout(sample: pl.DataFrame, options: ReadOptions) -> Layout:
    return long_layout(sample.columns, options)


class TableChecker:
    """Checks one table, chunk by chunk. `sample` is its first rows."""

    def __init__(self, source: str, sample: pl.DataFrame, options: ReadOptions) -> None:
        self.source = source
        self.layout = choose_layout(sample, options)
        date_order = options.spelling.date_order or self.layout.date_order
        self.spelling = replace(options.spelling, date_order=date_order)

    def check(self, rows: Rows, live: bool = False) -> Checked:
        """In a live file an ambiguous date is a bad row; in any other it makes the file unusable."""
        events, refusals = self.layout.events(without_filler(rows))
        if not live:
            self.spelling = self.spelling.settled_by(events)
        stripped = rows.stripped and self.layout.keeps_text
        return check_rows(events, self.source, self.spelling, [*rows.refusals, *refusals], stripped)


def without_filler(rows: Rows) -> Rows:
    """Drop blank rows, and the repeated headers that joining files leaves."""

    def is_blank(column: pl.Series) -> pl.Series:
        if column.dtype != pl.String or rows.stripped:
            return column.is_null()
        return (column.str.strip_chars_start() == "").fill_null(True)

    def is_name(column: pl.Series) -> pl.Series:
        if column.dtype != pl.String:
            return column.is_null()
        return column.is_in([column.name, "\ufeff" + column.name]).fill_null(False)

    for is_filler in (is_blank, is_name):
        columns = sorted(rows.cells, key=lambda column: column.dtype != pl.String)
        if columns and is_filler(columns[0]).any():
            kept = ~reduce(and_, map(is_filler, columns))
            rows = rows._replace(cells=rows.cells.filter(kept), lines=rows.lines.filter(kept))
    return rows


def text_frame(names: Sequence[str], rows: Sequence[Sequence[str]]) -> pl.DataFrame:
    """Rows of any length as a frame of text."""
    cells = {n: [(r[i] if i < len(r) else "") or None for r in rows] for i, n in enumerate(names)}
    return pl.DataFrame(cells, dict.fromkeys(names, pl.String))
