"""The worker model where classes are too many for confusion tables.

A worker either knows the class, with a probability of that worker's own, or guesses one by how
common it is.
"""

from dataclasses import dataclass, field

import numpy as np

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.packing import stored
from crowdsift.inference.sheet import Sheet
from crowdsift.inference.vocabulary import SKIP
from crowdsift.inference.workers.belief import Belief
from crowdsift.inference.workers.records import Visit

_PRIOR = 4.0  # answers
_HALF_LIFE = 20_000
_MAX_ROUNDS = 20
_TOLERANCE = 1e-3


@stored
@dataclass
class Guessing:
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0))
    # Checked answers that were known, and all checked answers.
    crowd: np.ndarray = field(default_factory=lambda: np.zeros(2))

    def believe(self, sheet: Sheet, visit: Visit, width: int, lapsed: np.ndarray) -> Belief:
        ballots, candidates = sheet.ballots, sheet.candidates
        keep = 0.5 ** (len(ballots.item) / _HALF_LIFE)
        self.labels = arrays.grown(self.labels, width) * keep
        self.labels[:width] += np.bincount(ballots.column, minlength=width)
        frequency = arrays.normalised(self.labels[:width] + 1)
        chance = frequency.astype(np.float32).take(ballots.column)
        prior = np.append(frequency, 0).take(candidates.column)
        # The last cell stands for every class that the item was not given.
        prior = np.column_stack([prior, 1 - arrays.row_sum(prior)])
        log_prior = np.log(prior.clip(1e-300))
        gold = np.flatnonzero(sheet.is_gold)
        log_prior[gold, 1:] = -np.inf

        checked = ballots.checked.take(ballots.item)
        worker, workers = ballots.worker, len(visit.slots)
        past_known = (visit.latest("right") - visit.latest("chance")).clip(0)
        past = (visit.latest("checked") - visit.latest("chance")).clip(past_known)
        others = (past + np.bincount(worker, checked, workers)).take(worker) - checked
        crowd_before, known = self.crowd * keep, 0.5 * checked
        right = np.zeros(len(worker))
        for _ in range(_MAX_ROUNDS):
            self.crowd = crowd_before + np.array([known.sum(), checked.sum()])
            usual = (self.crowd[0] + 0.6 * _PRIOR) / (self.crowd[1] + _PRIOR)
            known_elsewhere = (past_known + np.bincount(worker, known, workers)).take(
                worker
            ) - known
            knows = (
                (known_elsewhere + _PRIOR * usual) / (others + _PRIOR) * (1 - lapsed).take(worker)
            )
            lift = 1 + knows / ((1 - knows).clip(1e-6) * chance)
            scores = log_prior.copy()
            scores[:, :-1] += candidates.total(np.log(lift))
            probability = arrays.softmax_in_place(scores)[:, :-1]
            before, right = right, np.append(probability, 0).take(candidates.cell)
            known = checked * right * (1 - 1 / lift)
            if np.abs(right - before).sum() <= _TOLERANCE * len(right):
                break

        backing = right / (right + lift * (1 - right))
        unknown = np.full(workers, np.nan)
        probability[candidates.column == SKIP] = 0
        right, backing = right.astype(np.float32), backing.astype(np.float32)
        return Belief(probability, right, backing, chance, unknown, unknown, unknown)
