"""Turn a posterior that takes workers to be independent into an honest probability.

People find the same tasks hard, so their errors are correlated and the posterior is too sure.
That correlation is measured from the answers. Where it is absent, nothing is changed.
"""

from dataclasses import dataclass, field

import numpy as np

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.packing import stored
from crowdsift.inference.workers.confusion import Fit
from crowdsift.inference.workers.problem import Problem

_USUAL_CORRELATION = 0.04  # before any is measured; also that guess's standard error
_CLEAR_CORRELATION = 0.02
_VOTE_SHARE = 0.4
_EXTRA_VOTES = 1.0
# With fewer answers than this, a shared mistake cannot be told from the truth.
_FEWEST = 4
_SAMPLED_ITEMS = 50_000
_SHARPNESSES = np.geomspace(0.4, 2.5, 13)
_SHARPNESS_PRIOR = -0.5 * (np.log(_SHARPNESSES) / 0.3) ** 2
# In a shorter record, a gold answer is too large a part of the table that predicts it.
_RECORD_FOR_GOLD = 30


@stored
@dataclass
class Calibration:
    # Over items: the sums of error products, of their squares, and of their largest values.
    errors: np.ndarray = field(default_factory=lambda: np.zeros(3))
    # The log likelihood of the gold answers under each sharpness.
    gold_fit: np.ndarray = field(default_factory=lambda: np.zeros(len(_SHARPNESSES)))

    def fade(self, keep: float) -> None:
        self.errors *= [keep, keep**2, keep]
        self.gold_fit *= keep

    def measure(self, problem: Problem, plain: Fit) -> None:
        """Add how far two workers' errors on one item go together."""
        items = np.flatnonzero(problem.ballots.per_item >= _FEWEST)
        items = items[:: len(items) // _SAMPLED_ITEMS + 1]
        if not len(items):
            return
        answers, posterior = problem.answers_to(items), plain.posterior[items, :, 0]
        tables = plain.likelihood[..., 0]
        right = np.einsum("wkk->wk", tables).clip(0, 1)[:, None, :]
        # Errors are weighted by skill, since those who guess would only dilute the measure.
        honest = (right.mean(axis=2, keepdims=True) - 1 / problem.width).clip(0)
        honest /= 1 - 1 / problem.width
        error = honest * (np.eye(problem.width, dtype=np.float32) - right)
        spread = np.broadcast_to(honest * np.sqrt(right * (1 - right)), error.shape)

        def pair_products(table: np.ndarray) -> np.ndarray:
            table = table.reshape(-1, problem.width)
            products = (answers @ table) ** 2 - answers @ table**2
            return np.einsum("ik,ik->i", posterior, products).astype(float)

        products = pair_products(error)
        self.errors += [products.sum(), np.square(products).sum(), pair_products(spread).sum()]

    @property
    def correlation(self) -> float:
        total, squares, most = self.errors
        if most < 1e-3:
            return _USUAL_CORRELATION
        variance = squares / most**2 + 1 / most**2
        trust = _USUAL_CORRELATION**2 / (_USUAL_CORRELATION**2 + variance)
        return float(np.clip(trust * total / most + (1 - trust) * _USUAL_CORRELATION, 0, 0.25))

    @property
    def errors_go_together(self) -> bool:
        significant = self.errors[0] > 3 * np.sqrt(self.errors[1])
        return bool(significant and self.correlation > _CLEAR_CORRELATION)

    def probability(self, problem: Problem, fit: Fit, stops_early: bool) -> np.ndarray:
        """[item, class]. Gold items are predicted blind here, and adjust all the others."""
        probability = np.einsum("ikm->ik", fit.posterior).copy()
        gold = problem.gold_items
        probability[gold] = fit.blind.sum(axis=2)
        # Stopping early ends just those tasks on which further answers would show a shared mistake.
        correlation = max(self.correlation, _USUAL_CORRELATION if stops_early else 0)
        doubt = correlation**2 / (correlation**2 + _CLEAR_CORRELATION**2)
        if doubt > 0.01:
            votes = problem.weighted_votes(fit.spam) + np.float32(1e-9)
            crowd = arrays.row_sum(votes)[:, None]
            probability = _power(
                probability, 1 / (1 + doubt + correlation * np.maximum(crowd - 1, 0))
            )
            # A few votes that agree may share one mistake, so the other classes keep a share.
            spare = arrays.normalised(problem.offered + np.float32(1e-3)) * _EXTRA_VOTES
            votes += spare.take(problem.ballots.question, axis=0)
            probability += _VOTE_SHARE * doubt * (votes / (crowd + _EXTRA_VOTES) - probability)
        if len(gold):
            self._learn_from_gold(problem, fit, probability[gold])
        if self.gold_fit.any():
            weights = arrays.softmax_in_place((self.gold_fit + _SHARPNESS_PRIOR)[None])[0]
            probability = _power(probability, float(np.exp(weights @ np.log(_SHARPNESSES))))
        return probability

    def _learn_from_gold(self, problem: Problem, fit: Fit, predicted: np.ndarray) -> None:
        gold = problem.gold_items
        short = np.einsum("wlkm->w", fit.counts.workers) < _RECORD_FOR_GOLD
        novices = problem.answers_to(gold) @ np.repeat(short, problem.width).astype(np.float32)
        usable = np.flatnonzero(2 * novices < problem.ballots.per_item[gold])[:_SAMPLED_ITEMS]
        powers = predicted[usable, :, None].clip(1e-4) ** _SHARPNESSES
        known = powers[np.arange(len(usable)), problem.ballots.gold[gold[usable]]]
        self.gold_fit += np.log(known / powers.sum(axis=1)).sum(axis=0)


def _power(probability: np.ndarray, exponent: np.ndarray | float) -> np.ndarray:
    return arrays.softmax_in_place(np.log(probability + np.float32(1e-30)) * exponent)
