"""From the events of a run of windows to each task's version in each window that touched it."""

from dataclasses import dataclass

import numpy as np

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows, Text
from crowdsift.inference.tasks.events import END, NEVER
from crowdsift.inference.tasks.latest import CONTENT, content_hashes, latest
from crowdsift.inference.tasks.versions import Versions

# Beside an answer's content, what decides between it and later events.
KEPT = ("id", "deleted", "time", "stamped", "position")
_NOT_WITHDRAWN = END + 1


@dataclass(frozen=True)
class EventRun:
    events: Rows  # without the withdrawals by id
    withdrawn_ids: np.ndarray
    rows: Rows  # the tasks' kept rows, then the events
    # For each row.
    first_version: np.ndarray
    withdrawn_in: np.ndarray | None
    # For each version.
    task: Text
    changed_in: np.ndarray
    window: np.ndarray

    @staticmethod
    def of(
        events: Rows, bases: Versions | None, withdrawals: Rows, withdrawn: np.ndarray
    ) -> "EventRun":
        """`withdrawn` are the sorted ids from before; `bases` share the events' task names."""
        names = events["task"].names
        rows = events.select(*CONTENT, *KEPT, "window").replace(task=events["task"].codes)
        tasks, windows = [rows["task"]], [rows["window"]]
        if bases is not None:
            kept = bases.rows.replace(
                task=bases.task.codes.take(bases.rows["task"]),
                window=arrays.constant(NEVER, len(bases.rows)),
            )
            rows = Rows.concatenate([kept.select(*rows.columns), rows])
            tasks, windows = [rows["task"], bases.task.codes], [rows["window"], bases.window]
        withdrawn_in = _withdrawn_in(rows["id"], withdrawals, withdrawn)
        if withdrawn_in is not None:
            later = (withdrawn_in > rows["window"]) & (withdrawn_in != _NOT_WITHDRAWN)
            tasks, windows = [*tasks, rows["task"][later]], [*windows, withdrawn_in[later]]

        task = arrays.concatenate(tasks)
        distinct, place = arrays.distinct(arrays.concatenate(windows))
        if len(distinct) == 1:
            task, version = arrays.renumber(task, len(names))
            window = arrays.constant(distinct[0], len(task))
        else:
            version, firsts = arrays.group_numbers(task, place)
            task, window = task[firsts], distinct[place[firsts]]
        changed_in = window
        if bases is not None:
            changed_in = window.copy()
            changed_in[window == NEVER] = bases.changed_in
        new_ids = np.unique(withdrawals["id"])
        return EventRun(
            events,
            new_ids[arrays.find_sorted(withdrawn, new_ids) < 0],
            rows,
            version[: len(rows)],
            withdrawn_in,
            Text(task.astype(np.int32), names),
            changed_in,
            window,
        )

    @property
    def size(self) -> int:
        """The rows of all versions. A task that changes in every window makes this quadratic."""
        return int(np.bincount(self.first_version, minlength=len(self.task)) @ self._to_come())

    def versions(self) -> tuple[Versions, np.ndarray, np.ndarray]:
        """Versions with the rows worth keeping; which rows count; which versions are changes."""
        rows, heads = self.rows.select(*CONTENT, *KEPT), arrays.run_heads(self.task.codes)
        version, withdrawn_in = self.first_version, self.withdrawn_in
        if not heads.all():
            copies = self._to_come().take(version)
            origin = np.repeat(np.arange(len(rows)), copies)
            rows, version = rows.take(origin), arrays.ranges(version, copies).astype(np.int32)
            withdrawn_in = None if withdrawn_in is None else withdrawn_in[origin]
        rows = rows.replace(task=version)
        if withdrawn_in is not None:
            rows = rows.take(np.flatnonzero(withdrawn_in > self.window[version]))
        order, counts = latest(rows)
        rows = rows.take(order)

        changed = heads.copy()
        if not heads.all():
            digest = np.zeros(len(heads), np.uint64)
            np.add.at(digest, rows["task"][counts], content_hashes(rows)[counts])
            changed |= digest != np.roll(digest, 1)
        changed &= self.window != NEVER
        sizes = np.bincount(rows["task"][arrays.where(counts)], minlength=len(heads))
        added = (sizes - np.roll(sizes, 1) * ~heads).astype(np.int32)
        return Versions(self.task, self.changed_in, self.window, added, rows), counts, changed

    def events_in(self, chosen: np.ndarray) -> np.ndarray:
        """The places of the events that belong to the chosen versions."""
        if not chosen.any():
            return np.zeros(0, np.int64)
        return np.flatnonzero(chosen[self.first_version[len(self.rows) - len(self.events) :]])

    def _to_come(self) -> np.ndarray:
        """For each version, how many its task has from that one on."""
        return arrays.ranks_in_runs(self.task.codes[::-1])[::-1] + 1


def _withdrawn_in(ids: np.ndarray, withdrawals: Rows, earlier: np.ndarray) -> np.ndarray | None:
    """For each id, the window from which it no longer counts. None if they all count."""
    if not len(withdrawals) and not len(earlier):
        return None
    order = np.lexsort((withdrawals["window"], withdrawals["id"]))
    place = arrays.find_sorted(withdrawals["id"][order], ids)
    windows = np.append(withdrawals["window"][order], _NOT_WITHDRAWN)[place]
    windows[arrays.find_sorted(earlier, ids) >= 0] = NEVER
    return windows if (windows != _NOT_WITHDRAWN).any() else None
