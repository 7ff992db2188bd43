"""What a fitted confusion model says of each answer and each worker."""

import numpy as np

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.arrays import normalised
from crowdsift.inference.workers.confusion import Fit
from crowdsift.inference.workers.problem import Problem


def of_ballots(problem: Problem, fit: Fit, count: int) -> tuple[np.ndarray, ...]:
    """Belief's `right`, `backing` and `chance` for the first `count` ballots."""
    ballots, (items, width, kinds) = problem.ballots, fit.posterior.shape
    posterior = fit.posterior.reshape(items, width * kinds)
    removal = 1 / fit.likelihood.reshape(-1, width * kinds)
    class_prior = fit.class_prior.astype(np.float32).ravel()
    right, backing, chance = np.empty((3, count), np.float32)

    def score(part: slice) -> None:
        item, column = ballots.item[part], ballots.column[part]
        states = posterior.take(item, axis=0)
        given = (np.arange(len(item)) * width + column) * kinds
        right[part] = sum(states.ravel().take(given + kind) for kind in range(kinds))
        states *= removal.take(problem.cells[part], axis=0)
        backing[part] = sum(states.ravel().take(given + kind) for kind in range(kinds))
        backing[part] /= arrays.row_sum(states)
        chance[part] = class_prior.take(arrays.take(ballots.question, item) * width + column)

    arrays.each(score, arrays.chunks(count))
    return right, backing, chance


def of_workers(fit: Fit, workers: np.ndarray) -> tuple[np.ndarray, ...]:
    """Belief's `spam_evidence`, `skill` and `raykar_yu` for these workers of the problem."""
    counts = fit.counts.workers.sum(axis=3, dtype=float)
    # A class that the worker has hardly met says nothing, so it counts for little.
    met = counts.sum(axis=1)
    given = counts.sum(axis=2)
    hits = np.einsum("wkk->wk", counts)
    others = met.sum(axis=1, keepdims=True) - met
    gain = arrays.ratio(hits, met, 0) - arrays.ratio(given - hits, others, 0)
    skill = arrays.ratio((met * others * gain).sum(axis=1), (met * others).sum(axis=1))
    return fit.spam_evidence[workers], skill[workers], raykar_yu(counts)[workers]


def raykar_yu(counts: np.ndarray) -> np.ndarray:
    """Raykar and Yu's score from counts [worker, given, true]; NaN without two true classes.

    It is the mean, over pairs of true classes, of half the squared distance between their rows
    of the confusion matrix. For two classes that is (sensitivity + specificity - 1) squared.
    """
    met = counts.sum(axis=1) >= 0.5
    rows = normalised(counts + 1e-12, axis=1) * met[:, None, :]
    classes = met.sum(axis=1)
    distances = classes * np.einsum("wlk,wlk->w", rows, rows) - (rows.sum(axis=2) ** 2).sum(axis=1)
    return arrays.ratio(distances.clip(0), classes * (classes - 1.0))
