"""The answers and the workers' records in version 1's model."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from crowdsift.inference import tuning
from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows, Text
from crowdsift.inference.columnar.fingerprint import mix
from crowdsift.inference.settings import Settings
from crowdsift.inference.stages.learner import Learner
from crowdsift.inference.stages.stage import Context
from crowdsift.inference.tasks.events import NEVER
from crowdsift.inference.tasks.versions import TaskStore, Versions
from crowdsift.inference.tasks.vocabulary import NO_CLASS, Vocabulary
from crowdsift.inference.workers.stats import WorkerStats

# Version 1's constants: the half-life of a record in answers, the skills at which it kept the log
# likelihood, how often it took the others to be firmly wrong, and the most labels for its tables.
_HALF_LIFE, _SKILLS, _MISLED, _FEW_CLASSES = 1000, (0.3, 0.55, 0.8), 0.02, 16
_MOMENTS = ("n", "x", "y", "xx", "yy", "xy")
# The lift, less 1, of a wrong answer, of a right one among few classes, and of one among many.
_TYPICAL_GAINS = (-0.95, 1.0, 8.0)


@dataclass(frozen=True)
class Relearnt:
    learner: Learner
    retained: Versions | None  # encoded


def relearn(model: Any) -> Relearnt:
    """A worker's record is what forgotten tasks left, and the retained ones scored afresh."""
    vocabulary, classes = _vocabulary(model.vocabulary)
    slots, retained = model.records.ledger.filled(), None
    owners, ledger = model.records.ledger.take(slots)
    if len(ledger):
        ledger = ledger.replace(task=slots[owners])
        ledger = ledger.replace(label=classes.of(ledger["question"], ledger["column"]))
        retained = _versions(model, slots, ledger, _gold(model, ledger, classes))

    learner, old = Learner(vocabulary), _OldRecords(model.records, ledger)
    records = learner.records
    everybody = records.slots(model.records.workers.names(np.arange(old.size)))
    if old.size:
        records.stats[everybody] = records.baseline[everybody] = _history(old, classes, vocabulary)
    if retained is not None:
        _learn(learner, retained, Context(Settings.of(), model.project))
    for name in _MOMENTS:
        now, before = (getattr(x.timing.seconds, name) for x in (records.stats, records.baseline))
        missing = old.lifetime(f"raw_{name}") - now[everybody]
        now[everybody] += missing
        before[everybody] += missing
    return Relearnt(learner, retained)


def _learn(learner: Learner, retained: Versions, context: Context) -> None:
    order = np.argsort(retained.changed_in, kind="stable")
    from_the_end = np.cumsum(retained.lengths[order][::-1])[::-1] - retained.lengths[order]
    period = from_the_end // tuning.SAMPLE_ANSWERS
    parts = np.split(order, np.flatnonzero(arrays.run_heads(period))[1:])
    sample = retained.take(np.sort(parts[-1]))
    learner.fit(sample, None, context)
    for places in parts:
        learner.sample = TaskStore()
        learnt = learner.learn(retained.take(np.sort(places)))
    learner.fit_effort(sample.rows["worker"].names, learnt, context)


class _Classes:
    """Version 1 knew a class by its question and a column, which unrelated labels could share."""

    def __init__(self, question: np.ndarray, column: np.ndarray) -> None:
        self.question, self.column = question, column

    def of(self, questions: np.ndarray, columns: np.ndarray) -> np.ndarray:
        keys = self.question.astype(np.int64) << 32 | self.column
        order = np.append(np.argsort(keys), NO_CLASS)
        places = np.searchsorted(keys[order[:-1]], questions.astype(np.int64) << 32 | columns)
        return np.where(columns < 0, NO_CLASS, order[places]).astype(np.int32)


def _vocabulary(old: Any) -> tuple[Vocabulary, _Classes]:
    question = np.repeat(np.arange(len(old.columns)), [len(labels) for labels in old.columns])
    labels = [old.classes[folded][0] for labels in old.columns for folded in labels]
    column = np.array([column for labels in old.columns for column in labels.values()], np.int64)
    pairs = {"question": old.questions.names(question), "label": pl.Series(labels, dtype=pl.String)}
    vocabulary = Vocabulary(questions=old.questions)
    vocabulary.admit(pl.DataFrame(pairs).with_columns(window=pl.lit(NEVER, pl.Int64), uses=1))
    order = np.argsort(vocabulary.classes_of(*map(Text.of, pairs.values())))
    return vocabulary, _Classes(question[order], column[order])


def _versions(model: Any, slots: np.ndarray, ledger: Rows, gold: np.ndarray) -> Versions:
    timed = ledger["share"] > 0
    share = np.where(timed, ledger["share"], np.float32(1))
    # Pages had no ids here, but a page's rows have the same time and the same mean of the others'.
    own, others = (
        ledger[name].astype(np.float32).view(np.uint32)
        for name in ("log_seconds", "others_seconds")
    )
    workers = model.records.workers
    rows = ledger.select("question", "label").replace(
        task=np.searchsorted(slots, ledger["task"]).astype(np.int32),
        worker=Text(ledger["worker"], workers.names(np.arange(len(workers)))).compact(),
        gold=gold,
        seconds=(timed * np.exp(ledger["log_seconds"].astype(float)) / share).astype(np.float32),
        page=mix(mix(own) + others + np.uint64(1)) * (share < 1),
        page_share=share,
    )
    task = Text(np.arange(len(slots), dtype=np.int32), model.docket.tasks.names(slots))
    windows, sizes = model.docket.version[slots], np.bincount(rows["task"]).astype(np.int32)
    return Versions.merge([Versions(task, windows, windows, sizes, rows)])


def _gold(model: Any, ledger: Rows, classes: _Classes) -> np.ndarray:
    """Each row's known class. It was kept only beside answers, and only with few labels."""
    heads = arrays.run_heads(ledger["task"], ledger["question"])
    item, label = arrays.run_numbers(heads), ledger["label"]
    task, question = ledger["task"][heads], ledger["question"][heads]
    keys, gold = task << 32 | question, np.full(len(task), NO_CLASS, np.int32)
    slots = model.learner.ledger.filled()
    owners, kept = model.learner.ledger.take(slots)
    if len(kept):
        order = np.argsort(keys)
        items = order[np.searchsorted(keys[order], slots[owners] << 32 | kept["question"])]
        gold[items] = classes.of(kept["question"], kept["gold"])
    if model.vocabulary.width > _FEW_CLASSES:
        # An answer that matched gold is certain without its own vote. Others all but never are.
        certain = (label != NO_CLASS) & (ledger["right"] == 1) & (ledger["backing"] == 1)
        gold[item[certain]] = label[certain]

    # A refit may decide a waiting task again, and must leave out the same questions as before.
    waiting, asked = _waiting_items(model, task, keys)
    gold[asked] = NO_CLASS
    starts = np.append(np.flatnonzero(heads), len(item))
    for place in np.flatnonzero(waiting & ~asked & (gold == NO_CLASS)).tolist():
        choices = np.flatnonzero(classes.question == question[place])
        # Nobody gave the known class, so any other that nobody gave serves as well.
        gold[place] = choices[np.isin(choices, label[starts[place] : starts[place + 1]]).argmin()]
    return gold[item]


def _waiting_items(model: Any, task: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each item, whether a waiting row lists its task's questions, and shows it is no gold."""
    entries = [rows.with_columns(slot=slots) for _, slots, rows in model.docket.waiting]
    if not entries:
        return np.zeros(len(task), bool), np.zeros(len(task), bool)
    rows = pl.concat(entry.select(pl.col("slot").cast(pl.Int64), "questions") for entry in entries)
    has_list = pl.col("questions").list.len().fill_null(0) > 0
    listed = rows.filter(has_list).explode("questions")
    names = listed["questions"].struct.field("question").fill_null("")
    asked = np.isin(keys, listed["slot"].to_numpy() << 32 | model.vocabulary.questions.find(names))
    asked |= np.isin(task, rows["slot"].to_numpy()) & (np.bincount(task)[task] == 1)
    return np.isin(task, listed["slot"].to_numpy()), asked


class _OldRecords:
    """Version 1's sums for each worker, and the part of them that forgotten tasks gave."""

    def __init__(self, records: Any, ledger: Rows) -> None:
        self.ledger, self.size, self._records = ledger, len(records.workers), records

    def lifetime(self, name: str) -> np.ndarray:
        sums = self._records.sums.get(name, np.zeros((0, 1)))
        return arrays.grown(sums[:, -1], self.size)[: self.size]

    def forgotten(self) -> dict[str, np.ndarray]:
        sums = {name: self.lifetime(name) for name in self._records.sums}
        for name, terms in self._retained_terms():
            retained = np.bincount(self.ledger["worker"], terms, self.size)
            sums[name] = self.lifetime(name) - retained
        return defaultdict(lambda: np.zeros(self.size), sums)

    def _retained_terms(self) -> Iterator[tuple[str, np.ndarray]]:
        if not len(rows := self.ledger):
            return
        answered, column = rows["column"] >= 0, rows["column"].clip(0).astype(float)
        yield from {"answers": answered, "skips": ~answered}.items()
        yield from {"columns": column, "squares": column**2}.items()
        yield "peer_skips", rows["peer_skips"]
        yield "against", ((1 - 5 * rows["backing"]).clip(0) - _MISLED) * rows["checked"]

        faded = 0.5 ** ((self._records.clock[rows["worker"]] - rows["stamp"]) / _HALF_LIFE)
        checked, timed = faded * rows["checked"], faded * rows["share"]
        yield "checked", checked
        for name in ("right", "chance"):
            yield name, checked * rows[name]
        gain = (rows["backing"] / rows["chance"] - 1) * rows["checked"]
        for skill in _SKILLS:
            yield f"knows_{skill}", faded * np.log1p(skill * gain)
        weight, x, y = timed * (rows["others_seconds"] > 0), rows["slowness"], rows["difficulty"]
        for name, values in zip(_MOMENTS, (1, x, y, x * x, y * y, x * y), strict=True):
            yield f"robust_{name}", weight * values


def _history(old: _OldRecords, classes: _Classes, vocabulary: Vocabulary) -> WorkerStats:
    stats, sums = WorkerStats.zeros(old.size), old.forgotten()
    counts, answers, timing = stats.counts, stats.answers, stats.timing
    counts.answers[:], counts.skips[:] = sums["answers"].round(), sums["skips"].round()
    counts.peer_skips[:] = sums["peer_skips"].clip(0, counts.skips)
    counts.labels[:], counts.label_squares[:] = sums["columns"], sums["squares"]
    # Only whether labels vary is used, so a worker's one column must become its label's slot.
    column = arrays.ratio(counts.labels, counts.answers, -1).round().astype(np.int64)
    same = np.flatnonzero(counts.one_label & (column >= 0))
    in_column = np.zeros(int(classes.column.max(initial=0)) + 1, np.int64)
    in_column[classes.column] = np.arange(len(classes.column))
    given = in_column[column.clip(0)]
    if len(rows := old.ledger):
        alike = (rows["column"] == column[rows["worker"]]) & (rows["label"] != NO_CLASS)
        given[rows["worker"][alike]] = rows["label"][alike]
    label = vocabulary.class_label[given[same]].astype(float)
    counts.labels[same] = counts.answers[same] * label
    counts.label_squares[same] = counts.answers[same] * label**2

    # What exceeds the forgotten answers came from `earlier_workers`, which is now added apart.
    def own(name: str, total: str) -> np.ndarray:
        return sums[name] * arrays.ratio(counts.answers, sums[total].round(3).clip(0), 0).clip(0, 1)

    checked = answers.checked[:] = own("checked", "checked")
    right = answers.right[:] = own("right", "checked").clip(0, checked)
    answers.contradicted[:] = (sums["against"] + _MISLED * checked).clip(0, checked)
    chance = arrays.ratio(own("chance", "checked"), checked, 0.5).clip(0, 0.9)
    wrong_fit = np.log((1 + 1 / (1 - chance)) / 2)
    answers.opposite_log_ratio[:] = (checked - right) * wrong_fit - right * np.log(2)
    # The mixture of typical answers that has the three known likelihoods gives the other levels'.
    known = np.array([own(f"knows_{skill}", "checked") for skill in _SKILLS])
    mixture = np.linalg.solve(np.log1p(np.outer(_SKILLS, _TYPICAL_GAINS)), known)
    answers.skill_log_ratio[:] = (
        np.log1p(np.outer(tuning.SKILL_LEVELS, _TYPICAL_GAINS)) @ mixture
    ).T

    for name in _MOMENTS:
        getattr(timing.slowness, name)[:] = own(f"robust_{name}", "robust_n")
    return stats
