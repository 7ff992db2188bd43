"""From a rule's votes and the model's probabilities to a label for each task."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Text, pick
from crowdsift.inference.columnar.fingerprint import fingerprint, mix
from crowdsift.inference.labels import folded_labels
from crowdsift.inference.sheet import Sheet
from crowdsift.inference.vocabulary import SKIP, Vocabulary
from crowdsift.inference.weights import Crowd, log_weights

# No run of votes proves a label: the true class may be one that nobody has given yet.
_MOST_SURE = 0.9999
_FLOOR = 1e-12


@dataclass(frozen=True)
class Choices:
    """For each task."""

    label: pl.Series
    confidence: np.ndarray
    tied: np.ndarray
    incomplete: np.ndarray  # some question has only skips, and the label shows it
    questions: pl.Series | None


def paper_votes(rule: str, crowd: Crowd, sheet: Sheet, vocabulary: Vocabulary) -> np.ndarray:
    """[item, cell]: the total weight of the words that give each answer."""
    if rule == "majority" or not sheet.has_long_words:
        return sheet.candidates.votes
    word, firsts = sheet.words
    word, task, asked = word[sheet.answered], sheet.task[firsts], ~sheet.is_gold
    answered = np.bincount(word, asked.take(sheet.ballots.item), len(firsts))
    log_choices = np.log(vocabulary.choices(sheet.ballots.question))
    weights = log_weights(
        rule,
        crowd,
        answered,
        sheet.per_task(asked)[task],
        sheet.per_task(asked * log_choices)[task],
    )
    heaviest = np.full(len(sheet.tasks), -1e300)
    np.maximum.at(heaviest, task, weights)
    return sheet.candidates.total(np.exp((weights - heaviest[task]).clip(-600)).take(word))


def adaptive_votes(
    probability: np.ndarray, sheet: Sheet, record: np.ndarray, knows_strangers: bool
) -> np.ndarray:
    """The model's probabilities, except where it knows too little to overrule a plain vote.

    `record` is each worker's number of checked answers.
    """
    ballots, votes = sheet.ballots, sheet.candidates.votes
    if record[: len(sheet.workers)].min(initial=np.inf) > 10:
        return probability

    def nobody_has(least: np.ndarray) -> np.ndarray:
        return np.bincount(ballots.item, least.take(ballots.worker), len(votes)) == 0

    by_vote = nobody_has(record > 10) & (arrays.row_max(votes) == ballots.per_item)
    if not knows_strangers:
        took_gold = np.bincount(ballots.worker, sheet.is_gold.take(ballots.item), len(record)) > 0
        by_vote |= nobody_has((record > 3.5) | took_gold)
    return np.where(by_vote[:, None], votes, probability)


def choose(
    scores: np.ndarray, probability: np.ndarray, sheet: Sheet, vocabulary: Vocabulary
) -> Choices:
    """Each question goes to its highest score, and a task's label joins its questions'."""
    ballots, columns = sheet.ballots, sheet.candidates.column
    scores = np.where(columns == SKIP, -1, scores)
    cell, tied = _best(scores, lambda item, cell: _item_keys(sheet, vocabulary, item, cell))
    flat = np.arange(len(cell)) * columns.shape[1] + cell
    silent = (ballots.per_item == 0) & ~sheet.is_gold
    column = np.where(silent, SKIP, np.where(sheet.is_gold, ballots.gold, columns.take(flat)))
    sure = probability.ravel().take(flat).astype(float).clip(1 - _MOST_SURE, _MOST_SURE)
    sure[sheet.is_gold], sure[silent] = 1, np.nan
    tied &= ~silent & ~sheet.is_gold
    decoded = vocabulary.decode(ballots.question, column)
    labels = pick(decoded.names.replace("", None), decoded.codes)
    named = bool((sheet.questions.names != "").any())
    if len(cell) == len(sheet.tasks) and not sheet.has_long_words and not named:
        return Choices(labels, sure, tied, silent, None)

    shown = ~sheet.is_gold | (sheet.per_task(~sheet.is_gold) == 0)[sheet.item_task]
    items = np.flatnonzero(shown)
    rank = _natural_ranks(sheet.questions.names)[sheet.questions.codes[items]]
    items = items[arrays.sort_order(sheet.item_task[items], rank)]
    parts = pl.DataFrame(
        {
            "task": sheet.item_task[items],
            "question": pick(sheet.questions.names.replace("", None), sheet.questions.codes[items]),
            "label": pick(labels, items),
            "confidence": pl.Series(sure[items].round(4), nan_to_null=True),
        }
    )
    joined = parts.group_by(pl.col("task").set_sorted(), maintain_order=True).agg(
        pl.col("label").fill_null("").str.join("|"),
        questions=pl.struct("question", "label", "confidence"),
    )
    answered = sheet.per_task(shown & ~silent) > 0
    place = np.searchsorted(joined["task"].to_numpy(), np.arange(len(sheet.tasks)))
    rows = pl.Series(place).set(pl.Series(~answered), None)
    confidence = np.exp(sheet.per_task(np.log(np.nan_to_num(sure, nan=1)) * shown))
    return Choices(
        label=joined["label"].gather(rows),
        confidence=np.where(answered, confidence, np.nan),
        tied=sheet.per_task(tied) > 0,
        incomplete=sheet.per_task(silent) > 0,
        questions=joined["questions"].gather(rows) if named else None,
    )


def by_codebook(
    choices: Choices,
    codebook: pl.DataFrame,
    votes: np.ndarray | None,
    probability: np.ndarray,
    sheet: Sheet,
    vocabulary: Vocabulary,
) -> Choices:
    """The valid word with the highest total vote or, without `votes`, the most probable one."""
    classes = Text.concatenate([Text.of(codebook["class"])])
    names = spelt_as(codebook["question"], sheet.questions.names)
    questions = vocabulary.question_slots(Text.concatenate([Text.of(names)]))
    answers = vocabulary.encode(questions, Text.concatenate([Text.of(codebook["label"])]))
    pairs, places = np.unique(questions.astype(np.int64) << 32 | answers, return_inverse=True)
    ones = np.ones(len(places))
    words = sparse.csr_array((ones, (places, classes.codes)), (len(pairs), len(classes.names)))

    ballots, columns = sheet.ballots, sheet.candidates.column
    pair = arrays.find_sorted(pairs, ballots.question.astype(np.int64)[:, None] << 32 | columns)
    item, cell = np.nonzero((pair >= 0) & ((ballots.per_item > 0) | sheet.is_gold)[:, None])
    known = sheet.is_gold[item] * np.where(columns[item, cell] == ballots.gold[item], 1.0, -1.0)

    def by_task(values: np.ndarray) -> sparse.csr_array:
        entries = (
            np.where(known == 0, values, (known > 0) * 1e6),
            (sheet.item_task[item], pair[item, cell]),
        )
        return sparse.csr_array(entries, (len(sheet.tasks), len(pairs)))

    evidence = by_task(np.log(probability[item, cell].astype(float).clip(_FLOOR) / _FLOOR))
    scores = evidence if votes is None else by_task(votes[item, cell])
    tasks = np.unique(sheet.item_task[item])
    best, tied = np.zeros(len(sheet.tasks), np.int64), choices.tied.copy()
    confidence, class_keys = choices.confidence.copy(), fingerprint(classes.names)
    for part in arrays.chunks(len(tasks), 2**22 // len(class_keys) + 1):
        rows = tasks[part]
        task_keys = fingerprint(pick(sheet.tasks, rows))
        totals = (scores[rows] @ words).toarray()
        best[rows], tied[rows] = _best(
            totals - totals.min(axis=1, keepdims=True),
            lambda row, column, keys=task_keys: mix(keys[row]) ^ class_keys[column],
        )
        posterior = arrays.softmax_in_place((evidence[rows] @ words).toarray())
        confidence[rows] = posterior[np.arange(len(rows)), best[rows]].clip(
            1 - _MOST_SURE, _MOST_SURE
        )
    covered = np.zeros(len(sheet.tasks), bool)
    covered[tasks] = True
    label = pick(classes.names, best).zip_with(pl.Series(covered), choices.label)
    return Choices(label, confidence, tied, choices.incomplete & ~covered, choices.questions)


def spelt_as(questions: pl.Series, asked: pl.Series) -> pl.Series:
    """A header's questions in the letter case that the answers use."""
    spellings = {name.lower(): name for name in asked}
    wanted = set(questions.unique()) - set(asked)
    return questions.replace({name: spellings.get(name.lower(), name) for name in wanted})


def _best(scores: np.ndarray, keys: Callable[..., np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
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


def _item_keys(
    sheet: Sheet, vocabulary: Vocabulary, item: np.ndarray, cell: np.ndarray
) -> np.ndarray:
    column = sheet.candidates.column[item, cell].astype(np.int32)
    label = vocabulary.decode(arrays.take(sheet.ballots.question, item), column)
    task = fingerprint(pick(sheet.tasks, sheet.item_task[item]))
    question = fingerprint(sheet.questions.names)[sheet.questions.codes[item]]
    return mix(mix(task) ^ question) ^ fingerprint(folded_labels(label.names))[label.codes]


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
