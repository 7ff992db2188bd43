"""Records of sums, which add across shards and from which a revised task is subtracted."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from crowdsift.inference.columnar import arrays


class Sums:
    """The base of a dataclass whose fields are arrays with one row for each key, or other Sums."""

    def __add__(self, other: Self) -> Self:
        return self.map(np.add, other)

    def __sub__(self, other: Self) -> Self:
        return self.map(np.subtract, other)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return self.map(lambda values: arrays.take(values, rows))

    def __setitem__(self, rows: np.ndarray, other: Self) -> None:
        self.map(lambda values, new: values.__setitem__(rows, new), other)

    def concatenate(self, others: Sequence[Self]) -> Self:
        return self.map(lambda *parts: np.concatenate(parts), *others) if others else self

    def sum_by(self, groups: np.ndarray, size: int) -> Self:
        def add_up(values: np.ndarray) -> np.ndarray:
            if values.ndim > 1:
                return arrays.sum_by(groups, values, size)
            return np.bincount(groups, values, size).astype(float, copy=False)

        return self.map(add_up)

    def running_totals(self, heads: np.ndarray) -> Self:
        """Each row added to those before it in its run."""
        if heads.all():
            return self
        columns: list[np.ndarray] = []
        self.map(columns.append)
        totals = arrays.accumulate_in_place(np.add, np.column_stack(columns), heads)
        ends = np.cumsum([column[0].size for column in columns])
        parts = iter(np.split(totals, ends[:-1], axis=1))
        return self.map(lambda values: np.ascontiguousarray(next(parts).reshape(values.shape)))

    def grown(self, size: int) -> Self:
        """With rows of zeros up to at least this size."""
        return self.map(lambda values: arrays.grown(values, size))

    def map(self, change: Callable[..., Any], *others: Self) -> Self:
        parts = {}
        for name, own in vars(self).items():
            theirs = (getattr(other, name) for other in others)
            parts[name] = (
                own.map(change, *theirs) if isinstance(own, Sums) else change(own, *theirs)
            )
        return type(self)(**parts)
