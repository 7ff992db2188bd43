"""Python records (dicts, named tuples, Beam rows) as columns."""

import dataclasses
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

import polars as pl

from crowdsift.schemas.checking import Checked, Spelling, check_rows
from crowdsift.schemas.columns import candidate_names, standard_names
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.rejection import Refusal
from crowdsift.schemas.times import UTC_MICROS
from crowdsift.schemas.values import as_text, value_text

_DTYPES: dict[type, Any] = {
    str: pl.String,
    int: pl.Int64,
    float: pl.Float64,
    bool: pl.Boolean,
    datetime: UTC_MICROS,
}
_MAY_BE_NESTED = ("label", "gold", "duration_s")


class Parsed(NamedTuple):
    """Decoded events that are not yet checked."""

    events: pl.DataFrame  # the fields that any record has, and `line`
    refusals: list[Refusal]
    keys: list[str]  # the records' own keys, for messages

    def check(self, source: str, spelling: Spelling) -> Checked:
        return check_rows(self.events, source, spelling, self.refusals)


def as_dict(record: Any) -> dict[str, Any]:
    if isinstance(record, Mapping):
        return dict(record)
    for method in ("_asdict", "as_dict"):
        if hasattr(record, method):
            return dict(getattr(record, method)())
    if dataclasses.is_dataclass(record) and not isinstance(record, type):
        return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    raise ValueError(f"expected a record with named fields, found {type(record).__name__}")


def parse_dicts(
    records: Sequence[dict[str, Any]], lines: Sequence[int], columns: Mapping[str, str]
) -> Parsed:
    """One column for each field. A value keeps its meaning whatever its neighbours' types are."""
    keys = sorted(key for key in set().union(*records) if isinstance(key, str))
    names = unique_names(tuple(keys), tuple(columns.items()))
    faults: dict[int, str] = {}
    events = records
    if names is None:
        events = _with_standard_keys(records, columns, faults)
        names = {field: field for field in set().union(*events)}
    frame = pl.DataFrame(
        [
            *(_column(field, [e.get(key) for e in events], faults) for field, key in names.items()),
            pl.Series("line", lines, pl.Int64),
        ]
    )
    if faults:
        frame = frame.filter(~pl.int_range(pl.len()).is_in(list(faults)))
    refusals = [Refusal(lines[i], reason, describe(records[i])) for i, reason in faults.items()]
    return Parsed(frame, refusals, keys)


@lru_cache(maxsize=64)
def unique_names(
    keys: tuple[str, ...], overrides: tuple[tuple[str, str], ...]
) -> dict[str, str] | None:
    """Field -> key, or None where several keys could hold one field."""
    candidates = candidate_names(keys, dict(overrides))
    if any(len(names) > 1 for names in candidates.values()):
        return None
    return {field: names[0] for field, names in candidates.items()}


def merge_parsed(parts: Sequence[Parsed]) -> Parsed:
    """Several parts of one batch as one, in line order."""
    frames = [part.events for part in parts if part.events.height] or [parts[0].events]
    if len(frames) > 1:
        texts = [pl.DataFrame([c if c.name == "line" else as_text(c) for c in f]) for f in frames]
        frames = [pl.concat(texts, how="diagonal").sort("line", maintain_order=True)]
    refusals = [refusal for part in parts for refusal in part.refusals]
    return Parsed(frames[0], refusals, sorted({key for part in parts for key in part.keys}))


def describe(record: Any) -> str | bytes | None:
    """A refused record as text, where it can be written at all."""
    try:
        return record if isinstance(record, bytes) else value_text(record)
    except (RecursionError, TypeError, ValueError):
        return None


def _with_standard_keys(
    records: Sequence[dict[str, Any]], columns: Mapping[str, str], faults: dict[int, str]
) -> list[dict[str, Any]]:
    """Match each record's keys on their own, so that its neighbours change nothing."""
    known: dict[tuple[str, ...], dict[str, str]] = {}
    events = []
    for index, record in enumerate(records):
        shape = tuple(record)
        try:
            if shape not in known:
                known[shape] = standard_names([k for k in shape if isinstance(k, str)], columns)
        except InputError as error:
            faults[index] = str(error)
        events.append({field: record[key] for field, key in known.get(shape, {}).items()})
    return events


def _column(field: str, values: list[Any], faults: dict[int, str]) -> pl.Series:
    types = set(map(type, values)) - {type(None)}
    if types == {int, float} and field in ("time", "duration_s"):
        types = {float}
    if len(types) <= 1 and (dtype := _DTYPES.get(types.pop() if types else str)):
        try:
            return pl.Series(field, values, dtype)
        except (OverflowError, TypeError, ValueError, pl.exceptions.PolarsError):
            pass  # a huge integer or a lone surrogate: the loop below deals with each value
    texts: list[str | None] = []
    for index, value in enumerate(values):
        try:
            if isinstance(value, list | tuple | dict) and field not in _MAY_BE_NESTED:
                raise ValueError("it is a list or an object")
            text = value_text(value)
            texts.append(text and text.encode().decode())
        except (RecursionError, TypeError, ValueError) as error:
            texts.append(None)
            if field != "duration_s":
                faults.setdefault(index, f"the {field} is not text: {error}")
    return pl.Series(field, texts, pl.String)
