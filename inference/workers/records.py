"""Each worker's record over a project's life, by the worker's slot."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from crowdsift.inference import tuning
from crowdsift.inference.columnar import arrays
from crowdsift.inference.models.vote import skill_log_ratio
from crowdsift.inference.state.packing import stored
from crowdsift.inference.state.store import Names
from crowdsift.inference.tasks.events import END
from crowdsift.inference.workers import information
from crowdsift.inference.workers.changes import Rescoring, WorkerChanges
from crowdsift.inference.workers.stats import AnswerStats, WorkerStats

_LEVEL = 1e-9  # a cumulative sum this near its peak is at it


@dataclass(frozen=True)
class RunningStats:
    """Workers' records as of the rows of a `WorkerChanges`."""

    stats: WorkerStats
    recent: WorkerStats  # the part since the answers began to look like guesses


@stored("Records")
@dataclass
class Records:
    """Page's CUSUM watches each worker: it starts again whenever skill explains the answers since
    its last start better than guessing does."""

    names: Names = field(default_factory=Names)
    stats: WorkerStats = field(default_factory=WorkerStats.zeros)
    cusum: np.ndarray = field(default_factory=lambda: np.zeros(0))  # below 0 while it runs
    # The record at its last start, and the first window after that.
    baseline: WorkerStats = field(default_factory=WorkerStats.zeros)
    recent_since: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    def slots(self, names: pl.Series) -> np.ndarray:
        slots, size = self.names.add(names), len(self.names)
        if size > len(self.cusum):
            self.stats, self.baseline = self.stats.grown(size), self.baseline.grown(size)
            self.cusum = arrays.grown(self.cusum, size)
            self.recent_since = arrays.grown(self.recent_since, size)
        return slots

    def stats_of(self, names: pl.Series) -> WorkerStats:
        slots = self.slots(names)
        return self.stats[slots]

    def add(self, changes: WorkerChanges) -> RunningStats:
        slots = self.slots(changes.worker.names)[changes.worker.codes]
        heads = arrays.run_heads(slots)
        firsts, lasts = np.flatnonzero(heads), np.flatnonzero(arrays.run_tails(heads))
        own = slots[firsts]
        stats = changes.stats.map(np.copy)
        stats[firsts] += self.stats[own]
        stats = stats.running_totals(heads)

        walk = information.middling_log_ratio(changes.stats.answers.skill_log_ratio, stats.answers)
        walk[firsts] += self.cusum[own]
        arrays.accumulate_in_place(np.add, walk, heads)
        peak = arrays.accumulate_in_place(np.maximum, walk.clip(0), heads)
        starts_again = (walk >= peak - _LEVEL) | (changes.window == END)
        start = np.maximum.accumulate(np.where(starts_again | heads, np.arange(len(slots)), 0))
        baseline, carried = stats[start], np.flatnonzero(~starts_again[start])
        baseline[carried] = self.baseline[slots[carried]]

        since = changes.window[np.minimum(start + starts_again[start], len(slots) - 1)][lasts]
        goes_on = (self.cusum[own] < 0) & ~starts_again[start[lasts]]
        self.recent_since[own] = np.where(goes_on, self.recent_since[own], since)
        self.cusum[own] = np.where(starts_again, 0, walk - peak)[lasts]
        self.stats[own], self.baseline[own] = stats[lasts], baseline[lasts]
        return RunningStats(stats, stats - baseline)

    def rescore(self, rescoring: Rescoring) -> None:
        """After a fit, so that a change in the model is not taken for a change in the worker."""
        slots, answers = self.slots(rescoring.workers), rescoring.answers
        self.stats[slots] += rescoring.stats
        self.baseline[slots] += rescoring.stats
        since = np.where(self.cusum[slots] < 0, self.recent_since[slots], END)
        answers = answers.take(np.flatnonzero(answers["window"] >= since[answers["worker"]]))
        before, after = (
            skill_log_ratio(answers[lift], answers["worker"], len(slots))
            for lift in ("before", "after")
        )
        self.baseline.answers.skill_log_ratio[slots] -= after - before
        stats = self.stats.answers[slots]
        recent = stats.skill_log_ratio - self.baseline.answers.skill_log_ratio[slots]
        walk = information.middling_log_ratio(recent, stats)
        self.cusum[slots] = np.where(walk < -_LEVEL, walk, 0)
        cleared = slots[self.cusum[slots] == 0]
        self.baseline[cleared] = self.stats[cleared]

    def lapsed_since(self, slots: np.ndarray) -> np.ndarray:
        """For each worker who has surely stopped being informative, the window; else END."""
        stats = self.stats.answers[slots]
        lapsed = has_lapsed(stats, stats - self.baseline.answers[slots])
        return np.where(lapsed, self.recent_since[slots], END)


def has_lapsed(stats: AnswerStats, recent: AnswerStats) -> np.ndarray:
    return information.odds_of_lapse(stats, recent) > tuning.SURE / (1 - tuning.SURE)


def without_history(changes: WorkerChanges) -> RunningStats:
    """In a project's only window, which needs no records kept."""
    size = len(changes)
    nothing = WorkerStats.zeros(1).map(lambda row: np.broadcast_to(row, (size, *row.shape[1:])))
    return RunningStats(changes.stats, nothing)
