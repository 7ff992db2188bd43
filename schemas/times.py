"""Times as people and platforms spell them, read as UTC."""

import re
from collections.abc import Callable

import polars as pl

from crowdsift.schemas.errors import InputError
from crowdsift.schemas.values import as_text

UTC_MICROS = pl.Datetime("us", "UTC")
_FIRST_MICROS, _LAST_MICROS = -62_135_596_800 * 10**6, 253_402_300_799 * 10**6  # years 1 to 9999

# Abbreviations with several meanings (IST, BST) are left out. CST is MTurk's, so the American one.
_ZONE_HOURS = {
    **{"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3},
    **{"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
    **{"MSK": 3, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11},
}
_CLOCK = (
    r"(?:^|[\sT])(?<hour>\d{1,2}):(?<minute>\d\d)(?::(?<second>\d\d(?:[.,]\d+)?))?"
    r"\s*(?<half>[AP]\.?M\b\.?)?\s*(?<zone>" + "|".join(_ZONE_HOURS) + r")?"
    r"\s*(?:(?<sign>[+-])(?<zone_hours>\d\d?):?(?<zone_minutes>\d\d)?)?(?:\s|$)"
)
_WEEKDAY_OR_NOTE = r"^(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*\.?|\(.*\)|\[.*\]|\bAT\b"
_DAY_AND_MONTH = r"^\s*(\d{1,2})[/-](\d{1,2})[/-](?:\d{4}|\d\d)\b"


def as_time(column: pl.Series, date_order: str | None = None) -> pl.Series:
    """UTC times, and null for what is missing or unreadable. No zone means UTC."""
    if column.dtype in (pl.Datetime, pl.Date):
        micros = column.dt.epoch("us")
    elif column.dtype.is_numeric():
        micros = _epoch_micros(column)
    else:
        micros = _text_micros(as_text(column), date_order)
    outside = (micros < _FIRST_MICROS) | (micros > _LAST_MICROS)
    if outside.any():
        micros = micros.set(outside.fill_null(False), None)
    return micros.cast(UTC_MICROS).alias(column.name)


def settle_date_order(column: pl.Series) -> str | None:
    """The order that dates such as 13/02/2024 show. Refuse a column that leaves it open."""
    if column.dtype not in (pl.String, pl.Categorical):
        return None
    text = as_text(column)
    dates = text.filter(text.str.contains(_DAY_AND_MONTH))
    first, second = (
        dates.str.extract(_DAY_AND_MONTH, i).cast(pl.Int8, strict=False) for i in (1, 2)
    )
    day_first, month_first = (first > 12).any(), (second > 12).any()
    if day_first != month_first:
        return "dmy" if day_first else "mdy"
    open_dates = dates.filter((first != second) & (first <= 12) & (second <= 12))
    if len(open_dates):
        raise InputError(unreadable_time(open_dates[0], None))
    return None


def unreadable_time(text: str, date_order: str | None) -> str:
    """Why `as_time` gave null for this text."""
    numbers = re.match(_DAY_AND_MONTH, text)
    if date_order is None and numbers and max(map(int, numbers.groups())) <= 12:
        return (
            f"the time {text[:60]!r} could be day first or month first. "
            "Say which with --date-order dmy or --date-order mdy"
        )
    return f"the time {text[:60]!r} is not a date or an epoch time"


def _epoch_micros(number: pl.Series) -> pl.Series:
    """Seconds, milliseconds, microseconds or nanoseconds, told apart by size."""
    value = pl.col("value").cast(pl.Float64)
    size = value.abs()
    micros = (
        pl.when(size < 1e11)
        .then(value * 1e6)
        .when(size < 1e14)
        .then(value * 1e3)
        .when(size < 1e17)
        .then(value)
        .otherwise(value / 1e3)
    )
    return number.to_frame("value").select(micros.round().cast(pl.Int64, strict=False)).to_series()


def _text_micros(text: pl.Series, date_order: str | None) -> pl.Series:
    """Try the quick readings first, and spell out only what they leave."""
    micros = pl.Series(dtype=pl.Int64).clear(len(text))
    readings: list[Callable[[pl.Series], pl.Series]] = [
        _iso_micros,
        lambda rest: _iso_micros(rest + "Z"),
        _number_micros,
        lambda rest: _spelled_micros(rest, date_order),
    ]
    for read in readings:
        if micros.null_count() == text.null_count():
            break
        if micros.null_count() == len(text):
            micros = read(text)
        else:
            left = (micros.is_null() & text.is_not_null()).arg_true()
            micros = micros.scatter(left, read(text.gather(left)))
    return micros


def _iso_micros(text: pl.Series) -> pl.Series:
    times = text.str.to_datetime("%+", time_unit="us", time_zone="UTC", strict=False, cache=False)
    return times.to_physical()


def _number_micros(text: pl.Series) -> pl.Series:
    number = text.str.strip_chars().str.replace(",", ".", literal=True)
    return _epoch_micros(number.cast(pl.Float64, strict=False))


def _spelled_micros(text: pl.Series, date_order: str | None) -> pl.Series:
    def number(name: str) -> pl.Expr:
        digits = pl.col(name).str.replace(",", ".", literal=True)
        return digits.cast(pl.Float64, strict=False).fill_null(0)

    upper = pl.col("text").str.to_uppercase().str.replace_all(_WEEKDAY_OR_NOTE, " ")
    parts = text.to_frame("text").select(
        date=upper.str.replace(_CLOCK, " "), clock=upper.str.extract_groups(_CLOCK)
    )
    afternoon = pl.col("half").str.starts_with("P")
    hour = pl.coalesce(number("hour") % 12 + 12 * afternoon.cast(pl.Int8), number("hour"))
    offset = (number("zone_hours") * 60 + number("zone_minutes")) * (
        pl.when(pl.col("sign") == "-").then(-60).otherwise(60)
    ) + 3600 * pl.col("zone").replace_strict(_ZONE_HOURS, default=0, return_dtype=pl.Int64)
    seconds = hour * 3600 + number("minute") * 60 + number("second") - offset
    valid = (number("hour") < 24) & (number("minute") < 60) & (number("second") < 61)

    dates = parts["date"].drop_nulls().unique()
    midnight = pl.col("date").replace_strict(
        dates, _midnight_micros(dates, date_order), return_dtype=pl.Int64
    )
    micros = pl.when(valid).then(midnight + (seconds * 1e6).round().cast(pl.Int64))
    return parts.unnest("clock").select(micros).to_series()


def _midnight_micros(dates: pl.Series, date_order: str | None) -> pl.Series:
    words = (
        pl.col("date")
        .str.replace(r"(\d)(?:ST|ND|RD|TH)\b", "${1}")
        .str.replace(r"\bSEPT\b", "SEP")
        .str.replace_all(r"[\s,./-]+", " ")
        .str.strip_chars()
    )

    def read(shape: str, pattern: str) -> pl.Expr:
        full = pl.col("words").str.replace(r"^(\w{1,2} \w+|[A-Z]+ \d+) (\d\d)$", "${1} 20${2}")
        return pl.when(full.str.contains(shape)).then(full.str.to_date(pattern, strict=False))

    day_first = read(r"^\d\d? \d\d? \d{4}$", "%d %m %Y")
    month_first = read(r"^\d\d? \d\d? \d{4}$", "%m %d %Y")
    if date_order:
        numeric = day_first if date_order == "dmy" else month_first
    else:  # Dates written with points are day first everywhere.
        dotted = pl.col("date").str.contains(r"\d\.\s?\d")
        numeric = (
            pl.when(dotted)
            .then(day_first)
            .when((day_first == month_first).fill_null(True))
            .then(pl.coalesce(day_first, month_first))
        )
    date = pl.coalesce(
        read(r"^\d{4} \d\d? \d\d?$", "%Y %m %d"),
        numeric,
        read(r"^\d\d? [A-Z]+ \d{4}$", "%d %B %Y"),
        read(r"^[A-Z]+ \d\d? \d{4}$", "%B %d %Y"),
    )
    frame = dates.to_frame("date").with_columns(words=words)
    return frame.select(date.dt.epoch("us")).to_series()
