"""What time alone brings about in a project: silent tasks, and workers' rows to refresh."""

from dataclasses import dataclass, field

import numpy as np

from crowdsift.inference import tuning
from crowdsift.inference.settings import Settings
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.events import END, NEVER


@stored("Calendar")
@dataclass
class Calendar:
    # Windows with answers, whose tasks may still be waiting.
    active: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    last_active: int = NEVER
    is_refreshed: bool = True

    def wakes_at(self, settings: Settings) -> int | None:
        due = [int(self.active[0]) + settings.silence_windows] if len(self.active) else []
        if not self.is_refreshed:
            due.append(self.last_active + _in_windows(tuning.QUIET_US, settings))
        return min(due, default=None)

    def has_silence(self, last: int, settings: Settings) -> bool:
        """Whether tasks of earlier windows may have gone silent by the end of this one."""
        return bool(len(self.active)) and self.active[0] + settings.silence_windows <= last

    def advance(self, active: np.ndarray, last: int, settings: Settings) -> np.ndarray:
        """Go on to the window `last`. Returns the windows after which workers' rows are due."""
        active = active[active != END]
        self.active = np.append(self.active, active)
        waiting = self.active + settings.silence_windows > last
        self.active = self.active[waiting]

        quiet, period = (_in_windows(x, settings) for x in (tuning.QUIET_US, tuning.REFRESH_US))
        windows = np.append(self.last_active, active)
        is_quiet = windows + quiet < np.append(active, last + 1)
        is_quiet[0] &= not self.is_refreshed
        new_period = (np.diff(windows // period) > 0) & (windows[:-1] != NEVER)
        self.is_refreshed = bool(is_quiet[-1]) or (self.is_refreshed and not len(active))
        self.last_active = int(windows[-1])
        return np.union1d(windows[is_quiet], active[new_period])


def _in_windows(microseconds: int, settings: Settings) -> int:
    return -(-microseconds // (settings.window or microseconds))
