"""State that is stored as a snapshot and the input since, so that a window writes only itself."""

from dataclasses import dataclass

from crowdsift.inference.state.packing import stored

# Closing a window again takes about as long as reading this many bytes of answers.
_WINDOW_BYTES = 100_000
_SMALLEST_JOURNAL = 4 * 2**20


@stored
@dataclass
class ReplayCost:
    """What it would cost to replay the journal, beside the cost of a new snapshot."""

    snapshot_bytes: int = 0
    journal_bytes: int = 0

    def add(self, size: int, windows: int) -> None:
        self.journal_bytes += size + windows * _WINDOW_BYTES

    def calls_for_snapshot(self, patience: float = 1) -> bool:
        return self.journal_bytes > patience * max(self.snapshot_bytes, _SMALLEST_JOURNAL)
