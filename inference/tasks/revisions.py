"""A task's revisions, and when it becomes final.

Decisions here are frames of OUTCOME, `final`, `task`, `revision` and `window`. A task that is not
final is waiting: once it has been silent for long enough, its last row is given again as final.
"""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Text, pick
from crowdsift.inference.state.packing import stored
from crowdsift.inference.state.store import Names
from crowdsift.inference.tasks.decisions import OUTCOME, outcome_schema
from crowdsift.inference.tasks.events import END

_BY_SLOT = ("revision", "final", "in_doubt", "changed_in", "decided_in")
DECISION = (*OUTCOME, "final", "task", "revision", "window")


@stored("Revisions")
@dataclass
class Revisions:
    """What has been said of each task in memory, by the task's slot."""

    tasks: Names = field(default_factory=Names)
    revision: np.ndarray = field(default_factory=arrays.no_numbers)
    final: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    # An earlier release may have called the task final, so its next row must be.
    in_doubt: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    changed_in: np.ndarray = field(default_factory=arrays.no_numbers)  # as in Versions
    decided_in: np.ndarray = field(default_factory=arrays.no_numbers)
    # The last rows of waiting tasks, with some that are out of date, and each task's place there.
    waiting: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=outcome_schema()))
    place: np.ndarray = field(default_factory=arrays.no_numbers)
    oldest: int = END  # no waiting task was decided before this window
    _tidy_at: int = field(default=4096, init=False)

    def record(
        self,
        rows: pl.DataFrame,
        task: Text,
        changed_in: np.ndarray,
        windows: np.ndarray,
        silence: int,
    ) -> list[pl.DataFrame]:
        """The next revisions of these tasks, from rows that are sorted by task and window."""
        slots, heads = self._slots(task.names)[task.codes], arrays.run_heads(task.codes)
        known = self.revision[slots] > 0
        before = np.where(heads, self.decided_in[slots], np.roll(windows, 1))
        was_silent = (known | ~heads) & (windows - silence > before) & (windows != END)
        ended = self._finalise(slots[heads & was_silent & ~self.final[slots]], silence)

        is_final = rows["final"].to_numpy() | was_silent | self.final[slots] | self.in_doubt[slots]
        is_final = arrays.running_total(is_final, heads) > 0
        # The row before such a silence is given again, as a revision of its own.
        again = ~heads & was_silent & ~np.roll(is_final, 1)
        revision = self.revision[slots] + arrays.running_total(1 + again, heads)
        rows = rows.with_columns(
            final=is_final, task=task.values(), revision=revision, window=np.array(windows)
        )
        lasts = np.flatnonzero(arrays.run_tails(heads))
        self.changed_in[slots[lasts]] = changed_in[lasts]
        self.decided_in[slots[lasts]] = windows[lasts]
        self._note(slots[lasts], rows[lasts] if len(lasts) < len(rows) else rows)
        if not again.any():
            return [*ended, rows]
        return [*ended, rows, made_final(rows[np.flatnonzero(again) - 1], silence)]

    def correct(self, rows: pl.DataFrame, window: int) -> pl.DataFrame:
        """Record those rows that give a waiting task another label for the same `changed_in`."""
        slots = self.tasks.find(rows["task"])
        rows, slots = rows.filter(slots >= 0), slots[slots >= 0]
        current = ~self.final[slots] & (self.changed_in[slots] == rows["changed_in"].to_numpy())
        rows, slots = rows.filter(current), slots[current]
        differs = rows["label"].ne_missing(pick(self.waiting["label"], self.place[slots]))
        rows, slots = rows.filter(differs), slots[differs.to_numpy()]
        rows = rows.with_columns(
            pl.col("final") | pl.Series(self.in_doubt[slots]),
            revision=self.revision[slots] + 1,
            window=pl.lit(window, pl.Int64),
        )
        self._note(slots, rows)
        return rows.select(DECISION)

    def finalise(self, through: int, silence: int) -> list[pl.DataFrame]:
        """Make final the waiting tasks that were last decided in or before this window."""
        if through < self.oldest:
            return []
        waiting = np.flatnonzero(~self.final[: len(self.tasks)])
        is_due = self.decided_in[waiting] <= through
        self.oldest = int(self.decided_in[waiting[~is_due]].min(initial=END))
        return self._finalise(waiting[is_due], silence)

    def as_table(self) -> pl.DataFrame:
        """A row for each task. OUTCOME is null unless it is waiting."""
        slots = np.arange(len(self.tasks))
        places = pl.Series(self.place[slots]).set(pl.Series(self.final[slots]), None)
        columns = {name: getattr(self, name)[slots] for name in _BY_SLOT}
        content = self.waiting.select(pl.all().gather(places))
        return content.with_columns(task=self.tasks.names(slots), **columns)

    def add_table(self, table: pl.DataFrame) -> None:
        slots = self._slots(table["task"])
        self.changed_in[slots], self.decided_in[slots] = table["changed_in"], table["decided_in"]
        if "in_doubt" in table:
            self.in_doubt[slots] = table["in_doubt"].to_numpy()
        self._note(slots, table)

    def _slots(self, names: pl.Series) -> np.ndarray:
        slots = self.tasks.add(names)
        for name in (*_BY_SLOT, "place"):
            setattr(self, name, arrays.grown(getattr(self, name), len(self.tasks)))
        return slots

    def _note(self, slots: np.ndarray, rows: pl.DataFrame) -> None:
        self.revision[slots], self.final[slots] = rows["revision"], rows["final"].to_numpy()
        if not len(slots := slots[~self.final[slots]]):
            return
        self.oldest = min(self.oldest, int(self.decided_in[slots].min()))
        self.place[slots] = len(self.waiting) + np.arange(len(slots))
        self.waiting = self.waiting.vstack(rows.select(OUTCOME).filter(~rows["final"]))
        if len(self.waiting) > self._tidy_at or self.waiting.n_chunks() > 64:
            slots = np.flatnonzero(~self.final[: len(self.tasks)])
            self.waiting = self.waiting.rechunk()[self.place[slots]]
            self.place[slots], self._tidy_at = np.arange(len(slots)), 2 * len(slots) + 4096

    def _finalise(self, slots: np.ndarray, silence: int) -> list[pl.DataFrame]:
        if not len(slots):
            return []
        rows = self.waiting[self.place[slots]].with_columns(
            task=self.tasks.names(slots),
            revision=self.revision[slots],
            window=self.decided_in[slots],
        )
        self.revision[slots] += 1
        self.final[slots] = True
        return [made_final(rows, silence)]


def made_final(rows: pl.DataFrame, silence: int) -> pl.DataFrame:
    return rows.with_columns(
        final=True, revision=pl.col("revision") + 1, window=pl.col("window") + silence
    ).select(DECISION)
