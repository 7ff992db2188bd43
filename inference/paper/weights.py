"""The weight of a worker's word in a vote with a reject option (Li and Varshney, eq. 2)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from crowdsift.inference.state.packing import stored

RULES = ("optimal", "honest", "majority")

# Stands in for a zero under a logarithm, so that a degenerate crowd still ranks its words.
_TINY = 1e-12


@stored("Crowd")
@dataclass(frozen=True)
class Crowd:
    """The workers on one task: W, m, μ, M_A and M_0 in the paper. Numbers, or arrays of them."""

    size: Any
    m: Any
    mu: Any
    answering_spammers: Any
    skipping_spammers: Any

    @property
    def honest(self) -> Any:
        return self.size - self.answering_spammers - self.skipping_spammers

    def take(self, places: np.ndarray) -> "Crowd":
        return Crowd(*(values[places] for values in vars(self).values()))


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
        lucky = _log(crowd.answering_spammers) - log_words - answered * _log(1 - crowd.m)
        could_be_spam = (answered == questions) & (crowd.answering_spammers > 0)
        weights = -np.where(could_be_spam, np.logaddexp(expected, lucky), expected)
    else:
        raise ValueError(f"rule must be one of {', '.join(RULES)}, not {rule!r}")
    return np.where(answered > 0, weights, -np.inf)


def _log(value: Any) -> Any:
    return np.log(np.maximum(value, _TINY))
