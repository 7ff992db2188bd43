"""Columns of any type as the text, flags and seconds of an answer event."""

import json
from datetime import date, timedelta
from typing import Any

import numpy as np
import polars as pl

_TRUE = ["true", "t", "yes", "y", "1", "1.0", "x"]
_FALSE = ["false", "f", "no", "n", "0", "0.0", "", "null", "none", "nan", "na"]
_FLAGS = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)
_MISSING_TYPES = {"NAType", "NaTType"}  # pandas' own, known by name so as not to import it
_GROUPED = r"^[1-9]\d{0,2},\d{3}$"  # 1,234: a fraction in some countries and not in others


def value_text(value: Any) -> str | None:
    """One value as text. 7, 7.0 and "7" are the same; NaN is missing."""
    if value is None or type(value).__name__ in _MISSING_TYPES:
        return None
    if isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating):
        return None if value != value else np.format_float_positional(value + 0, trim="-")
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=str) if value else None
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, timedelta):
        return str(value.total_seconds())
    if hasattr(value, "to_rfc3339"):  # Beam's Timestamp
        return value.to_rfc3339()
    return str(value)


def as_text(column: pl.Series) -> pl.Series:
    """`value_text` for a whole column."""
    dtype = column.dtype
    if dtype == pl.String:
        return column
    if dtype.is_float():
        column = column.fill_nan(None)
        if ((column == column.floor()) & (column.abs() < 2**53)).all():
            return column.cast(pl.Int64).cast(pl.String)
        distinct = column.drop_nulls().unique()
        texts = [value_text(value) for value in distinct.to_numpy()]
        return column.replace_strict(distinct, texts, return_dtype=pl.String)
    if (
        dtype in (pl.Datetime, pl.Date)
        and not column.dt.year().is_between(1, 9999).fill_null(column.is_null()).all()
    ):
        return column.to_physical().cast(pl.String)  # Polars cannot print such dates.
    if dtype.is_nested() or dtype in (pl.Object, pl.Binary, pl.Duration):
        return pl.Series(column.name, map(value_text, column.to_list()), pl.String)
    return column.cast(pl.String)


def as_flag(column: pl.Series) -> pl.Series:
    """True or false, with missing as false. Null marks a value that is neither."""
    if column.dtype == pl.Boolean or column.null_count() == len(column):
        return column.cast(pl.Boolean).fill_null(False)
    words = as_text(column).fill_null("").str.strip_chars().str.to_lowercase()
    return words.replace_strict(_FLAGS, default=None, return_dtype=pl.Boolean)


def as_seconds(column: pl.Series, decimal_comma: bool | None = None) -> pl.Series:
    """Positive, finite seconds, and null for anything else."""
    if column.dtype == pl.Duration:
        seconds = column.dt.total_microseconds() / 1e6
    elif column.dtype.is_numeric():
        seconds = column.cast(pl.Float64)
    else:
        text = as_text(column)
        seconds = text.cast(pl.Float64, strict=False)
        if decimal_comma or seconds.null_count() > text.null_count():
            seconds = _spelled_seconds(text, decimal_comma)
    usable = seconds.is_finite() & (seconds > 0)
    return seconds if usable.all() else seconds.set(~usable.fill_null(False), None)


def uses_decimal_comma(column: pl.Series) -> bool | None:
    """What a column's own numbers show, or None where they show nothing."""
    if column.dtype != pl.String:
        return None
    text = column.str.strip_chars()
    if text.str.contains(r"^(?:[\d. ]*,(?:\d{1,2}|\d{4,})|(?:0|\d{4,}|\d+\.\d{3}),\d+)$").any():
        return True
    if text.str.contains(r"^[\d,]*\.(?:\d{1,2}|\d{4,})$").any():
        return False
    return None


def _spelled_seconds(text: pl.Series, decimal_comma: bool | None) -> pl.Series:
    """Read `12,5`, `1 234.5`, `12 s` and `0:01:23`."""
    cell = pl.col("text").str.replace_all(r"[\s']|(?i:s|secs?|seconds?)\s*$", "")
    comma_groups = cell.str.contains(r"^[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?$")
    point_groups = cell.str.contains(r"^[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?$")
    number = (
        pl.when(cell.str.contains(_GROUPED) & (decimal_comma is None))
        .then(None)
        .when(comma_groups & (cell.str.contains(".", literal=True) | (not decimal_comma)))
        .then(cell.str.replace_all(",", "", literal=True))
        .when(point_groups & (cell.str.contains(",", literal=True) | bool(decimal_comma)))
        .then(cell.str.replace_all(".", "", literal=True))
        .otherwise(cell)
        .str.replace(",", ".", literal=True)
    )
    clock = number.str.extract_groups(r"^(?:(\d+):)?(\d+):(\d\d(?:\.\d+)?)$")
    hours, minutes, seconds = (clock.struct[i].cast(pl.Float64, strict=False) for i in range(3))
    spelled = pl.coalesce(
        number.cast(pl.Float64, strict=False), hours.fill_null(0) * 3600 + minutes * 60 + seconds
    )
    return text.to_frame("text").lazy().select(spelled.alias(text.name)).collect().to_series()
