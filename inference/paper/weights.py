"""The weight of a worker's word in a vote with a reject option (Li and Varshney, eq. 2)."""

import math
from dataclasses import dataclass

import numpy as np

RULES = ("optimal", "honest", "majority")

# Stands in for a zero under a logarithm, so that a degenerate crowd still ranks its words.
_TINY = 1e-12


@dataclass(frozen=True)
class Crowd:
    """The workers on one task: W, m, μ, M_A and M_0 in the paper."""

    size: float
    m: float
    mu: float
    answering_spammers: float
    skipping_spammers: float

    @property
    def honest(self) -> float:
        return self.size - self.answering_spammers - self.skipping_spammers


def log_weights(
    rule: str, crowd: Crowd, answered: np.ndarray, questions: np.ndarray, log_words: np.ndarray
) -> np.ndarray:
    """The log weight of each word that answers `answered` of its task's `questions`.

    `log_words` is the log of the product of those questions' numbers of choices, which is
    N log 2 for yes/no questions. A word of only skips has no weight: -inf.
    """
    answered = np.asarray(answered)
    log_all_right = answered * _log(crowd.mu)
    if rule == "majority":
        weights = np.zeros(answered.shape)
    elif rule == "honest":
        weights = -log_all_right
    elif rule == "optimal":
        expected = _log(crowd.honest) + log_all_right
        if crowd.answering_spammers > 0:
            lucky = math.log(crowd.answering_spammers) - log_words - answered * _log(1 - crowd.m)
            expected = np.where(answered == questions, np.logaddexp(expected, lucky), expected)
        weights = -expected
    else:
        raise ValueError(f"rule must be one of {', '.join(RULES)}, not {rule!r}")
    return np.where(answered > 0, weights, -np.inf)


def _log(value: float) -> float:
    return math.log(max(value, _TINY))
