"""The windows that a live run has answers for and has yet to close."""

from collections.abc import Iterable

import numpy as np

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows

# One step closes at most so many of them, so that Ctrl-C need not wait for a whole history.
WINDOWS_A_STEP = 2500


class Backlog:
    def __init__(self) -> None:
        self._windows = np.zeros(0, np.int64)

    def add(self, events: Iterable[Rows]) -> None:
        for rows in events:
            self._windows = np.union1d(self._windows, arrays.distinct(rows["window"])[0])

    def close(self, until: int) -> int:
        """Returns how far one step may go towards that window."""
        if len(self._windows) > WINDOWS_A_STEP:
            until = min(until, int(self._windows[WINDOWS_A_STEP]) - 1)
        self._windows = self._windows[self._windows > until]
        return until
