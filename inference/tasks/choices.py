"""From a rule's votes and the model's probabilities to a label for each task."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import pick
from crowdsift.inference.columnar.fingerprint import fingerprint, mix
from crowdsift.inference.models.interface import Scores
from crowdsift.inference.tasks.batch import Batch
from crowdsift.inference.tasks.labels import folded_labels
from crowdsift.inference.tasks.vocabulary import NO_CLASS, Vocabulary
from crowdsift.inference.tuning import MOST_SURE


@dataclass(frozen=True)
class Choices:
    """For each task."""

    label: pl.Series
    confidence: np.ndarray
    tied: np.ndarray
    incomplete: np.ndarray  # some question has only skips, and the label shows it
    questions: pl.Series | None


def choose(
    votes: np.ndarray | None, scores: Scores, batch: Batch, vocabulary: Vocabulary
) -> Choices:
    """Each question goes to its highest vote or, without `votes`, to the model's choice.

    A task's label joins its questions'.
    """
    classes, questions = scores.candidates.classes, vocabulary.question_names(batch.question)
    if votes is None:
        votes = scores.probability
        if scores.by_vote.any():
            votes = np.where(scores.by_vote[:, None], scores.candidates.votes, votes)

    def keys(item: np.ndarray, cell: np.ndarray) -> np.ndarray:
        label = vocabulary.decode(classes[item, cell])
        task = fingerprint(pick(batch.tasks, batch.item_task[item]))
        question = fingerprint(questions.names)[questions.codes[item]]
        return mix(mix(task) ^ question) ^ fingerprint(folded_labels(label.names))[label.codes]

    cell, tied = best_cells(np.where(classes == NO_CLASS, -1, votes), keys)
    flat = np.arange(len(cell)) * classes.shape[1] + cell
    silent = (batch.answers.per_item == 0) & ~batch.is_gold
    chosen = np.where(silent, NO_CLASS, np.where(batch.is_gold, batch.gold, classes.take(flat)))
    sure = scores.probability.ravel().take(flat).astype(float).clip(1 - MOST_SURE, MOST_SURE)
    sure[batch.is_gold], sure[silent] = 1, np.nan
    tied &= ~silent & ~batch.is_gold
    decoded = vocabulary.decode(chosen)
    labels = pick(decoded.names.replace("", None), decoded.codes)
    named = bool((questions.names != "").any())
    if len(cell) == len(batch.tasks) and not batch.has_long_words and not named:
        return Choices(labels, sure, tied, silent, None)

    shown = ~batch.is_gold | (batch.per_task(~batch.is_gold) == 0)[batch.item_task]
    items = np.flatnonzero(shown)
    rank = _natural_ranks(questions.names)[questions.codes[items]]
    items = items[arrays.sort_order(batch.item_task[items], rank)]
    parts = pl.DataFrame(
        {
            "task": batch.item_task[items],
            "question": pick(questions.names.replace("", None), questions.codes[items]),
            "label": pick(labels, items),
            "confidence": pl.Series(sure[items].round(4), nan_to_null=True),
        }
    )
    joined = parts.group_by(pl.col("task").set_sorted(), maintain_order=True).agg(
        pl.col("label").fill_null("").str.join("|"),
        questions=pl.struct("question", "label", "confidence"),
    )
    answered = batch.per_task(shown & ~silent) > 0
    place = np.searchsorted(joined["task"].to_numpy(), np.arange(len(batch.tasks)))
    rows = pl.Series(place).set(pl.Series(~answered), None)
    confidence = np.exp(batch.per_task(np.log(np.nan_to_num(sure, nan=1)) * shown))
    has_name = batch.per_task((questions.names != "").to_numpy()[questions.codes]) > 0
    return Choices(
        label=joined["label"].gather(rows),
        confidence=np.where(answered, confidence, np.nan),
        tied=batch.per_task(tied) > 0,
        incomplete=batch.per_task(silent) > 0,
        questions=joined["questions"].gather(rows.set(pl.Series(~has_name), None)),
    )


def best_cells(
    scores: np.ndarray, keys: Callable[..., np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's best cell, and whether it is tied. A hash of task and class breaks a tie."""
    top = arrays.row_max(scores)[:, None]
    level = scores >= top - np.abs(top) * (1e-5 if scores.dtype == np.float32 else 1e-12)
    best, tied = level.argmax(axis=1), arrays.row_sum(level.astype(np.float32)) > 1
    if tied.any():
        rows = np.flatnonzero(tied)
        row, cell = np.nonzero(level[rows])
        lots = np.zeros((len(rows), scores.shape[1]), np.uint64)
        lots[row, cell] = mix(keys(rows[row], cell)) | 1
        best[rows] = lots.argmax(axis=1)
    return best, tied


def _natural_ranks(names: pl.Series) -> np.ndarray:
    """q2 comes before q10."""
    keys = [
        [
            (len(part.lstrip("0")), part.lstrip("0")) if i % 2 else part
            for i, part in enumerate(parts)
        ]
        for parts in (re.split(r"([0-9]+)", name) for name in names)
    ]
    return np.argsort(sorted(range(len(keys)), key=keys.__getitem__))
