"""What some tasks add to their workers' records. These sums add across shards.

Between two fits the parameters stand still, so scoring a task's earlier version again gives exactly
what it had added, and that is subtracted. A fit corrects the sums of its whole sample. Only for a
task whose last version is not in the sample are the sums approximate, and then never the counts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows, Text, pick
from crowdsift.inference.fitted import Fitted, Scored
from crowdsift.inference.models.interface import Assessment
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.batch import Batch
from crowdsift.inference.tasks.events import NEVER, shard_of
from crowdsift.inference.tasks.pages import PageSizes
from crowdsift.inference.tasks.vocabulary import Vocabulary
from crowdsift.inference.workers.stats import AnswerStats, Counts, WorkerStats
from crowdsift.inference.workers.timing import TimingStats


@stored("WorkerChanges")
@dataclass(frozen=True)
class WorkerChanges:
    """A row for each worker and window, sorted in that order."""

    worker: Text
    window: np.ndarray
    words: np.ndarray  # how many of the window's tasks the worker has a part in
    stats: WorkerStats
    pages: Rows | None = None  # see TimingStats.of; their `worker` is a row of these

    def __len__(self) -> int:
        return len(self.window)

    @staticmethod
    def of(
        scored: Scored, fitted: Fitted, vocabulary: Vocabulary, page_sizes: PageSizes | None
    ) -> "WorkerChanges":
        """Each version is added in its window, and taken out in that of the next."""
        versions = scored.versions
        added = _summed(scored, versions.window, fitted, vocabulary, None)
        if versions.heads.all():
            return added
        removed = _summed(scored, versions.replaced_in, fitted, vocabulary, page_sizes)
        return WorkerChanges.merge([added, removed._negated()])

    @staticmethod
    def none(workers: pl.Series, window: int) -> "WorkerChanges":
        """Rows that change nothing, so that these workers are looked at."""
        size = len(workers)
        worker = Text(np.arange(size, dtype=np.int32), workers)
        return WorkerChanges(worker, np.full(size, window), np.zeros(size), WorkerStats.zeros(size))

    @staticmethod
    def merge(parts: Sequence["WorkerChanges"]) -> "WorkerChanges":
        worker = Text.concatenate([part.worker for part in parts])
        window = np.concatenate([part.window for part in parts])
        row, firsts = arrays.group_numbers(worker.codes, arrays.distinct(window)[1])
        if len(parts) == 1 and (row[1:] > row[:-1]).all():
            return parts[0]
        offsets = np.cumsum([0, *map(len, parts)])
        pages = [
            part.pages.replace(worker=row[part.pages["worker"] + offset])
            for part, offset in zip(parts, offsets, strict=False)
            if part.pages is not None
        ]
        stats = parts[0].stats.concatenate([part.stats for part in parts[1:]])
        return WorkerChanges(
            worker.take(firsts),
            window[firsts],
            np.bincount(row, np.concatenate([part.words for part in parts]), len(firsts)),
            stats.sum_by(row, len(firsts)),
            Rows.concatenate(pages) if pages else None,
        )

    def with_whole_pages(self) -> "WorkerChanges":
        """Once every shard's part is in."""
        if self.pages is None:
            return self
        stats = self.stats.map(np.copy)
        stats.timing.add_pages(self.pages)
        return replace(self, stats=stats, pages=None)

    def split(self, shards: int) -> list["WorkerChanges"]:
        if shards == 1:
            return [self]
        home = shard_of(self.worker.names, shards)[self.worker.codes]
        return [self._where(home == shard) for shard in range(shards)]

    def _where(self, keep: np.ndarray) -> "WorkerChanges":
        rows, pages = np.flatnonzero(keep), self.pages
        if pages is not None:
            pages = pages.take(np.flatnonzero(keep[pages["worker"]]))
            pages = pages.replace(worker=arrays.run_numbers(keep)[pages["worker"]])
        worker = self.worker.take(rows).compact()
        return WorkerChanges(worker, self.window[rows], self.words[rows], self.stats[rows], pages)

    def _negated(self) -> "WorkerChanges":
        pages = self.pages
        if pages is not None:  # under other keys, so that they are squared apart
            pages = pages.replace(page=~pages["page"], weight=-pages["weight"])
        return replace(self, words=0 * self.words, stats=self.stats.map(np.negative), pages=pages)


@stored("Rescoring")
@dataclass(frozen=True)
class Rescoring:
    """What a new fit changes in the sums of its sample."""

    workers: pl.Series
    stats: WorkerStats
    # The checked answers: `worker`, `window`, and the lift `before` and `after`.
    answers: Rows

    @staticmethod
    def of(before: Scored, after: Scored, change: WorkerStats) -> "Rescoring":
        answers = after.batch.answers
        rows = np.flatnonzero(answers.checked)
        columns = {
            "worker": answers.worker[rows],
            "window": after.batch.task_window[answers.task[answers.item[rows]]],
            "before": before.scores.assessment.lift(rows),
            "after": after.scores.assessment.lift(rows),
        }
        return Rescoring(after.workers, change, Rows(columns))

    def split(self, shards: int) -> list["Rescoring"]:
        if shards == 1:
            return [self]
        home, parts = shard_of(self.workers, shards), []
        for keep in (home == shard for shard in range(shards)):
            answers = self.answers.take(np.flatnonzero(keep[self.answers["worker"]]))
            answers = answers.replace(worker=arrays.run_numbers(keep)[answers["worker"]])
            rows = np.flatnonzero(keep)
            parts.append(Rescoring(pick(self.workers, rows), self.stats[rows], answers))
        return parts


def total_stats(scored: Scored, fitted: Fitted, vocabulary: Vocabulary) -> WorkerStats:
    """For each of the batch's workers, over all of its versions."""
    stats, pages = _stats(scored.batch, scored.scores.assessment, fitted, vocabulary)
    if pages is not None:
        stats.timing.add_pages(pages)
    return stats


def _summed(
    scored: Scored,
    windows: np.ndarray,
    fitted: Fitted,
    vocabulary: Vocabulary,
    page_sizes: PageSizes | None,
) -> WorkerChanges:
    """Over the versions that have one of these `windows`, which may be NEVER."""
    versions, batch, assessment = scored.versions, scored.batch, scored.scores.assessment
    if not (wanted := windows != NEVER).all():
        rows = np.flatnonzero(wanted.take(batch.item_task).take(batch.answers.item))
        assessment = Assessment(*(values.take(rows) for values in vars(assessment).values()))
        workers = arrays.renumber(batch.worker[wanted.take(batch.task)], len(batch.worker_slots))[0]
        versions, windows = versions.where(wanted), windows[wanted]
        batch = Batch.of(versions, batch.worker_slots[workers])
    if page_sizes is not None:
        batch = replace(batch, page_share=page_sizes.shares(versions, windows))

    names, (distinct, place) = versions.rows["worker"].names, arrays.distinct(windows)
    worker, window = np.arange(len(names), dtype=np.int32), distinct[:1].repeat(len(names))
    if len(distinct) > 1:
        # The sums are by the batch's workers, so each worker and window stands in as one.
        row, firsts = arrays.group_numbers(batch.worker, place.take(batch.task))
        worker, window = batch.worker[firsts], windows[batch.task[firsts]]
        batch = replace(batch, worker=row, worker_slots=batch.worker_slots[worker])
    stats, pages = _stats(batch, assessment, fitted, vocabulary)
    words = stats.counts.answers + stats.counts.skips
    if batch.has_long_words:
        words = np.bincount(batch.worker[batch.words[1]], minlength=len(worker)).astype(float)
    return WorkerChanges(Text(worker, names), window, words, stats, pages)


def _stats(
    batch: Batch, assessment: Assessment, fitted: Fitted, vocabulary: Vocabulary
) -> tuple[WorkerStats, Rows | None]:
    paces = arrays.look_up_or(fitted.paces, batch.worker_slots, np.nan)
    timing, pages = TimingStats.of(batch, paces, assessment.weight)
    answers = AnswerStats.of(batch.answers, assessment)
    return WorkerStats(Counts.of(batch, vocabulary), answers, timing), pages
