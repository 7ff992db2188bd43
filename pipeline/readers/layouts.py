"""How a table's columns become answer events."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from crowdsift.pipeline.readers.delimited import Rows
from crowdsift.pipeline.readers.options import ReadOptions
from crowdsift.schemas.columns import require_columns, standard_names
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.rejection import Refusal

Events = tuple[pl.DataFrame, Sequence[Refusal]]  # event columns with `line`, and rows refused


@dataclass(frozen=True)
class Layout:
    description: str  # for the summary; empty where the columns are our own
    wanted: Mapping[str, Any]  # the columns to read, and the type that each is likely to have
    events: Callable[[Rows], Events]
    optional: int = 0  # cells that a row may leave off its end
    date_order: str | None = None
    keeps_text: bool = False  # every value is a whole cell, unchanged


def long_layout(names: Sequence[str], options: ReadOptions) -> Layout:
    """One answer a row: our own table, Crowd-Kit's, or any other through `--column`."""
    chosen = standard_names(names, options.columns)
    require_columns(chosen, names, options.columns)
    for field, name in chosen.items():
        if f"{name} (2)" in names and field not in options.columns:
            raise InputError(
                f"two columns are called {name!r}. Pick one with "
                f"--column '{field}={name}' or --column '{field}={name} (2)'"
            )

    def events(rows: Rows) -> Events:
        columns = [rows.cells[name].alias(field) for field, name in chosen.items()]
        return pl.DataFrame([*columns, rows.lines]), ()

    wanted: dict[str, Any] = dict.fromkeys(chosen.values(), pl.String)
    seconds = chosen.get("duration_s")
    if seconds and list(chosen.values()).count(seconds) == 1 and not options.spelling.decimal_comma:
        wanted[seconds] = pl.Float64
    return Layout(describe_mapping(chosen), wanted, events, keeps_text=True)


def describe_mapping(chosen: Mapping[str, str]) -> str:
    return ", ".join(f"{field} from {name}" for field, name in chosen.items() if name != field)
