"""Whether a worker is slow where others are slow (Watanabe and Tajima)."""

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.sums import Sums
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.batch import Batch
from crowdsift.inference.tasks.pages import page_numbers
from crowdsift.inference.tasks.vocabulary import NO_CLASS

FEWEST_TIMES = 5
# A time is put on a logistic curve around the worker's usual one. The curve is flat for long
# times, so that neither an idle tab nor one huge image decides. It is 0 at a typical time.
_STEEPNESS, _BEND, _TYPICAL = 1.5, 0.1, 0.12


@stored
@dataclass(frozen=True)
class Moments(Sums):
    """Of a worker's value x and the other workers' y."""

    n: np.ndarray
    x: np.ndarray
    y: np.ndarray
    xx: np.ndarray
    yy: np.ndarray
    xy: np.ndarray

    @property
    def correlation(self) -> np.ndarray:
        """Pearson's r, or NaN if there are too few values or they do not vary."""
        n = self.n
        spread_x, spread_y = n * self.xx - self.x**2, n * self.yy - self.y**2
        varies = (spread_x > 1e-6 * n * (self.xx + 1e-3 * n)) & (
            spread_y > 1e-6 * n * self.yy + 1e-9
        )
        scale = np.sqrt(np.where(varies & (n > FEWEST_TIMES - 0.1), spread_x * spread_y, 0))
        return arrays.ratio(n * self.xy - self.x * self.y, scale).clip(-1, 1)


@stored
@dataclass(frozen=True)
class Pace(Sums):
    timed: np.ndarray
    log_seconds: np.ndarray

    @staticmethod
    def of(batch: Batch) -> "Pace":
        size = len(batch.worker_slots)
        if not batch.seconds.any():
            return Pace(*np.zeros((2, size)))
        weight = batch.page_share * ((batch.seconds > 0) & (batch.label != NO_CLASS))
        logs = np.log((batch.seconds * batch.page_share).clip(1e-9))
        return Pace(*(np.bincount(batch.worker, x, size) for x in (weight, weight * logs)))

    @property
    def usual(self) -> np.ndarray:
        """The mean log time, or NaN."""
        return arrays.ratio(self.log_seconds, self.timed * (self.timed > 1e-6)).astype(np.float32)


@stored
@dataclass(frozen=True)
class TimingStats(Sums):
    pace: Pace
    seconds: Moments  # the paper's score
    slowness: Moments  # the robust one
    # Over the items that two or more others timed: their number, the others' mean slowness, and
    # the mean product of two others' slowness.
    peer_items: np.ndarray
    peer_slowness: np.ndarray
    peer_products: np.ndarray

    @staticmethod
    def zeros(size: int) -> "TimingStats":
        moments = (Moments(*np.zeros((6, size))) for _ in range(2))
        return TimingStats(Pace(*np.zeros((2, size))), *moments, *np.zeros((3, size)))

    @staticmethod
    def of(batch: Batch, usual: np.ndarray) -> "TimingStats":
        """`usual` is each worker's mean log time. A worker without one is not compared yet."""
        size = len(batch.worker_slots)
        if not batch.seconds.any():
            return TimingStats.zeros(size)
        page = page_numbers(
            batch.task, batch.worker, batch.seconds, batch.page, batch.has_long_words
        )
        # A page may span chunks.
        chunk = max(2**16, 16 * size) if page is None else len(batch.item)
        parts = arrays.chunks_of_runs(batch.item, chunk)
        return reduce(add, arrays.each(lambda part: _stats(batch, part, usual, page), parts))

    def peer_covariance(self, usual: float, weight: float) -> np.ndarray:
        """How far the others' times go together on this worker's tasks, leaning on the usual."""
        items = self.peer_items.clip(0)
        products = self.peer_products - self.peer_slowness**2 / items.clip(1)
        return (products + weight * usual) / (items + weight)


def _stats(batch: Batch, part: slice, usual: np.ndarray, page: np.ndarray | None) -> TimingStats:
    item = (batch.item[part] - batch.item[part.start]).astype(np.intp)
    worker, share = batch.worker[part].astype(np.intp), batch.page_share[part].astype(float)
    timed = (batch.seconds[part] > 0) & (batch.label[part] != NO_CLASS)
    seconds = batch.seconds[part] * share

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(worker, values, len(usual))

    def others(values: np.ndarray) -> np.ndarray:
        return np.bincount(item, values).take(item) - values

    def moments(known: np.ndarray, x: np.ndarray, y: np.ndarray) -> Moments:
        if page is not None:
            y = arrays.ratio(np.bincount(page, y * known), np.bincount(page, known), 0).take(page)
        weight = share * known
        wx, wy = weight * x, weight * y
        return Moments(*map(total, (weight, wx, wy, wx * x, wy * y, wx * y)))

    peers = others(timed)
    raw = moments(timed & (peers > 0), seconds, others(seconds * timed) / peers.clip(1))
    logs = np.log(seconds.clip(1e-9).astype(np.float32))
    pace = Pace(total(share * timed), total(share * timed * logs))

    excess = logs - usual.take(worker)
    if not (paced := ~np.isnan(excess)).all():
        timed, excess = timed & paced, np.where(paced, excess, 0)
        peers = others(timed)
    curve = _TYPICAL - _BEND / (_BEND + np.exp((_STEEPNESS * excess).clip(max=30)))
    slowness = (curve * timed).astype(float)
    theirs = others(slowness)
    # A task that few have timed is taken to be of nearly average difficulty.
    robust = moments(timed & (peers > 0), slowness, theirs / (peers + 1))
    paired = share * (timed & (peers > 1))
    products = (theirs**2 - others(slowness**2)) / (peers * (peers - 1)).clip(1)
    sums = (paired, paired * theirs / peers.clip(1), paired * products)
    return TimingStats(pace, raw, robust, *map(total, sums))
