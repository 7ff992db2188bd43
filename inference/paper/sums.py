"""What each window's estimates are made from, as sums that add across shards."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows
from crowdsift.inference.columnar.sums import Sums
from crowdsift.inference.models.interface import Candidates
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.batch import Batch
from crowdsift.inference.tasks.events import NEVER
from crowdsift.inference.tasks.gold import agreement_terms
from crowdsift.inference.tasks.vocabulary import NO_CLASS


@stored("Tallies")
@dataclass(frozen=True)
class Tallies(Sums):
    tasks: np.ndarray
    words: np.ndarray
    skipped: np.ndarray  # [window, 2]: hits, then trials
    # [window, 4]: the same for all answers, then for those in words that are surely honest.
    by_gold: np.ndarray
    by_majority: np.ndarray
    agreement: np.ndarray  # see `agreement_terms`


@stored("AnswerSums")
@dataclass(frozen=True)
class AnswerSums:
    windows: np.ndarray
    tallies: Tallies
    shapes: Rows  # `count` words of a `window` have so many `questions` (over 1) and `skips`

    @staticmethod
    def of(batch: Batch, candidates: Candidates, task_windows: np.ndarray) -> "AnswerSums":
        """Tasks whose window is NEVER are left out."""
        windows, place = arrays.distinct(task_windows)
        answers, of_item = batch.answers, arrays.look_up(place, batch.item_task)

        def total(*columns: np.ndarray) -> np.ndarray:
            if len(windows) == 1:
                return np.array([[column.sum(dtype=float) for column in columns]])
            return np.column_stack([np.bincount(of_item, x, len(windows)) for x in columns])

        skipped = total(batch.skips, batch.skips + answers.per_item)
        words, shapes, honest = skipped[:, 1], _NO_SHAPES, None
        if batch.has_long_words:
            word, firsts = batch.words
            questions, of_word = np.bincount(word), place.take(batch.task[firsts])
            skips = np.bincount(word, batch.label == NO_CLASS).astype(np.int64)
            words = np.bincount(of_word, minlength=len(windows)).astype(float)
            shapes = _shapes(windows, of_word, questions, skips)
            honest = ((skips > 0) & (skips < questions)).take(word[batch.answered])

        by_gold, by_majority = np.zeros((2, len(windows), 4))
        agreeing = _agrees_with_the_rest(candidates.votes)
        for column, counted in ((0, None), (2, honest))[: 1 if honest is None else 2]:
            votes = candidates.votes if counted is None else candidates.total(counted)
            hits, given = arrays.row_sum(votes * agreeing), arrays.row_sum(votes)
            compared = answers.per_item > 1
            by_majority[:, column : column + 2] = total(hits * compared, given * compared)
            if batch.is_gold.any():
                right = arrays.row_sum(votes * (candidates.classes == batch.gold[:, None]))
                by_gold[:, column : column + 2] = total(
                    right * batch.is_gold, given * batch.is_gold
                )
        agreement = total(*agreement_terms(answers, candidates).T)
        tasks = np.bincount(place).astype(float)
        tallies = Tallies(tasks, words, skipped, by_gold, by_majority, agreement)
        kept = np.flatnonzero(windows != NEVER)
        return AnswerSums(windows[kept], tallies[kept], shapes)

    @staticmethod
    def merge(parts: Sequence["AnswerSums"]) -> "AnswerSums":
        windows, place = np.unique(np.concatenate([x.windows for x in parts]), return_inverse=True)
        tallies = parts[0].tallies.concatenate([part.tallies for part in parts[1:]])
        shapes = Rows.concatenate([part.shapes for part in parts])
        return AnswerSums(windows, tallies.sum_by(place, len(windows)), shapes)


@stored("WorkerSums")
@dataclass(frozen=True)
class WorkerSums:
    windows: np.ndarray
    # [window, 4]: the workers, those called spammers, and the words to be expected from workers
    # who guess and from those who only skip.
    totals: np.ndarray

    @staticmethod
    def at(windows: np.ndarray, parts: Sequence["WorkerSums"]) -> np.ndarray:
        totals = np.zeros((len(windows) + 1, 4))
        for part in parts:
            totals[arrays.find_sorted(windows, part.windows)] += part.totals
        return totals[:-1]


_NO_SHAPES = Rows(dict.fromkeys(("window", "questions", "skips", "count"), np.zeros(0, np.int64)))


def _shapes(
    windows: np.ndarray, place: np.ndarray, questions: np.ndarray, skips: np.ndarray
) -> Rows:
    shape, firsts = arrays.group_numbers(place, questions, skips)
    columns = windows[place[firsts]], questions[firsts], skips[firsts], np.bincount(shape)
    shapes = Rows(dict(zip(_NO_SHAPES.columns, columns, strict=True)))
    return shapes.take(np.flatnonzero((shapes["window"] != NEVER) & (shapes["questions"] > 1)))


def _agrees_with_the_rest(votes: np.ndarray) -> np.ndarray:
    """[item, cell]: the chance that such a vote matches the majority of the other votes."""
    top = arrays.row_max(votes)[:, None]
    leads = (votes == top).astype(np.float32)
    alone = arrays.row_sum(leads) == 1
    rivals = arrays.row_sum(((votes == top - 1) & (votes > 0)).astype(np.float32))
    return leads * (alone / (1 + rivals))[:, None]
