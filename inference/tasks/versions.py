"""Tasks as they stood in given windows. Many windows can then be worked on in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows, Text
from crowdsift.inference.state.packing import stored
from crowdsift.inference.state.store import Names, RowStore
from crowdsift.inference.tasks.events import NEVER
from crowdsift.inference.tasks.vocabulary import Vocabulary


@stored("Versions")
@dataclass(frozen=True)
class Versions:
    """Sorted by task, then by age. A version holds all of its task's answers.

    A task's first version may be its base: one that is already decided, and is here so that what
    it added to its workers' records can be taken out again. A base's `window` is NEVER.
    """

    task: Text
    changed_in: np.ndarray  # the window in which the grouping stage saw the change
    window: np.ndarray  # in which it is decided: the same, unless it came late
    added: np.ndarray  # how many more rows it has than the version before
    rows: Rows  # their `task` is the place of their version

    def __len__(self) -> int:
        return len(self.task)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.bincount(self.rows["task"], minlength=len(self))

    @cached_property
    def heads(self) -> np.ndarray:
        return arrays.run_heads(self.task.codes)

    @property
    def replaced_in(self) -> np.ndarray:
        """The window of the task's next version, or NEVER."""
        return np.where(arrays.run_tails(self.heads), NEVER, np.roll(self.window, -1))

    def take(self, places: np.ndarray) -> "Versions":
        if len(places) == len(self) and (places[1:] > places[:-1]).all():
            return self
        lengths = self.lengths[places]
        starts = np.cumsum(self.lengths)[places] - lengths
        rows = self.rows.take(arrays.ranges(starts, lengths)).compact()
        return Versions(
            self.task.take(places).compact(),
            arrays.take(self.changed_in, places),
            arrays.take(self.window, places),
            arrays.take(self.added, places),
            rows.replace(task=np.repeat(np.arange(len(places), dtype=np.int32), lengths)),
        )

    def where(self, keep: np.ndarray) -> "Versions":
        return self if keep.all() else self.take(np.flatnonzero(keep))

    def with_rows(self, **columns: object) -> "Versions":
        return replace(self, rows=self.rows.replace(**columns))

    def encoded(self, vocabulary: Vocabulary) -> tuple["Versions", np.ndarray]:
        """With slots in place of questions and labels, and the rows left out for having none."""
        rows, unknown = vocabulary.encode(self.rows)
        if len(unknown):
            rows = rows.take(np.delete(np.arange(len(rows)), unknown)).compact()
        return replace(self, rows=rows), unknown

    def between(self, first: int, last: int) -> "Versions":
        """Those of these windows, each task's with the one before as its base."""
        inside = (self.window >= first) & (self.window <= last)
        if inside.all():
            return self
        keep = inside | (np.roll(inside, -1) & ~arrays.run_tails(self.heads))
        return replace(self.where(keep), window=np.where(inside, self.window, NEVER)[keep])

    def not_before(self, first: int) -> "Versions":
        """Versions whose window has closed join the first that is open."""
        late = (self.window < first) & (self.window != NEVER)
        if not late.any():
            return self
        return replace(self, window=np.where(late, first, self.window))._one_a_window()

    @staticmethod
    def merge(parts: Sequence["Versions"]) -> "Versions":
        """Names come out sorted, so that nothing depends on how the parts were cut."""
        parts = [part for part in parts if len(part)] or parts[:1]
        offsets = np.cumsum([0, *map(len, parts)]).tolist()
        whole = Versions(
            Text.concatenate([part.task for part in parts]),
            arrays.concatenate([part.changed_in for part in parts]),
            arrays.concatenate([part.window for part in parts]),
            arrays.concatenate([part.added for part in parts]),
            Rows.concatenate(
                [
                    part.rows.replace(task=part.rows["task"] + np.int32(offset))
                    for part, offset in zip(parts, offsets, strict=False)
                ]
            ),
        )
        task, age = whole.task.codes, arrays.distinct(whole.changed_in)[1]
        order = arrays.sort_order(task, age, whole.window == NEVER)
        # One part's base may be another's version.
        return whole.take(order[arrays.run_heads(task[order], age[order])])._one_a_window()

    def _one_a_window(self) -> "Versions":
        return self.where(arrays.run_tails(arrays.run_heads(self.task.codes, self.window)))


@stored("TaskStore")
@dataclass
class TaskStore:
    """The last version of each of some tasks, by the task's slot."""

    tasks: Names = field(default_factory=Names)
    changed_in: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    answers: RowStore = field(default_factory=RowStore)

    def put(self, versions: Versions) -> None:
        last = versions.where(arrays.run_tails(versions.heads))
        slots = self.tasks.add(last.task.values())
        columns = (name for name in last.rows.columns if name != "task")
        self.answers.put(slots, last.rows["task"], last.rows.select(*columns))
        self.changed_in = arrays.grown(self.changed_in, len(self.tasks))
        self.changed_in[slots] = last.changed_in

    def bases(self, names: pl.Series) -> Versions | None:
        """What it holds of these tasks, if anything. The codes are places in `names`."""
        slots = self.tasks.find(names)
        known = np.flatnonzero(slots >= 0).astype(np.int32)
        return self._versions(slots[known], Text(known, names)) if len(known) else None

    def everything(self) -> Versions | None:
        slots = np.arange(len(self.tasks), dtype=np.int32)
        return self._versions(slots, Text(slots, self.tasks.names(slots))) if len(slots) else None

    def _versions(self, slots: np.ndarray, task: Text) -> Versions:
        owners, rows = self.answers.take(slots)
        decided, added = (
            arrays.constant(NEVER, len(slots)),
            arrays.constant(0, len(slots), np.int32),
        )
        return Versions(task, self.changed_in[slots], decided, added, rows.replace(task=owners))
