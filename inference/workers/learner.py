"""Carry the confusion tables from window to window."""

from dataclasses import dataclass, field

import numpy as np

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows
from crowdsift.inference.columnar.packing import stored
from crowdsift.inference.columnar.store import Shelf
from crowdsift.inference.sheet import Ballots, Sheet
from crowdsift.inference.vocabulary import Vocabulary
from crowdsift.inference.workers import confusion, table_scores
from crowdsift.inference.workers.belief import Belief
from crowdsift.inference.workers.calibration import Calibration
from crowdsift.inference.workers.confusion import KINDS, Counts, Fit
from crowdsift.inference.workers.problem import Problem
from crowdsift.inference.workers.records import HALF_LIFE, Visit
from crowdsift.inference.workers.verdicts import SPAM_ODDS

_CROWD_HALF_LIFE = 20_000  # answers
# While a project is young, the first guesses are refitted each time that it grows by a third.
_GROWTH_BETWEEN_REFITS = 4 / 3
_REFITS_UP_TO = 200_000
# Kinds multiply the table, so most answers must come from workers with this many for each cell.
_ANSWERS_PER_CELL = 50


def _zeros(*shape: int) -> np.ndarray:
    return np.zeros(shape, np.float32)


@stored
@dataclass
class Learner:
    """The last axis of `tables` and of a stored posterior is the plain model, then kinds."""

    tables: np.ndarray = field(default_factory=lambda: _zeros(0, 0, 0, 1))
    crowd: np.ndarray = field(default_factory=lambda: _zeros(0, 0))
    classes: np.ndarray = field(default_factory=lambda: _zeros(0, 0))
    kinds: np.ndarray = field(default_factory=lambda: _zeros(0, KINDS))
    clock: np.ndarray = field(default_factory=lambda: np.zeros(0))
    spam_odds: np.ndarray = field(default_factory=lambda: _zeros(0))
    calibration: Calibration = field(default_factory=Calibration)
    likeness: float = 1.0
    uses_kinds: bool = False
    answers_seen: int = 0
    answers_at_refit: int = 0
    # What each task's answers added to the tables, to be taken back when the task changes.
    ledger: Shelf = field(default_factory=Shelf)
    _place: np.ndarray = field(init=False, default_factory=lambda: np.zeros(0, np.int32))

    def believe(
        self,
        sheet: Sheet,
        visit: Visit,
        vocabulary: Vocabulary,
        spam_odds: np.ndarray,
        lapsed: np.ndarray,
        stops_early: bool,
    ) -> Belief:
        """`spam_odds` and `lapsed` are what the records say of each of the visit's workers."""
        width = vocabulary.width
        self._make_room(int(visit.slots.max(initial=0)) + 1, len(vocabulary.questions), width)
        self.spam_odds[visit.slots] = spam_odds
        self._start_from(visit)
        ballots, tasks, item_task, refit = self._reopen(sheet, visit)

        problem, slots, questions, visitors = self._problem(ballots, vocabulary, visit, lapsed)
        tables = self.tables[slots]
        tables[0] = 0
        crowd, classes = self.crowd[:width], self.classes[questions]
        past = Counts(tables[..., :1], crowd, classes, _zeros(width, 1))
        fits = [confusion.fit_plain(problem, past, None if refit else self.likeness)]
        self.likeness = fits[0].likeness
        self.calibration.measure(problem, fits[0])
        if refit:
            self.uses_kinds = self.calibration.errors_go_together and _has_data_for_kinds(fits[0])
        if self.uses_kinds:
            tables = arrays.grown(tables, *tables.shape[:3], 1 + KINDS)
            past = Counts(tables[..., 1:], crowd, classes, self.kinds[:width])
            fits.append(confusion.fit_kinds(problem, past, fits[0]))
            self.kinds[:width] += fits[1].counts.kinds
        self.crowd[:width] += fits[0].counts.crowd
        self.classes[questions] += fits[0].counts.classes
        if visit.keeps:
            self._enter(ballots, tasks, item_task, fits)

        return Belief(
            self.calibration.probability(problem, fits[-1], stops_early)[: len(sheet.item_task)],
            *table_scores.of_ballots(problem, fits[-1], len(sheet.ballots.item)),
            *table_scores.of_workers(fits[-1], visitors),
        )

    def _make_room(self, workers: int, questions: int, width: int) -> None:
        self.tables = arrays.grown(self.tables, workers, width, width)
        self.clock = arrays.grown(self.clock, workers)
        self.spam_odds = arrays.grown(self.spam_odds, workers)
        self._place = arrays.grown(self._place, len(self.clock))
        self.crowd = arrays.grown(self.crowd, width, width)
        self.classes = arrays.grown(self.classes, questions, width)
        self.kinds = arrays.grown(self.kinds, width)

    def _start_from(self, visit: Visit) -> None:
        """Give the workers known from an earlier run a table that matches their record."""
        if (earlier := visit.earlier) is not None:
            width = self.tables.shape[1]
            skill = earlier.skill(width)[:, None, None]
            table = (skill * np.eye(width) + (1 - skill) / width).clip(0)
            weight = earlier.answers[:, None, None] / width
            self.tables[visit.slots[earlier.places], :, :, 0] += weight * table

    def _reopen(self, sheet: Sheet, visit: Visit) -> tuple[Ballots, np.ndarray, np.ndarray, bool]:
        """Take back what the window's tasks taught before; at a refit, what all tasks did.

        Returns the ballots to fit with their workers as slots, the slots of their tasks, each
        item's place among those, and whether this is a refit.
        """
        own = sheet.ballots
        worker = arrays.look_up(visit.slots, own.worker)
        ballots = Ballots(own.item, worker, own.column, own.question, own.gold)
        tasks, item_task = visit.tasks, sheet.item_task
        old = self.ledger.take(tasks)[1]
        self._take_back(old)
        new = max(len(own.item) - len(old), 0)
        self.answers_seen += new
        refit = not self.answers_at_refit or (
            _GROWTH_BETWEEN_REFITS * self.answers_at_refit <= self.answers_seen <= _REFITS_UP_TO
        )
        self._fade(visit, 0.0 if refit else 0.5 ** (new / _CROWD_HALF_LIFE))
        if not refit:
            return ballots, tasks, item_task, False

        self.answers_at_refit = self.answers_seen
        others = np.setdiff1d(self.ledger.filled(), tasks)
        owners, rows = self.ledger.take(others)
        self._take_back(rows)
        self.tables[..., 1:] = 0
        if len(rows):
            heads = arrays.run_heads(owners, rows["question"])
            ballots = Ballots(
                np.append(own.item, arrays.run_numbers(heads) + np.int32(len(item_task))),
                np.append(worker, rows["worker"]),
                np.append(own.column, rows["column"]),
                np.append(own.question, rows["question"][heads]),
                np.append(own.gold, rows["gold"][heads]),
            )
            item_task = np.append(item_task, owners[heads] + len(tasks))
        return ballots, np.append(tasks, others), item_task, True

    def _fade(self, visit: Visit, crowd_keeps: float) -> None:
        if self.ledger.end:
            faded = 0.5 ** ((visit.clock - self.clock[visit.slots]) / HALF_LIFE)
            self.tables[visit.slots] *= faded[:, None, None, None].astype(np.float32)
        self.clock[visit.slots] = visit.clock
        for counts in (self.crowd, self.classes, self.kinds):
            counts *= crowd_keeps
        self.calibration.fade(crowd_keeps)

    def _problem(
        self, ballots: Ballots, vocabulary: Vocabulary, visit: Visit, lapsed: np.ndarray
    ) -> tuple[Problem, np.ndarray, np.ndarray, np.ndarray]:
        """The problem, the slots of its workers and questions, and the visit's workers in it."""
        slots = np.union1d(visit.slots, arrays.renumber(ballots.worker, len(self.clock))[0])
        self._place[slots] = np.arange(len(slots), dtype=np.int32)
        worker, visitors = arrays.look_up(self._place, ballots.worker), self._place[visit.slots]
        lapses = np.zeros(len(slots))
        lapses[visitors] = lapsed
        has_table = np.bincount(worker, minlength=len(slots)) > 1
        has_table[visitors] |= visit.returning
        has_table |= self.clock[slots] > 1
        numbers = np.cumsum(has_table, dtype=np.int32) * has_table
        slots = np.append(0, slots[has_table])
        questions, question = arrays.renumber(ballots.question, len(self.classes))
        problem = Problem(
            Ballots(
                ballots.item,
                arrays.look_up(numbers, worker),
                ballots.column,
                question,
                ballots.gold,
            ),
            vocabulary.offered(questions),
            spam_odds=np.append(SPAM_ODDS, self.spam_odds[slots[1:]]),
            lapsed=np.append(0, lapses[has_table]),
        )
        return problem, slots, questions, numbers[visitors]

    def _take_back(self, rows: Rows) -> None:
        if len(rows):
            weights = 0.5 ** ((self.clock[rows["worker"]] - rows["stamp"]) / HALF_LIFE)
            self._count(rows, -weights.astype(np.float32)[:, None, None] * rows["posterior"])

    def _enter(
        self, ballots: Ballots, tasks: np.ndarray, item_task: np.ndarray, fits: list[Fit]
    ) -> None:
        posterior = np.concatenate([fit.posterior for fit in fits], axis=2)
        posterior *= ballots.checked[:, None, None]
        rows = Rows(
            {
                "worker": ballots.worker,
                "column": ballots.column.astype(np.int8),
                "question": arrays.take(ballots.question, ballots.item),
                "gold": arrays.take(ballots.gold, ballots.item),
                "stamp": self.clock[ballots.worker],
                "posterior": posterior.take(ballots.item, axis=0),
            }
        )
        self._count(rows, rows["posterior"])
        self.ledger.put(tasks, item_task[ballots.item], rows)

    def _count(self, rows: Rows, amounts: np.ndarray) -> None:
        if not len(rows):
            return
        _, width, kinds = amounts.shape
        self.tables = arrays.grown(self.tables, 0, 0, 0, kinds)
        cell, firsts = arrays.group_numbers(rows["worker"], rows["column"])
        sums = arrays.sum_by(cell, amounts.reshape(len(cell), -1), len(firsts))
        place = (rows["worker"][firsts], rows["column"][firsts], slice(width), slice(kinds))
        self.tables[place] = np.maximum(self.tables[place] + sums.reshape(-1, width, kinds), 0)


def _has_data_for_kinds(plain: Fit) -> bool:
    answers = np.einsum("wlkm->w", plain.counts.workers)
    busy = answers >= _ANSWERS_PER_CELL * plain.posterior.shape[1] ** 2
    return bool((answers * (1 - plain.spam))[busy].sum() > plain.counts.crowd.sum() / 2)
