"""The answers to tasks that have not changed for a while, in storage.

Tasks go out in segments, oldest first. An index entry is 40 bits of a name's hash and then the
segment's number, so a new task, which is nearly every task, reads nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import pick
from crowdsift.inference.columnar.fingerprint import fingerprint
from crowdsift.inference.state import archive
from crowdsift.inference.state.archive import KeySet, Pages
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.events import END
from crowdsift.inference.tasks.versions import Versions

_SEGMENT_BITS = np.uint64(2**24 - 1)
# Withdrawals are rare and ids are many, so their index stays in storage, in this many pages.
_ID_PAGES = 64


@stored("ColdAnswers")
@dataclass
class ColdAnswers:
    # For each segment, the last window in which one of its tasks changed; END once it is dropped.
    newest: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    index: KeySet = field(default_factory=lambda: KeySet("index"))
    forgotten: KeySet = field(default_factory=lambda: KeySet("forgotten"))  # tasks' fingerprints

    def add(self, versions: Versions, pages: Pages) -> None:
        order = np.argsort(versions.changed_in, kind="stable")
        segment = np.cumsum(versions.lengths[order] + 1) // archive.SEGMENT_ROWS
        tasks, ids = [], []
        for part in arrays.chunks_of_runs(segment, 1):
            content, number = versions.take(order[part]), len(self.newest)
            archive.write_segment(pages, number, content)
            self.newest = np.append(self.newest, content.changed_in.max())
            tasks.append(_entries(fingerprint(content.task.values()), number))
            ids.append(_entries(content.rows["id"][content.rows["id"] != 0], number))
        self.index.add(np.concatenate(tasks))
        self.index.save(pages)
        entries = np.sort(np.concatenate(ids))
        for part in arrays.chunks_of_runs(_id_page(entries), 1):
            archive.append_keys(pages, f"ids-{_id_page(entries[part.start])}", entries[part])

    def find(self, names: pl.Series, pages: Pages) -> Iterator[Versions]:
        """The last version that was stored of each of these tasks, if any."""
        if not len(self.index):
            return
        task, segment = self._look_up(self.index.keys(pages), fingerprint(names))
        missing = np.ones(len(names), bool)
        for number in np.unique(segment)[::-1].tolist():
            wanted = task[(segment == number) & missing[task]]
            if len(wanted):
                content, asked = archive.read_segment(pages, number), pick(names, wanted)
                held = content.task.values()
                missing[wanted[asked.is_in(held.implode()).to_numpy()]] = False
                yield content.where(held.is_in(asked.implode()).to_numpy())

    def tasks_with_ids(self, ids: np.ndarray, pages: Pages) -> Iterator[pl.Series]:
        """The tasks that had an answer with one of these ids when they were stored."""
        segments = set()
        for page in np.unique(_id_page(ids)).tolist() if len(self.index) else ():
            entries = np.sort(archive.read_keys(pages, f"ids-{page}"), kind="stable")
            segments.update(self._look_up(entries, ids)[1].tolist())
        for number in sorted(segments):
            content = archive.read_segment(pages, number)
            yield content.task.take(content.rows["task"][np.isin(content.rows["id"], ids)]).values()

    def forget(self, horizon: int, pages: Pages) -> None:
        """Drop the segments whose tasks all last changed before this window."""
        for number in np.flatnonzero(self.newest < horizon).tolist():
            self.forgotten.add(fingerprint(archive.read_segment(pages, number).task.names))
            archive.drop_segment(pages, number)
            self.newest[number] = END
        self.forgotten.save(pages)

    def _look_up(self, entries: np.ndarray, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a place in `hashes` and a segment that may hold it."""
        starts = np.searchsorted(entries, hashes & ~_SEGMENT_BITS)
        counts = np.searchsorted(entries, hashes | _SEGMENT_BITS, side="right") - starts
        segment = (entries[arrays.ranges(starts, counts)] & _SEGMENT_BITS).astype(np.int64)
        kept = self.newest[segment] != END
        return np.repeat(np.arange(len(hashes)), counts)[kept], segment[kept]


def _entries(hashes: np.ndarray, segment: int) -> np.ndarray:
    return hashes & ~_SEGMENT_BITS | np.uint64(segment)


def _id_page(hashes: np.ndarray) -> np.ndarray:
    return hashes // np.uint64(2**64 // _ID_PAGES)
