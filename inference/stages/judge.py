"""Keep the records of one shard of a project's workers, and judge them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from crowdsift.inference import tuning
from crowdsift.inference.columnar import arrays
from crowdsift.inference.fitted import Fitted
from crowdsift.inference.results import Results
from crowdsift.inference.stages.messages import Contribution, Round, Subtotal
from crowdsift.inference.stages.stage import ESTIMATE, Context, Mail, Stage
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.events import END
from crowdsift.inference.workers.changes import WorkerChanges
from crowdsift.inference.workers.findings import Findings
from crowdsift.inference.workers.records import Records, without_history


@stored("Judge")
@dataclass
class Judge(Stage):
    rounds: int = 0
    fitted: Fitted | None = None
    records: Records = field(default_factory=Records)
    # By slot: the verdict and group in the worker's last row, and whether that row is out of date.
    emitted_verdict: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int8))
    emitted_group: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    is_stale: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))

    def close(self, until: int, context: Context) -> Iterator[Mail | Results]:
        while rounds := self._received(Round, self.rounds + 1):
            this, parts = rounds[0], self._received(Contribution, self.rounds + 1)
            if len(parts) < this.contributions:
                return
            self._used([this, *parts])
            self.rounds, self.fitted = this.number, this.fitted or self.fitted
            parts.sort(key=lambda part: part.shard)
            answers, workers = [sums for part in parts for sums in part.sums], []
            if changes := self._changes(this, [part.changes for part in parts if part.changes]):
                del parts
                findings, rows, windows = self._judge(changes, this, context)
                assert self.fitted is not None
                columns = findings.columns(rows, self.fitted)
                table = context.stamp(this.span).frame("worker", columns, windows)
                one_window = windows.min(initial=END) >= windows.max(initial=-END)
                yield Results(
                    {"workers": table if one_window else table.sort("window_end", "worker")}
                )
                workers.append(findings.sums(changes))
            subtotal = Subtotal(this.number, context.shard, this.span, answers, workers)
            yield Mail(ESTIMATE, 0, subtotal)

    def _changes(self, this: Round, parts: list[WorkerChanges]) -> WorkerChanges | None:
        """With a row for each worker whom a new fit or a refresh concerns."""
        if this.rescoring is not None and len(this.rescoring.workers):
            self.records.rescore(this.rescoring)
            parts.append(WorkerChanges.none(this.rescoring.workers, this.first))
        if len(this.refreshes) and self.is_stale.any():
            stale, names = self.is_stale.copy(), self.records.names
            for part in parts:
                early = part.worker.take(np.flatnonzero(part.window <= this.refreshes[0]))
                slots = names.find(early.compact().names)
                stale[slots[(slots >= 0) & (slots < len(stale))]] = False
            if stale.any():
                workers = names.names(np.flatnonzero(stale))
                parts.append(WorkerChanges.none(workers, this.refreshes[0]))
        return WorkerChanges.merge(parts).with_whole_pages() if parts else None

    def _judge(
        self, changes: WorkerChanges, this: Round, context: Context
    ) -> tuple[Findings, np.ndarray, np.ndarray]:
        """The findings, those of them that get a row, and the rows' windows."""
        assert self.fitted is not None
        is_alone = this.first == END and not len(self.records.names)
        running = without_history(changes) if is_alone else self.records.add(changes)
        earlier = context.settings.earlier_workers
        findings = Findings.of(changes.worker, running, self.fitted, earlier, context.project)
        if is_alone:
            return findings, np.arange(len(changes)), changes.window

        slots = self.records.slots(changes.worker.names)[changes.worker.codes]
        for name in ("emitted_verdict", "emitted_group", "is_stale"):
            setattr(self, name, arrays.grown(getattr(self, name), len(self.records.names)))
        heads = arrays.run_heads(slots)
        tails = arrays.run_tails(heads)
        matters = _count_matters(running.stats.counts.rows, changes.stats.counts.rows)
        for told, now in (
            (self.emitted_verdict, findings.verdict),
            (self.emitted_group, findings.profiles.group),
        ):
            matters |= now != np.where(heads, told[slots], np.roll(now, 1))
            told[slots[tails]] = now[tails]

        refresh = np.append(this.refreshes, END + 1)[
            np.searchsorted(this.refreshes, changes.window)
        ]
        refreshed = (refresh <= END) & (tails | (np.roll(changes.window, -1) > refresh))
        self.is_stale[slots[tails]] = ~(matters | refreshed)[tails]
        rows = np.flatnonzero(matters | refreshed)
        return findings, rows, np.where(matters, changes.window, refresh)[rows]


def _count_matters(count: np.ndarray, added: np.ndarray) -> np.ndarray:
    """Whether a worker's answers have doubled, or some were withdrawn."""

    def doublings(answers: np.ndarray) -> np.ndarray:
        return np.frexp(answers // tuning.FIRST_ROW_ANSWERS)[1]

    return (doublings(count) > doublings(count - added)) | (added < 0)
