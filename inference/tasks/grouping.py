"""Group answers by task: the part of the job that can be sharded."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows, Text, pick
from crowdsift.inference.columnar.fingerprint import fingerprint
from crowdsift.inference.results import Results, refusals
from crowdsift.inference.settings import Settings
from crowdsift.inference.state.packing import stored
from crowdsift.inference.state.store import Names, RowStore
from crowdsift.inference.tasks import events
from crowdsift.inference.tasks.events import END, UNTIMED
from crowdsift.inference.tasks.latest import CONTENT, content_hashes, latest

NEVER = -END
_KEPT = (*CONTENT, "id", "deleted", "time", "stamped", "position")


@stored
@dataclass(frozen=True)
class Grouped:
    """Every answer that now counts for some tasks that changed in a window.

    Rows are sorted by task, question and worker. A task whose answers were all withdrawn is
    among the task names but has no row. `span` is the first and last time in the window END.
    """

    window: int
    rows: Rows
    span: list[int]

    def pieces(self, size: int) -> Iterator["Grouped"]:
        """Whole tasks, about `size` rows at a time."""
        task = self.rows["task"]
        cuts = np.unique([0, *task.codes[size::size], len(task.names)]).tolist()
        for low, high in pairwise(cuts):
            rows = self.rows.take(slice(*np.searchsorted(task.codes, [low, high])))
            tasks = Text(rows["task"].codes - low, task.names[low:high])
            yield Grouped(self.window, rows.compact().replace(task=tasks), self.span)


@stored
@dataclass
class Grouper:
    """The answers to one shard of a project's tasks, for as long as they are retained."""

    project: str
    pending: list[Rows] = field(default_factory=list)
    next_due: int = END
    closed: int = NEVER
    swept: int = NEVER
    tasks: Names = field(default_factory=Names)
    last_window: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    answers: RowStore = field(default_factory=RowStore)
    # Sorted fingerprints of withdrawn ids, and of tasks that were decided and then forgotten.
    withdrawn: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    forgotten: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))

    def add(self, rows: Rows) -> None:
        """A late answer joins the first window that is still open."""
        first = int(rows["window"].min())
        if first <= self.closed:
            first = self.closed + 1
            rows = rows.replace(window=np.maximum(rows["window"], first))
        self.pending.append(rows)
        self.next_due = min(self.next_due, first)

    def close(self, until: int, settings: Settings) -> Iterator[Grouped | Results]:
        """Close the windows up to and including `until`. END ends the input."""
        self.closed = max(self.closed, until)
        if not self.pending or self.next_due > until:
            return
        rows = Rows.concatenate(self.pending)
        self.pending, self.next_due = [], END
        if rows["window"].max() > until:
            due = rows["window"] <= until
            self.add(rows.take(np.flatnonzero(~due)).compact())
            rows = rows.take(np.flatnonzero(due)).compact()
        last = int(rows["window"].max()) if until == END else None
        windows = events.split(rows, rows["window"])
        del rows
        for window, part in windows:
            yield from self._close_window(window, part, settings, keep=window != last)

    def _close_window(
        self, window: int, rows: Rows, settings: Settings, keep: bool
    ) -> Iterator[Grouped | Results]:
        horizon = NEVER if window == END else window - settings.retention_windows
        if horizon > self.swept + settings.retention_windows // 8:
            self._forget(horizon)
        span = _span(rows["time"]) if window == END else []
        rows, withdrawn_from = self._withdraw(rows, horizon)
        slots = self.tasks.find(rows["task"].names)
        stragglers = self._is_forgotten(rows["task"].names, slots, horizon)
        if stragglers.any():
            refused = stragglers[rows["task"].codes]
            reason = "its task was decided and is past the retention period"
            yield refusals(
                rows.take(np.flatnonzero(refused)), reason, self.project, window, settings
            )
            rows, slots = rows.take(np.flatnonzero(~refused)).compact(), slots[~stragglers]
        rows, slots = self._with_history(rows, slots, withdrawn_from)
        if not len(slots):
            return
        order, counts = latest(rows, self.withdrawn)
        changed = _changed(rows, order[counts], slots)
        if keep:
            rows = rows.take(order).replace(counts=counts)
            self._keep(rows, slots, changed, window)
            order = np.arange(len(rows))
        if changed.any():
            rows = rows.select("task", *CONTENT).take(arrays.take(order, arrays.where(counts)))
            yield Grouped(window, of_tasks(rows, changed), span)

    def _withdraw(self, rows: Rows, horizon: int) -> tuple[Rows, np.ndarray]:
        """Note withdrawals by id. Returns the other rows, and the tasks that lose an answer."""
        if not rows["deleted"].any():
            return rows, np.zeros(0, np.int64)
        by_id = rows["deleted"] & (rows["id"] != 0)
        ids = rows["id"][by_id]
        self.withdrawn = np.union1d(self.withdrawn, ids)
        slots = self.answers.holding("id", ids)
        return rows.take(np.flatnonzero(~by_id)).compact(), slots[
            self.last_window[slots] >= horizon
        ]

    def _is_forgotten(self, names: pl.Series, slots: np.ndarray, horizon: int) -> np.ndarray:
        known = slots >= 0
        forgotten = np.zeros(len(slots), bool)
        forgotten[known] = self.last_window[slots[known]] < horizon
        if len(self.forgotten):
            forgotten |= arrays.find_sorted(self.forgotten, fingerprint(names)) >= 0
        return forgotten

    def _with_history(
        self, rows: Rows, slots: np.ndarray, also: np.ndarray
    ) -> tuple[Rows, np.ndarray]:
        """The new rows after the kept rows of their tasks, and of the tasks in `also`."""
        rows = rows.select("task", *_KEPT).replace(counts=arrays.constant(False, len(rows)))
        task = rows["task"]
        if len(also):
            task = Text.concatenate([task, Text(task.codes[:0], self.tasks.names(also))])
            slots = self.tasks.find(task.names)
        owners, history = self.answers.take(slots)
        if len(history):
            rows = Rows.concatenate([history, rows])
            task = Text(np.concatenate([owners, task.codes]), task.names)
        return rows.replace(task=task), slots

    def _keep(self, rows: Rows, found: np.ndarray, changed: np.ndarray, window: int) -> None:
        slots = self.tasks.add(rows["task"].names, found)
        self.answers.put(slots, rows["task"].codes, rows.select(*_KEPT, "counts"))
        self.last_window = arrays.grown(self.last_window, len(self.tasks))
        self.last_window[slots[changed]] = window

    def _forget(self, horizon: int) -> None:
        self.swept = horizon
        slots = np.flatnonzero(self.last_window[: len(self.tasks)] < horizon)
        prints = np.sort(fingerprint(self.tasks.names(slots)))
        self.forgotten = np.insert(self.forgotten, np.searchsorted(self.forgotten, prints), prints)
        self.answers.clear(slots)
        self.tasks.remove(slots)
        self.last_window[slots] = END


def _changed(rows: Rows, counting: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """For each task, whether it is new or the answers that count differ from before."""
    changed = slots < 0
    if not changed.all():
        hashes, task = content_hashes(rows), rows["task"].codes
        difference = np.zeros(len(slots), np.uint64)
        np.add.at(difference, task[counting], hashes[counting])
        np.subtract.at(difference, task[rows["counts"]], hashes[rows["counts"]])
        changed |= difference != 0
    return changed


def of_tasks(rows: Rows, wanted: np.ndarray) -> Rows:
    """The rows of the wanted tasks. A wanted task keeps its name even if it has no row."""
    task = rows["task"]
    if not wanted.all():
        rows = rows.take(np.flatnonzero(wanted[task.codes]))
        codes = arrays.run_numbers(wanted)[rows["task"].codes]
        task = Text(codes, pick(task.names, np.flatnonzero(wanted)))
    return rows.select(*CONTENT).compact().replace(task=task)


def _span(times: np.ndarray) -> list[int]:
    times = times[:1] if arrays.is_constant(times) else times
    times = times[times != UNTIMED]
    return [int(times.min()), int(times.max())] if len(times) else []
