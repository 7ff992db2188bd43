"""The weighted vote under one of the paper's rules."""

import numpy as np

from crowdsift.inference.models.interface import Candidates
from crowdsift.inference.paper.weights import Crowd, log_weights
from crowdsift.inference.tasks.batch import Batch
from crowdsift.inference.tasks.vocabulary import Vocabulary


def paper_votes(
    rule: str, crowd: Crowd | None, batch: Batch, candidates: Candidates, vocabulary: Vocabulary
) -> np.ndarray:
    """[item, cell]: the total weight of the words that give each answer. A crowd is each task's."""
    if crowd is None or not batch.has_long_words:
        return candidates.votes
    word, firsts = batch.words
    word, task, asked = word[batch.answered], batch.task[firsts], ~batch.is_gold
    answered = np.bincount(word, asked.take(batch.answers.item), len(firsts))
    log_choices = np.log(vocabulary.choices(batch.question, batch.task_window[batch.item_task]))
    weights = log_weights(
        rule,
        crowd.take(task),
        answered,
        batch.per_task(asked)[task],
        batch.per_task(asked * log_choices)[task],
    )
    heaviest = np.full(len(batch.tasks), -1e300)
    np.maximum.at(heaviest, task, weights)
    return candidates.total(np.exp((weights - heaviest[task]).clip(-600)).take(word), float)
