"""The watermark of a local live run. All times are in epoch microseconds."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from crowdsift.inference.tasks.events import CLOCK_SKEW_US, NEVER

GRACE_US = 1_000_000  # how far out of order an answer may be and still be on time
_LEAP_US = 3600 * 1_000_000


@dataclass
class Clock:
    """The feed's own time: the newest believable event time, running on while the feed is quiet."""

    window: int
    present: int | None = None  # None until an event has had a time
    closed: int = NEVER
    last_due: int = NEVER  # the latest window with an answer
    suspect: int = NEVER  # a lone time far ahead, which a second one like it would confirm

    def admit(self, answers: pl.DataFrame, now: int) -> pl.DataFrame:
        """Add `due`: the event's time or, if that is missing, absurd or late, the feed's."""
        times = np.full(len(answers), NEVER)
        if "time" in answers.columns:
            times = answers["time"].dt.epoch("us").fill_null(NEVER).to_numpy(writable=True)
            times[times > now + CLOCK_SKEW_US] = NEVER
        if (newest := self._newest(times, now)) != NEVER:
            self.present = max(self.present or NEVER, min(newest, now))
        arrival = now if self.present is None else self.present
        due = np.where(times == NEVER, arrival, times)
        if self.closed != NEVER:
            due = np.maximum(due, (self.closed + 1) * self.window)
        self.last_due = max(self.last_due, int(due.max()) // self.window)
        return answers.with_columns(due=pl.Series(due))

    def run_on(self, elapsed: int, now: int) -> None:
        if self.present is not None:
            self.present = max(self.present, min(self.present + elapsed, now))

    def close_windows(self, now: int, hold: int | None) -> None:
        """Move `closed` up to the watermark."""
        if self.last_due != NEVER and hold != NEVER:
            watermark = min(now if self.present is None else self.present, hold or now)
            self.closed = max(self.closed, (watermark - GRACE_US) // self.window - 1)

    def _newest(self, times: np.ndarray, now: int) -> int:
        """The newest time that is not a lone leap ahead. Such a leap is blanked in `times`."""
        place = int(times.argmax())
        newest, times[place] = int(times[place]), NEVER
        others = max(int(times.max()), self.present or NEVER)
        leaps = others != NEVER and min(newest - others, now - newest) > _LEAP_US
        if leaps and abs(newest - self.suspect) > _LEAP_US:
            self.suspect = newest
            return others
        times[place] = newest
        return newest
