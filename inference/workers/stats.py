"""What is known of each worker, as sums over that worker's answers."""

from dataclasses import dataclass, fields
from functools import reduce
from operator import add

import numpy as np

from crowdsift.inference import tuning
from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.sums import Sums
from crowdsift.inference.models.interface import Answers, Assessment
from crowdsift.inference.models.vote import skill_log_ratio
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.batch import Batch
from crowdsift.inference.tasks.vocabulary import NO_CLASS, Vocabulary
from crowdsift.inference.workers.timing import TimingStats

# The others' skill is estimated by one Newton step from this level, where it matters most.
PEER_LEVEL = 0.3


@stored("Counts")
@dataclass(frozen=True)
class Counts(Sums):
    """These depend on no model, so they are exact."""

    answers: np.ndarray
    skips: np.ndarray
    peer_skips: np.ndarray  # over the worker's skips: the share of the others who skipped too
    # Of the labels' slots, whose variance is 0 if there is only one.
    labels: np.ndarray
    label_squares: np.ndarray

    @staticmethod
    def of(batch: Batch, vocabulary: Vocabulary) -> "Counts":
        answers = batch.answers
        label = vocabulary.class_label.astype(float).take(answers.label)
        skipped = np.flatnonzero(batch.label == NO_CLASS)
        skips, worker = batch.skips[batch.item[skipped]], batch.worker[skipped]
        peers = arrays.ratio(skips - 1, skips + answers.per_item[batch.item[skipped]] - 1, 0.5)
        sums = (
            answers.by_worker(),
            np.bincount(worker, minlength=answers.workers),
            np.bincount(worker, peers, answers.workers),
            answers.by_worker(label),
            answers.by_worker(label * label),
        )
        return Counts(*(values.astype(float) for values in sums))

    @property
    def rows(self) -> np.ndarray:
        return self.answers + self.skips

    @property
    def one_label(self) -> np.ndarray:
        return self.answers * self.label_squares - self.labels**2 < 0.5


@stored("AnswerStats")
@dataclass(frozen=True)
class AnswerStats(Sums):
    """Over the answers that gold or another worker could check. See `Assessment`."""

    checked: np.ndarray
    right: np.ndarray
    rare: np.ndarray
    rare_right: np.ndarray
    contradicted: np.ndarray  # answers that the others firmly oppose
    opposite_log_ratio: np.ndarray  # of mostly avoiding the true class, against guessing
    # The score and the information of the others' skill on the same items, at PEER_LEVEL.
    peer_score: np.ndarray
    peer_information: np.ndarray
    # The others' right answers on the same items, and all of theirs, weighted by skill.
    peer_right: np.ndarray
    peer_answers: np.ndarray
    skill_log_ratio: np.ndarray  # [worker, skill level], against guessing

    @property
    def has_enough(self) -> np.ndarray:
        """For a verdict."""
        return self.checked > tuning.FEWEST_CHECKED - 0.5

    @staticmethod
    def zeros(size: int) -> "AnswerStats":
        sums = {field.name: np.zeros(size) for field in fields(AnswerStats)}
        return AnswerStats(**sums | {"skill_log_ratio": np.zeros((size, len(tuning.SKILL_LEVELS)))})

    @staticmethod
    def of(answers: Answers, assessment: Assessment) -> "AnswerStats":
        checked = answers.checked
        parts = arrays.chunks_of_runs(answers.item, max(2**17, 16 * answers.workers))
        sums = arrays.each(lambda part: _answer_stats(answers, assessment, checked, part), parts)
        return reduce(add, sums) if sums else AnswerStats.zeros(answers.workers)


@stored("WorkerStats")
@dataclass(frozen=True)
class WorkerStats(Sums):
    counts: Counts
    answers: AnswerStats
    timing: TimingStats

    @staticmethod
    def zeros(size: int = 0) -> "WorkerStats":
        counts = Counts(*np.zeros((5, size)))
        return WorkerStats(counts, AnswerStats.zeros(size), TimingStats.zeros(size))


def _answer_stats(
    answers: Answers, assessment: Assessment, checked: np.ndarray, part: slice
) -> AnswerStats:
    rows = part if checked[part].all() else np.flatnonzero(checked[part]) + part.start
    worker = answers.worker[rows].astype(np.intp)
    item = (answers.item[rows] - answers.item[part.start]).astype(np.intp)
    support, chance = assessment.support[rows], assessment.chance[rows]
    lift = assessment.lift(rows)

    def total(values: np.ndarray | None) -> np.ndarray:
        return np.bincount(worker, values, answers.workers).astype(float)

    def of_peers(values: np.ndarray) -> np.ndarray:
        # Squared weights all but leave out the peers who guess.
        values = values * assessment.weight[rows] ** 2
        return total(np.bincount(item, values).take(item) - values)

    score = (lift - 1) / (1 + PEER_LEVEL * (lift - 1))
    return AnswerStats(
        checked=total(None),
        right=total(assessment.right[rows]),
        rare=total(assessment.rare[rows]),
        rare_right=total(assessment.rare_right[rows]),
        contradicted=total((1 - support / tuning.FIRMLY_OPPOSED).clip(0)),
        opposite_log_ratio=total(np.log((1 + (1 - support) / (1 - chance).clip(1e-6)) / 2)),
        peer_score=of_peers(score),
        peer_information=of_peers(score * score),
        peer_right=of_peers(assessment.right[rows]),
        peer_answers=of_peers(np.ones(len(item))),
        skill_log_ratio=skill_log_ratio(lift, worker, answers.workers),
    )
