"""Whether gold items can stand for the rest.

People pick gold for being easy, settle the hardest tasks, or collect a rare class. Such gold still
shows who is skilled, but its share of right answers, or of each class, is not the project's.
"""

import numpy as np

from crowdsift.inference import tuning
from crowdsift.inference.columnar import arrays
from crowdsift.inference.models.interface import Answers, Candidates
from crowdsift.inference.tasks.vocabulary import NO_CLASS


def is_as_hard_as_the_rest(answers: Answers, candidates: Candidates) -> bool:
    compared = answers.per_item > 1
    agreement = pairwise_agreement(candidates.votes[compared], answers.per_item[compared])
    return _is_alike(agreement, answers.gold[compared] != NO_CLASS)


def looks_random(answers: Answers, candidates: Candidates) -> bool:
    """Whether gold is as hard as the rest, and as often given its question's commonest class."""
    if not len(answers.gold_items):
        return True
    answered = answers.per_item > 0
    share = candidates.votes[answered, 0] / answers.per_item[answered]
    question = answers.question[answered]
    share -= (np.bincount(question, share) / np.bincount(question).clip(1))[question]
    is_gold = answers.gold[answered] != NO_CLASS
    return _is_alike(share, is_gold) and is_as_hard_as_the_rest(answers, candidates)


def pairwise_agreement(votes: np.ndarray, count: np.ndarray) -> np.ndarray:
    """For each item, the chance that two of its answers are the same."""
    return arrays.row_sum(votes.astype(float) * (votes - 1)) / (count * (count - 1.0))


def _is_alike(values: np.ndarray, is_gold: np.ndarray) -> bool:
    if is_gold.all() or not is_gold.any():
        return True
    gap = abs(values[is_gold].mean() - values[~is_gold].mean())
    error = values.std() * np.sqrt(1 / is_gold.sum() + 1 / (~is_gold).sum())
    return bool(gap <= max(tuning.PICKED_GOLD_ERRORS * error, tuning.PICKED_GOLD_GAP))
