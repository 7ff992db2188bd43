"""What a local live run needs of its sources and sinks."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import polars as pl

from crowdsift.schemas.checking import Checked


@dataclass(frozen=True)
class Polled:
    # Each batch with the name of its source, in the order of arrival.
    batches: list[tuple[str, Checked]] = field(default_factory=list)
    # More is waiting already, so the feed is not quiet and will be polled again at once.
    behind: bool = False
    # While behind: a time, in epoch microseconds, that the watermark must not pass.
    hold: int | None = None
    ended: bool = False


class Feed(Protocol):
    """Calls never overlap, but need not come from one thread."""

    name: str  # the key of its position in the checkpoint

    def open(self, position: Any) -> None:
        """Start at a stored position, or at the beginning for None."""

    def poll(self) -> Polled:
        """What has arrived, without waiting for more."""

    def position(self) -> Any:
        """Where to go on after all that `poll` has returned, as JSON values."""

    def acknowledge(self) -> None:
        """All that `poll` has returned is now safe in the checkpoint."""

    def close(self) -> None: ...


class Sink(Protocol):
    """After a crash, the last rows may be written again, unchanged."""

    def write(self, name: str, rows: pl.DataFrame) -> None:
        """Rows of `decisions`, `workers`, `estimates` or `rejected`."""

    def flush(self) -> None:
        """Return once all rows are safe, or raise."""

    def close(self) -> None: ...
