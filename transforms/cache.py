"""A process's live states, which spare rebuilding them from Beam's state at each window."""

import threading
from typing import Any

from crowdsift.inference.state.journal import Journal

# Of the states as they are stored. Keys that have moved to another process end up dropped.
_MOST_BYTES = 512 * 2**20
_SMALLEST_BYTES = 2**16


class StateCache:
    """A token names one write of one key, so steps and jobs cannot take each other's states."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[Any, int]] = {}  # the oldest first
        self._bytes, self._lock = 0, threading.Lock()

    def take(self, token: str) -> Any:
        """None if it is not here. It leaves the cache, so a bundle that fails leaves no trace."""
        with self._lock:
            state, size = self._entries.pop(token, (None, 0))
            self._bytes -= size
        return state

    def put(self, token: str, state: Any, journal: Journal) -> None:
        size = journal.snapshot_bytes + journal.journal_bytes + _SMALLEST_BYTES
        with self._lock:
            while self._entries and self._bytes + size > _MOST_BYTES:
                self._bytes -= self._entries.pop(next(iter(self._entries)))[1]
            self._entries[token] = state, size
            self._bytes += size
