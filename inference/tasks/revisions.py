"""A task's status, its revisions, and when it becomes final."""

import bisect
from dataclasses import dataclass, field
from operator import itemgetter

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import pick
from crowdsift.inference.columnar.fingerprint import fingerprint
from crowdsift.inference.results import Stamp
from crowdsift.inference.settings import Settings
from crowdsift.inference.state.packing import stored
from crowdsift.inference.state.store import Names
from crowdsift.inference.tasks.batch import Batch
from crowdsift.inference.tasks.choices import Choices
from crowdsift.inference.tasks.events import END

_STATUSES = pl.Series(["gold", "no_answers", "needs_more", "tie", "decided"])


def decision_rows(
    choices: Choices, batch: Batch, settings: Settings, stamp: Stamp, last: bool
) -> pl.DataFrame:
    """A row for each task, as if it were that task's first. The `last` rows are all final."""
    answers = batch.per_task(batch.answers.per_item).astype(np.int64)
    rows = answers + batch.per_task(batch.skips).astype(np.int64)
    is_gold = (batch.per_task(~batch.is_gold) == 0) & (rows > 0)
    enough = np.zeros(len(rows), bool)
    if settings.overlap is not None:
        short = (batch.answers.per_item < settings.overlap) & ~batch.is_gold
        enough |= (batch.per_task(short) == 0) & (rows > 0)
    if settings.confidence is not None:
        sure = choices.confidence.round(4) >= settings.confidence
        enough |= sure & ~choices.incomplete & ~choices.tied
    has_target = settings.overlap is not None or settings.confidence is not None
    wanting = choices.incomplete | (has_target & ~enough)
    status = np.select([is_gold, np.isnan(choices.confidence), wanting, choices.tied], range(4), 4)
    columns = {
        "task": batch.tasks,
        "label": choices.label,
        "confidence": np.where(is_gold, 1, choices.confidence).round(4).clip(1e-4),
        "status": pick(_STATUSES, status),
        "final": enough | is_gold | last,
        "revision": 1,
        "answers": answers,
        "skips": rows - answers,
        "questions": choices.questions,
    }
    return stamp.frame("decision", columns)


def _integers() -> np.ndarray:
    return np.zeros(0, np.int64)


@stored
@dataclass
class Revisions:
    """What has been said of each task that is still retained, by the task's slot."""

    tasks: Names = field(default_factory=Names)
    revision: np.ndarray = field(default_factory=_integers)
    final: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    label: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))  # its fingerprint
    # The grouping stage's window that last changed the task, and the window that decided it then.
    version: np.ndarray = field(default_factory=_integers)
    decided_in: np.ndarray = field(default_factory=_integers)
    # [window, slots, rows] of decisions that were not final, oldest first.
    waiting: list[list] = field(default_factory=list)

    def admit(
        self, names: pl.Series, found: np.ndarray, versions: np.ndarray, window: int
    ) -> np.ndarray:
        slots = self.tasks.add(names, found)
        for name in ("revision", "final", "label", "version", "decided_in"):
            setattr(self, name, arrays.grown(getattr(self, name), len(self.tasks)))
        self.version[slots], self.decided_in[slots] = versions, window
        return slots

    def record(self, rows: pl.DataFrame, slots: np.ndarray) -> pl.DataFrame:
        """The rows as their tasks' next revisions. A task that was final stays so."""
        self.revision[slots] += 1
        self.final[slots] |= rows["final"].to_numpy()
        self.label[slots] = fingerprint(rows["label"])
        rows = rows.with_columns(final=self.final[slots], revision=self.revision[slots])
        open_rows = np.flatnonzero(~self.final[slots])
        windows = self.decided_in[slots[open_rows]]
        for window in np.unique(windows).tolist():
            due = open_rows[windows == window]
            bisect.insort(self.waiting, [window, slots[due], rows[due]], key=itemgetter(0))
        return rows

    def correct(self, rows: pl.DataFrame, slots: np.ndarray) -> pl.DataFrame:
        """Record the rows of those tasks that are not final, and whose label is now another."""
        changed = ~self.final[slots] & (self.label[slots] != fingerprint(rows["label"]))
        return self.record(rows.filter(changed), slots[changed])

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
