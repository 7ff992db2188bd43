"""Keep a project's model fitted, and its workers' records current, from window to window.

Between two fits the parameters stand still. So when a task changes, scoring its earlier answers
again gives exactly what they added to their workers' records, and that is subtracted. A fit scores
its whole sample afresh. Only for a task that has left the sample is the subtraction approximate,
and then never for the counts.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from crowdsift.inference import tuning
from crowdsift.inference.columnar import arrays
from crowdsift.inference.models.classes import ClassModel, ClassParameters
from crowdsift.inference.models.interface import Answers, History, Model, Profiles, Scores
from crowdsift.inference.settings import Settings
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.batch import Batch
from crowdsift.inference.tasks.events import END
from crowdsift.inference.tasks.vocabulary import Vocabulary
from crowdsift.inference.workers import information
from crowdsift.inference.workers.earlier import earlier_stats
from crowdsift.inference.workers.effort import Effort
from crowdsift.inference.workers.records import Records
from crowdsift.inference.workers.stats import WorkerStats
from crowdsift.inference.workers.timing import fit_paces
from crowdsift.inference.workers.verdicts import Verdicts, judge

_MODEL: Model[ClassParameters] = ClassModel()
# Fitting takes as long as this many more answers would, however small the sample.
_FIT_OVERHEAD = 5000


@stored
@dataclass
class Learner:
    project: str
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    records: Records = field(default_factory=Records)
    parameters: ClassParameters | None = None
    # These too change only at a fit.
    paces: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.float32))
    effort: Effort = field(default_factory=Effort)
    # Rows that count, their number at the last fit, and the rows' worth of fitting earned since.
    rows: int = 0
    rows_at_fit: int = 0
    credit: float = 0.0

    def replace_tasks(self, old: Batch | None, new: Batch, window: int) -> Scores | None:
        """Put the tasks' answers in place of their old ones. None if there is no fit yet."""
        self.records.make_room()
        added = len(new.item) - (len(old.item) if old else 0)
        self.rows += added
        self.credit += tuning.REFIT_CREDIT_PER_WINDOW + tuning.REFIT_CREDIT_PER_ANSWER * abs(added)
        if self.parameters is None:
            return None
        scores = self.score(new)
        slots, change = new.worker_slots, self._stats(new, scores)
        if old is not None:
            slots = np.union1d(slots, old.worker_slots)
            change, added_stats = WorkerStats.zeros(len(slots)), change
            change[np.searchsorted(slots, new.worker_slots)] = added_stats
            change[np.searchsorted(slots, old.worker_slots)] -= self._stats(old, self.score(old))
        self.records.add_window(slots, change, window)
        # Strangers are weighed as average workers until the next fit, so they bring it nearer.
        strangers = ~self.profiles(new.worker_slots).known
        self.credit += float(new.answers.by_worker()[strangers].sum())
        return scores

    @property
    def is_due(self) -> bool:
        """Whether to fit again. The work stays in proportion to the input."""
        if self.parameters is None:
            return True
        young = self.rows_at_fit < tuning.SAMPLE_ANSWERS
        grown = abs(self.rows - self.rows_at_fit) >= tuning.REFIT_GROWTH * self.rows_at_fit
        cost = min(self.rows, tuning.SAMPLE_ANSWERS) + _FIT_OVERHEAD
        return (young and grown) or self.credit >= cost

    def fit(self, sample: Batch, settings: Settings) -> Scores:
        """Fit the model, and score the sample by it."""
        records, slots = self.records, sample.worker_slots
        lapsed_since = records.lapsed_since(slots)
        outside = WorkerStats.zeros(len(slots))
        if self.parameters is not None and len(sample.item) < self.rows:
            outside = records.stats[slots] - self._stats(sample, self.score(sample))
        known = self._with_earlier_run(outside, slots, settings).answers
        history = History(known.checked.clip(0), known.skill_log_ratio)
        self.records.ignored_since[slots] = lapsed_since
        self.parameters = _MODEL.fit(self._counted(sample), history, self.parameters)
        self.paces = arrays.look_up_or(self.paces, np.arange(len(records.names)), np.nan)
        self.paces[slots] = fit_paces(sample)

        scores = self.score(sample)
        records.stats[slots] = total = outside + self._stats(sample, scores)
        records.rescore_recent(sample, scores.assessment)
        stats = self._with_earlier_run(total, slots, settings)
        informative = (lapsed_since == END) / (1 + information.odds_of_guessing(stats.answers))
        self.effort = Effort.of(stats.timing, informative * stats.answers.has_enough)
        self.rows_at_fit, self.credit = self.rows, 0.0
        return scores

    def score(self, batch: Batch) -> Scores:
        assert self.parameters is not None
        return _MODEL.score(self._counted(batch), self.parameters)

    def profiles(self, slots: np.ndarray) -> Profiles:
        assert self.parameters is not None
        return _MODEL.profiles(slots, self.parameters)

    def judge(
        self, slots: np.ndarray, settings: Settings
    ) -> tuple[WorkerStats, Verdicts, Profiles]:
        stats = self._with_earlier_run(self.records.stats[slots], slots, settings)
        profiles = self.profiles(slots)
        return stats, judge(stats, self.records.recent[slots], profiles, self.effort), profiles

    def _counted(self, batch: Batch) -> Answers:
        since = self.records.ignored_since[batch.worker_slots]
        if (since == END).all():
            return batch.answers
        return replace(batch.answers, counted=(~batch.given_since(since)).astype(np.float32))

    def _stats(self, batch: Batch, scores: Scores) -> WorkerStats:
        pace = arrays.look_up_or(self.paces, batch.worker_slots, np.nan)
        return WorkerStats.of(batch, scores.assessment, pace, self.vocabulary)

    def _with_earlier_run(
        self, stats: WorkerStats, slots: np.ndarray, settings: Settings
    ) -> WorkerStats:
        if settings.earlier_workers is None:
            return stats
        classes = max(int(self.vocabulary.question_classes.max(initial=0)), 2)
        names = self.records.names.names(slots)
        return stats + earlier_stats(settings.earlier_workers, names, classes, self.project)
