"""Each worker's record over a project's life, by the worker's slot."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from crowdsift.inference import tuning
from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import pick
from crowdsift.inference.models.interface import Assessment, Profiles
from crowdsift.inference.models.vote import skill_log_ratio
from crowdsift.inference.state.packing import stored
from crowdsift.inference.state.store import Names
from crowdsift.inference.tasks.batch import Batch
from crowdsift.inference.tasks.events import END
from crowdsift.inference.workers import information
from crowdsift.inference.workers.reasons import VERDICTS, reasons
from crowdsift.inference.workers.stats import WorkerStats
from crowdsift.inference.workers.verdicts import Verdicts

_VERDICT_NUMBERS = VERDICTS.rank("dense").to_numpy().astype(np.int8)


@stored
@dataclass
class Records:
    names: Names = field(default_factory=Names)
    stats: WorkerStats = field(default_factory=WorkerStats.zeros)
    # The part of `stats` since a worker's answers began to look like guesses, and that window.
    recent: WorkerStats = field(default_factory=WorkerStats.zeros)
    recent_since: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    # The window from which a lapsed worker's answers do not count, or END.
    ignored_since: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    # The verdict and the group in the worker's last row.
    told_verdict: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int8))
    told_group: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))

    def make_room(self) -> None:
        size = len(self.names)
        if size > len(self.recent_since):
            self.stats, self.recent = self.stats.grown(size), self.recent.grown(size)
            for name in ("recent_since", "told_verdict", "told_group"):
                setattr(self, name, arrays.grown(getattr(self, name), size))
            everybody = np.arange(len(self.recent_since))
            self.ignored_since = arrays.look_up_or(self.ignored_since, everybody, END)

    def add_window(self, slots: np.ndarray, change: WorkerStats, window: int) -> None:
        """`recent` starts again whenever skill explains it better than guessing: Page's CUSUM."""
        self.stats[slots] += change
        self.recent_since[slots[self.recent.answers.checked[slots] == 0]] = window
        recent = self.recent[slots] + change
        keeps = information.looks_like_guessing(recent.answers)
        self.recent[slots] = recent.map(lambda values: (values.T * keeps).T)
        # From the next window only, so that no task's score changes behind these records.
        lapsed = slots[self.lapsed_since(slots) < END]
        self.ignored_since[lapsed] = np.minimum(self.ignored_since[lapsed], window + 1)

    def rescore_recent(self, sample: Batch, assessment: Assessment) -> None:
        """After a fit, so that a change in the model is not taken for a change in the worker."""
        recent, slots = self.recent.answers, sample.worker_slots
        if not (watched := recent.checked[slots] > 0).any():
            return
        since = np.where(watched, self.recent_since[slots], END)
        rows = np.flatnonzero(sample.given_since(since) & sample.answers.checked)
        lift, worker = (
            assessment.lift(rows),
            sample.answers.worker[rows],
        )
        recent.skill_log_ratio[slots[watched]] = skill_log_ratio(lift, worker, len(slots))[watched]
        recent.checked[slots[watched]] = np.bincount(worker, minlength=len(slots))[watched]

    def lapsed_since(self, slots: np.ndarray) -> np.ndarray:
        """For each worker who has surely stopped being informative, the window; else END."""
        since = np.full(len(slots), END)
        rows = np.flatnonzero(self.recent.answers.checked[slots] > 0)
        watched = slots[rows]
        odds = information.odds_of_lapse(self.stats.answers[watched], self.recent.answers[watched])
        lapsed = odds > tuning.SURE / (1 - tuning.SURE)
        since[rows[lapsed]] = self.recent_since[watched[lapsed]]
        return since

    def differs_from_last_row(
        self, slots: np.ndarray, verdicts: Verdicts, profiles: Profiles
    ) -> np.ndarray:
        """Whether each worker's verdict or group differs from the last row's."""
        verdict = _VERDICT_NUMBERS.take(verdicts.finding)
        return (self.told_verdict[slots] != verdict) | (self.told_group[slots] != profiles.group)

    def next_rows(
        self, slots: np.ndarray, stats: WorkerStats, verdicts: Verdicts, profiles: Profiles
    ) -> dict[str, object]:
        """The columns of the workers output. These become the workers' last rows."""
        self.told_verdict[slots] = _VERDICT_NUMBERS.take(verdicts.finding)
        self.told_group[slots] = profiles.group
        group = pl.Series([None], dtype=pl.String).new_from_index(0, len(slots))
        if len(grouped := np.flatnonzero(profiles.group >= 0)):
            group = group.scatter(grouped, self.names.names(profiles.group[grouped]))
        # Without a confusion table, the score is what the worker's skill implies.
        raykar_yu = profiles.raykar_yu.astype(float)
        plain = np.isnan(raykar_yu) & stats.answers.has_enough
        plain = np.flatnonzero(plain & (stats.answers.rare >= 0.5))
        raykar_yu[plain] = (
            tuning.SKILL_LEVELS[stats.answers.skill_log_ratio[plain].argmax(axis=1)] ** 2
        )
        return {
            "worker": self.names.names(slots),
            "answers": np.rint(stats.counts.answers).astype(np.int64),
            "skips": np.rint(stats.counts.skips).astype(np.int64),
            "accuracy": verdicts.shortfall.accuracy.round(4),
            "raykar_yu": raykar_yu.round(4),
            "timing_pearson": stats.timing.seconds.correlation.round(6),
            "timing_score": stats.timing.slowness.correlation.round(4),
            "timed_answers": np.rint(stats.timing.seconds.n).astype(np.int64),
            "spam_probability": verdicts.spam_probability.clip(1e-4, 1 - 1e-4).round(4),
            "verdict": pick(VERDICTS, verdicts.finding),
            "reason": reasons(verdicts.finding, verdicts.shortfall),
            "group": group,
        }
