"""Ballots as sparse matrices, so that each half of a round of fitting is one product."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from crowdsift.inference.columnar import arrays
from crowdsift.inference.sheet import Ballots
from crowdsift.inference.vocabulary import SKIP

SMALLEST = np.float32(1e-30)


class _Block(NamedTuple):
    items: slice
    answers: sparse.csr_array  # [item, worker and given column]
    transposed: sparse.csc_array


@dataclass(frozen=True)
class Problem:
    """Ballots whose workers and questions are numbered from 0.

    Worker 0 stands for all who have given a single answer: they have no table of their own.
    """

    ballots: Ballots
    offered: np.ndarray  # [question, column]
    spam_odds: np.ndarray  # for each worker: log odds before the answers are seen
    lapsed: np.ndarray  # for each worker: the chance of having stopped trying lately

    @property
    def width(self) -> int:
        return self.offered.shape[1]

    @cached_property
    def cells(self) -> np.ndarray:
        cells = self.ballots.worker * np.int32(self.width)
        cells += self.ballots.column
        return cells

    @cached_property
    def gold_items(self) -> np.ndarray:
        return np.flatnonzero(self.ballots.gold != SKIP)

    def answers_to(self, items: np.ndarray) -> sparse.csr_array:
        """[one of these items, worker and given column]"""
        counts = self.ballots.per_item[items]
        cells = self.cells[arrays.ranges(self._starts[items], counts)]
        return self._matrix(cells, np.append(0, np.cumsum(counts)), np.ones(len(cells), np.float32))

    def per_item(self, table: np.ndarray, log_prior: np.ndarray | None = None) -> np.ndarray:
        """[item, state]: the sum of table[worker and given column, state] over each item's answers.

        With log_prior[question, state], the table is a log likelihood and this is the posterior.
        """
        sums = np.empty((len(self.ballots.gold), table.shape[1]), np.float32)

        def add_up(block: _Block) -> None:
            scores = block.answers @ table
            if log_prior is not None:
                scores += log_prior.take(self.ballots.question[block.items], axis=0)
                arrays.softmax_in_place(scores)
            sums[block.items] = scores

        arrays.each(add_up, self._blocks)
        return sums

    def per_cell(self, values: np.ndarray) -> np.ndarray:
        """[worker and given column, state]: the sum of values[item, state] over the answers.

        It leaves out gold items, and those with one answer, which would only confirm itself.
        """
        weights = self._teaches

        def add_up(block: _Block) -> np.ndarray:
            part = values[block.items]
            return block.transposed @ (part if weights is None else part * weights[block.items])

        return np.sum(arrays.each(add_up, self._blocks), axis=0)

    def per_question(self, values: np.ndarray) -> np.ndarray:
        """[question, state]: the sum of values[item, state] over the checked items."""
        return self._by_question @ values

    def weighted_votes(self, spam: np.ndarray) -> np.ndarray:
        """[item, column]: votes, each weighted by the chance that its worker is no spammer."""
        weights = (1.001 - spam[:, None, None]) * np.eye(self.width)
        return self.per_item(weights.reshape(-1, self.width).astype(np.float32))

    def reveal_gold(self, posterior: np.ndarray) -> None:
        """Move the gold items' posterior[item, class, kind] to their known classes."""
        if len(items := self.gold_items):
            known = self.ballots.gold[items]
            kinds = arrays.normalised(posterior[items, known] + SMALLEST)
            posterior[items] = 0
            posterior[items, known] = kinds

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.append(np.int32(0), np.cumsum(self.ballots.per_item, dtype=np.int32))

    @cached_property
    def _teaches(self) -> np.ndarray | None:
        teaches = self.ballots.checked & (self.ballots.gold == SKIP)
        return None if teaches.all() else teaches[:, None]

    @cached_property
    def _blocks(self) -> list[_Block]:
        """Each block gives a whole table of sums, so it must be much larger than that table."""
        items = len(self.ballots.gold)
        answers = max(2**18, 8 * len(self.spam_odds) * self.width)
        parts = arrays.chunks(items, answers * items // max(len(self.cells), 1) + 1)
        starts, blocks = self._starts, []
        ones = np.ones(
            max((starts[p.stop] - starts[p.start] for p in parts), default=0), np.float32
        )
        for part in parts or [slice(0, 0)]:
            ends = starts[part.start : part.stop + 1]
            cells = self.cells[ends[0] : ends[-1]]
            matrix = self._matrix(cells, ends - ends[0], ones)
            blocks.append(_Block(part, matrix, matrix.T))
        return blocks

    @cached_property
    def _by_question(self) -> sparse.csc_array:
        items = len(self.ballots.gold)
        questions = np.ascontiguousarray(self.ballots.question, np.int32)
        starts = np.arange(items + 1, dtype=np.int32)
        entries = (self.ballots.checked.astype(np.float32), questions, starts)
        return sparse.csc_array(entries, (len(self.offered), items))

    def _matrix(self, cells: np.ndarray, starts: np.ndarray, ones: np.ndarray) -> sparse.csr_array:
        shape = (len(starts) - 1, len(self.spam_odds) * self.width)
        return sparse.csr_array((ones[: len(cells)], cells, starts), shape)
