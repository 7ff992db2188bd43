"""Each window's estimates of the crowd: W, m, μ, M_A and M_0."""

from dataclasses import astuple, dataclass, field

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows, pick
from crowdsift.inference.paper.sums import AnswerSums, Tallies
from crowdsift.inference.paper.weights import Crowd
from crowdsift.inference.paper.words import estimate_words
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.gold import is_alike

# A window with fewer observations than this is topped up from the windows before it.
_ENOUGH = 2000
_MIN_GOLD = 10
# The pattern of skips is read again after so many new words. Until then it stands.
_WORDS_A_READING = 100
_RADIX = 2**20
_BASIS_NAMES = pl.Series(
    [f"{a}, {b}" for a in ("workers", "words") for b in ("gold", "majority", "prior")]
)


@stored("Rate")
@dataclass
class Rate:
    """Hits and trials of the latest windows."""

    recent: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))

    def pooled(self, counts: np.ndarray) -> np.ndarray:
        """For each of the next windows, its hits and trials with enough of the earlier ones."""
        series = np.vstack([self.recent, counts])
        hits, trials = np.vstack([np.zeros(2), series]).cumsum(axis=0).T
        own = slice(len(self.recent) + 1, None)
        start = (trials[own] - np.maximum(counts[:, 1], _ENOUGH)).clip(0)
        self.recent = series[(trials[1:] > trials[-1] - _ENOUGH) & (series[:, 1] > 0)]
        return np.array([hits[own] - np.interp(start, trials, hits), trials[own] - start])


@stored("SkipPattern")
@dataclass
class SkipPattern:
    # A histogram of words, keyed by questions * _RADIX + skips, and the words since it was read.
    shapes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0))
    unread: list[np.ndarray] = field(default_factory=list)  # [2, shape]: keys, then counts
    words: float = 0.0
    reading: np.ndarray = field(default_factory=lambda: np.full(3, np.nan))

    def read(self, windows: np.ndarray, words: np.ndarray, shapes: Rows) -> np.ndarray:
        """[window, 3]: m and both shares of spammers, or NaN where skips cannot show them."""
        readings = np.full((len(windows), 3), np.nan)
        if not len(shapes):
            return readings
        rows, place = np.unique(np.searchsorted(windows, shapes["window"]), return_inverse=True)
        short = words[rows] - np.bincount(place, shapes["count"])
        keys = np.append(shapes["questions"] * _RADIX + shapes["skips"], np.full(len(rows), _RADIX))
        order = np.argsort(place := np.append(place, np.arange(len(rows))), kind="stable")
        entries, place = np.array([keys, np.append(shapes["count"], short)])[:, order], place[order]

        marks = np.append(self.words, self.words + np.cumsum(words[rows]))
        self.words, done = float(marks[-1]), 0
        readings[rows] = self.reading
        for due in np.flatnonzero(np.diff(marks // _WORDS_A_READING)).tolist():
            end = int(np.searchsorted(place, due, side="right"))
            self._take_in(np.hstack([*self.unread, entries[:, done:end]]))
            readings[rows[due:]], self.unread, done = self.reading, [], end
        self.unread = [np.hstack([*self.unread, entries[:, done:]])]
        return readings

    def _take_in(self, entries: np.ndarray) -> None:
        weight = min(max(_ENOUGH - entries[1].sum(), 0) / max(self.counts.sum(), 1), 1)
        kept, new = self.counts * weight > 1e-3, entries[:, entries[1] > 0]
        shapes, places = np.unique(new[0].astype(np.int64), return_inverse=True)
        counts = np.append(self.counts[kept] * weight, np.bincount(places, new[1]))
        self.shapes, places = np.unique(np.append(self.shapes[kept], shapes), return_inverse=True)
        self.counts = np.bincount(places, counts)
        estimate = estimate_words(self.shapes // _RADIX, self.shapes % _RADIX, self.counts)
        self.reading = np.array(astuple(estimate)[:3]) if estimate else np.full(3, np.nan)


@stored("Estimator")
@dataclass
class Estimator:
    pattern: SkipPattern = field(default_factory=SkipPattern)
    skipped: Rate = field(default_factory=Rate)
    by_gold: Rate = field(default_factory=Rate)
    by_majority: Rate = field(default_factory=Rate)

    def crowds(self, sums: AnswerSums, workers: np.ndarray) -> tuple[Crowd, pl.Series]:
        """Each window's estimates, and their basis. `workers` is from `WorkerSums.at`."""
        tallies = sums.tallies
        m, answering, skipping = self.pattern.read(sums.windows, tallies.words, sums.shapes).T
        by_words, size = ~np.isnan(m), tallies.words / tallies.tasks
        mu, source = self._accuracy(tallies, by_words)
        skips, rows = self.skipped.pooled(tallies.skipped)
        crowd = Crowd(
            size,
            np.where(by_words, m, skips / rows.clip(1)),
            mu,
            np.where(by_words, size * answering, workers[:, 2] / tallies.tasks),
            np.where(by_words, size * skipping, workers[:, 3] / tallies.tasks),
        )
        return crowd, pick(_BASIS_NAMES, 3 * by_words + source)

    def _accuracy(self, tallies: Tallies, by_words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def honest(counts: np.ndarray) -> np.ndarray:
            return np.where(by_words[:, None], counts[:, 2:], counts[:, :2])

        stands_for_the_rest = is_alike(tallies.agreement)[:, None]
        right, gold = self.by_gold.pooled(honest(tallies.by_gold) * stands_for_the_rest)
        agreeing, compared = self.by_majority.pooled(honest(tallies.by_majority))
        from_gold = (gold >= _MIN_GOLD) | ((gold > 0) & (compared == 0))
        mu = np.where(from_gold, (right + 0.5) / (gold + 1), (agreeing + 0.75) / (compared + 1))
        return arrays.rounded(mu, 8), np.select([from_gold, compared > 0], [0, 1], 2)
