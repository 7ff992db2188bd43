"""State that is stored as a snapshot and the input since, so that a window writes only itself.

A local run keeps both in its folder, and a cluster in Beam's state.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from crowdsift.inference.state.archive import Pages
from crowdsift.inference.state.packing import pack_in_parts, stored, unpack

# Closing a window again takes about as long as reading this many bytes of answers.
_WINDOW_BYTES = 100_000
_SMALLEST_JOURNAL = 4 * 2**20


class Storage(Pages, Protocol):
    def snapshot(self) -> bytes | None:
        """None if none has been taken."""

    def entries(self) -> Iterable[Any]:
        """What has happened since, in order."""

    def replace_snapshot(self, parts: list[bytes]) -> None:
        """Drop the entries too. It takes effect together with the pages written for it."""


@stored("Journal")
@dataclass
class Journal:
    """Weighs the cost of replaying the entries against that of a new snapshot."""

    snapshot_bytes: int = 0
    journal_bytes: int = 0
    windows: int = 0

    def recover(
        self, storage: Storage, start: Callable[[], Any], play: Callable[[Any, Any], Any]
    ) -> Any:
        """`play` takes the state and an entry, and returns the state."""
        snapshot = storage.snapshot()
        state = start() if snapshot is None else unpack(snapshot)
        self.snapshot_bytes = len(snapshot or b"")
        del snapshot
        for entry in storage.entries():
            state = play(state, entry)
        return state

    def note(self, size: int, windows: int) -> None:
        self.journal_bytes += size
        self.windows += windows

    def is_due(self, state: Any, context: Any, size_factor: float = 1) -> bool:
        longest = size_factor * max(self.snapshot_bytes / 2, _SMALLEST_JOURNAL)
        return self.journal_bytes + self.windows * _WINDOW_BYTES > longest or state.is_crowded(
            context
        )

    def take_snapshot(self, storage: Storage, state: Any, context: Any) -> None:
        state.tidy(context)
        parts = pack_in_parts(state)
        storage.replace_snapshot(parts)
        self.snapshot_bytes, self.journal_bytes, self.windows = sum(map(len, parts)), 0, 0
