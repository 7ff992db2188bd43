"""What was said of tasks that have not changed for a while, in storage.

It needs no index. A revised task comes with the window in which it last changed, and each segment
covers a short run of windows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.state import archive
from crowdsift.inference.state.archive import Pages
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.events import END, NEVER
from crowdsift.inference.tasks.revisions import made_final

_SEGMENTS_AT_ONCE = 8


def _no_spans() -> np.ndarray:
    return np.zeros((0, 2), np.int64)


@stored("ColdRevisions")
@dataclass
class ColdRevisions:
    """Segments are tables of `Revisions`, and never change."""

    # For each segment, the first and last window in which its tasks changed, and in which its
    # waiting ones were decided. A span from END to NEVER is empty.
    changed: np.ndarray = field(default_factory=_no_spans)
    waiting: np.ndarray = field(default_factory=_no_spans)
    # By segment, the waiting rows that have gone back to memory.
    recalled: dict[str, np.ndarray] = field(default_factory=dict)
    # Every task decided in or before this window has been made final.
    final_through: int = NEVER

    def add(self, table: pl.DataFrame, pages: Pages) -> None:
        for rows in table.sort("changed_in").iter_slices(archive.SEGMENT_ROWS):
            archive.write_segment(pages, len(self.changed), rows)
            self.changed = np.vstack([self.changed, _span(rows["changed_in"])])
            decided = rows["decided_in"].filter(~rows["final"])
            self.waiting = np.vstack([self.waiting, _span(decided)])

    def recall(
        self, tasks: pl.DataFrame, pages: Pages, only_waiting: bool = False
    ) -> Iterator[pl.DataFrame]:
        """The last rows of these pairs of `task` and `changed_in`, which go back to memory."""
        windows = np.sort(tasks["changed_in"].to_numpy())
        first, last = self.changed.T
        covers = np.less(np.searchsorted(windows, first), np.searchsorted(windows, last, "right"))
        if only_waiting:
            covers &= self.waiting[:, 1] > self.final_through
        for number in np.flatnonzero(covers)[::-1].tolist():
            rows = self._read(number, pages).join(tasks, on=["task", "changed_in"], how="semi")
            ended = ~pl.col("final") & (pl.col("decided_in") <= self.final_through)
            rows = rows.with_columns(pl.col("final") | ended, pl.col("revision") + ended)
            if len(waiting := rows.filter(~pl.col("final"))):
                earlier = self.recalled.get(str(number), np.zeros(0, np.uint32))
                self.recalled[str(number)] = np.append(earlier, waiting["row"])
            yield waiting if only_waiting else rows
            tasks = tasks.join(rows, on="task", how="anti")
            if tasks.is_empty():
                return

    def finalise(
        self, through: int, silence: int, pages: Pages
    ) -> Iterator[tuple[int, list[pl.DataFrame]]]:
        """Like `Revisions.finalise`, a few segments at a time, with how far it has got."""
        while self.final_through < through:
            first, last = self.waiting.T
            due = np.flatnonzero((first <= through) & (last > self.final_through))
            ends = np.sort(last[due])[_SEGMENTS_AT_ONCE:]
            bound = min(int(ends[0]), through) if len(ends) else through
            is_due = pl.col("decided_in").is_between(self.final_through, bound, closed="right")
            parts = []
            for number in due[first[due] <= bound].tolist():
                rows = self._read(number, pages).filter(is_due & ~pl.col("final"))
                parts.append(made_final(rows.rename({"decided_in": "window"}), silence))
                if last[number] <= bound:
                    self.recalled.pop(str(number), None)
            self.final_through = bound
            yield bound, parts

    def forget(self, horizon: int, pages: Pages) -> None:
        """Drop the segments whose tasks are all final, and last changed before this window."""
        first, last = self.changed.T
        is_over = (first <= last) & (last < horizon) & (self.waiting[:, 1] <= self.final_through)
        for number in np.flatnonzero(is_over).tolist():
            archive.drop_segment(pages, number)
            self.changed[number] = END, NEVER

    def _read(self, number: int, pages: Pages) -> pl.DataFrame:
        rows = archive.read_segment(pages, number).with_row_index("row")
        if str(number) not in self.recalled:
            return rows
        gone = np.sort(self.recalled[str(number)])
        return rows.filter(arrays.find_sorted(gone, np.arange(len(rows))) < 0)


def _span(windows: pl.Series) -> tuple[int, int]:
    values = windows.to_numpy()
    return int(values.min(initial=END)), int(values.max(initial=NEVER))
