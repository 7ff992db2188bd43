"""How often two workers agree on the items that they share, beside what their habits explain."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from crowdsift.inference import tuning
from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.fingerprint import mix
from crowdsift.inference.columnar.sums import Sums
from crowdsift.inference.models.interface import Answers
from crowdsift.inference.models.marginals import Marginals

# These keep the work linear in the answers: one is compared with at most so many on its item, and
# a large input's items are thinned to give about so many comparisons.
_NEIGHBOURS = 128
_COMPARISONS = 500_000


@dataclass(frozen=True)
class Agreement(Sums):
    """Comparisons of two answers: how many there were, agreed, and were expected to agree."""

    count: np.ndarray
    agreed: np.ndarray
    expected: np.ndarray

    def sum_where(
        self, groups: np.ndarray, size: int, where: np.ndarray | slice = slice(None)
    ) -> "Agreement":
        return self.map(lambda values: np.bincount(groups[where], values[where], size) * 1.0)

    @property
    def kappa(self) -> np.ndarray:
        """Cohen's kappa: 0 as expected, and 1 if all agreed."""
        return arrays.ratio(self.agreed - self.expected, self.count - self.expected, 0)

    def standard_error(self, trials: np.ndarray) -> np.ndarray:
        """The standard error of kappa near 0, if only so many comparisons are independent."""
        odds = arrays.ratio(self.expected, self.count - self.expected, 1e6)
        return np.sqrt(arrays.ratio(odds, np.minimum(trials, self.count), 1e6))


@dataclass(frozen=True)
class Pairs:
    # For each comparison: its two answers, its pair of workers, and each one's chance of giving
    # the other's label.
    first: np.ndarray
    second: np.ndarray
    pair: np.ndarray
    first_chance: np.ndarray
    second_chance: np.ndarray
    # For each pair of workers.
    left: np.ndarray
    right: np.ndarray
    agreement: Agreement
    answers: Answers

    @staticmethod
    def of(answers: Answers, marginals: Marginals) -> "Pairs":
        rows = np.flatnonzero((answers.by_worker() >= tuning.FEWEST_CHECKED).take(answers.worker))
        item = answers.item[rows]
        later = np.bincount(item, minlength=1).take(item) - arrays.ranks_in_runs(item) - 1
        later = np.minimum(later, _NEIGHBOURS)
        later[mix(item + 1) % (int(later.sum()) // _COMPARISONS + 1) > 0] = 0
        first, second = np.repeat(rows, later), rows[arrays.ranges(np.arange(len(rows)) + 1, later)]
        left, right = answers.worker.take(first), answers.worker.take(second)
        pair, heads = arrays.group_numbers(np.minimum(left, right), np.maximum(left, right))
        both = marginals.chance_of_label(first, second), marginals.chance_of_label(second, first)
        agreement = Agreement(
            np.bincount(pair).astype(float),
            np.bincount(pair, answers.label.take(first) == answers.label.take(second)),
            np.bincount(pair, both[0] + both[1]) / 2,
        )
        return Pairs(first, second, pair, *both, left[heads], right[heads], agreement, answers)

    def components(self, linked: np.ndarray) -> np.ndarray:
        """A number for each worker, shared by those whom the linked pairs join."""
        edges = (np.ones(linked.sum()), (self.left[linked], self.right[linked]))
        graph = sparse.coo_array(edges, (self.answers.workers,) * 2)
        return connected_components(graph, directed=False)[1]

    def on_both_sides(
        self, agreement: Agreement, groups: np.ndarray, where: np.ndarray
    ) -> Agreement:
        """For each group of workers, the sum over these pairs' ends that lie in it."""
        left, right = (
            agreement.sum_where(groups[side], len(groups), where)
            for side in (self.left, self.right)
        )
        return left + right

    def around(self, groups: np.ndarray) -> tuple[np.ndarray, Agreement]:
        """For each group: its items shared with others, and the agreement across groups there."""
        answers = self.answers
        sides = [groups.take(answers.worker.take(rows)) for rows in (self.first, self.second)]
        across, item = sides[0] != sides[1], answers.item.take(self.first)
        agreed = answers.label.take(self.first) == answers.label.take(self.second)
        each = Agreement(np.ones(len(item)), agreed, (self.first_chance + self.second_chance) / 2)
        by_item = each.sum_where(item, answers.items, across)
        group, item = np.concatenate([side[across] for side in sides]), np.tile(item[across], 2)
        met = arrays.group_numbers(group, item)[1]
        there = by_item[item[met]].sum_where(group[met], len(groups))
        return np.bincount(group[met], minlength=len(groups)), there
