"""One step's live states in a process, which spare rebuilding them from Beam's state."""

import threading
from typing import Any

from crowdsift.inference.state.journal import Journal

# Of the states' snapshots and journals. Keys that have moved to another process end up dropped.
_MOST_BYTES = 512 * 2**20


class StateCache:
    def __init__(self) -> None:
        self._entries: dict[str, tuple[str, Any, int]] = {}  # the least recently used first
        self._bytes, self._lock = 0, threading.Lock()

    def take(self, key: str, token: str) -> Any:
        """None unless the state is as the token's writer left it. It is `put` back when whole."""
        with self._lock:
            cached_token, state, size = self._entries.pop(key, (None, None, 0))
            self._bytes -= size
        return state if cached_token == token else None

    def put(self, key: str, token: str, state: Any, journal: Journal) -> None:
        self.take(key, token)
        size = journal.snapshot_bytes + min(journal.journal_bytes, journal.snapshot_bytes + 2**16)
        with self._lock:
            while self._entries and self._bytes + size > _MOST_BYTES:
                self._bytes -= self._entries.pop(next(iter(self._entries)))[2]
            self._entries[key] = token, state, size
            self._bytes += size
