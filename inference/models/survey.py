"""What plain counting shows of a sample, before any model is fitted.

A likelihood trusts its own assumptions. These counts say where they fail: who gives only one
label, whose tasks were not dealt at random, and whether gold was picked by hand.
"""

from dataclasses import dataclass

import numpy as np

from crowdsift.inference import tuning
from crowdsift.inference.columnar import arrays
from crowdsift.inference.models.assignment import Assignment
from crowdsift.inference.models.frequencies import Frequencies
from crowdsift.inference.models.interface import Answers, Candidates
from crowdsift.inference.models.marginals import Marginals
from crowdsift.inference.tasks.gold import looks_random


@dataclass(frozen=True)
class Survey:
    frequencies: Frequencies
    candidates: Candidates
    marginals: Marginals
    gold_is_random: bool
    item_weight: np.ndarray  # near 0 for picked gold, which must not set the classes' shares
    table_weight: np.ndarray  # for each worker and question: how far a confusion table is safe
    # For each worker.
    variety: np.ndarray
    selective: np.ndarray

    @staticmethod
    def of(answers: Answers) -> "Survey":
        frequencies = Frequencies.of(answers)
        candidates, marginals = frequencies.candidates(answers), Marginals.of(answers, frequencies)
        variety, assignment = (
            marginals.variety(answers),
            Assignment.of(answers, candidates, marginals),
        )
        given = arrays.row_sum(marginals.counts)
        selective = np.bincount(marginals.worker, assignment.selective * given, answers.workers)
        selective = arrays.ratio(selective, answers.by_worker(), 0.5)
        evenness = (1 - assignment.unevenness / tuning.UNEVEN_ASSIGNMENT).clip(0)
        table_weight = variety[marginals.worker] * evenness

        gold_is_random, item_weight = (
            looks_random(answers, candidates),
            np.ones(answers.items, "f4"),
        )
        item_weight[answers.gold_items] = 1 if gold_is_random else 0.01
        # One label on every task says nothing of how common that class is.
        constant = (1 - variety) * (1 - selective) > 0.75
        if constant.any() or not gold_is_random:
            frequencies = Frequencies.of(answers, ~constant.take(answers.worker), item_weight)
            candidates, marginals = (
                frequencies.candidates(answers),
                Marginals.of(answers, frequencies),
            )
        return Survey(
            frequencies,
            candidates,
            marginals,
            gold_is_random,
            item_weight,
            table_weight,
            variety,
            selective,
        )
