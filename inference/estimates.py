"""A window's estimates of the crowd: W, m, μ, M_A and M_0."""

from dataclasses import dataclass, field

import numpy as np

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.packing import stored
from crowdsift.inference.sheet import Sheet
from crowdsift.inference.vocabulary import SKIP
from crowdsift.inference.weights import Crowd
from crowdsift.inference.words import WordEstimate, estimate_words, honest_word_chances
from crowdsift.inference.workers.verdicts import SPAM_ODDS, Verdicts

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
    honest: np.ndarray | slice  # the ballots in words that skip some questions and answer some
    spam_odds: np.ndarray  # for each of the sheet's workers, as log odds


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

    def read_words(self, sheet: Sheet) -> Words:
        plain = Words(None, slice(None), np.full(len(sheet.workers), SPAM_ODDS))
        if not sheet.has_long_words:
            return plain
        word, firsts = sheet.words
        questions = np.bincount(word)
        skips = np.bincount(word, sheet.column == SKIP).astype(np.int64)
        shapes, counts = np.unique(questions * _BASE + skips, return_counts=True)
        weight = _lean(self.counts.sum(), counts.sum())
        kept = self.counts * weight > 1e-3
        self.shapes, places = np.unique(np.append(self.shapes[kept], shapes), return_inverse=True)
        self.counts = np.bincount(places, np.append(self.counts[kept] * weight, counts))
        estimate = estimate_words(self.shapes // _BASE, self.shapes % _BASE, self.counts)
        if estimate is None:
            return plain

        # Answering spammers hide among the workers who never skip. One word's worth is counted.
        worker, size = sheet.worker[firsts], len(sheet.workers)
        honest_share = max(1 - estimate.answering_share - estimate.skipping_share, 1e-3)
        full = honest_word_chances(estimate, questions)[0] * honest_share
        full = arrays.ratio(np.bincount(worker, full, size), np.bincount(worker, minlength=size), 1)
        odds = np.log((estimate.answering_share + 1e-3) / full.clip(1e-4))
        odds[np.bincount(worker, skips, size) > 0] = SPAM_ODDS - 2
        partial = (skips > 0) & (skips < questions)
        return Words(estimate, np.flatnonzero(partial[word[sheet.answered]]), odds)

    def crowd(self, sheet: Sheet, words: Words, verdicts: Verdicts) -> tuple[Crowd, str]:
        """The estimates, and their basis."""
        tasks = max(len(sheet.tasks), 1)
        worker = sheet.worker[sheet.words[1]] if sheet.has_long_words else sheet.worker
        size = len(worker) / tasks
        mu, source = self._accuracy(sheet, words.honest)
        if (estimate := words.estimate) is not None:
            spammers = size * estimate.answering_share, size * estimate.skipping_share
            return Crowd(size, estimate.m, mu, *spammers), f"words, {source}"

        rows = len(sheet.item)
        self.skipped = _topped_up(self.skipped, rows - len(sheet.ballots.item), rows)
        per_worker = np.bincount(worker, minlength=len(verdicts.skipping))
        # A worker of whom little is known has the prior's probability, which is no finding.
        answering, skipping = (
            float((per_worker * chance)[chance > 0.5].sum()) / tasks
            for chance in (verdicts.uninformative, verdicts.skipping)
        )
        m = self.skipped[0] / max(self.skipped[1], 1)
        return Crowd(size, m, mu, answering, skipping), f"workers, {source}"

    def _accuracy(self, sheet: Sheet, honest: np.ndarray | slice) -> tuple[float, str]:
        ballots, candidates = sheet.ballots, sheet.candidates
        hits = trials = 0.0
        if sheet.is_gold.any():
            gold = ballots.gold.take(ballots.item[honest])
            hits, trials = (ballots.column[honest] == gold).sum(), (gold != SKIP).sum()
        self.by_gold = _topped_up(self.by_gold, hits, trials)
        if self.by_gold[1] >= _MIN_GOLD:
            return (self.by_gold[0] + 0.5) / (self.by_gold[1] + 1), "gold"

        votes = counted = candidates.votes
        if not isinstance(honest, slice):
            counted = np.bincount(candidates.cell[honest], minlength=votes.size + 1)
            counted = counted[:-1].reshape(votes.shape)
        hits = trials = 0.0
        for part in arrays.chunks(len(votes)):
            compared = counted[part] * (ballots.per_item[part] > 1)[:, None]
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
