"""Whether gold items can stand for the rest."""

import numpy as np

from crowdsift.inference.columnar import arrays
from crowdsift.inference.models.interface import Answers, Candidates
from crowdsift.inference.tasks.vocabulary import NO_CLASS


def looks_random(answers: Answers, candidates: Candidates) -> bool:
    """False if workers agree clearly more, or less, on the gold items than on the others.

    People pick gold for being easy, or settle the hardest tasks. Such gold still teaches the model
    about workers, but its share of right answers is not the project's.
    """
    compared = answers.per_item > 1
    count = answers.per_item[compared]
    agreement = (arrays.row_sum(candidates.votes[compared] ** 2) - count) / (count * (count - 1.0))
    is_gold = answers.gold[compared] != NO_CLASS
    if is_gold.all() or not is_gold.any():
        return True
    gap = abs(agreement[is_gold].mean() - agreement[~is_gold].mean())
    error = agreement.std() * np.sqrt(1 / is_gold.sum() + 1 / (~is_gold).sum())
    return bool(gap <= max(3.5 * error, 0.02))
