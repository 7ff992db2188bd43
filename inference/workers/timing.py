"""Whether a worker is slow where others are slow (Watanabe and Tajima)."""

import numpy as np

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows
from crowdsift.inference.columnar.fingerprint import mix
from crowdsift.inference.sheet import Sheet
from crowdsift.inference.vocabulary import SKIP
from crowdsift.inference.workers.records import Sums, Terms, Visit

MIN_TIMED = 5
# A time is put on a logistic curve around the worker's usual one. The curve is flat for long
# times, so that neither an idle tab nor one huge image decides.
_STEEPNESS, _BEND = 1.5, 0.1
_CLIP = 3.0
_MIN_SPREAD = 0.002  # on that curve; less than this is a constant time


def _moments(prefix: str, weight: np.ndarray, x: np.ndarray, y: np.ndarray) -> Terms:
    wx, wy = weight * x, weight * y
    terms = {"n": weight, "x": wx, "y": wy, "xx": wx * x, "yy": wy * y, "xy": wx * y}
    return {f"{prefix}_{name}": values for name, values in terms.items()}


def _pace(rows: Rows) -> Terms:
    return {"pace_n": rows["share"], "pace_log": rows["share"] * rows["log_seconds"]}


def _spread(rows: Rows) -> Terms:
    weighted = rows["share"] * rows["bent"].astype(float)
    return {"bent_x": weighted, "bent_xx": weighted * rows["bent"]}


def _raw(rows: Rows) -> Terms:
    weight = (rows["share"] * (rows["others_seconds"] > 0)).astype(float)
    return _moments("raw", weight, np.exp(rows["log_seconds"]), rows["others_seconds"])


def _robust(rows: Rows) -> Terms:
    weight = rows["share"] * (rows["others_seconds"] > 0)
    return _moments("robust", weight, rows["slowness"], rows["difficulty"])


PACE = Sums(_pace, fades=True, weight="share")
SPREAD = Sums(_spread, fades=True, weight="share")
RAW = Sums(_raw, fades=False, weight="share")
ROBUST = Sums(_robust, fades=True, weight="share")
FAMILIES = [PACE, SPREAD, RAW, ROBUST]


def observe(sheet: Sheet, visit: Visit) -> None:
    """Add the window's times to its workers' records."""
    timed = (sheet.seconds > 0) & (sheet.column != SKIP)
    if not timed.any():
        nothing = arrays.constant(0, len(timed), np.float32)
        names = ("share", "log_seconds", "bent", "others_seconds", "slowness", "difficulty")
        visit.note(**dict.fromkeys(names, nothing))
        return
    page, share = _pages(sheet, visit.old_share)
    length, worker = len(timed), sheet.worker
    seconds = sheet.seconds if page is None else sheet.seconds * share
    weight = timed.astype(np.float32) if not timed.all() else arrays.constant(1, length, np.float32)
    share = weight if page is None else share * weight
    logs = arrays.fill(length, lambda part: np.log(seconds[part].clip(1e-9)), sheet.chunks)
    visit.add(PACE, share=share, log_seconds=logs)
    others = _others_mean(sheet, seconds, weight, 0)
    others = _page_mean(others, page, others > 0)
    visit.add(RAW, share=share, log_seconds=logs, others_seconds=others)

    count = visit.latest("pace_n")
    usual = arrays.ratio(visit.latest("pace_log"), count, 0).astype(np.float32)

    def bend(part: slice) -> np.ndarray:
        excess = _STEEPNESS * (logs[part] - usual.take(worker[part]))
        return -_BEND / (_BEND + np.exp(excess.clip(max=30)))

    bent = arrays.fill(length, bend, sheet.chunks)
    visit.add(SPREAD, share=share, bent=bent)
    mean = arrays.ratio(visit.latest("bent_x"), count, 0)
    spread = np.sqrt((arrays.ratio(visit.latest("bent_xx"), count, 0) - mean**2).clip(0))
    mean, scale = np.array([mean, arrays.ratio(spread > _MIN_SPREAD, spread, 0)], np.float32)

    def standardise(part: slice) -> np.ndarray:
        return ((bent[part] - mean.take(worker[part])) * scale.take(worker[part])).clip(
            -_CLIP, _CLIP
        )

    slowness = arrays.fill(length, standardise, sheet.chunks)
    # A task that few have timed is taken to be of nearly average difficulty.
    difficulty = _page_mean(_others_mean(sheet, slowness, share, 1), page, others > 0)
    visit.add(ROBUST, share=share, others_seconds=others, slowness=slowness, difficulty=difficulty)


def correlation(visit: Visit, prefix: str) -> tuple[np.ndarray, np.ndarray]:
    """Pearson's r from the `raw` or `robust` sums, or NaN, and its number of observations."""
    n, x, y, xx, yy, xy = (visit[f"{prefix}_{name}"] for name in ("n", "x", "y", "xx", "yy", "xy"))
    spread_x, spread_y = n * xx - x * x, n * yy - y * y
    varies = (spread_x > 1e-6 * n * xx + 1e-9) & (spread_y > 1e-6 * n * yy + 1e-9)
    usable = varies & (n > MIN_TIMED - 0.1)
    scale = np.sqrt(np.where(usable, spread_x * spread_y, 0))
    return arrays.ratio(n * xy - x * y, scale).clip(-1, 1), n


def _pages(sheet: Sheet, old_share: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
    """Each row's page, and its share of that page's time.

    One time given for every question of a word is a page too.
    """
    key = sheet.page
    if sheet.has_long_words:
        word = mix(sheet.task) ^ sheet.seconds.view(np.uint32)
        key = np.where(key == 0, mix(word + 1), key)
    paged = np.flatnonzero(key) if not arrays.is_constant(key) or key[0] else np.zeros(0, int)
    if not len(paged):
        return None, np.ones(1, np.float32)
    keys = mix(key[paged] + sheet.worker[paged].astype(np.uint64))
    page = np.arange(len(key)) + len(paged)
    page[paged] = np.unique(keys, return_inverse=True)[1]
    return page, np.minimum(1 / np.bincount(page).take(page), old_share).astype(np.float32)


def _others_mean(sheet: Sheet, values: np.ndarray, weights: np.ndarray, prior: float) -> np.ndarray:
    """For each row, the weighted mean of its item's other rows, with `prior` weight on zero."""

    def means(part: slice) -> np.ndarray:
        item = (sheet.item[part] - sheet.item[part.start]).astype(np.intp)
        weight = weights[part].astype(float)
        weighted = values[part] * weight
        rest = (np.bincount(item, weight) + prior).take(item) - weight
        return (np.bincount(item, weighted).take(item) - weighted) / np.maximum(rest, 1e-9)

    return arrays.fill(len(values), means, sheet.chunks)


def _page_mean(values: np.ndarray, page: np.ndarray | None, known: np.ndarray) -> np.ndarray:
    if page is None:
        return values
    means = arrays.ratio(np.bincount(page, values * known), np.bincount(page, known), 0)
    return means.astype(np.float32).take(page)
