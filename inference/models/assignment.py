"""Whether a worker's tasks were dealt at random, as the other workers' answers show it.

A worker who says "cat" more than most may be biased, or may have been dealt cats. In the second
case the others say "cat" more on those tasks than elsewhere. No model enters the comparison.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit

from crowdsift.inference.columnar import arrays
from crowdsift.inference.models.interface import Answers, Candidates
from crowdsift.inference.models.marginals import Marginals


@dataclass(frozen=True)
class Assignment:
    """For each worker and question."""

    # The share of the answers' variance that lies between this worker's items and the others.
    unevenness: np.ndarray
    # The probability that the worker picks the items to which their favourite label applies.
    selective: np.ndarray

    @staticmethod
    def of(answers: Answers, candidates: Candidates, marginals: Marginals) -> "Assignment":
        size, columns = len(marginals.worker), marginals.counts.shape[1] - 1
        votes = candidates.votes[:, :columns]
        total = arrays.row_sum(votes)
        shares = votes / total.clip(1)[:, None]

        def by_worker(values: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
            """[worker and question, column]: the sums of values[item] over these answers."""
            entries = (
                np.ones(len(answers.item[rows]), np.float32),
                (marginals.row[rows], answers.item[rows]),
            )
            return sparse.coo_array(entries, (size, answers.items)) @ values

        # On the worker's items, without the worker's own answers.
        common = marginals.column < columns
        rows = arrays.where(common & (total > 1).take(answers.item))
        part = 1 / (total - 1).clip(1)
        own = marginals.row[rows] * np.intp(columns) + marginals.column[rows]
        own = np.bincount(own, part.take(answers.item[rows]), size * columns).reshape(-1, columns)
        count = np.bincount(marginals.row[rows], minlength=size)[:, None]
        there = (by_worker(votes * part[:, None], rows) - own) / count.clip(1)

        # On the question's other items.
        question = np.ascontiguousarray(answers.question)
        questions = int(question.max(initial=0)) + 1
        sums, squares = (arrays.sum_by(question, x, questions) for x in (shares, shares**2))
        items = arrays.row_sum(sums)[:, None]
        usual = (sums / items.clip(1))[marginals.question]
        variance = (squares / items.clip(1))[marginals.question] - usual**2
        rest = (sums[marginals.question] - by_worker(shares, arrays.where(common))).clip(0)
        others = arrays.row_sum(rest)[:, None]
        gap = (there - rest / others.clip(1)) * ((count > 0) & (others > 0.5))

        spread = usual * (1 - usual)
        # A mix of fewer answers varies more than an item's own.
        noise = ((variance + spread) / 2 + 1e-3) * (1 / count.clip(1e-3) + 1 / others.clip(1))
        unevenness = arrays.row_sum(gap**2 - 2 * noise).clip(0) / (arrays.row_sum(spread) + 1e-3)

        favourite = np.arange(size), marginals.counts[:, :-1].argmax(axis=1)
        gap, noise, usual = gap[favourite], noise[favourite], usual[favourite]
        # Picking items raises the label's share among the others by a good part of this.
        room = np.minimum(1 - usual, 2 * usual)
        # Tasks come in batches by topic, which moves the mix a little for anybody.
        noise = noise + (0.08 * room) ** 2
        ratios = [(gap - share * room / 2) * share * room / noise for share in (0.4, 0.7)]
        selective = expit(np.logaddexp(*ratios) - np.log(2))
        # Somebody who answers every item has picked none.
        return Assignment(unevenness, selective * ((others[:, 0] > 0.5) | (count[:, 0] < 10)))
