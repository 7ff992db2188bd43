"""The tables that a job emits."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from crowdsift.inference.columnar.columns import Rows
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.events import END
from crowdsift.schemas.views import OUTPUTS, empty_frame, polars_schema

# A bounded sample of timed answers, for the report's pictures.
TIMINGS = pl.Schema(
    dict.fromkeys(["project", "task", "worker", "label", "decided"], pl.String())
    | {"seconds": pl.Float64()}
)


@stored("Results")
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

    @staticmethod
    def batched(parts: Iterable["Results"], size: int) -> Iterator["Results"]:
        """Merged, each time that they come to so many rows."""
        batch, rows = [], 0
        for part in parts:
            batch.append(part)
            if (rows := rows + sum(map(len, part.tables.values()))) >= size:
                yield Results.merge(batch)
                batch, rows = [], 0
        if rows:
            yield Results.merge(batch)

    def pieces(self, size: int) -> Iterator["Results"]:
        """At most `size` rows of each table at a time."""
        for start in range(0, max(map(len, self.tables.values()), default=0), size):
            parts = {name: frame.slice(start, size) for name, frame in self.tables.items()}
            yield Results({name: frame for name, frame in parts.items() if len(frame)})

    def __getitem__(self, name: str) -> pl.DataFrame:
        if name in self.tables:
            return self.tables[name]
        return empty_frame(OUTPUTS[name]) if name in OUTPUTS else pl.DataFrame(schema=TIMINGS)


@dataclass(frozen=True)
class Stamp:
    """The columns that every output row has. `span` is the first and last time in END."""

    project: str
    window: int | None
    span: Sequence[int] = ()

    def frame(self, schema_name: str, columns: dict[str, Any], windows: np.ndarray) -> pl.DataFrame:
        """An output's rows. A column is a Series, an array with NaN for null, or one value."""
        start, end = (min(self.span), max(self.span)) if self.span else (None, None)
        bounds: dict[str, Any] = {"window_start": start, "window_end": end}
        if self.window is not None and (timed := windows != END).any():
            for (name, other), offset in zip(bounds.items(), (0, 1), strict=True):
                times = pl.Series((windows * timed + offset) * self.window)
                bounds[name] = times if timed.all() else times.set(pl.Series(~timed), other)
        columns = columns | bounds | {"project": self.project or None}
        return typed_frame(polars_schema(schema_name), columns, len(windows))

    def refusals(self, rows: Rows, reason: str, windows: np.ndarray) -> Results:
        """Coded answers as `rejected` rows. Past the grouping stage their place is not known."""
        fields = {name: rows[name].values() for name in ("task", "question", "worker", "label")}
        record = pl.DataFrame(fields).select(pl.all().replace("", None)).to_struct()
        columns = {"record": record.struct.json_encode(), "reason": reason, "source": "answers"}
        if "source" in rows.columns:
            columns |= {"source": rows["source"].values(), "line": rows["line"]}
        return Results({"rejected": self.frame("rejected", columns, windows)})


def typed_frame(schema: Mapping[str, Any], columns: dict[str, Any], length: int) -> pl.DataFrame:
    return pl.DataFrame(
        [_series(name, columns.get(name), dtype, length) for name, dtype in schema.items()]
    )


def _series(name: str, value: Any, dtype: pl.DataType, length: int) -> pl.Series:
    if isinstance(value, pl.Series):
        return value.alias(name) if value.dtype == dtype else value.cast(dtype).alias(name)
    if isinstance(value, np.ndarray):
        return pl.Series(name, np.ascontiguousarray(value), dtype, nan_to_null=True)
    return pl.Series(name, [value], dtype).new_from_index(0, length)
