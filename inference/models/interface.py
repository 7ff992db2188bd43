"""What every model takes and gives.

A model has two halves. `fit` is serial, and sees a sample. `score` sees any tasks, and what it says
of one depends only on that task and the parameters, so its work can be split at will.

An item is one question of one task. Workers, questions and classes have lasting numbers, called
slots, by which parameters are indexed.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, TypeVar

import numpy as np

from crowdsift.inference.columnar import arrays
from crowdsift.inference.tasks.vocabulary import NO_CLASS


@dataclass(frozen=True)
class Answers:
    """The answers to some tasks, without skips, sorted by item."""

    # For each answer.
    item: np.ndarray
    worker: np.ndarray  # a place in `worker_slots`
    label: np.ndarray  # the class given
    beside_skip: np.ndarray  # whether the worker skipped another question of the task
    counted: np.ndarray  # 1, or 0 if the worker had stopped trying by then
    # For each item.
    task: np.ndarray  # ascending
    question: np.ndarray
    gold: np.ndarray  # the known class, or NO_CLASS
    # For each worker.
    worker_slots: np.ndarray  # in any order; strangers may share one that no parameters hold

    def __len__(self) -> int:
        return len(self.item)

    @property
    def items(self) -> int:
        return len(self.gold)

    @property
    def workers(self) -> int:
        return len(self.worker_slots)

    @cached_property
    def per_item(self) -> np.ndarray:
        """How many answers each item has."""
        starts = np.flatnonzero(arrays.run_heads(self.item))
        counts = np.zeros(self.items, np.int32)
        counts[self.item[starts]] = np.diff(starts, append=len(self))
        return counts

    @cached_property
    def gold_items(self) -> np.ndarray:
        return np.flatnonzero(self.gold != NO_CLASS)

    @cached_property
    def checked_items(self) -> np.ndarray:
        """For each item, whether an answer to it can be held against gold or another answer."""
        return (self.per_item > 1) | (self.gold != NO_CLASS)

    @cached_property
    def checked(self) -> np.ndarray:
        """The same for each answer."""
        return self.checked_items.take(self.item)

    def by_worker(self, values: np.ndarray | None = None) -> np.ndarray:
        """The sum over each worker's answers, by default their number."""
        return np.bincount(self.worker, values, self.workers)

    def spans_tasks(self) -> np.ndarray:
        """For each worker, whether that worker answered more than one task."""
        task, some_task = self.task.take(self.item), np.zeros(self.workers, self.task.dtype)
        some_task[self.worker] = task
        return self.by_worker(task != some_task.take(self.worker)) > 0

    def by_item(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.item, values, self.items)

    def parts(self) -> list[tuple[slice, slice]]:
        """Runs of whole tasks that fit the processor's cache, as their items and their answers."""
        size = max(2**17, self.workers) * self.items // max(len(self), 1) + 1
        return [(items, self._rows(items)) for items in arrays.chunks_of_runs(self.task, size)]

    def _rows(self, items: slice) -> slice:
        ends = np.array([items.start, items.stop], self.item.dtype)
        return slice(*np.searchsorted(self.item, ends).tolist())

    def of_items(self, items: np.ndarray | slice) -> "Answers":
        """The answers to these items, which must ascend. Workers keep their places."""
        rows: np.ndarray | slice
        if isinstance(items, slice):
            rows = self._rows(items)
            item = self.item[rows] - np.int32(items.start)
        else:
            counts = self.per_item[items]
            rows = arrays.ranges(np.cumsum(self.per_item)[items] - counts, counts)
            item = np.repeat(np.arange(len(items), dtype=np.int32), counts)
        columns = [item]
        for values in (self.worker, self.label, self.beside_skip, self.counted):
            columns.append(arrays.take(values, rows))
        columns += [arrays.take(values, items) for values in (self.task, self.question, self.gold)]
        columns.append(self.worker_slots)
        return Answers(*columns)


@dataclass(frozen=True)
class History:
    """What is known of the sample's workers from answers outside it."""

    checked: np.ndarray  # how many such answers
    skill_log_ratio: np.ndarray  # [worker, skill level]: their log likelihood, over guessing's


@dataclass(frozen=True)
class Candidates:
    """The classes that each item may have, as the cells of an [item, cell] matrix.

    An item's last cell stands for all the classes that have no cell of their own.
    """

    classes: np.ndarray  # [item, cell], NO_CLASS in the last and in unused cells
    cell: np.ndarray  # for each answer, its place in the flattened matrix, or one past the end

    def total(self, weights: np.ndarray | None = None, dtype: type = np.float32) -> np.ndarray:
        """[item, cell]: the sum of the answers' weights, by default their number."""
        sums = np.bincount(self.cell, weights, minlength=self.classes.size + 1)
        return sums[:-1].reshape(self.classes.shape).astype(dtype, copy=False)

    def part(self, items: slice, rows: slice) -> "Candidates":
        classes = self.classes[items]
        cell = self.cell[rows] - items.start * classes.shape[1]
        return Candidates(classes, np.minimum(cell, classes.size))

    def of_answers(self, values: np.ndarray) -> np.ndarray:
        """For each answer, the value in its cell, or 0."""
        return np.append(values, np.zeros(1, values.dtype)).take(self.cell)

    @cached_property
    def votes(self) -> np.ndarray:
        return self.total()


@dataclass(frozen=True)
class Assessment:
    """For each answer, the probability that it is right given…"""

    right: np.ndarray  # …everything
    support: np.ndarray  # …gold and the other workers' answers
    chance: np.ndarray  # …only how common its class is
    # And for each answer:
    weight: np.ndarray  # the worker's skill, or less for a near copy
    rare: np.ndarray  # the probability that the true class is not the question's commonest
    rare_right: np.ndarray  # `right`, if the answer is not that class

    def lift(self, rows: np.ndarray | slice) -> np.ndarray:
        """Whatever a worker does without looking at the task, this has a mean of 1."""
        return self.support[rows] / self.chance[rows]


@dataclass(frozen=True)
class Scores:
    candidates: Candidates
    probability: np.ndarray  # [item, cell], calibrated; for a gold item, as if it were not one
    by_vote: np.ndarray  # for each item: too little is known of its workers to overrule their vote
    assessment: Assessment


@dataclass(frozen=True)
class Profiles:
    """What a fit found out about some workers."""

    known: np.ndarray  # whether the parameters hold a skill for the worker
    raykar_yu: np.ndarray  # NaN without a confusion table
    group: np.ndarray  # the slot of one worker whose mistakes go with this one's, or -1
    dissents: np.ndarray  # the group answers alike, but unlike the crowd, and is no set of copies
    selective: np.ndarray  # the probability of answering only where a favourite label applies


Parameters = TypeVar("Parameters")


class Model(Protocol[Parameters]):
    def fit(self, answers: Answers, history: History, earlier: Parameters | None) -> Parameters: ...

    def score(self, answers: Answers, parameters: Parameters) -> Scores: ...

    def profiles(self, workers: np.ndarray, parameters: Parameters) -> Profiles: ...
