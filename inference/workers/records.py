"""Each worker's record, as sums that a window adds to and a changed task is taken out of.

Lasting sums never fade. Fading sums are kept at several half-lives, counted in the worker's own
answers: the last is the worker's record, and the shorter ones show a change.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows
from crowdsift.inference.columnar.packing import stored
from crowdsift.inference.columnar.store import Names, Shelf
from crowdsift.inference.sheet import Sheet
from crowdsift.inference.workers.earlier import Earlier

HALF_LIFE = 1000.0
HALF_LIVES = np.array([20.0, 80.0, HALF_LIFE])

Terms = dict[str, np.ndarray]


@dataclass(frozen=True)
class Sums:
    """A family of sums: the terms that each row adds to them."""

    terms: Callable[[Rows], Terms]
    fades: bool
    weight: str | None = None  # a column that is zero where a row adds nothing


@stored
@dataclass
class Records:
    workers: Names = field(default_factory=Names)
    clock: np.ndarray = field(default_factory=lambda: np.zeros(0))
    # Each is [worker, 1] if it is lasting and [worker, half-life] if it fades.
    sums: dict[str, np.ndarray] = field(default_factory=dict)
    ledger: Shelf = field(default_factory=Shelf)


class Visit:
    """The records of one window's workers while that window is being decided.

    Its workers are the sheet's, then any whose answers to the sheet's tasks were withdrawn.
    """

    def __init__(
        self, records: Records, families: list[Sums], sheet: Sheet, tasks: np.ndarray, keeps: bool
    ) -> None:
        self.tasks, self.keeps = tasks, keeps
        self.earlier: Earlier | None = None
        self._records, self._sheet = records, sheet
        known = len(records.workers)
        self.slots, self.names = records.workers.add(sheet.workers), sheet.workers
        owners, old = records.ledger.take(tasks)
        if len(old):
            gone = np.setdiff1d(old["worker"], self.slots)
            self.slots = np.append(self.slots, gone)
            self.names = pl.concat([self.names, records.workers.names(gone)])
        self.returning = self.slots < known
        size = len(records.workers)
        records.clock = arrays.grown(records.clock, size)
        records.sums = {name: arrays.grown(sums, size) for name, sums in records.sums.items()}
        self._sums = {name: sums[self.slots] for name, sums in records.sums.items()}
        self._columns: dict[str, np.ndarray] = {}
        self._fading = {name for name, sums in records.sums.items() if sums.shape[1] > 1}
        self._stamp: np.ndarray | None = None  # the worker's clock when a row first came, or NaN
        self.old_share = np.ones(1, np.float32)

        before = records.clock[self.slots]
        fresh = self._take_back(owners, old, families) if len(old) else slice(None)
        self.clock = before + np.bincount(sheet.worker[fresh], minlength=len(self.slots))
        if self._fading:
            keep = 0.5 ** ((self.clock - before)[:, None] / HALF_LIVES)
            for name in self._fading:
                self._sums[name] *= keep

    def __getitem__(self, name: str) -> np.ndarray:
        """[worker, half-life]. One column stands for all while they are the same."""
        return self._sums[name] if name in self._sums else np.zeros((len(self.slots), 1))

    def latest(self, name: str) -> np.ndarray:
        """A lasting sum, or a fading one at the longest half-life."""
        return self[name][:, -1]

    def add(self, family: Sums, **columns: np.ndarray) -> None:
        """Add the sheet's rows, which `columns` describe."""
        worker, age = self._sheet.worker, None
        if family.fades and self._stamp is not None:
            age = np.where(np.isnan(self._stamp), 0, self.clock.take(worker) - self._stamp)
        self._add(family, Rows(columns), worker, age, 1)
        self.note(**columns)

    def note(self, **columns: np.ndarray) -> None:
        """Keep what it takes to subtract the sheet's rows again."""
        if self.keeps:
            self._columns |= columns

    def credit(self, places: np.ndarray, terms: Terms) -> None:
        """Add to the longest-lived sums what some workers did before this job."""
        for name, values in terms.items():
            sums = self._sums[name] = self[name] + np.zeros(len(HALF_LIVES))
            self._fading.add(name)
            sums[places, -1] += values

    def close(self) -> None:
        if not self.keeps:
            return
        records = self._records
        records.clock[self.slots] = self.clock
        for name, sums in self._sums.items():
            width = len(HALF_LIVES) if name in self._fading else 1
            if name not in records.sums:
                records.sums[name] = np.zeros((len(records.clock), width))
            records.sums[name][self.slots] = sums
        stamp = self.clock.take(self._sheet.worker)
        if self._stamp is not None:
            stamp = np.where(np.isnan(self._stamp), stamp, self._stamp)
        rows = Rows(self._keys | self._columns | {"stamp": stamp})
        records.ledger.put(self.tasks, self._sheet.task, rows)

    @cached_property
    def _keys(self) -> dict[str, np.ndarray]:
        """With its task, these say which answer a row is."""
        sheet = self._sheet
        question = arrays.take(sheet.ballots.question, sheet.item)
        return {"worker": arrays.look_up(self.slots, sheet.worker), "question": question}

    def _take_back(self, owners: np.ndarray, old: Rows, families: list[Sums]) -> np.ndarray:
        """Subtract the tasks' earlier rows. Returns which of the sheet's rows are new."""
        order = np.argsort(self.slots)
        worker = order[np.searchsorted(self.slots, old["worker"], sorter=order)]
        age = self._records.clock[old["worker"]] - old["stamp"]
        for family in families:
            if family.weight is None or old[family.weight].any():
                self._add(family, old, worker, age if family.fades else None, -1)

        # An answer that comes again with its task is no more recent, and is still part of a page.
        keys = [np.append(owners, self._sheet.task)]
        keys += [np.append(old[name], values) for name, values in self._keys.items()]
        groups, firsts = arrays.group_numbers(*keys)
        twin = firsts[groups[len(old) :]]
        fresh = twin >= len(old)
        twin[fresh] = 0
        self._stamp = np.where(fresh, np.nan, old["stamp"][twin])
        self.old_share = np.where(fresh | (old["share"][twin] == 0), 1, old["share"][twin])
        return fresh

    def _add(
        self, family: Sums, rows: Rows, worker: np.ndarray, age: np.ndarray | None, sign: int
    ) -> None:
        size = len(self.slots)

        def sums_of(part: slice) -> Terms:
            places = worker[part].astype(np.intp)
            weights: Any = [1] if age is None else 0.5 ** (age[part] / HALF_LIVES[:, None])
            return {
                name: np.array(
                    [
                        np.bincount(places, values if age is None else values * w, size)
                        for w in weights
                    ]
                ).T
                for name, values in family.terms(rows.take(part)).items()
            }

        parts = arrays.each(sums_of, arrays.chunks(len(worker), max(2**17, 32 * size)))
        for name in parts[0] if parts else ():
            self._sums[name] = self[name] + sign * sum(part[name] for part in parts)
            if family.fades:
                self._fading.add(name)
