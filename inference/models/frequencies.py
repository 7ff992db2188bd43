"""How common each class is, and so which classes an item is weighed against."""

from dataclasses import dataclass

import numpy as np

from crowdsift.inference import tuning
from crowdsift.inference.columnar import arrays
from crowdsift.inference.models.interface import Answers, Candidates
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.vocabulary import NO_CLASS


@stored("Frequencies")
@dataclass(frozen=True)
class Frequencies:
    """A question's common classes are the columns of its confusion tables, commonest first."""

    share: np.ndarray  # for each class: of its question's answers; 0 if the sample lacked it
    column: np.ndarray  # for each class, or -1
    common: np.ndarray  # [question, column]: the class, or NO_CLASS
    unseen: np.ndarray  # for each question: the share of a class that the sample lacked
    # The most cells for other classes. One task with very many different answers must not widen
    # every other task's row.
    room: int

    @staticmethod
    def of(
        answers: Answers, weight: np.ndarray | float = 1, item_weight: np.ndarray | float = 1
    ) -> "Frequencies":
        """Each answer has a `weight` within its item."""
        classes = int(answers.label.max(initial=0)) + 1
        questions = int(answers.question.max(initial=0)) + 1
        question = np.zeros(classes, np.int32)
        question[answers.label] = arrays.take(answers.question, answers.item)
        # Each item counts once, since gold and hard tasks often get far more answers.
        weight = answers.counted * weight + np.float32(1e-3)
        weight *= (item_weight / answers.by_item(weight).clip(1e-9)).take(answers.item)
        items = np.bincount(answers.label, weight, classes)
        asked = np.bincount(question, items, questions).clip(1)
        # An item must not be its own prior, so an average one is left out. A class gets one
        # imagined item, or less if it is only a stray answer.
        own = 1 / asked[question]
        counts = items * (1 - own) + np.clip(3 * items, own * (items > 0), 1)
        shown = np.bincount(question, items > 0, questions)
        # A question that was seldom asked may have as many choices as the others have shown.
        usual = np.quantile(shown[shown > 0], 0.9, method="lower") if shown.any() else 0
        hidden = (usual - shown) / asked
        hidden = np.maximum(hidden, np.where(shown > 1, 0.1, 1))
        totals = np.bincount(question, counts, questions) + hidden
        share = counts / totals[question]

        given = np.bincount(answers.label, minlength=classes)
        common = _common(question, share * (given >= tuning.SHORTEST_RECORD), questions)
        column = np.full(classes, -1, np.int8)
        column[common[common != NO_CLASS]] = np.nonzero(common != NO_CLASS)[1]
        unseen = 1 / (totals + 1)
        room = int(np.clip(4 * len(answers) // max(answers.items, 1), 32, 256))
        return Frequencies(
            share.astype(np.float32), column, common, unseen.astype(np.float32), room
        )

    @property
    def columns(self) -> int:
        return self.common.shape[1]

    def chance(self, classes: np.ndarray, questions: np.ndarray) -> np.ndarray:
        """The share of each of these classes, which is never 0."""
        share = arrays.look_up_or(self.share, classes, 0)
        new = np.flatnonzero(share == 0)
        share[new] = arrays.look_up_or(self.unseen, questions[new], 0.5)
        return share

    def candidates(self, answers: Answers) -> Candidates:
        """An item's cells are its question's common classes, then any others that it was given."""
        gold = answers.gold_items
        item = np.append(answers.item, gold) if len(gold) else answers.item
        label = np.append(answers.label, answers.gold[gold]) if len(gold) else answers.label
        column = arrays.look_up_or(self.column, label, -1).astype(np.intp)
        others = np.flatnonzero(column < 0)
        rank = _ranks_by_votes(item[others], label[others], others >= len(answers))
        column[others] = self.columns + rank
        width = self.columns + min(int(rank.max(initial=-1)) + 1, self.room) + 1
        cell = item * np.intp(width) + column
        cell[others[rank >= self.room]] = answers.items * width

        flat = np.full(answers.items * width + 1, NO_CLASS, np.int32)
        flat[cell[others]] = label[others]
        classes = flat[:-1].reshape(answers.items, width)
        classes[:, : self.columns] = arrays.look_up_or(self.common, answers.question, NO_CLASS)
        return Candidates(classes, cell[: len(answers)])

    def prior(self, candidates: Candidates, questions: np.ndarray) -> np.ndarray:
        """[item, cell]"""
        classes = candidates.classes
        prior = np.zeros(classes.shape, np.float32)
        prior[:, : self.columns] = arrays.look_up_or(self.common_shares, questions, 0)
        item, cell = np.nonzero(classes[:, self.columns :] != NO_CLASS)
        cell += self.columns
        prior[item, cell] = self.chance(classes[item, cell], questions[item])
        prior[:, -1] = (1 - arrays.row_sum(prior)).clip(1e-7)
        return prior

    @property
    def common_shares(self) -> np.ndarray:
        """[question, column]"""
        return np.append(self.share, np.float32(0))[self.common]


def _common(question: np.ndarray, share: np.ndarray, questions: int) -> np.ndarray:
    order = np.lexsort((-share, question))
    rank = np.empty(len(order), np.int64)
    rank[order] = arrays.ranks_in_runs(question[order])
    # Classes that are level with the first one left out go too, so that no name breaks the tie.
    least = np.full(questions, tuning.TABLE_CLASS_SHARE)
    edge = rank == tuning.TABLE_CLASSES
    least[question[edge]] = np.maximum(share[edge] * (1 + 1e-9), tuning.TABLE_CLASS_SHARE)
    kept = np.flatnonzero(share >= least[question])
    common = np.full((questions, int(rank[kept].max(initial=0)) + 1), NO_CLASS, np.int32)
    common[question[kept], rank[kept]] = kept
    return common


def _ranks_by_votes(item: np.ndarray, label: np.ndarray, is_gold: np.ndarray) -> np.ndarray:
    """Each label's rank within its item: gold first, then by votes."""
    if not len(item):
        return np.zeros(0, np.int64)
    pair, firsts = arrays.group_numbers(item, label)
    votes = np.bincount(pair)
    votes[pair[is_gold]] = len(item)
    order = arrays.sort_order(item[firsts], votes.max() - votes)
    rank = np.empty(len(order), np.int64)
    rank[order] = arrays.ranks_in_runs(item[firsts][order])
    return rank[pair]
