"""From expected counts to each worker's confusion table and chance of being a spammer.

A worker's table leans on that worker's overall accuracy, which leans on the crowd's. Counts here
are indexed [given column, true column, kind, worker]: numpy is quick along a long last axis.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, gammaln, logit

from crowdsift.inference.columnar.arrays import normalised

# The strengths of priors are in answers, except this one, which is in workers.
_SPAM_SHARE_PRIOR = 10.0
_HONEST_PRIOR = 8.0  # on an honest worker's table being the crowd's, in the test for spam
# Where workers are alike, a short record is only noise, and the priors are this much stronger.
_LIKENESSES = (1.0, 4.0, 16.0, 64.0)


@dataclass(frozen=True)
class Priors:
    table: float  # on a worker's table following from the worker's accuracy
    accuracy: float  # on a worker being as accurate as the crowd
    diagonal: float  # on each class being answered rightly
    class_ease: float  # how far a class that is hard for the crowd is hard for each worker

    def times(self, likeness: float) -> "Priors":
        return replace(self, table=self.table * likeness, accuracy=self.accuracy * likeness)


def honest(counts: np.ndarray, own: np.ndarray, crowd: np.ndarray, priors: Priors) -> np.ndarray:
    """The chance of each answer from an honest worker, without that answer's `own` count."""
    eye = np.eye(len(crowd), dtype=np.float32)
    mu = float(np.trace(crowd) / crowd.sum())
    right = np.einsum("kkmw->w", counts) - np.einsum("kkmw->kw", own)
    answers = counts.sum(axis=(0, 1, 2)) - own.sum(axis=(1, 2))
    accuracy = ((right + priors.accuracy * mu) / (answers + priors.accuracy))[:, None]
    ease = np.exp(priors.class_ease * (logit(np.diag(normalised(crowd, 0))) - logit(mu)))
    odds = accuracy * ease.astype(np.float32)[:, None]
    by_class = odds / (odds + np.maximum(1 - accuracy, 1e-6))
    errors = normalised(crowd * (1 - eye), 0).astype(np.float32)
    prior = by_class * (priors.table * (eye - errors))[..., None]
    prior += (priors.table * errors + priors.diagonal * eye + 1e-6)[..., None]
    totals = counts.sum(axis=0) + (priors.table + priors.diagonal)
    return (np.maximum(counts - own, 0) + prior[:, :, None]) / (totals - own)


def spammer(counts: np.ndarray, own: np.ndarray) -> np.ndarray:
    """A spammer has habits of answering, and they are the same whatever is true."""
    given, left_out = counts.sum(axis=(1, 2)), own.sum(axis=(1, 2))
    return ((given - left_out + 1) / (given.sum(axis=0) + len(given) - left_out))[:, None, None]


def spam_evidence(counts: np.ndarray, crowd: np.ndarray) -> np.ndarray:
    """The log odds of counts[given, true, worker] under habits, against an honest table."""
    given, width = counts.sum(axis=1, dtype=float), len(crowd)
    habits = gammaln(given + 1).sum(axis=0) - gammaln(given.sum(axis=0) + width) + gammaln(width)
    return habits - _honest_evidence(counts, crowd, _HONEST_PRIOR)


def spam_shift(spam: np.ndarray, odds: np.ndarray, shift: float) -> float:
    """Move every worker's prior log odds toward the share of spammers that was just found."""
    workers = len(spam) + _SPAM_SHARE_PRIOR
    found = spam.sum() + _SPAM_SHARE_PRIOR * expit(odds[0])
    expected = expit(odds + shift).sum() + _SPAM_SHARE_PRIOR * expit(odds[0] + shift)
    return float(np.clip(shift + logit(found / workers) - logit(expected / workers), -2, 4))


def best_likeness(counts: np.ndarray, spam: np.ndarray, crowd: np.ndarray) -> float:
    """Workers are alike only as far as both their tables and their accuracies are."""
    some = slice(None, None, len(spam) // 50_000 + 1)

    def best(counts: np.ndarray, crowd: np.ndarray) -> float:
        strengths = (_HONEST_PRIOR * likeness for likeness in _LIKENESSES)
        fits = [((1 - spam[some]) * _honest_evidence(counts, crowd, s)).sum() for s in strengths]
        # Only clear evidence is a reason to leave the usual strength.
        fits[0] += 10
        return _LIKENESSES[np.argmax(fits)]

    def right_and_wrong(tables: np.ndarray) -> np.ndarray:
        right = np.trace(tables)
        return np.array([[right], [(tables.sum(axis=(0, 1)) - right).clip(0)]])

    counts = counts[..., some]
    return min(best(counts, crowd), best(right_and_wrong(counts), right_and_wrong(crowd)))


def _honest_evidence(counts: np.ndarray, crowd: np.ndarray, strength: float) -> np.ndarray:
    """The log probability of each worker's counts, if tables vary so much about the crowd's."""
    prior = strength * normalised(crowd, 0)
    cells = gammaln(counts + prior[..., None]).sum(axis=(0, 1)) - gammaln(prior).sum()
    rows = gammaln(counts.sum(axis=0, dtype=float) + strength) - gammaln(strength)
    return cells - rows.sum(axis=0)
