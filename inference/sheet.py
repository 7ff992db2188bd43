"""A window's answers as integer arrays, which is all that the maths sees.

An item is one question of one task. A word is one worker's answers to one task.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from crowdsift.inference import side_tables
from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows, Text
from crowdsift.inference.vocabulary import FEW_CLASSES, SKIP, Vocabulary


@dataclass(frozen=True)
class Ballots:
    """Answers that are not skips, sorted by item."""

    item: np.ndarray
    worker: np.ndarray
    column: np.ndarray
    question: np.ndarray  # for each item
    gold: np.ndarray  # for each item: its known column, or SKIP

    @cached_property
    def per_item(self) -> np.ndarray:
        starts = np.flatnonzero(arrays.run_heads(self.item))
        counts = np.zeros(len(self.gold), np.int32)
        counts[self.item[starts]] = np.diff(starts, append=len(self.item))
        return counts

    @cached_property
    def checked(self) -> np.ndarray:
        """For each item, whether an answer to it can be held against gold or another answer."""
        return (self.per_item > 1) | (self.gold != SKIP)


@dataclass(frozen=True)
class Candidates:
    """The classes that an item may have, as the cells of an [item, cell] matrix.

    With few classes a cell is a class. With many, an item's cells are the classes that it was
    given, so that memory follows the answers.
    """

    column: np.ndarray  # [item, cell], SKIP where the cell is unused
    ballots: Ballots
    places: np.ndarray | None = None  # None where a cell is a class

    @cached_property
    def cell(self) -> np.ndarray:
        """Each ballot's place in the flattened matrix, or the matrix's size if it has none."""
        if self.places is not None:
            return self.places
        cell = self.ballots.item * np.intp(self.column.shape[1])
        cell += self.ballots.column
        return cell

    def total(self, weights: np.ndarray | None = None) -> np.ndarray:
        """[item, cell]: the sum of the ballots' weights, by default their number."""
        sums = np.bincount(self.cell, weights, minlength=self.column.size + 1)
        return sums[:-1].reshape(self.column.shape)

    @cached_property
    def votes(self) -> np.ndarray:
        return self.total().astype(np.float32)


@dataclass(frozen=True)
class Sheet:
    tasks: pl.Series
    workers: pl.Series
    questions: Text  # for each item
    item_task: np.ndarray
    # For each row, skips included.
    item: np.ndarray
    worker: np.ndarray
    column: np.ndarray
    seconds: np.ndarray
    page: np.ndarray
    answered: np.ndarray | slice  # the rows that are ballots
    ballots: Ballots
    candidates: Candidates

    @staticmethod
    def of(rows: Rows, vocabulary: Vocabulary, gold: pl.DataFrame | None, project: str) -> "Sheet":
        task, question, worker = rows["task"], rows["question"], rows["worker"]
        heads = arrays.run_heads(task.codes, question.codes)
        item, firsts = arrays.run_numbers(heads), np.flatnonzero(heads)
        slots = vocabulary.question_slots(question)
        column = vocabulary.encode(slots, rows["label"])
        item_task, questions = task.codes[firsts], question.take(firsts)
        item_question = arrays.take(slots, firsts)
        known = _gold_in_rows(rows["gold"], firsts)
        if gold is not None:
            known = _with_gold_table(known, gold, task.names, item_task, questions, project)
        answered = arrays.where(column != SKIP)
        ballots = Ballots(
            item=arrays.take(item, answered),
            worker=arrays.take(worker.codes, answered),
            column=arrays.take(column, answered),
            question=item_question,
            gold=vocabulary.encode(item_question, known),
        )
        return Sheet(
            tasks=task.names,
            workers=worker.names,
            questions=questions,
            item_task=item_task,
            item=item,
            worker=worker.codes,
            column=column,
            seconds=rows["seconds"],
            page=rows["page"],
            answered=answered,
            ballots=ballots,
            candidates=_candidates(ballots, vocabulary),
        )

    @cached_property
    def task(self) -> np.ndarray:
        """For each row."""
        return arrays.look_up(self.item_task, self.item)

    @cached_property
    def skips(self) -> np.ndarray:
        """For each item."""
        return np.bincount(self.item[self.column == SKIP], minlength=len(self.item_task))

    @cached_property
    def is_gold(self) -> np.ndarray:
        return self.ballots.gold != SKIP

    @cached_property
    def has_long_words(self) -> bool:
        """Whether some task has several questions."""
        return not arrays.run_heads(self.item_task).all()

    @cached_property
    def words(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's word, and each word's first row."""
        return arrays.group_numbers(self.task, self.worker)

    @cached_property
    def chunks(self) -> list[slice]:
        return arrays.chunks_of_runs(self.item)

    def per_row(self, values: np.ndarray, skipped: float = 0) -> np.ndarray:
        """A value for each ballot as one for each row."""
        if isinstance(self.answered, slice):
            return values
        spread = np.full(len(self.item), skipped, values.dtype)
        spread[self.answered] = values
        return spread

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


def _candidates(ballots: Ballots, vocabulary: Vocabulary) -> Candidates:
    items, width = len(ballots.gold), vocabulary.width
    if width <= FEW_CLASSES:
        questions, places = arrays.renumber(ballots.question, len(vocabulary.questions))
        columns = np.where(vocabulary.offered(questions), np.arange(width), SKIP).astype(np.int8)
        return Candidates(columns.take(places, axis=0), ballots)

    gold_items = np.flatnonzero(ballots.gold != SKIP)
    item = np.concatenate([ballots.item, gold_items])
    column = np.concatenate([ballots.column, ballots.gold[gold_items]])
    pair, firsts = arrays.group_numbers(item, column)
    votes = np.bincount(pair)
    votes[pair[len(ballots.item) :]] = len(item)
    order = arrays.sort_order(item[firsts], votes.max(initial=0) - votes)
    heads = arrays.run_heads(item[firsts][order])
    rank = np.empty(len(order), np.int64)
    rank[order] = np.arange(len(order)) - np.flatnonzero(heads)[arrays.run_numbers(heads)]
    # One task with very many different answers must not widen every other task's row.
    cells = min(int(rank.max(initial=0)) + 1, max(FEW_CLASSES, 4 * len(item) // max(items, 1)))
    place = np.where(rank < cells, item[firsts].astype(np.int64) * cells + rank, items * cells)
    columns = np.full(items * cells + 1, SKIP, np.int32)
    columns[place] = column[firsts]
    return Candidates(columns[:-1].reshape(items, cells), ballots, place[pair[: len(ballots.item)]])
