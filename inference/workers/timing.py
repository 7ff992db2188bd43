"""Whether a worker is slow where others are slow (Watanabe and Tajima)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows
from crowdsift.inference.columnar.sums import Sums
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.batch import Batch
from crowdsift.inference.tasks.pages import page_numbers
from crowdsift.inference.tasks.vocabulary import NO_CLASS

FEWEST_TIMES = 5
# A time is put on a logistic curve around the worker's usual one. The curve is flat for long
# times, so that neither an idle tab nor one huge image decides.
_STEEPNESS, _BEND = 1.5, 0.1
_LEAST_TRUST = 0.25  # the times of a worker without skill may still be diligent
_LEAST_SPREAD = 0.002  # on that curve; less than this is a constant time


@stored("Moments")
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
        varies = (spread_x > 1e-6 * n * self.xx + 1e-9) & (spread_y > 1e-6 * n * self.yy + 1e-9)
        scale = np.sqrt(np.where(varies & (n > FEWEST_TIMES - 0.1), spread_x * spread_y, 0))
        return arrays.ratio(n * self.xy - self.x * self.y, scale).clip(-1, 1)


def fit_paces(batch: Batch) -> np.ndarray:
    """[worker, 3]: the mean log time, then the mean and 1 / the spread of times on the curve.

    It is NaN for a worker with no time.
    """
    size = len(batch.worker_slots)
    if not batch.seconds.any():
        return np.full((size, 3), np.nan, np.float32)

    def means(terms: Callable[[np.ndarray, np.ndarray], list[np.ndarray]]) -> np.ndarray:
        """Each worker's, of terms that are made from the rows' workers and log times."""

        def add_up(part: slice) -> np.ndarray:
            worker, share = batch.worker[part].astype(np.intp), batch.page_share[part]
            weight = share * ((batch.seconds[part] > 0) & (batch.label[part] != NO_CLASS))
            logs = np.log((batch.seconds[part] * share).clip(1e-9))
            return np.array(
                [np.bincount(worker, weight * x, size) for x in (1, *terms(worker, logs))]
            )

        sums = reduce(
            add, arrays.each(add_up, arrays.chunks(len(batch.item), max(2**17, 4 * size)))
        )
        return arrays.ratio(sums[1:], sums[0])

    def powers(worker: np.ndarray, logs: np.ndarray) -> list[np.ndarray]:
        curved = _curve(logs - np.nan_to_num(usual.take(worker))).astype(float)
        return [curved, curved**2]

    usual = means(lambda _, logs: [logs])[0].astype(np.float32)
    centre, square = means(powers)
    spread = np.sqrt((square - centre**2).clip(0))
    scale = arrays.ratio(spread > _LEAST_SPREAD, spread, 0)
    return np.column_stack([usual, centre, scale]).astype(np.float32)


def _curve(excess: np.ndarray) -> np.ndarray:
    return -_BEND / (_BEND + np.exp((_STEEPNESS * excess).clip(max=30)))


@stored("TimingStats")
@dataclass(frozen=True)
class TimingStats(Sums):
    seconds: Moments  # the paper's score
    slowness: Moments  # the robust one
    # Over the items that two or more others timed: their number, the others' mean slowness, and
    # the mean product of two others' slowness.
    peer_items: np.ndarray
    peer_slowness: np.ndarray
    peer_products: np.ndarray

    @staticmethod
    def zeros(size: int) -> "TimingStats":
        seconds, slowness = (Moments(*np.zeros((6, size))) for _ in range(2))
        return TimingStats(seconds, slowness, *np.zeros((3, size)))

    @staticmethod
    def of(batch: Batch, paces: np.ndarray, skill: np.ndarray) -> tuple["TimingStats", Rows | None]:
        """`paces` are from `fit_paces`. A worker without one has no robust score yet.

        `skill` is each answer's. A task's difficulty is mostly read from skilled workers' times.
        Other shards may hold part of a named page, so its sums come apart, for `add_pages`.
        """
        size = len(batch.worker_slots)
        if not batch.seconds.any():
            return TimingStats.zeros(size), None
        page = page_numbers(
            batch.task, batch.worker, batch.seconds, batch.page, batch.has_long_words
        )
        trust = np.zeros(len(batch.item), np.float32)
        trust[batch.answered] = _LEAST_TRUST + skill
        # A page may span chunks.
        chunk = max(2**17, 16 * size) if page is None else len(batch.item)
        parts = arrays.chunks_of_runs(batch.item, chunk)
        stats, pages = zip(
            *arrays.each(lambda part: _stats(batch, part, paces, trust, page), parts), strict=True
        )
        return reduce(add, stats), pages[0]

    def add_pages(self, pages: Rows) -> None:
        """A page is one observation, whose y is its answers' mean. Only yy needs that mean."""
        page, firsts = arrays.group_numbers(pages["worker"], arrays.distinct(pages["page"])[1])
        for column, moments in enumerate((self.seconds, self.slowness)):
            weight, total = (np.bincount(page, pages[x][:, column]) for x in ("weight", "total"))
            squares = np.sign(weight) * arrays.ratio(total**2, np.abs(weight), 0)
            moments.yy[:] += np.bincount(pages["worker"][firsts], squares, len(moments.yy))

    def peer_covariance(self, usual: float, weight: float) -> np.ndarray:
        """How far the others' times go together on this worker's tasks, leaning on the usual."""
        items = self.peer_items.clip(0)
        products = self.peer_products - self.peer_slowness**2 / items.clip(1)
        return (products + weight * usual) / (items + weight)


def _stats(
    batch: Batch, part: slice, paces: np.ndarray, trust: np.ndarray, page: np.ndarray | None
) -> tuple[TimingStats, Rows | None]:
    item = (batch.item[part] - batch.item[part.start]).astype(np.intp)
    worker, share = batch.worker[part].astype(np.intp), batch.page_share[part].astype(float)
    timed = (batch.seconds[part] > 0) & (batch.label[part] != NO_CLASS)
    seconds = batch.seconds[part] * share
    by_page: list[tuple[np.ndarray, np.ndarray]] = []

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(worker, values, len(paces))

    def others(values: np.ndarray) -> np.ndarray:
        return np.bincount(item, values).take(item) - values

    def moments(known: np.ndarray, x: np.ndarray, y: np.ndarray) -> Moments:
        weight = share * known
        wx, wy = weight * x, weight * y
        if page is not None:
            page_weight, page_total = np.bincount(page, weight), np.bincount(page, wy)
            by_page.append((page_weight, page_total))
            mean = arrays.ratio(page_total, page_weight, 0).take(page) * (batch.page == 0)
            return Moments(*map(total, (weight, wx, wy, wx * x, wy * mean, wx * y)))
        return Moments(*map(total, (weight, wx, wy, wx * x, wy * y, wx * y)))

    peers = others(timed)
    raw = moments(timed & (peers > 0), seconds, others(seconds * timed) / peers.clip(1))
    usual, centre, scale = paces.take(worker, axis=0).T
    slowness = (_curve(np.log(seconds.clip(1e-9), dtype=np.float32) - usual) - centre) * scale
    timed = timed & ~np.isnan(slowness)
    slowness, weight = np.where(timed, slowness.clip(-3, 3), 0), trust[part] * timed.astype(float)
    peers, theirs = others(weight), others(weight * slowness)
    # A task that few have timed is taken to be of nearly average difficulty.
    robust = moments(timed & (peers > 1e-6), slowness, theirs / (peers + 1))
    pairs = peers**2 - others(weight**2)
    paired = share * (timed & (pairs > 1e-6))
    products = (theirs**2 - others((weight * slowness) ** 2)) / pairs.clip(1e-6)
    sums = (paired, paired * theirs / peers.clip(1e-6), paired * products)
    stats = TimingStats(raw, robust, *map(total, sums))
    if page is None or not batch.page.any():
        return stats, None
    named = np.flatnonzero(batch.page)
    named = named[np.unique(page[named], return_index=True)[1]]
    weights, totals = (
        np.column_stack(columns)[page[named]] for columns in zip(*by_page, strict=True)
    )
    pages = {"worker": worker[named], "page": batch.page[named], "weight": weights, "total": totals}
    return stats, Rows(pages)
