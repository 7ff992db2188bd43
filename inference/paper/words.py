"""The skip rate and the shares of spammers, from how many questions each word skips.

A word is one worker's answers to one task. An answering spammer's word has no skip and a
skipping spammer's has only skips, so the words in between are all honest. Their shape says how
many honest words lie at the two ends, and the excess there is the spammers'.
"""

import math
from dataclasses import dataclass

import numpy as np

MIN_QUESTIONS = 3
MIN_PARTIAL_WORDS = 30
# The widest range of a spammer share, at two standard errors either way, that is worth reporting.
MAX_SHARE_RANGE = 0.25

_MAX_LOG_ODDS = 9.0
_MAX_SPREAD = 0.6


@dataclass(frozen=True)
class WordEstimate:
    """Shares are of all words: times W they are M_A and M_0.

    `spread` is the correlation between two skips in one honest word: 0 if all workers skip at
    the rate m, and 1/3 if each has an own rate from U(0, 1).
    """

    m: float
    answering_share: float
    skipping_share: float
    spread: float = 0.0


def estimate_words(
    questions: np.ndarray, skips: np.ndarray, count: np.ndarray
) -> WordEstimate | None:
    """Maximum likelihood from a histogram: `count` words skip `skips` of their `questions`.

    Honest skips are binomial, unless a beta-binomial fits better by more than BIC charges for
    its extra parameter. None means that these words cannot tell spammers from honest workers.
    """
    questions, skips = np.asarray(questions, np.int64), np.asarray(skips, np.int64)
    count = np.asarray(count, float)
    usable = (questions >= MIN_QUESTIONS) & (count > 0)
    partial_words = count[usable & (skips > 0) & (skips < questions)].sum()
    if partial_words < MIN_PARTIAL_WORDS or count[usable].sum() < count.sum() / 2:
        return None
    words = _Words(questions[usable], skips[usable], count[usable])
    fits = _search(words, max_spread=0.0)
    to_beat = fits[0].max() + math.log(partial_words) / 2
    if words.lengths[-1] > MIN_QUESTIONS and words.perfect_fit() > to_beat:
        varied = _search(words, _MAX_SPREAD)
        if varied[0].max() > to_beat:
            fits = varied
    plausible_shares = fits[2:4, fits[0] >= fits[0].max() - 2]
    if np.ptp(plausible_shares, axis=1).max() > MAX_SHARE_RANGE:
        return None
    return WordEstimate(*fits[1:, fits[0].argmax()].tolist())


def most_likely_spammers(
    words: int, no_skip: int, only_skips: int, m: float, questions: int
) -> tuple[int, int]:
    """The whole numbers (M_A, M_0) that maximise the trinomial likelihood, for a known m.

    The arguments are the paper's W, W_Q, W_0, m and Q.
    """
    partial = words - no_skip - only_skips
    if questions < 2 or not 0 < m < 1 or min(no_skip, only_skips, partial) < 0:
        raise ValueError("needs two or more questions, 0 < m < 1, and counts that add up")
    u, v = m**questions, (1 - m) ** questions

    def honest_full(honest_empty: int) -> int:
        return min(no_skip, int((honest_empty + partial) * v / (1 - v)))

    def settle(honest_empty: int) -> int:
        while True:
            better = min(only_skips, int((honest_full(honest_empty) + partial) * u / (1 - u)))
            if better == honest_empty:
                return better
            honest_empty = better

    def log_likelihood(a: int) -> float:
        b = honest_full(a)
        ways = math.lgamma(a + b + partial + 1) - math.lgamma(a + 1) - math.lgamma(b + 1)
        return ways + questions * (a * math.log(m) + b * math.log1p(-m))

    # Each count's best value rises with the other's, so climbing from both ends brackets the top.
    best = max(range(settle(0), settle(only_skips) + 1), key=log_likelihood)
    return no_skip - honest_full(best), only_skips - best


class _Words:
    """A histogram of words, and its likelihood under many candidate models at once."""

    def __init__(self, questions: np.ndarray, skips: np.ndarray, count: np.ndarray) -> None:
        base = questions.max() + 1
        cells, cell = np.unique(questions * base + skips, return_inverse=True)
        self.questions, self.skips = np.divmod(cells, base)
        self.count = np.bincount(cell, count)
        self.lengths, self.length_of = np.unique(self.questions, return_inverse=True)
        self.per_length = np.bincount(self.length_of, self.count)
        self.length_shares = self.per_length / self.count.sum()
        self.full, self.empty = self.skips == 0, self.skips == self.questions
        self.full_share = self.count[self.full].sum() / self.count.sum()
        self.empty_share = self.count[self.empty].sum() / self.count.sum()
        factorial = np.append(0.0, np.log(np.arange(1, base)).cumsum())
        self.answers = self.questions - self.skips
        self.log_ways = factorial[self.questions] - factorial[self.skips] - factorial[self.answers]

    def perfect_fit(self) -> float:
        """The log likelihood that no model can exceed."""
        return float(self.count @ np.log(self.count / self.per_length[self.length_of]))

    def fit(self, m: np.ndarray, spread: np.ndarray) -> np.ndarray:
        """Rows: log likelihood, then WordEstimate's fields with the best shares for each model."""
        skip, answer, total = _log_runs(m, spread, int(self.lengths[-1]))
        v = self.length_shares @ np.exp(answer[self.lengths] - total[self.lengths])
        u = self.length_shares @ np.exp(skip[self.lengths] - total[self.lengths])
        partial = 1 - self.full_share - self.empty_share
        # The trinomial's maximum. The later terms apply where a share would fall below zero.
        honest = np.minimum(
            np.minimum(partial / (1 - u - v), (1 - self.full_share) / (1 - v)),
            np.minimum((1 - self.empty_share) / (1 - u), 1.0),
        )
        answering = np.maximum(self.full_share - honest * v, 0)
        skipping = np.maximum(self.empty_share - honest * u, 0)
        cells = skip[self.skips] + answer[self.answers] - total[self.questions]
        cells += self.log_ways[:, None] + np.log(honest)
        with np.errstate(divide="ignore"):
            cells[self.full] = np.logaddexp(cells[self.full], np.log(answering))
            cells[self.empty] = np.logaddexp(cells[self.empty], np.log(skipping))
        return np.array([self.count @ cells, m, answering, skipping, spread])


def _search(words: _Words, max_spread: float) -> np.ndarray:
    """Every fit tried while closing in on the best m and spread."""
    points, rounds, shrink = (13, 8, 3) if max_spread else (65, 4, 16)
    steps = np.linspace(-1, 1, points)
    odds_steps, spread_steps = (axis.ravel() for axis in np.meshgrid(steps, steps))
    if not max_spread:
        odds_steps, spread_steps = steps, np.zeros(points)
    odds, spread, reach = 0.0, max_spread / 2, 1.0
    fits = []
    for _ in range(rounds):
        all_odds = odds + reach * _MAX_LOG_ODDS * odds_steps
        spreads = np.clip(spread + reach * max_spread * spread_steps, 0, max_spread)
        fits.append(words.fit(1 / (1 + np.exp(-all_odds)), spreads))
        best = fits[-1][0].argmax()
        odds, spread, reach = all_odds[best], spreads[best], reach / shrink
    return np.concatenate(fits, axis=1)


def _log_runs(m: np.ndarray, spread: np.ndarray, longest: int) -> np.ndarray:
    """The beta-binomial's three rising products, as logs, indexed [product, length, model].

    One arrangement of s skips in Q has the log chance skip[s] + answer[Q - s] - total[Q].
    """
    growth = np.arange(longest)[:, None] * (spread / (1 - spread))
    starts = np.array([m, 1 - m, np.ones_like(m)])
    runs = np.zeros((3, longest + 1, len(m)))
    with np.errstate(divide="ignore"):
        np.cumsum(np.log(starts[:, None, :] + growth), axis=1, out=runs[:, 1:])
    return runs
