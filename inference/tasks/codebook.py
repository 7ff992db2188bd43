"""A codebook says which words are classes, and so can correct a word that is none."""

import numpy as np
import polars as pl
from scipy import sparse

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Text, pick
from crowdsift.inference.columnar.fingerprint import fingerprint, mix
from crowdsift.inference.models.interface import Scores
from crowdsift.inference.tasks.batch import Batch
from crowdsift.inference.tasks.choices import Choices, best_cells
from crowdsift.inference.tasks.vocabulary import Vocabulary
from crowdsift.inference.tuning import MOST_SURE
from crowdsift.schemas.columns import list_names
from crowdsift.schemas.errors import InputError

_FLOOR = 1e-12


def check_codebook(codebook: pl.DataFrame, asked: pl.Series) -> None:
    coded = codebook["question"]
    if not set(_spelt_as(coded, asked)) & set(asked):
        raise InputError(
            f"none of the codebook's questions ({list_names(coded.unique().sort().to_list())})"
            f" is among those answered ({list_names(asked.to_list())})"
        )


def by_codebook(
    choices: Choices,
    codebook: pl.DataFrame,
    votes: np.ndarray | None,
    scores: Scores,
    batch: Batch,
    vocabulary: Vocabulary,
) -> Choices:
    """The valid word with the highest total vote or, without `votes`, the most probable one."""
    classes = Text.concatenate([Text.of(codebook["class"])])
    names = _spelt_as(codebook["question"], vocabulary.question_names(batch.question).names)
    # An answer that nobody has given is UNKNOWN, which no item offers.
    answers = vocabulary.classes_of(Text.of(names), Text.of(codebook["label"]))
    coded, places = np.unique(answers, return_inverse=True)
    ones = np.ones(len(places))
    words = sparse.csr_array((ones, (places, classes.codes)), (len(coded), len(classes.names)))

    offered = scores.candidates.classes
    place = arrays.find_sorted(coded, offered)
    item, cell = np.nonzero((place >= 0) & ((batch.answers.per_item > 0) | batch.is_gold)[:, None])
    is_gold, is_known = batch.is_gold[item], offered[item, cell] == batch.gold[item]

    def by_task(values: np.ndarray) -> sparse.csr_array:
        cells = (batch.item_task[item], place[item, cell])
        values = np.where(is_gold, is_known * 1e6, values)
        return sparse.csr_array((values, cells), (len(batch.tasks), len(coded)))

    # An answer without a cell of its own has the probability of the last cell, which counts as 0.
    log_probability = np.log(scores.probability.astype(float).clip(_FLOOR))
    evidence = by_task(log_probability[item, cell] - log_probability[item, -1])
    totals_of = evidence if votes is None else by_task(votes[item, cell])
    tasks = np.unique(batch.item_task[item])
    best, tied = np.zeros(len(batch.tasks), np.int64), choices.tied.copy()
    confidence, class_keys = choices.confidence.copy(), fingerprint(classes.names)
    for part in arrays.chunks(len(tasks), 2**22 // len(class_keys) + 1):
        rows = tasks[part]
        task_keys = fingerprint(pick(batch.tasks, rows))
        totals = (totals_of[rows] @ words).toarray()
        best[rows], tied[rows] = best_cells(
            totals - totals.min(axis=1, keepdims=True),
            lambda row, column, keys=task_keys: mix(keys[row]) ^ class_keys[column],
        )
        posterior = arrays.softmax_in_place((evidence[rows] @ words).toarray())
        confidence[rows] = posterior[np.arange(len(rows)), best[rows]].clip(
            1 - MOST_SURE, MOST_SURE
        )
    covered = np.zeros(len(batch.tasks), bool)
    covered[tasks] = True
    label = pick(classes.names, best).zip_with(pl.Series(covered), choices.label)
    return Choices(label, confidence, tied, choices.incomplete & ~covered, choices.questions)


def _spelt_as(questions: pl.Series, asked: pl.Series) -> pl.Series:
    """A header's questions in the letter case that the answers use."""
    spellings = {name.lower(): name for name in asked}
    wanted = set(questions.unique()) - set(asked)
    return questions.replace({name: spellings.get(name.lower(), name) for name in wanted})
