"""A task's status, its revisions, and when it becomes final."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import pick
from crowdsift.inference.columnar.packing import stored
from crowdsift.inference.columnar.store import Names
from crowdsift.inference.deciding import Choices
from crowdsift.inference.events import END
from crowdsift.inference.results import Stamp
from crowdsift.inference.settings import Settings
from crowdsift.inference.sheet import Sheet

_STATUSES = pl.Series(["gold", "no_answers", "needs_more", "tie", "decided"])


def _integers() -> np.ndarray:
    return np.zeros(0, np.int64)


@stored
@dataclass
class Docket:
    """What has been said of each task that is still retained."""

    tasks: Names = field(default_factory=Names)
    revision: np.ndarray = field(default_factory=_integers)
    final: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    # The grouping stage's window that last changed the task.
    version: np.ndarray = field(default_factory=_integers)
    # [window, slots, rows] of decisions that were not final, oldest first.
    waiting: list[list] = field(default_factory=list)

    def admit(self, names: pl.Series, found: np.ndarray, versions: np.ndarray) -> np.ndarray:
        slots = self.tasks.add(names, found)
        self.revision = arrays.grown(self.revision, len(self.tasks))
        self.final = arrays.grown(self.final, len(self.tasks))
        self.version = arrays.grown(self.version, len(self.tasks))
        self.version[slots] = versions
        return slots

    def decide(
        self,
        choices: Choices,
        sheet: Sheet,
        slots: np.ndarray,
        settings: Settings,
        window: int,
        stamp: Stamp,
        last: bool,
    ) -> pl.DataFrame:
        """The decision rows. A slot of -1 is a task that is decided once and not kept."""
        answers = sheet.per_task(sheet.ballots.per_item).astype(np.int64)
        rows = answers + sheet.per_task(sheet.skips).astype(np.int64)
        is_gold = (sheet.per_task(~sheet.is_gold) == 0) & (rows > 0)
        enough = np.zeros(len(rows), bool)
        if settings.overlap is not None:
            short = (sheet.ballots.per_item < settings.overlap) & ~sheet.is_gold
            enough |= (sheet.per_task(short) == 0) & (rows > 0)
        if settings.confidence is not None:
            sure = choices.confidence.round(4) >= settings.confidence
            enough |= sure & ~choices.incomplete & ~choices.tied
        has_target = settings.overlap is not None or settings.confidence is not None
        wanting = choices.incomplete | (has_target & ~enough)
        status = np.select(
            [is_gold, np.isnan(choices.confidence), wanting, choices.tied], range(4), 4
        )

        final, revision = enough | is_gold | last, np.ones(len(rows), np.int64)
        kept = np.flatnonzero(slots >= 0)
        final[kept] |= self.final[slots[kept]]
        revision[kept] += self.revision[slots[kept]]
        self.final[slots[kept]], self.revision[slots[kept]] = final[kept], revision[kept]
        frame = stamp.frame(
            "decision",
            {
                "task": sheet.tasks,
                "label": choices.label,
                "confidence": np.where(is_gold, 1, choices.confidence).round(4).clip(1e-4),
                "status": pick(_STATUSES, status),
                "final": final,
                "revision": revision,
                "answers": answers,
                "skips": rows - answers,
                "questions": choices.questions,
            },
        )
        if not final.all():
            self.waiting.append([window, slots[~final], frame.filter(~final)])
        return frame

    def next_silence(self, settings: Settings) -> int | None:
        """The next window at whose end a task may have been silent for long enough."""
        return self.waiting[0][0] + settings.silence_windows if self.waiting else None

    def finalise_oldest(self, stamp: Stamp) -> pl.DataFrame:
        """The oldest waiting decisions again, now final, except those revised since."""
        _, slots, frame = self.waiting.pop(0)
        current = self.revision[slots] == frame["revision"].to_numpy()
        slots, frame = slots[current], frame.filter(current)
        self.revision[slots] += 1
        self.final[slots] = True
        columns = frame.to_dict() | {"final": self.final[slots], "revision": self.revision[slots]}
        return stamp.frame("decision", columns)

    def forget(self, horizon: int) -> np.ndarray:
        """Drop the final tasks last changed before `horizon`, and return their slots."""
        size = len(self.tasks)
        slots = np.flatnonzero((self.version[:size] < horizon) & self.final[:size])
        self.tasks.remove(slots)
        self.version[slots], self.revision[slots], self.final[slots] = END, 0, False
        return slots
