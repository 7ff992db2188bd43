"""A window's estimates of the crowd: W, m, μ, M_A and M_0."""

from dataclasses import dataclass, field

import numpy as np

from crowdsift.inference.columnar import arrays
from crowdsift.inference.models.interface import Candidates
from crowdsift.inference.paper.weights import Crowd
from crowdsift.inference.paper.words import WordEstimate, estimate_words
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.batch import Batch
from crowdsift.inference.tasks.gold import is_as_hard_as_the_rest
from crowdsift.inference.tasks.vocabulary import NO_CLASS

# A window with fewer observations than this is topped up from earlier windows.
_ENOUGH = 2000
_MIN_GOLD = 10
_BASE = 2**20


def _lean(earlier: float, now: float) -> float:
    """The weight of earlier observations beside this window's."""
    return min(1.0, max(_ENOUGH - now, 0) / earlier) if earlier > 0 else 0.0


@dataclass(frozen=True)
class Words:
    """What the pattern of skips shows. Without an estimate, every word is taken as honest."""

    estimate: WordEstimate | None
    honest: np.ndarray | slice  # the answers in words that skip some questions and answer some


@stored
@dataclass
class Estimator:
    # A histogram of words, keyed by questions * _BASE + skips.
    shapes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0))
    # Each is a number of hits, then of trials.
    skipped: np.ndarray = field(default_factory=lambda: np.zeros(2))
    by_gold: np.ndarray = field(default_factory=lambda: np.zeros(2))
    by_majority: np.ndarray = field(default_factory=lambda: np.zeros(2))

    def _read_words(self, batch: Batch) -> Words:
        plain = Words(None, slice(None))
        if not batch.has_long_words:
            return plain
        word = batch.words[0]
        questions = np.bincount(word)
        skips = np.bincount(word, batch.label == NO_CLASS).astype(np.int64)
        shapes, counts = np.unique(questions * _BASE + skips, return_counts=True)
        weight = _lean(self.counts.sum(), counts.sum())
        kept = self.counts * weight > 1e-3
        self.shapes, places = np.unique(np.append(self.shapes[kept], shapes), return_inverse=True)
        self.counts = np.bincount(places, np.append(self.counts[kept] * weight, counts))
        estimate = estimate_words(self.shapes // _BASE, self.shapes % _BASE, self.counts)
        if estimate is None:
            return plain
        partial = (skips > 0) & (skips < questions)
        return Words(estimate, np.flatnonzero(partial[word[batch.answered]]))

    def crowd(
        self, batch: Batch, candidates: Candidates, uninformative: np.ndarray, skipping: np.ndarray
    ) -> tuple[Crowd, str]:
        """The estimates, and their basis.

        The last two arguments are each worker's probabilities of being a spammer of either kind.
        """
        words = self._read_words(batch)
        tasks = max(len(batch.tasks), 1)
        worker = batch.worker[batch.words[1]] if batch.has_long_words else batch.worker
        size = len(worker) / tasks
        mu, source = self._accuracy(batch, candidates, words.honest)
        if (estimate := words.estimate) is not None:
            spammers = size * estimate.answering_share, size * estimate.skipping_share
            return Crowd(size, estimate.m, mu, *spammers), f"words, {source}"

        rows = len(batch.item)
        self.skipped = _topped_up(self.skipped, rows - len(batch.answers), rows)
        per_worker = np.bincount(worker, minlength=len(skipping))
        # A worker of whom little is known has the prior's probability, which is no finding.
        answering, silent = (
            float((per_worker * chance)[chance > 0.5].sum()) / tasks
            for chance in (uninformative, skipping)
        )
        m = self.skipped[0] / max(self.skipped[1], 1)
        return Crowd(size, m, mu, answering, silent), f"workers, {source}"

    def _accuracy(
        self, batch: Batch, candidates: Candidates, honest: np.ndarray | slice
    ) -> tuple[float, str]:
        answers = batch.answers
        hits = trials = 0.0
        if batch.is_gold.any() and is_as_hard_as_the_rest(answers, candidates):
            gold = answers.gold.take(answers.item[honest])
            hits, trials = (answers.label[honest] == gold).sum(), (gold != NO_CLASS).sum()
        self.by_gold = _topped_up(self.by_gold, hits, trials)
        if self.by_gold[1] >= _MIN_GOLD:
            return (self.by_gold[0] + 0.5) / (self.by_gold[1] + 1), "gold"

        votes = counted = candidates.votes
        if not isinstance(honest, slice):
            counted = np.bincount(candidates.cell[honest], minlength=votes.size + 1)
            counted = counted[:-1].reshape(votes.shape)
        hits = trials = 0.0
        for part in arrays.chunks(len(votes)):
            compared = counted[part] * (answers.per_item[part] > 1)[:, None]
            hits += float((compared * _agrees_with_the_rest(votes[part])).sum())
            trials += float(compared.sum())
        self.by_majority = _topped_up(self.by_majority, hits, trials)
        if not self.by_majority[1] and self.by_gold[1]:
            return (self.by_gold[0] + 0.5) / (self.by_gold[1] + 1), "gold"
        source = "majority" if self.by_majority[1] else "prior"
        return (self.by_majority[0] + 0.75) / (self.by_majority[1] + 1), source


def _topped_up(earlier: np.ndarray, hits: float, trials: float) -> np.ndarray:
    return earlier * _lean(earlier[1], trials) + np.array([hits, trials])


def _agrees_with_the_rest(votes: np.ndarray) -> np.ndarray:
    """[item, cell]: the chance that such a vote matches the majority of the other votes."""
    top = arrays.row_max(votes)[:, None]
    leads = (votes == top).astype(np.float32)
    alone = arrays.row_sum(leads) == 1
    rivals = arrays.row_sum((votes == top - 1).astype(np.float32))
    return leads * (alone / (1 + rivals))[:, None]
