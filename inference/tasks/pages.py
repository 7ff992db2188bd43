"""Answers that share one time: a page of tasks, or all the questions of a task."""

import numpy as np

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows
from crowdsift.inference.columnar.fingerprint import mix


def page_numbers(
    task: np.ndarray, worker: np.ndarray, seconds: np.ndarray, page: np.ndarray, long_words: bool
) -> np.ndarray | None:
    """A number for each row, which the rows of one page share. None if each is its own page."""
    if not seconds.any():
        return None
    if long_words:
        page = np.where(page == 0, mix((mix(task) ^ seconds.view(np.uint32)) + 1), page)
    if not page.any():
        return None
    paged = np.flatnonzero(page)
    numbers = np.arange(len(page)) + len(paged)
    keys = mix(page[paged] + worker[paged].astype(np.uint64))
    numbers[paged] = np.unique(keys, return_inverse=True)[1]
    return numbers


def page_shares(rows: Rows, earlier: Rows) -> np.ndarray:
    """The part of its time that is each encoded row's own.

    A revised task comes without the rest of its page, so a row keeps its `earlier` share.
    """
    long_words = bool((arrays.run_heads(rows["question"]) > arrays.run_heads(rows["task"])).any())
    page = page_numbers(rows["task"], rows["worker"], rows["seconds"], rows["page"], long_words)
    if page is None:
        return arrays.constant(1, len(rows), np.float32)
    share = (1 / np.bincount(page)).astype(np.float32).take(page)
    if len(earlier):
        keys = (np.append(earlier[name], rows[name]) for name in ("task", "question", "worker"))
        answer, firsts = arrays.group_numbers(*keys)
        share = np.minimum(
            share, np.append(earlier["page_share"], share)[firsts[answer[-len(rows) :]]]
        )
    return share
