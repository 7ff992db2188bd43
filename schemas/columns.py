"""Match a table's own column names to the fields of an answer event."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from types import MappingProxyType

import polars as pl

from crowdsift.schemas.errors import InputError
from crowdsift.schemas.views import polars_schema

FIELDS = tuple(polars_schema("answer"))
REQUIRED = ("task", "worker", "label")
NO_OVERRIDES: Mapping[str, str] = MappingProxyType({})

# `gold` has no alias: a column of truth kept for evaluation must not become gold by accident.
_ALIASES = {
    "task": "task_id item item_id unit_id example_id instance_id subject_id",
    "worker": "worker_id annotator annotator_id performer rater rater_id labeler labeller "
    "coder user user_id",
    "label": "answer response annotation judgment judgement vote",
    "question": "question_id",
    "time": "timestamp submitted_at submit_time created_at",
    "duration_s": "duration duration_sec duration_seconds seconds lead_time",
}


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """What is left of a column name without case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name).casefold()


_ALIAS_KEYS = {field: set(map(name_key, names.split())) for field, names in _ALIASES.items()}


def find_column(names: Iterable[str], wanted: str) -> list[str]:
    """The columns called `wanted`: exactly, or else in another spelling."""
    alike = [name for name in names if name_key(name) == name_key(wanted)]
    return [name for name in alike if name == wanted] or alike


def candidate_names(names: Sequence[str], overrides: Mapping[str, str]) -> dict[str, list[str]]:
    """For each field, every column that could hold it."""
    found = {}
    taken = {name for theirs in overrides.values() for name in find_column(names, theirs)}
    for field in FIELDS:
        if field in overrides:
            matches = [name for name in names if name_key(name) == name_key(overrides[field])]
        else:
            keys = {name_key(field), *_ALIAS_KEYS.get(field, ())}
            matches = [name for name in names if name_key(name) in keys and name not in taken]
        if matches:
            found[field] = matches
    return found


def standard_names(
    names: Sequence[str], overrides: Mapping[str, str] = NO_OVERRIDES
) -> dict[str, str]:
    """Field -> column, for the fields present. A field's own name beats its aliases."""
    chosen = {}
    for field, candidates in candidate_names(names, overrides).items():
        best = find_column(candidates, overrides.get(field, field)) or candidates
        if len(best) > 1:
            raise InputError(
                f"several columns could be the {field}: {list_names(best)}. "
                f"Pick one with --column {field}=NAME"
            )
        chosen[field] = best[0]
    return chosen


def require_columns(
    present: Iterable[str], names: Sequence[str], overrides: Mapping[str, str] = NO_OVERRIDES
) -> None:
    """Refuse a table that lacks a required field, or a column that the user named."""
    fields = set(present)
    for field, theirs in overrides.items():
        if field not in FIELDS:
            raise InputError(f"{field!r} is not a field. The fields are {list_names(FIELDS)}")
        if field not in fields:
            raise InputError(f"no column {theirs!r} for the {field}. Found: {list_names(names)}")
    if missing := [field for field in REQUIRED if field not in fields]:
        fix = " ".join(f"--column {field}=NAME" for field in missing)
        raise InputError(
            f"no {' or '.join(map(repr, missing))} column. Found: {list_names(names)}. "
            f"Name yours with {fix}"
        )


def rename_columns(frame: pl.DataFrame, columns: Mapping[str, str] = NO_OVERRIDES) -> pl.DataFrame:
    """The answer event's columns under their standard names. `columns` maps field -> column."""
    chosen = standard_names(frame.columns, columns)
    require_columns(chosen, frame.columns, columns)
    return pl.DataFrame([frame[name].alias(field) for field, name in chosen.items()])


def list_names(names: Sequence[str], most: int = 40) -> str:
    listed = ", ".join(repr(name[:60]) for name in names[:most]) or "none"
    return listed if len(names) <= most else f"{listed} and {len(names) - most} more"
