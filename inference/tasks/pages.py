"""Answers that share one time: a page of tasks, or all the questions of a task.

A page's tasks lie in different shards, and a revised task comes without the others. So the shards
count what they have of each page, and the fit adds the counts up and remembers them.
"""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows
from crowdsift.inference.columnar.fingerprint import fingerprint, mix
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.events import NEVER
from crowdsift.inference.tasks.versions import Versions

# A revised answer on an older page counts as if the page had only the revised tasks.
_REMEMBERED_PAGES = 250_000
_COUNTS = pl.Schema({"page": pl.UInt64, "window": pl.Int64, "answers": pl.Int64})


def page_numbers(
    task: np.ndarray, worker: np.ndarray, seconds: np.ndarray, page: np.ndarray, long_words: bool
) -> np.ndarray | None:
    """A number for each row, which the rows of one page share. None if each is its own page."""
    if not seconds.any():
        return None
    if long_words:
        page = np.where(page == 0, mix(mix(task + 1) ^ seconds.view(np.uint32)), page)
    if not page.any():
        return None
    paged = np.flatnonzero(page)
    numbers = np.arange(len(page)) + len(paged)
    keys = mix(page[paged] + worker[paged].astype(np.uint64))
    numbers[paged] = np.unique(keys, return_inverse=True)[1]
    return numbers


def count_pages(versions: Versions) -> pl.DataFrame:
    """The answers on each page in each window. A replaced version's pages are listed too."""
    paged, keys = _page_keys(versions.rows)
    if not len(paged):
        return pl.DataFrame(schema=_COUNTS)
    version = versions.rows["task"][paged]
    tables = [
        pl.DataFrame([keys, windows[version], np.full(len(keys), answers)], _COUNTS)
        for windows, answers in ((versions.window, 1), (versions.replaced_in, 0))
    ]
    return pl.concat(tables).filter(pl.col("window") != NEVER).group_by("page", "window").sum()


@stored("PageSizes")
@dataclass(frozen=True)
class PageSizes:
    keys: np.ndarray = field(default_factory=arrays.no_keys)  # of a page and a window, in order
    sizes: np.ndarray = field(default_factory=arrays.no_numbers)

    def shares(self, versions: Versions, windows: np.ndarray) -> np.ndarray:
        """The part of its time that is each encoded row's own, as of its version's window."""
        rows = versions.rows
        long_words = (arrays.run_heads(rows["question"]) > arrays.run_heads(rows["task"])).any()
        page = page_numbers(
            rows["task"], rows["worker"].codes, rows["seconds"], rows["page"], bool(long_words)
        )
        if page is None:
            return arrays.constant(1, len(rows), np.float32)
        size = np.bincount(page).take(page)
        paged, keys = _page_keys(rows)
        place = arrays.find_sorted(self.keys, _dated(keys, windows[rows["task"][paged]]))
        size[paged] = np.append(self.sizes, 1)[place]
        return (1 / size).astype(np.float32)


@stored("PageMemory")
@dataclass
class PageMemory:
    """For each page, in order of key: the most answers that one window has shown, and the last."""

    keys: np.ndarray = field(default_factory=arrays.no_keys)
    sizes: np.ndarray = field(default_factory=arrays.no_numbers)
    windows: np.ndarray = field(default_factory=arrays.no_numbers)

    def sizes_from(self, counts: pl.DataFrame) -> PageSizes:
        if counts.is_empty():
            return PageSizes()
        counts = counts.group_by("page", "window").agg(pl.sum("answers")).sort("page", "window")
        keys, windows, answers = (counts[name].to_numpy() for name in _COUNTS)
        place, heads = arrays.find_sorted(self.keys, keys), arrays.run_heads(keys)
        sizes = np.maximum(answers, np.append(self.sizes, 1)[place])
        arrays.accumulate_in_place(np.maximum, sizes, heads)

        known, new = (arrays.run_tails(heads) & found for found in (place >= 0, place < 0))
        self.sizes[place[known]], self.windows[place[known]] = sizes[known], windows[known]
        before = np.searchsorted(self.keys, keys[new])
        for name, values in (("keys", keys), ("sizes", sizes), ("windows", windows)):
            setattr(self, name, np.insert(getattr(self, name), before, values[new]))
        order = np.argsort(dated := _dated(keys, windows))
        return PageSizes(dated[order], sizes[order].astype(np.int32))

    def forget_oldest(self) -> None:
        kept = np.sort(np.argsort(-self.windows, kind="stable")[:_REMEMBERED_PAGES])
        self.keys, self.sizes, self.windows = self.keys[kept], self.sizes[kept], self.windows[kept]


def _page_keys(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The rows that name a page, and for each a key of that page and its worker."""
    if not rows["page"].any():
        return arrays.no_numbers(), arrays.no_keys()
    paged, worker = np.flatnonzero(rows["page"]), rows["worker"]
    return paged, mix(rows["page"][paged] + fingerprint(worker.names)[worker.codes[paged]])


def _dated(keys: np.ndarray, windows: np.ndarray) -> np.ndarray:
    return mix(keys ^ mix(windows))
