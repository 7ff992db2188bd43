"""State that a window reads and writes at a cost that follows the window, not the state."""

from dataclasses import dataclass, field, replace
from itertools import repeat

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows, Text, pick
from crowdsift.inference.state.packing import stored


@stored("Names")
@dataclass
class Names:
    """Gives each name a lasting number, its slot."""

    saved: pl.Series | None = None
    _names: list[str] = field(init=False)
    _slots: dict[str, int] = field(init=False)

    def __post_init__(self) -> None:
        self._names = [] if self.saved is None else self.saved.to_list()
        self._slots = dict(zip(self._names, range(len(self._names)), strict=True))
        self.saved = None

    def __len__(self) -> int:
        return len(self._names)

    def find(self, names: pl.Series) -> np.ndarray:
        """Each name's slot, or -1."""
        if not self._slots:
            return np.full(len(names), -1, np.int32)
        slots = map(self._slots.get, names.to_list(), repeat(-1))
        return np.fromiter(slots, np.int32, len(names))

    def add(self, names: pl.Series) -> np.ndarray:
        """The slots of distinct names, new ones included."""
        slots = self.find(names)
        missing = np.flatnonzero(slots < 0)
        if len(missing):
            new = pick(names, missing).to_list()
            places = range(len(self), len(self) + len(new))
            self._names += new
            self._slots.update(zip(new, places, strict=True))
            slots[missing] = np.arange(places.start, places.stop)
        return slots

    def names(self, slots: np.ndarray) -> pl.Series:
        return pl.Series(list(map(self._names.__getitem__, slots.tolist())), dtype=pl.String)

    def for_storage(self) -> "Names":
        copy = Names()
        copy.saved = pl.Series(self._names, dtype=pl.String)
        return copy


@stored("RowStore")
@dataclass
class RowStore:
    """Rows kept by task slot. Replacing a task's rows appends; the waste is swept up in bulk."""

    starts: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    lengths: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    texts: dict[str, Names] = field(default_factory=dict)
    end: int = 0
    live: int = 0

    def take(self, slots: np.ndarray) -> tuple[np.ndarray, Rows]:
        """The rows of these slots, in order, and each row's place in `slots`. -1 has no rows."""
        known = np.flatnonzero((slots >= 0) & (slots < len(self.lengths)))
        lengths = self.lengths[slots[known]]
        places = arrays.ranges(self.starts[slots[known]], lengths)
        rows = Rows(self.columns).take(places)
        for name, names in self.texts.items():
            used, codes = arrays.renumber(rows[name], len(names))
            rows.columns[name] = Text(codes, names.names(used))
        return np.repeat(known.astype(np.int32), lengths), rows

    def put(self, slots: np.ndarray, owners: np.ndarray, rows: Rows) -> None:
        """Replace the rows of these slots. `owners`, ascending, is each row's place in `slots`."""
        self.clear(slots)
        if self.end > 2 * self.live + 4096:
            self._sweep()
        end = self.end + len(rows)
        for name, column in rows.columns.items():
            if isinstance(column, Text):
                names = self.texts.setdefault(name, Names())
                column = arrays.look_up(names.add(column.names), column.codes)
            self._write(name, column, end)
        lengths = np.bincount(owners, minlength=len(slots))
        self.starts[slots] = self.end + np.cumsum(lengths) - lengths
        self.lengths[slots] = lengths
        self.end, self.live = end, self.live + len(rows)

    def clear(self, slots: np.ndarray) -> None:
        size = int(slots.max(initial=-1)) + 1
        self.starts = arrays.grown(self.starts, size)
        self.lengths = arrays.grown(self.lengths, size)
        self.live -= int(self.lengths[slots].sum())
        self.lengths[slots] = 0

    def filled(self) -> np.ndarray:
        return np.flatnonzero(self.lengths)

    def holding(self, name: str, values: np.ndarray) -> np.ndarray:
        """The slots with a row whose column `name` is one of `values`. This reads every row."""
        if not self.live:
            return np.zeros(0, np.int64)
        places = np.flatnonzero(np.isin(self.columns[name][: self.end], values))
        slots = self.filled()
        starts = self.starts[slots]
        hits = np.searchsorted(places, starts + self.lengths[slots]) - np.searchsorted(
            places, starts
        )
        return slots[hits > 0]

    def for_storage(self) -> "RowStore":
        return replace(self, columns=Rows(self.columns).take(slice(self.end)).columns)

    def _write(self, name: str, column: np.ndarray, end: int) -> None:
        kept = self.columns.get(name)
        if kept is None or (not self.end and arrays.is_constant(kept)):
            kept = column[:1] if arrays.is_constant(column) else column[:0].copy()
        if arrays.is_constant(kept):
            if not len(column) or (arrays.is_constant(column) and column[0] == kept[0]):
                self.columns[name] = arrays.constant(kept[0], max(end, 1), kept.dtype)
                return
            kept = np.full(self.end, kept[0])
        kept = self.columns[name] = arrays.grown(kept, end, *column.shape[1:])
        kept[(slice(self.end, end), *map(slice, column.shape[1:]))] = column

    def _sweep(self) -> None:
        self.columns = Rows(self.columns).take(arrays.ranges(self.starts, self.lengths)).columns
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.end = self.live
