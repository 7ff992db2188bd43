"""Group answers by task, for one shard of a project's tasks."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows, Text, pick
from crowdsift.inference.columnar.fingerprint import fingerprint
from crowdsift.inference.results import Results
from crowdsift.inference.stages import sampling, stage
from crowdsift.inference.stages.messages import Grouped
from crowdsift.inference.stages.stage import DECIDE, Context, Mail, Stage
from crowdsift.inference.state.archive import KeySet
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.cold_answers import ColdAnswers
from crowdsift.inference.tasks.event_run import KEPT, EventRun
from crowdsift.inference.tasks.events import END, NEVER, UNTIMED
from crowdsift.inference.tasks.versions import TaskStore, Versions

# Windows are grouped together up to about this many rows, and a message has about as many.
RUN_ROWS = 300_000
_EXPIRED = "its task was decided and is past the retention period"


@stored("Grouper")
@dataclass
class Grouper(Stage):
    """Its inbox holds coded events. Their order matters only if their position is IN_ORDER."""

    first_windows: list[int] = field(default_factory=list)  # for each part of the inbox
    closed: int = NEVER
    sent: int = 0
    sent_next_due: int = END
    known_tasks: int = 0
    hot: TaskStore = field(default_factory=TaskStore)
    cold: ColdAnswers = field(default_factory=ColdAnswers)
    withdrawn: KeySet = field(default_factory=lambda: KeySet("withdrawn"))  # ids

    def add(self, message: Rows) -> None:
        """A late answer joins the first window that is still open."""
        first = int(message["window"].min())
        if first <= self.closed:
            first = self.closed + 1
            message = message.replace(window=np.maximum(message["window"], first))
        self.inbox.append(message)
        self.first_windows.append(first)

    def close(self, until: int, context: Context) -> Iterator[Mail | Results]:
        self.closed = max(self.closed, until)
        runs = _runs(self._take_due(self.closed))
        next_due = min(self.first_windows, default=END)
        while runs:
            rows = runs.pop()
            later = int(runs[-1]["window"].min()) if runs else next_due
            run = self._event_run(rows, context)
            if run.size > 4 * RUN_ROWS and len(halves := _halves(rows)) > 1:
                runs += reversed(halves)
                continue
            yield from self._close_run(rows, run, later, until == END and not runs, context)
        if next_due != self.sent_next_due:
            yield self._mail(context, next_due, [])

    def is_crowded(self, context: Context) -> bool:
        return self.hot.answers.live + len(self.hot.tasks) > context.share_of(stage.HOT_ANSWERS)

    def tidy(self, context: Context) -> None:
        if self.is_crowded(context) and (held := self.hot.everything()) is not None:
            order = np.argsort(-held.changed_in, kind="stable")
            stays = np.cumsum(held.lengths[order] + 1) <= context.share_of(stage.HOT_ANSWERS) // 3
            self.cold.add(held.take(order[~stays]), context.pages)
            self.hot = TaskStore()
            self.hot.put(held.take(order[stays]))
        self.cold.forget(self.closed - context.settings.retention_windows, context.pages)
        self.withdrawn.save(context.pages)

    def _take_due(self, until: int) -> list[Rows]:
        parts, due = zip(self.inbox, self.first_windows, strict=True), []
        self.inbox, self.first_windows = [], []
        for rows, first in parts:
            if first > until:
                self.inbox.append(rows)
                self.first_windows.append(first)
            elif rows["window"].max() <= until:
                due.append(rows)
            else:
                is_due = rows["window"] <= until
                due.append(rows.take(np.flatnonzero(is_due)).compact())
                self.add(rows.take(np.flatnonzero(~is_due)).compact())
        return due

    def _event_run(self, rows: Rows, context: Context) -> EventRun:
        """The events with all that is known of their tasks, and of those they withdraw from."""
        pages, task = context.pages, rows["task"]
        withdraws = rows["deleted"] & (rows["id"] != 0)
        withdrawals = rows.select("id", "window").take(np.flatnonzero(withdraws))
        if len(withdrawals):
            rows, ids = rows.take(np.flatnonzero(~withdraws)).compact(), withdrawals["id"]
            holders = [self.hot.tasks.names(self.hot.answers.holding("id", ids))]
            holders += self.cold.tasks_with_ids(ids, pages)
            task = rows["task"]
            task = Text.concatenate([task, Text(task.codes[:0], pl.concat(holders).unique())])
        if len(self.cold.index):
            absent = pick(task.names, np.flatnonzero(self.hot.tasks.find(task.names) < 0))
            for found in self.cold.find(absent, pages):
                self.hot.put(found)
        bases = self.hot.bases(task.names)
        return EventRun.of(rows.replace(task=task), bases, withdrawals, self.withdrawn.keys(pages))

    def _close_run(
        self, rows: Rows, run: EventRun, next_due: int, is_last: bool, context: Context
    ) -> Iterator[Mail | Results]:
        span = _span(rows)
        self.withdrawn.add(run.withdrawn_ids)
        kept, counts, changed = run.versions()
        expired = self._expired(kept, changed, context)
        if len(refused := run.events_in(expired)):
            refusals = run.events.take(refused)
            yield context.stamp().refusals(refusals, _EXPIRED, refusals["window"])
        changed &= ~expired
        if not is_last:
            self.hot.put(_dated_by_change(kept, changed).where(~expired))
        versions = _counting(kept, counts).where(_with_bases(kept, changed))
        del kept, counts
        if not len(versions):
            return
        candidates = sampling.candidates(versions, self.known_tasks, context)
        self.known_tasks += int((versions.heads & (versions.window != NEVER)).sum())
        first = int(versions.window[versions.window != NEVER].min())
        pieces = _pieces(versions)
        for places in pieces:
            more = next_due if places is pieces[-1] else first
            yield self._mail(context, more, span, versions.take(places), candidates[places])

    def _mail(
        self,
        context: Context,
        next_due: int,
        span: list[int],
        versions: Versions | None = None,
        candidates: np.ndarray | None = None,
    ) -> Mail:
        self.sent, self.sent_next_due = self.sent + 1, next_due
        grouped = Grouped(context.shard, self.sent, next_due, span, versions, candidates)
        return Mail(DECIDE, context.shard, grouped)

    def _expired(self, versions: Versions, changed: np.ndarray, context: Context) -> np.ndarray:
        """The versions from the first that came after its task had been silent for too long."""
        too_late = np.zeros(len(versions), bool)
        if context.settings.retention is not None:
            last_change = np.roll(_dated_by_change(versions, changed).changed_in, 1)
            too_late = versions.changed_in - context.settings.retention_windows > last_change
            too_late &= ~versions.heads & (versions.window != END)
        if len(self.cold.forgotten):
            prints = fingerprint(versions.task.names)[versions.task.codes]
            gone = arrays.find_sorted(self.cold.forgotten.keys(context.pages), prints) >= 0
            too_late |= gone & versions.heads & (versions.window != NEVER)
        return arrays.running_total(too_late, versions.heads) > 0 if too_late.any() else too_late


def _runs(parts: list[Rows]) -> list[Rows]:
    """The events in runs of whole windows, the last run first. END is a run of its own."""
    if not parts:
        return []
    rows = Rows.concatenate(parts)
    parts.clear()
    windows, place = arrays.distinct(rows["window"])
    if len(windows) == 1:
        return [rows]
    order = arrays.sort_order(place)
    timed = int(np.searchsorted(rows["window"][order], END))
    runs = [*arrays.chunks_of_runs(place[order[:timed]], RUN_ROWS), slice(timed, len(order))]
    return [rows.take(order[run]).compact() for run in reversed(runs) if run.stop > run.start]


def _halves(rows: Rows) -> list[Rows]:
    windows, place = arrays.distinct(rows["window"])
    early = place < len(windows) // 2
    return [rows.take(np.flatnonzero(half)).compact() for half in (early, ~early) if half.any()]


def _dated_by_change(versions: Versions, changed: np.ndarray) -> Versions:
    """A repeated answer is no change, so such a version keeps the date of the one before."""
    dated = np.flatnonzero(changed | versions.heads)
    places = dated.take(arrays.run_numbers(changed | versions.heads))
    return replace(versions, changed_in=arrays.take(versions.changed_in, places))


def _with_bases(versions: Versions, changed: np.ndarray) -> np.ndarray:
    has_changed = np.bincount(versions.task.codes, changed) > 0
    return changed | ((versions.window == NEVER) & has_changed.take(versions.task.codes))


def _counting(versions: Versions, counts: np.ndarray) -> Versions:
    columns = (name for name in versions.rows.columns if name not in KEPT)
    rows = versions.rows.select(*columns).take(arrays.where(counts)).compact()
    return replace(versions, task=versions.task.compact(), rows=rows)


def _pieces(versions: Versions) -> list[np.ndarray]:
    """Places of whole tasks, about RUN_ROWS rows at a time."""
    piece = (np.cumsum(versions.lengths) - versions.lengths)[versions.heads] // RUN_ROWS
    piece = piece.take(arrays.run_numbers(versions.heads))
    return np.split(np.arange(len(versions)), np.flatnonzero(arrays.run_heads(piece))[1:])


def _span(rows: Rows) -> list[int]:
    times = rows["time"][:1] if arrays.is_constant(rows["time"]) else rows["time"]
    times = times[times != UNTIMED]
    return [int(times.min()), int(times.max())] if len(times) and rows["window"][0] == END else []
