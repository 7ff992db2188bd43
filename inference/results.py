"""The tables that a job emits."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from crowdsift.inference.columnar.columns import Rows
from crowdsift.inference.settings import Settings
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.events import END
from crowdsift.schemas.views import OUTPUTS, empty_frame, polars_schema

# A bounded sample of timed answers, for the report's pictures.
TIMINGS = pl.Schema(
    dict.fromkeys(["project", "task", "worker", "label", "decided"], pl.String())
    | {"seconds": pl.Float64()}
)


@stored
@dataclass(frozen=True)
class Results:
    """Rows for some of the outputs, by name: those in OUTPUTS, and `timings`."""

    tables: dict[str, pl.DataFrame] = field(default_factory=dict)

    @staticmethod
    def merge(parts: Iterable["Results"]) -> "Results":
        frames: dict[str, list[pl.DataFrame]] = {}
        for part in parts:
            for name, frame in part.tables.items():
                if len(frame):
                    frames.setdefault(name, []).append(frame)
        return Results({name: pl.concat(pieces) for name, pieces in frames.items()})

    def pieces(self, size: int) -> Iterator["Results"]:
        """The outputs' rows, at most `size` at a time."""
        tables = {name: self[name] for name in OUTPUTS}
        for start in range(0, max(map(len, tables.values())), size):
            parts = {name: frame.slice(start, size) for name, frame in tables.items()}
            yield Results({name: frame for name, frame in parts.items() if len(frame)})

    def __getitem__(self, name: str) -> pl.DataFrame:
        if name in self.tables:
            return self.tables[name]
        return empty_frame(OUTPUTS[name]) if name in OUTPUTS else pl.DataFrame(schema=TIMINGS)


@dataclass(frozen=True)
class Stamp:
    """The columns that every output row has."""

    project: str
    start: int | None = None
    end: int | None = None

    @staticmethod
    def of(project: str, window: int, settings: Settings) -> "Stamp":
        if window == END or settings.window is None:
            return Stamp(project)
        return Stamp(project, window * settings.window, (window + 1) * settings.window)

    def frame(self, schema_name: str, columns: dict[str, Any]) -> pl.DataFrame:
        """An output's rows. A column is a Series, an array with NaN for null, or one value."""
        length = len(next(iter(columns.values())))
        columns = columns | {
            "project": self.project or None,
            "window_start": self.start,
            "window_end": self.end,
        }
        schema = polars_schema(schema_name)
        return pl.DataFrame(
            [_series(name, columns.get(name), dtype, length) for name, dtype in schema.items()]
        )


def refusals(rows: Rows, reason: str, project: str, window: int, settings: Settings) -> Results:
    """Coded answers as `rejected` rows. Past the grouping stage their place is not known."""
    fields = {name: rows[name].values() for name in ("task", "question", "worker", "label")}
    record = pl.DataFrame(fields).select(pl.all().replace("", None)).to_struct()
    columns = {"record": record.struct.json_encode(), "reason": reason, "source": "answers"}
    if "source" in rows.columns:
        columns |= {"source": rows["source"].values(), "line": rows["line"]}
    return Results({"rejected": Stamp.of(project, window, settings).frame("rejected", columns)})


def _series(name: str, value: Any, dtype: pl.DataType, length: int) -> pl.Series:
    if isinstance(value, pl.Series):
        return value.alias(name)
    if isinstance(value, np.ndarray):
        return pl.Series(name, np.ascontiguousarray(value), dtype, nan_to_null=True)
    return pl.Series(name, [value], dtype).new_from_index(0, length)
