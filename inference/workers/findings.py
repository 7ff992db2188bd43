"""From workers' records to their verdicts, and to the rows of the `workers` output."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from crowdsift.inference import tuning
from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Text, pick
from crowdsift.inference.fitted import MODEL, Fitted
from crowdsift.inference.models.interface import Profiles
from crowdsift.inference.paper.sums import WorkerSums
from crowdsift.inference.workers.changes import WorkerChanges
from crowdsift.inference.workers.earlier import earlier_stats
from crowdsift.inference.workers.reasons import VERDICTS, Shortfall, reasons
from crowdsift.inference.workers.records import RunningStats
from crowdsift.inference.workers.stats import WorkerStats
from crowdsift.inference.workers.verdicts import Verdicts, judge

_VERDICT_NUMBERS = VERDICTS.rank("dense").to_numpy().astype(np.int8)
_IS_SPAMMER = (VERDICTS == "spammer").to_numpy()


@dataclass(frozen=True)
class Findings:
    """For each row of a `WorkerChanges`."""

    worker: Text
    stats: WorkerStats
    verdicts: Verdicts
    profiles: Profiles

    @staticmethod
    def of(
        worker: Text,
        running: RunningStats,
        fitted: Fitted,
        earlier: pl.DataFrame | None,
        project: str,
    ) -> "Findings":
        stats = running.stats
        if earlier is not None:
            stats += earlier_stats(earlier, worker.names, fitted.classes, project)[worker.codes]
        profiles = MODEL.profiles(fitted.slots(worker.names)[worker.codes], fitted.parameters)
        verdicts = judge(stats, running.recent, profiles, fitted.effort)
        return Findings(worker, stats, verdicts, profiles)

    @property
    def verdict(self) -> np.ndarray:
        """A number from 1."""
        return _VERDICT_NUMBERS.take(self.verdicts.finding)

    def sums(self, changes: WorkerChanges) -> WorkerSums:
        windows, place = arrays.distinct(changes.window)
        present, verdicts = changes.words > 0, self.verdicts
        terms = [present, present & _IS_SPAMMER.take(verdicts.finding)]
        # A worker of whom little is known has the prior's probability, which is no finding.
        terms += [changes.words * x * (x > 0.5) for x in (verdicts.guessing, verdicts.skipping)]
        return WorkerSums(windows, np.column_stack([np.bincount(place, x) for x in terms]))

    def columns(self, rows: np.ndarray, fitted: Fitted) -> dict[str, object]:
        stats = self.stats if len(rows) == len(self.worker) else self.stats[rows]
        finding, leader = self.verdicts.finding[rows], self.profiles.group[rows]
        group = pl.Series([None], dtype=pl.String).new_from_index(0, len(rows))
        if len(grouped := np.flatnonzero(leader >= 0)):
            group = group.scatter(grouped, pick(fitted.workers, leader[grouped]))
        # Without a confusion table, the score is what the worker's skill implies.
        raykar_yu, answers = self.profiles.raykar_yu[rows].astype(float), stats.answers
        plain = np.flatnonzero(np.isnan(raykar_yu) & answers.has_enough & (answers.rare >= 0.5))
        raykar_yu[plain] = tuning.SKILL_LEVELS[answers.skill_log_ratio[plain].argmax(axis=1)] ** 2
        shortfall = Shortfall.of(answers)
        return {
            "worker": self.worker.take(rows).values(),
            "answers": np.rint(stats.counts.answers).astype(np.int64),
            "skips": np.rint(stats.counts.skips).astype(np.int64),
            "accuracy": arrays.rounded(shortfall.accuracy, 4),
            "raykar_yu": raykar_yu.round(4),
            "timing_pearson": arrays.rounded(stats.timing.seconds.correlation, 6),
            "timing_score": arrays.rounded(stats.timing.slowness.correlation, 4),
            "timed_answers": arrays.rounded(stats.timing.seconds.n, 0).astype(np.int64),
            "spam_probability": self.verdicts.spam_probability[rows].clip(1e-4, 1 - 1e-4).round(4),
            "verdict": pick(VERDICTS, finding),
            "reason": reasons(finding, shortfall),
            "group": group,
        }
