"""Records of sums, which add across shards and from which a revised task is subtracted."""

from collections.abc import Callable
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
