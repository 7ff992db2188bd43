"""Turn a posterior that takes workers to be independent into an honest probability.

People find the same tasks hard, so each further answer says less, and some tasks mislead them all.
The correlation of their errors is measured from the answers. Where it is absent, nothing changes.
"""

from dataclasses import dataclass, replace

import numpy as np

from crowdsift.inference import tuning
from crowdsift.inference.columnar import arrays
from crowdsift.inference.models.vote import TINY, Tally, Vote
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.gold import looks_random

# With fewer answers than this, a shared mistake cannot be told from the truth.
_FEWEST_ANSWERS = 4


@stored
@dataclass(frozen=True)
class Calibration:
    correlation: float  # between two workers' errors on one item
    misled: float  # the share of items on which the crowd's answers say nothing of the truth

    @staticmethod
    def of(vote: Vote, tally: Tally, skill: np.ndarray) -> "Calibration":
        """From the answers alone. `skill` is each answer's."""
        correlation, checked = _correlation(vote, tally, skill), vote.answers.checked
        known = float(skill[checked].mean()) if checked.any() else 0.5
        misled = tuning.SHARED_MISTAKES * _humanity(correlation) * (1 - known)
        return Calibration(correlation, misled)

    @property
    def errors_go_together(self) -> bool:
        return self.correlation > tuning.CLEAR_CORRELATION

    def apply(self, posterior: np.ndarray, vote: Vote) -> np.ndarray:
        """[item, cell]"""
        further = (vote.answers.by_item(vote.voice) - 1).clip(0)
        discount = tuning.DISCOUNT * _humanity(self.correlation)
        discount += tuning.DISCOUNT_PER_ANSWER * self.correlation * further
        scores = np.log(posterior + TINY) / (1 + discount[:, None].astype(np.float32))
        # Tempering must not lift cells that the model has no reason to weigh.
        scores[vote.prior == 0] = -np.inf
        scores[:, -1] = np.log(posterior[:, -1] + TINY)
        probability = arrays.softmax_in_place(scores)
        return probability + np.float32(self.misled) * (vote.prior - probability)

    def corrected_by_gold(self, posterior: np.ndarray, vote: Vote) -> "Calibration":
        """Gold shows how often the crowd is misled, unless it was picked for being easy or hard."""
        answers, items = vote.answers, vote.answers.gold_items
        if not len(items) or not looks_random(answers, vote.candidates):
            return self
        known = vote.candidates.classes[items] == answers.gold[items, None]
        trusting = arrays.row_sum(replace(self, misled=0).apply(posterior, vote)[items] * known)
        blind = arrays.row_sum(vote.prior[items] * known)
        shares = np.linspace(0, 0.9, 46) ** 2
        fit = np.array([np.log(trusting + x * (blind - trusting) + 1e-6).sum() for x in shares])
        fit -= (np.sqrt(shares) - np.sqrt(self.misled)) ** 2 / (2 * 0.15**2)
        return replace(self, misled=float(shares[fit.argmax()]))


def _humanity(correlation: float) -> float:
    """Near 0 for workers who err independently, and near 1 for those who err as people do."""
    return correlation**2 / (correlation**2 + tuning.CLEAR_CORRELATION**2)


def _correlation(vote: Vote, tally: Tally, skill: np.ndarray) -> float:
    """Between two answers' being right, given the class and the two workers' skills."""
    answers, posterior = vote.answers, vote.with_gold(tally.posterior)
    items = np.flatnonzero(answers.per_item >= _FEWEST_ANSWERS)
    products, most = np.zeros((2, answers.items))
    # Those who guess would only dilute the measure.
    weight = skill * vote.voice * (answers.per_item >= _FEWEST_ANSWERS).take(answers.item)
    left, flat = posterior.copy(), np.arange(answers.items) * posterior.shape[1]

    def pair_products(values: np.ndarray) -> np.ndarray:
        return answers.by_item(values) ** 2 - answers.by_item(values**2)

    for _ in range(min(3, posterior.shape[1] - 1) if len(items) else 0):
        cell = flat + left.argmax(axis=1)
        likely = left.ravel()[cell]
        left.ravel()[cell] = 0
        right = skill + (1 - skill) * vote.prior.ravel()[cell].take(answers.item)
        error = (vote.candidates.cell == cell.take(answers.item)) - right
        # A class that is hard for everybody is no correlation.
        true = (vote.candidates.classes.ravel()[cell] + 1).take(answers.item)
        counted = weight * likely.take(answers.item)
        error -= (np.bincount(true, counted * error) / (np.bincount(true, counted) + 10)).take(true)
        products += likely * pair_products(weight * error)
        most += likely * pair_products(weight * np.sqrt(right * (1 - right)).clip(0))
    if most.sum() < 1e-3:
        return tuning.USUAL_CORRELATION
    variance = (np.square(products).sum() + 1) / most.sum() ** 2
    trust = tuning.USUAL_CORRELATION**2 / (tuning.USUAL_CORRELATION**2 + variance)
    measured = trust * products.sum() / most.sum() + (1 - trust) * tuning.USUAL_CORRELATION
    return float(np.clip(measured, 0, 0.25))
