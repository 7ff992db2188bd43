"""Turn a table of raw events into clean answers and rejected records. Every input passes here."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl

from crowdsift.schemas.columns import (
    FIELDS,
    REQUIRED,
    rename_columns,
    require_columns,
    standard_names,
)
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.limits import MAX_FIELD_BYTES
from crowdsift.schemas.rejection import RECORD_CHARACTERS, Refusal, rejected_frame
from crowdsift.schemas.times import as_time, settle_date_order, unreadable_time
from crowdsift.schemas.values import as_flag, as_seconds, as_text, uses_decimal_comma

__all__ = ["Checked", "Spelling", "check_answers", "check_rows", "rename_columns", "standard_names"]

TEXT_FIELDS = ("task", "worker", "label", "question", "gold", "page", "id", "project")


@dataclass(frozen=True)
class Spelling:
    """How an input writes its values."""

    skip_labels: tuple[str, ...] = ()  # labels that mean a skip, in any letter case
    date_order: str | None = None  # "dmy" or "mdy", for dates such as 01/02/2024
    decimal_comma: bool | None = None  # whether a duration of 1,234 is a little over a second

    def __post_init__(self) -> None:
        if self.date_order not in (None, "dmy", "mdy"):
            raise InputError(f"the date order must be 'dmy' or 'mdy', not {self.date_order!r}")

    @staticmethod
    def of(skip_labels: str | Sequence[str], date_order: str | None) -> "Spelling":
        """From a caller's keywords. One label need not be in a list."""
        labels = (skip_labels,) if isinstance(skip_labels, str) else tuple(skip_labels)
        return Spelling(labels, date_order)

    def settled_by(self, raw: pl.DataFrame) -> "Spelling":
        """Fill in what the table's own values show. Refuse dates that could be read two ways."""
        settled = self
        if self.date_order is None and "time" in raw:
            settled = replace(settled, date_order=settle_date_order(raw["time"]))
        if self.decimal_comma is None and "duration_s" in raw:
            settled = replace(settled, decimal_comma=uses_decimal_comma(raw["duration_s"]))
        return settled


DEFAULT_SPELLING = Spelling()


class Checked(NamedTuple):
    """Clean answers, in input order, and the records that were refused.

    `answers` has `task`, `worker`, `label` (null is a skip) and `line`, and each other field of the
    answer event that the input has, except `skipped`. `task` and `worker` are null only in a
    withdrawal by `id`.
    """

    answers: pl.DataFrame
    rejected: pl.DataFrame


def check_answers(raw: pl.DataFrame, source: str, spelling: Spelling = DEFAULT_SPELLING) -> Checked:
    """Check a whole table, which has the event's column names and optionally `line`.

    Raises InputError for a missing column or ambiguous dates.
    """
    require_columns(raw.columns, raw.columns)
    return check_rows(raw, source, spelling.settled_by(raw))


def check_rows(
    raw: pl.DataFrame,
    source: str,
    spelling: Spelling = DEFAULT_SPELLING,
    refusals: Sequence[Refusal] = (),
    stripped: bool = False,
) -> Checked:
    """Check part of a stream: each row is judged alone, and nothing is raised.

    `refusals` are records that a decoder has refused already. `stripped` promises that no text has
    outer spaces, which saves most of the work.
    """
    given = {column.name: column for column in raw.get_columns()}
    faults: list[tuple[pl.Series, str, str]] = []  # rows, field, what is wrong

    clean = _text_columns(given, raw.height, stripped)
    for name, column in clean.items():
        sizes = column.str.len_bytes()
        if sizes.min() == 0:
            clean[name] = column.set((sizes == 0).fill_null(False), None)
        if sizes.max() not in (None, 0) and (too_long := sizes > MAX_FIELD_BYTES).any():
            faults.append((too_long, name, f"is longer than {MAX_FIELD_BYTES} bytes"))

    flags = {name: as_flag(given[name]) for name in ("skipped", "deleted") if name in given}
    for name, flag in flags.items():
        if flag.has_nulls():
            faults.append((flag.is_null(), name, "flag is neither true nor false"))
    clean["label"] = _without_skips(clean["label"], flags.get("skipped"), spelling.skip_labels)

    for name in ("task", "worker"):
        if clean[name].has_nulls():
            missing = clean[name].is_null()
            if "deleted" in flags and "id" in clean:
                missing &= ~(flags["deleted"].fill_null(False) & clean["id"].is_not_null())
            faults.append((missing, name, "is missing"))

    line = given.get("line")
    clean["line"] = row_numbers(1, raw.height) if line is None else line.cast(pl.Int64)
    if "time" in given:
        clean["time"] = as_time(given["time"], spelling.date_order)
        if clean["time"].null_count() > given["time"].null_count():
            blank = as_text(given["time"]).str.contains(r"(?i)^\s*(?:na|nan|nat|n/a|null)?\s*$")
            faults.append((clean["time"].is_null() & ~blank, "time", ""))
    if "duration_s" in given:
        clean["duration_s"] = as_seconds(given["duration_s"], spelling.decimal_comma)
    if "deleted" in flags:
        clean["deleted"] = flags["deleted"]

    answers = pl.DataFrame(clean)
    if faults:
        refused = pl.repeat(False, raw.height, eager=True)
        refusals = list(refusals)
        for rows, name, problem in faults:
            new = rows.fill_null(False) & ~refused
            if new.any():
                refusals += _refuse(raw.filter(new), answers.filter(new), name, problem, spelling)
                refused |= new
        answers = answers.filter(~refused)
    ordered = sorted(refusals, key=lambda refusal: refusal.line or 0)
    return Checked(answers, rejected_frame(source, ordered))


def row_numbers(first: int, count: int) -> pl.Series:
    return pl.int_range(first, first + count, dtype=pl.Int64, eager=True).alias("line")


def _text_columns(given: dict[str, pl.Series], height: int, stripped: bool) -> dict[str, pl.Series]:
    columns = {
        name: as_text(given[name])
        if name in given
        else pl.Series(name, [], pl.String).clear(height)
        for name in TEXT_FIELDS
        if name in given or name in REQUIRED
    }
    spaced = [
        columns[name]
        for name in columns
        if not stripped and name in given and not given[name].dtype.is_numeric()
    ]
    if spaced:
        for column in pl.DataFrame(spaced).select(pl.all().str.strip_chars()):
            columns[column.name] = column
    return columns


def _without_skips(
    label: pl.Series, skipped: pl.Series | None, skip_labels: tuple[str, ...]
) -> pl.Series:
    if skipped is not None and skipped.any():
        label = label.set(skipped.fill_null(False), None)
    if skip_labels:
        skips = label.str.to_lowercase().is_in([text.strip().lower() for text in skip_labels])
        label = label.set(skips.fill_null(False), None)
    return label


def _refuse(
    raw: pl.DataFrame, clean: pl.DataFrame, name: str, problem: str, spelling: Spelling
) -> list[Refusal]:
    shown = [as_text(raw[field]).str.head(RECORD_CHARACTERS) for field in FIELDS if field in raw]
    records = pl.DataFrame([*shown, clean["line"]]).to_dicts()
    projects = clean["project"] if "project" in clean else [None] * clean.height
    refusals = []
    for record, project in zip(records, projects, strict=True):
        line = record.pop("line")
        if name == "time":
            reason = unreadable_time(record["time"], spelling.date_order)
        else:
            reason = f"the {name} {problem}"
        filled = {field: value for field, value in record.items() if value is not None}
        refusals.append(Refusal(line, reason, json.dumps(filled, ensure_ascii=False), project))
    return refusals
