"""Some tasks with all their answers and skips, as the integer arrays that the maths sees.

An item is one question of one task. A word is one worker's answers to one task.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from crowdsift.inference import side_tables
from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows, Text
from crowdsift.inference.models.interface import Answers
from crowdsift.inference.state.store import Names
from crowdsift.inference.tasks.events import END
from crowdsift.inference.tasks.vocabulary import NO_CLASS, Vocabulary


def encode(
    rows: Rows, workers: Names, vocabulary: Vocabulary, gold: pl.DataFrame | None, project: str
) -> Rows:
    """Rows that are sorted by task and question, with slots and classes in place of their text."""
    task, question, worker = rows["task"], rows["question"], rows["worker"]
    heads = arrays.run_heads(task.codes, question.codes)
    firsts, slots = np.flatnonzero(heads), vocabulary.question_slots(question)
    label = vocabulary.encode(slots, rows["label"])
    known = _gold_in_rows(rows["gold"], firsts)
    if gold is not None:
        asked = question.take(firsts)
        known = _with_gold_table(known, gold, task.names, task.codes[firsts], asked, project)
    known_classes = vocabulary.encode(arrays.take(slots, firsts), known)
    row_gold = arrays.constant(NO_CLASS, len(rows), np.int32)
    if (known_classes != NO_CLASS).any():
        row_gold = arrays.look_up(known_classes, arrays.run_numbers(heads))
    return rows.select("seconds", "page").replace(
        task=task.codes,
        question=slots,
        worker=arrays.look_up(workers.add(worker.names), worker.codes),
        label=label,
        gold=row_gold,
    )


@dataclass(frozen=True)
class Batch:
    tasks: pl.Series
    task_window: np.ndarray  # in which each last changed
    worker_slots: np.ndarray  # ascending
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
    def of(rows: Rows, tasks: pl.Series, windows: np.ndarray) -> "Batch":
        """From what `encode` gives, and `page_share`."""
        heads = arrays.run_heads(rows["task"], rows["question"])
        firsts = np.flatnonzero(heads)
        slots, worker = arrays.renumber(rows["worker"], int(rows["worker"].max(initial=0)) + 1)
        return Batch(
            tasks=tasks,
            task_window=windows,
            worker_slots=slots,
            item_task=rows["task"][firsts],
            question=arrays.take(rows["question"], firsts),
            gold=arrays.take(rows["gold"], firsts),
            item=arrays.run_numbers(heads),
            worker=worker,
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


def _gold_in_rows(gold: Text, firsts: np.ndarray) -> Text:
    if arrays.is_constant(gold.codes) or not len(gold):
        return gold.take(firsts)
    return Text(np.maximum.reduceat(gold.codes, firsts), gold.names).compact()


def _with_gold_table(
    known: Text,
    table: pl.DataFrame,
    tasks: pl.Series,
    item_task: np.ndarray,
    questions: Text,
    project: str,
) -> Text:
    """The table wins over the rows. A row without a question holds for a one-question task."""
    given = side_tables.rows_for(table, "task", tasks, project)
    if given.is_empty():
        return known
    items = np.flatnonzero(np.isin(item_task, given["place"].to_numpy()))
    asked = pl.DataFrame(
        {
            "item": items,
            "place": pl.Series(item_task[items], dtype=pl.UInt32),
            "asked": questions.take(items).values(),
        }
    )
    hits = (
        asked.with_columns(alone=pl.col("place").is_unique())
        .join(given, on="place")
        .filter(
            (pl.col("asked").str.to_lowercase() == pl.col("question").str.to_lowercase())
            | (pl.col("alone") & (pl.col("question") == ""))
        )
        .sort("item", "project", "question")
        .unique("item", keep="last", maintain_order=True)
    )
    both = Text.concatenate([known, Text.of(hits["label"])])
    codes = both.codes[: len(known)].copy()
    codes[hits["item"].to_numpy()] = both.codes[len(known) :]
    return Text(codes, both.names).compact()
