"""What a job is asked to do, checked once."""

import math
import re
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import polars as pl

from crowdsift.inference import side_tables
from crowdsift.inference.paper import weights
from crowdsift.inference.state.packing import stored
from crowdsift.schemas.errors import InputError

RULES = ("adaptive", *weights.RULES)
LIVE_WINDOW = "5s"
SILENCE = "1d"

Duration = str | float | timedelta
_UNITS = {"ms": 1e3, "s": 1e6, "m": 60e6, "h": 3600e6, "d": 86400e6}
_LONGEST = 36500 * _UNITS["d"]


@stored("Settings")
@dataclass(frozen=True)
class Settings:
    """Build it with `Settings.of`. Durations are in microseconds; no window is one window."""

    rule: str
    window: int | None
    overlap: int | None
    confidence: float | None
    silence: int
    retention: int | None
    gold: pl.DataFrame | None
    codebook: pl.DataFrame | None
    earlier_workers: pl.DataFrame | None
    live: bool = False

    @staticmethod
    def of(
        *,
        rule: str = "adaptive",
        window: Duration | None = None,
        overlap: int | None = None,
        confidence: float | None = None,
        silence: Duration = SILENCE,
        retention: Duration | None = None,
        gold: Any = None,
        codebook: Any = None,
        earlier_workers: Any = None,
    ) -> "Settings":
        """Durations are text such as `1m`, seconds or timedeltas. Tables are of any kind."""
        if rule not in RULES:
            raise InputError(f"rule must be one of {', '.join(RULES)}, not {rule!r}")
        if overlap is not None and (not isinstance(overlap, int) or overlap < 1):
            raise InputError(f"overlap must be a whole number of at least 1, not {overlap!r}")
        if confidence is not None and not 0 < confidence < 1:
            raise InputError(f"confidence must lie between 0 and 1, not {confidence!r}")
        return Settings(
            rule=rule,
            window=None if window is None else microseconds("window", window),
            overlap=overlap,
            confidence=confidence,
            silence=microseconds("silence", silence),
            retention=None if retention is None else microseconds("retention", retention),
            gold=None if gold is None else side_tables.gold(gold),
            codebook=None if codebook is None else side_tables.codebook(codebook),
            earlier_workers=(
                None if earlier_workers is None else side_tables.earlier_workers(earlier_workers)
            ),
        )

    def unusual(self) -> list[str]:
        """The names of the settings that are not at their defaults."""
        defaults = vars(Settings.of())
        return [
            name
            for name, value in vars(self).items()
            if isinstance(value, pl.DataFrame) or value != defaults[name]
        ]

    def for_live_feed(self) -> "Settings":
        window = self.window or microseconds("window", LIVE_WINDOW)
        return replace(self, live=True, window=window)

    @property
    def retention_windows(self) -> int:
        """Without a retention, longer than any feed."""
        return (
            math.ceil(self.retention / (self.window or self.retention)) if self.retention else 2**58
        )

    @property
    def silence_windows(self) -> int:
        """A task is final before it is forgotten."""
        return min(math.ceil(self.silence / (self.window or self.silence)), self.retention_windows)


def microseconds(name: str, duration: Duration) -> int:
    if isinstance(duration, timedelta):
        value = duration.total_seconds() * 1e6
    elif isinstance(duration, str):
        parts = re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d)?", duration.strip().lower())
        value = float(parts[1]) * _UNITS[parts[2] or "s"] if parts else 0
    else:
        value = duration * 1e6
    if not 1e3 <= value <= _LONGEST:
        raise InputError(
            f"{name} must be a duration such as 500ms, 5s, 1m, 2h or 30d, not {duration!r}"
        )
    return round(value / 1e3) * 1000
