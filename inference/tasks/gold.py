"""Whether gold items can stand for the rest.

People pick gold for being easy, settle the hardest tasks, or collect a rare class. Such gold still
shows who is skilled, but its share of right answers, or of each class, is not the project's.
"""

import numpy as np

from crowdsift.inference import tuning
from crowdsift.inference.columnar import arrays
from crowdsift.inference.models.interface import Answers, Candidates
from crowdsift.inference.tasks.vocabulary import NO_CLASS


def agreement_terms(answers: Answers, candidates: Candidates) -> np.ndarray:
    """[item, 5], whose sums tell `is_alike` whether gold is as hard as the rest."""
    compared = answers.per_item > 1
    agreement = pairwise_agreement(candidates.votes, answers.per_item.clip(2))
    return _terms(agreement, answers.gold != NO_CLASS) * compared[:, None]


def looks_random(answers: Answers, candidates: Candidates) -> bool:
    """Whether gold is as hard as the rest, and as often given its question's commonest class."""
    if not len(answers.gold_items):
        return True
    answered = answers.per_item > 0
    share = candidates.votes[answered, 0] / answers.per_item[answered]
    question = answers.question[answered]
    share -= (np.bincount(question, share) / np.bincount(question).clip(1))[question]
    is_gold = answers.gold[answered] != NO_CLASS
    measures = _terms(share, is_gold), agreement_terms(answers, candidates)
    return bool(is_alike(np.array([terms.sum(axis=0) for terms in measures])).all())


def pairwise_agreement(votes: np.ndarray, count: np.ndarray) -> np.ndarray:
    """For each item, the chance that two of its answers are the same."""
    return arrays.row_sum(votes.astype(float) * (votes - 1)) / (count * (count - 1.0))


def is_alike(sums: np.ndarray) -> np.ndarray:
    """For each row of summed terms, whether gold's mean is about that of the rest."""
    count, total, squares, gold_count, gold_total = sums.T
    rest = count - gold_count
    gap = np.abs(arrays.ratio(gold_total, gold_count) - arrays.ratio(total - gold_total, rest))
    variance = (arrays.ratio(squares, count) - arrays.ratio(total, count) ** 2).clip(0)
    error = np.sqrt(variance * arrays.ratio(count, gold_count * rest))
    return ~(gap > np.maximum(tuning.PICKED_GOLD_ERRORS * error, tuning.PICKED_GOLD_GAP))


def _terms(values: np.ndarray, is_gold: np.ndarray) -> np.ndarray:
    values = values.astype(float)
    return np.column_stack([np.ones(len(values)), values, values**2, is_gold, is_gold * values])
