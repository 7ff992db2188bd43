"""Some tasks with all their answers and skips, as the integer arrays that the maths sees.

An item is one question of one task. A word is one worker's answers to one task.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.models.interface import Answers
from crowdsift.inference.tasks.events import END
from crowdsift.inference.tasks.versions import Versions
from crowdsift.inference.tasks.vocabulary import NO_CLASS


@dataclass(frozen=True)
class Batch:
    tasks: pl.Series
    task_window: np.ndarray  # in which each last changed
    worker_slots: np.ndarray
    # For each item.
    item_task: np.ndarray
    question: np.ndarray
    gold: np.ndarray
    # For each row, skips included.
    item: np.ndarray
    worker: np.ndarray  # a place in `worker_slots`
    label: np.ndarray
    seconds: np.ndarray
    page: np.ndarray
    page_share: np.ndarray  # the part of the row's time that is its own

    @staticmethod
    def of(versions: Versions, worker_slots: np.ndarray) -> "Batch":
        """From versions that a vocabulary has encoded. Each counts as a task of its own."""
        rows = versions.rows
        heads = arrays.run_heads(rows["task"], rows["question"])
        firsts = np.flatnonzero(heads)
        return Batch(
            tasks=versions.task.values(),
            task_window=versions.changed_in,
            worker_slots=worker_slots,
            item_task=rows["task"][firsts],
            question=arrays.take(rows["question"], firsts),
            gold=arrays.take(rows["gold"], firsts),
            item=arrays.run_numbers(heads),
            worker=rows["worker"].codes,
            **rows.select("label", "seconds", "page", "page_share").columns,
        )

    @cached_property
    def answered(self) -> np.ndarray | slice:
        """The rows that are not skips."""
        return arrays.where(self.label != NO_CLASS)

    @cached_property
    def answers(self) -> Answers:
        item = arrays.take(self.item, self.answered)
        beside_skip = arrays.constant(False, len(item))
        if self.has_long_words and len(item) < len(self.item):
            word = self.words[0]
            beside_skip = (np.bincount(word, self.label == NO_CLASS) > 0).take(word[self.answered])
        return Answers(
            item=item,
            worker=arrays.take(self.worker, self.answered),
            label=arrays.take(self.label, self.answered),
            beside_skip=beside_skip,
            counted=arrays.constant(1, len(item), np.float32),
            task=self.item_task,
            question=self.question,
            gold=self.gold,
            worker_slots=self.worker_slots,
        )

    def given_since(self, windows: np.ndarray) -> np.ndarray:
        """For each answer, whether its task changed in or after its worker's window, or END."""
        since = windows.take(self.answers.worker)
        return (self.task_window.take(self.item_task).take(self.answers.item) >= since) & (
            since < END
        )

    @cached_property
    def task(self) -> np.ndarray:
        """For each row."""
        return arrays.look_up(self.item_task, self.item)

    @cached_property
    def skips(self) -> np.ndarray:
        """For each item."""
        return np.bincount(self.item[self.label == NO_CLASS], minlength=len(self.item_task))

    @cached_property
    def is_gold(self) -> np.ndarray:
        return self.gold != NO_CLASS

    @cached_property
    def has_long_words(self) -> bool:
        """Whether some task has several questions."""
        return not arrays.run_heads(self.item_task).all()

    @cached_property
    def words(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's word, and each word's first row."""
        return arrays.group_numbers(self.task, self.worker)

    def per_task(self, values: np.ndarray) -> np.ndarray:
        """The sum over each task's items."""
        return np.bincount(self.item_task, values, minlength=len(self.tasks))
