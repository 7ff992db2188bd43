"""Turn a posterior that takes workers to be independent into an honest probability.

People find the same tasks hard, so each further answer says less, and some tasks mislead them all.
That is assumed until the answers show otherwise.
"""

from dataclasses import dataclass, replace

import numpy as np

from crowdsift.inference import tuning
from crowdsift.inference.columnar import arrays
from crowdsift.inference.models.vote import TINY, Vote
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.gold import pairwise_agreement


@stored("Calibration")
@dataclass(frozen=True)
class Calibration:
    dependence: float  # 0 for workers who err independently, and 1 for those who err as people do
    misled: float  # the share of items on which the crowd's answers say nothing of the truth
    errors_go_together: bool  # shown, and not only assumed

    @staticmethod
    def of(vote: Vote, skill: np.ndarray) -> "Calibration":
        """From the answers alone. `skill` is each answer's."""
        unevenness, error = uneven_difficulty(vote)
        # A set mix of good and poor workers on every item makes it a little negative by itself.
        size = min(max(unevenness, -unevenness - 0.2, 0) / tuning.HUMAN_UNEVENNESS, 1)
        shown = size * np.clip(abs(unevenness) / error / 2 - 1, 0, 1)
        unknown = min(error / (2 * tuning.HUMAN_UNEVENNESS), 1) ** 2
        # Items with few answers cannot show it, and may have few because those agreed.
        few = float(np.mean(vote.answers.per_item < 4)) if vote.answers.items else 1
        unknown = max(unknown, np.clip(4 * few - 1, 0, 1))
        guessed = 1 - float(skill.mean()) if len(skill) else 0.5
        dependence = float(max(shown, unknown))
        misled = dependence * (tuning.MISLED + tuning.MISLED_BY_GUESS * guessed)
        return Calibration(dependence, misled, errors_go_together=bool(shown > 0.5))

    def apply(self, posterior: np.ndarray, vote: Vote, skill: np.ndarray) -> np.ndarray:
        """[item, cell]. The most probable class stays so."""
        # Where one class is nearly everything, there is little to be wrong about together.
        balance = np.minimum(2 * (1 - _chance_agreement(vote)), 1)[:, None]
        doubt = np.float32(self.dependence) * balance
        votes = vote.candidates.total(skill * vote.vote_share)
        weight = arrays.row_sum(votes)[:, None] + np.float32(1e-9)
        typical_skill = vote.answers.by_item(skill**2 * vote.vote_share)[:, None] / weight
        typical_skill = typical_skill.astype(np.float32)
        # Kish's effective number: workers who guess add no evidence, so none is taken away.
        effective_n = (weight / typical_skill.clip(1e-9)).clip(1)
        # For a single answer, these shares are its posterior.
        shares = (votes + (1 - typical_skill) * vote.prior) / (weight + 1 - typical_skill)
        scores = np.log(posterior + TINY)
        scores[:, :-1] *= (effective_n + 2) ** (-tuning.DISCOUNT * doubt)
        scores[vote.prior == 0] = -np.inf
        probability = arrays.softmax_in_place(scores)

        probability += tuning.VOTE_SHARE * doubt * (shares - probability)
        probability += np.float32(self.misled) * balance * (vote.prior - probability)
        rows = np.flatnonzero(
            probability[:, :-1].argmax(axis=1) != posterior[:, :-1].argmax(axis=1)
        )
        return led_by(posterior, probability, rows)

    def corrected_by_gold(
        self, posterior: np.ndarray, vote: Vote, skill: np.ndarray
    ) -> "Calibration":
        """Gold that is a random sample shows how often the crowd is misled."""
        items = vote.answers.gold_items
        # The gold class's probability is linear in `misled`, so two values give it for all.
        at_zero, at_half = (
            arrays.row_sum(
                replace(self, misled=x).apply(posterior, vote, skill)[items] * vote.gold_cells
            )
            for x in (0, 0.5)
        )
        grid = np.linspace(0, 0.9, 46) ** 2
        fit = [np.log((at_zero + 2 * x * (at_half - at_zero)).clip(1e-6)).sum() for x in grid]
        prior = -0.5 * ((np.sqrt(grid) - np.sqrt(self.misled)) / tuning.MISLED_SPREAD) ** 2
        return replace(self, misled=float(grid[np.argmax(prior + fit)]))


def uneven_difficulty(vote: Vote) -> tuple[float, float]:
    """How much agreement varies from item to item, and the standard error of that.

    If workers err independently, then whether two of them agree says nothing of whether two others
    on the same item do. This is that covariance, beside the size of the agreement itself.
    """
    items = np.flatnonzero(vote.answers.per_item >= 4)
    if len(items) < 2:
        return 0, np.inf
    votes, count = vote.candidates.votes[items].astype(float), vote.answers.per_item[items] * 1.0
    pairs, triples = (arrays.row_sum(votes * (votes - 1) * x) for x in (1, votes - 2))
    agree = pairwise_agreement(votes, count)
    # The U-statistic for two disjoint pairs that both agree.
    both_agree = (pairs**2 - 4 * triples - 2 * pairs) / (count * (count - 1))
    both_agree /= (count - 2) * (count - 3)
    chance = _chance_agreement(vote)[items]
    expected = chance + np.mean(agree - chance)
    products = both_agree - 2 * agree * expected + expected**2
    choices = arrays.row_sum((vote.prior[items, :-1] > 0.02).astype(np.float32)).clip(1)
    scale = np.mean(agree - np.minimum(chance, 1 / choices)) ** 2 * (1 - agree.mean())
    error = products.std(ddof=1) / np.sqrt(len(items))
    return (products.mean() / scale, error / scale + 1e-9) if scale > 1e-9 else (0, np.inf)


def _chance_agreement(vote: Vote) -> np.ndarray:
    """For each item."""
    return arrays.row_sum(vote.prior[:, :-1] ** 2)


def led_by(ranking: np.ndarray, probability: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """In these rows, cells more probable than the ranking's best are pooled with it, just below."""
    changed, ranks = probability[rows], ranking[rows]
    best = ranks >= ranks[:, :-1].max(axis=1, keepdims=True) * (1 - 1e-5)
    best[:, -1] = False
    ahead = changed >= np.where(best, changed, 1).min(axis=1, keepdims=True)
    ahead[:, -1] = False
    level = ahead * np.where(best, 1, 0.998)
    shared = arrays.normalised(level) * arrays.row_sum(changed * ahead)[:, None]
    probability[rows] = np.where(ahead, shared, changed)
    return probability
