"""Recognise a table of answers, and check its rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import and_

import polars as pl

from crowdsift.pipeline.readers.delimited import Rows
from crowdsift.pipeline.readers.exports import ExportReader
from crowdsift.pipeline.readers.layouts import Layout, long_layout
from crowdsift.pipeline.readers.options import ReadOptions
from crowdsift.pipeline.readers.platforms import TABLE_PLATFORMS
from crowdsift.pipeline.readers.wide import wide_layout
from crowdsift.schemas.checking import Checked, Spelling, check_rows
from crowdsift.schemas.columns import REQUIRED, candidate_names
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.times import as_time
from crowdsift.schemas.values import as_seconds


def is_answer_header(names: Sequence[str], options: ReadOptions) -> bool:
    return _has_required(names, options) or any(p.recognises(names) for p in TABLE_PLATFORMS)


def _has_required(names: Sequence[str], options: ReadOptions) -> bool:
    return candidate_names(names, options.columns).keys() >= set(REQUIRED)


def choose_layout(sample: pl.DataFrame, options: ReadOptions) -> Layout:
    names = sample.columns
    if not options.wide and not set(REQUIRED) <= set(names):
        for platform in TABLE_PLATFORMS:
            if platform.recognises(names):
                return ExportReader(platform, sample, options).layout()
    return wide_layout(sample, options) or long_layout(names, options)


class TableChecker:
    """Checks one table, chunk by chunk. `sample` is its first rows."""

    def __init__(self, source: str, sample: pl.DataFrame, options: ReadOptions) -> None:
        self.source = source
        self.layout = choose_layout(sample, options)
        self.spelling = options.spelling
        self.unread_duration: str | None = None  # the first that was not a number

    def check(self, rows: Rows, live: bool = False) -> Checked:
        """An ambiguous date is a bad row in a live file, and makes any other file unusable."""
        events, refusals = self.layout.events(without_filler(rows))
        spelling = self._spelling_of(events, live)
        if "started" in events and "duration_s" not in events:
            events = _with_duration(events, spelling.date_order)
        elif "duration_s" in events and events["duration_s"].dtype == pl.String:
            seconds = as_seconds(events["duration_s"], spelling.decimal_comma)
            unread = events["duration_s"].filter(seconds.is_null()).str.extract(r"^[^-]*[1-9].*", 0)
            self.unread_duration = self.unread_duration or next(iter(unread.drop_nulls()), None)
            events = events.with_columns(seconds)
        stripped = rows.stripped and self.layout.keeps_text
        return check_rows(events, self.source, spelling, [*rows.refusals, *refusals], stripped)

    def facts(self) -> list[str]:
        """What the summary should say about the table, once it is read."""
        facts = [self.layout.description]
        if self.unread_duration:
            fix = ". Try --decimal-mark" if "," in self.unread_duration else ""
            example = self.unread_duration[:40]
            facts.append(f"durations such as {example!r} are not read as seconds{fix}")
        return facts

    def _spelling_of(self, events: pl.DataFrame, live: bool) -> Spelling:
        usual = replace(
            self.spelling, date_order=self.spelling.date_order or self.layout.date_order
        )
        if live:  # What a row means must not depend on the rows that arrive with it.
            return usual
        try:
            self.spelling = self.spelling.settled_by(events)
        except InputError:
            if self.layout.date_order is None:
                raise
            return usual
        return self.spelling


def _with_duration(events: pl.DataFrame, date_order: str | None) -> pl.DataFrame:
    ending = "finished" if "finished" in events else "time"
    if ending not in events:
        return events
    ended = as_time(events[ending], date_order)
    if ended.null_count() == events[ending].null_count():
        events = events.with_columns(ended)  # so that it is not parsed twice
    return events.with_columns(duration_s=ended - as_time(events["started"], date_order))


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
