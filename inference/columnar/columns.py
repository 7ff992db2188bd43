"""Tables of numpy columns, with text held as integer codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.fingerprint import Octets
from crowdsift.inference.state.packing import stored

_SAMPLE = 20_000


@stored("Text")
@dataclass(frozen=True)
class Text:
    """A text column. `names` are distinct, and the empty name stands for a missing value."""

    codes: np.ndarray
    names: pl.Series

    @staticmethod
    def of(values: pl.Series) -> "Text":
        return Text(*_factorise(values.fill_null("") if values.null_count() else values))

    @staticmethod
    def repeat(value: str, length: int) -> "Text":
        return Text(arrays.constant(0, length, np.int32), pl.Series([value], dtype=pl.String))

    @staticmethod
    def concatenate(parts: Sequence["Text"]) -> "Text":
        """Keeps names that no row uses, and sorts them, so that row order decides no code."""
        ranks, names = _ranked(pl.concat([part.names for part in parts], rechunk=True))
        ends = np.cumsum([len(part.names) for part in parts]).tolist()
        codes = [
            arrays.look_up(ranks[end - len(part.names) : end], part.codes)
            for part, end in zip(parts, ends, strict=True)
        ]
        return Text(arrays.concatenate(codes), names)

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: np.ndarray | slice) -> "Text":
        return Text(arrays.take(self.codes, rows), self.names)

    def compact(self) -> "Text":
        """The same column without the names that no row uses."""
        used, codes = arrays.renumber(self.codes, len(self.names))
        return self if len(used) == len(self.names) else Text(codes, pick(self.names, used))

    def values(self) -> pl.Series:
        return pick(self.names, self.codes)


@stored("Rows")
@dataclass(frozen=True)
class Rows:
    """Columns of one length, each a numpy array or a Text."""

    columns: dict[str, Any]

    @staticmethod
    def concatenate(parts: Sequence["Rows"]) -> "Rows":
        columns = {}
        for name, first in parts[0].columns.items():
            join: Any = Text.concatenate if isinstance(first, Text) else arrays.concatenate
            columns[name] = join([part[name] for part in parts])
        return Rows(columns)

    def __getitem__(self, name: str) -> Any:
        return self.columns[name]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def take(self, rows: np.ndarray | slice) -> "Rows":
        return Rows(
            {
                name: column.take(rows) if isinstance(column, Text) else arrays.take(column, rows)
                for name, column in self.columns.items()
            }
        )

    def compact(self) -> "Rows":
        texts = {name: col.compact() for name, col in self.columns.items() if isinstance(col, Text)}
        return self.replace(**texts)

    def select(self, *names: str) -> "Rows":
        return Rows({name: self.columns[name] for name in names})

    def replace(self, **columns: Any) -> "Rows":
        return Rows(self.columns | columns)


def pick(values: pl.Series, rows: np.ndarray) -> pl.Series:
    return values[pl.Series(rows.astype(np.uint32))]


def _factorise(values: pl.Series) -> tuple[np.ndarray, pl.Series]:
    """Codes and distinct names, by whichever way is quickest for the column's shape."""
    if len(values) < _SAMPLE:
        return _by_sorting_hashes(values)
    sample = values.head(_SAMPLE)
    if sample.rle_id()[-1] < _SAMPLE / 2:
        heads = values.ne_missing(values.shift())
        codes, names = _by_sorting_hashes(values.filter(heads))
        return arrays.look_up(codes, arrays.run_numbers(heads.to_numpy())), names
    if sample.n_unique() < _SAMPLE / 2:
        categories = pl.Categories.random()
        coded = values.cast(pl.Categorical(categories))
        codes = coded.to_physical().to_numpy().view(np.int32)
        return codes, categories.to_series().head(int(codes.max()) + 1)
    return _by_sorting_hashes(values)


def _by_sorting_hashes(values: pl.Series, seed: int = 0) -> tuple[np.ndarray, pl.Series]:
    """Group by a hash, which sorts far faster than text, then regroup any rows that collided."""
    width = len(values).bit_length()
    hashes = (values.hash(seed).to_numpy() >> (width + 1)).view(np.int64)
    codes, firsts = arrays.group_numbers(hashes)
    names = pick(values, firsts)
    collided = pick(names, codes) != values
    if collided.any():
        more_codes, more_names = _by_sorting_hashes(values.filter(collided), seed + 1)
        codes[collided.to_numpy()] = more_codes + len(names)
        names = pl.concat([names, more_names], rechunk=True)
    return codes, names


def _ranked_as_text(values: pl.Series) -> tuple[np.ndarray, pl.Series]:
    order = np.arange(len(values)) if values.is_sorted() else values.arg_sort().to_numpy()
    in_order, heads = pick(values, order), np.ones(len(values), bool)
    heads[1:] = (in_order[1:] != in_order[:-1]).to_numpy()
    ranks = np.empty(len(values), np.int32)
    ranks[order] = arrays.run_numbers(heads)
    return ranks, pick(in_order, np.flatnonzero(heads))


def _ranked(values: pl.Series) -> tuple[np.ndarray, pl.Series]:
    """Each value's place among the distinct ones, and those in order.

    Comparing eight bytes at a time as integers is many times faster than comparing text.
    """
    if len(values) < _SAMPLE or values.is_sorted():
        return _ranked_as_text(values)
    words = Octets(values)
    order = np.arange(len(values), dtype=np.int32)
    heads = np.zeros(len(values), bool)
    heads[0] = True
    unsettled, offset = order.copy(), 0
    while len(unsettled):
        rows = order[unsettled]
        ended = bool((words.lengths[rows] <= offset).all())
        # Texts that differ only by trailing zero bytes differ in length.
        keys = words.lengths[rows] if ended else words.at(rows, offset).byteswap()
        offset += 8
        if not ended and (keys == keys[0]).all():
            continue
        moves = np.argsort(keys)
        moves = moves[arrays.sort_order(arrays.run_numbers(heads[unsettled])[moves])]
        order[unsettled] = rows[moves]
        heads[unsettled] |= arrays.run_heads(keys[moves])
        tied = ~heads[unsettled]
        unsettled = unsettled[:0] if ended else unsettled[tied | np.append(tied[1:], False)]
    ranks = np.empty(len(values), np.int32)
    ranks[order] = arrays.run_numbers(heads)
    return ranks, pick(values, order[heads])
