"""What earlier releases stored, as this release's state. Their names appear only here.

Version 1 is release 0.1. Its worker model is gone, so the present one is fitted on the answers that
it retained. Its journals can only be replayed through the present model, which decides otherwise,
so `align_with_decisions` or `older_journal` keeps the revisions true to the rows it emitted.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from types import SimpleNamespace
from typing import Any

import numpy as np
import polars as pl

from crowdsift.inference import tuning
from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows, Text
from crowdsift.inference.columnar.fingerprint import fingerprint, mix
from crowdsift.inference.engine import Engine
from crowdsift.inference.learner import Learner
from crowdsift.inference.project import Project
from crowdsift.inference.settings import Settings
from crowdsift.inference.state.packing import instance
from crowdsift.inference.state.store import Names
from crowdsift.inference.tasks.revisions import Revisions
from crowdsift.inference.tasks.vocabulary import NO_CLASS, Vocabulary
from crowdsift.inference.workers.records import Records
from crowdsift.inference.workers.stats import WorkerStats
from crowdsift.schemas.views import OUTPUTS, polars_schema

# Version 1's constants: the half-life of a record in answers, the skills at which it kept the log
# likelihood, how often it took the others to be firmly wrong, and the most labels for its tables.
_HALF_LIFE, _SKILLS, _MISLED, _FEW_CLASSES = 1000, (0.3, 0.55, 0.8), 0.02, 16
_MOMENTS = ("n", "x", "y", "xx", "yy", "xy")
# The lift, less 1, of a wrong answer, of a right one among few classes, and of one among many.
_TYPICAL_GAINS = (-0.95, 1.0, 8.0)
# Retained tasks are entered in this many runs of windows, the latest the shortest, to show lapses.
_PERIODS = 40


def with_new_columns(rows: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """An output's columns are only ever added after the others, and are null in older rows."""
    new = {name: pl.lit(None, dtype) for name, dtype in schema.items() if name not in rows.columns}
    return rows.with_columns(**new)


def align_with_decisions(
    engine: Engine, delivered: pl.DataFrame, undelivered: pl.DataFrame, settings: Settings
) -> None:
    """After an earlier release's delivered steps were replayed, go by the rows that it wrote.

    Somebody may have read the `undelivered` rows too. Their step is still to be run, and gives
    its rows again as later revisions.
    """
    assert settings.window is not None
    told, unmarked = _by_project(delivered), _by_project(undelivered)
    for name in unmarked:
        engine.open(name)
    for name, project in engine.projects.items():
        revisions = project.revisions
        rows = _last_rows(told.get(name, delivered.clear()))
        slots = revisions.tasks.find(rows["task"])
        rows, slots = rows.filter(slots >= 0), slots[slots >= 0]
        _note(revisions, rows, slots)
        if name in unmarked:
            _admit_ahead(revisions, unmarked[name], settings.window)
            later = _last_rows(unmarked[name])
            _note(revisions, later, revisions.tasks.find(later["task"]))
        waiting = rows.with_columns(
            revision=revisions.revision[slots], slot=slots, window=revisions.decided_in[slots]
        ).filter(~pl.col("final"))
        revisions.waiting = [
            [part["window"][0], part["slot"].to_numpy(), part.drop("slot", "window")]
            for part in waiting.sort("window", maintain_order=True).partition_by("window")
        ]
        _judge_afresh(project.learner)


@contextmanager
def older_journal(state: object, settings: Settings) -> Iterator[None]:
    """Around the replay of a stage's journal from an earlier release, whose rows cannot be read.

    Only a confidence target leaves them in doubt. Any task decided in the journal may then have
    been called final, so its next row is final; or not, so it still waits for that row.
    """
    if not isinstance(state, Project):
        yield
        return
    replay = state.revisions = _Replay(state.revisions, settings.confidence is not None)
    yield
    doubtful = replay.tasks.find(pl.Series(list(replay.doubtful), dtype=pl.String))
    replay.final[doubtful[doubtful >= 0]] = True
    state.revisions = Revisions(*(getattr(replay, field.name) for field in fields(Revisions)))
    _judge_afresh(state.learner)


class _Replay(Revisions):
    """Counts the most revisions that version 1 can have emitted: at worst one too many a task."""

    def __init__(self, revisions: Revisions, by_confidence: bool) -> None:
        super().__init__(**vars(revisions))
        self.by_confidence = by_confidence
        self.doubtful: set[str] = set()

    def record(self, rows: pl.DataFrame, slots: np.ndarray) -> pl.DataFrame:
        if self.by_confidence:
            self.doubtful.update(rows.filter(pl.col("answers") > 0)["task"])
            rows = rows.with_columns(final=pl.col("status") == "gold")
        return super().record(rows, slots)

    def correct(self, rows: pl.DataFrame, slots: np.ndarray) -> pl.DataFrame:
        return rows.clear()


def _by_project(rows: pl.DataFrame) -> dict[str, pl.DataFrame]:
    return {part["project"][0] or "": part for part in rows.partition_by("project")}


def _last_rows(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.filter(pl.col("task").is_last_distinct())


def _note(revisions: Revisions, rows: pl.DataFrame, slots: np.ndarray) -> None:
    revisions.revision[slots] = rows["revision"].to_numpy()
    revisions.final[slots] = rows["final"].to_numpy()
    revisions.label[slots] = fingerprint(rows["label"])


def _admit_ahead(revisions: Revisions, rows: pl.DataFrame, window: int) -> None:
    """Give slots to tasks whose answers are yet to come, as of just before they do."""
    rows = rows.filter(pl.col("task").is_first_distinct())
    rows = rows.filter(revisions.tasks.find(rows["task"]) < 0)
    before = rows["window_start"].dt.epoch("us").to_numpy() // window - 1
    revisions.admit(rows["task"], np.full(len(rows), -1, np.int32), before, 0)


def _judge_afresh(learner: Learner) -> None:
    """The next window fits with the job's settings, and tells verdicts that nobody has seen."""
    learner.rows_at_fit = 0
    learner.records.told_verdict[:] = 0


def _from_version_1(name: str, parts: dict[str, Any]) -> Any:
    match name:
        case "Shelf":
            name = "RowStore"
        case "Debt":
            name = "ReplayCost"
        case "Head":
            parts["replay_cost"] = parts.pop("debt")
        case "Engine":
            parts["projects"] = parts.pop("models")
        case "Step":
            parts["rejected"] = [_output("rejected", rows) for rows in parts["rejected"]]
        case "Results":
            parts["tables"] = {key: _output(key, rows) for key, rows in parts["tables"].items()}
        case "Docket":
            return _revisions(**parts)
        case "Model":
            return _project(SimpleNamespace(**parts))
        case "Vocabulary" | "Records" | "Learner" | "Calibration" | "Guessing" | "Effort":
            return SimpleNamespace(**parts)
    return instance(name, parts)


# For each earlier version: from a class's name and its fields, already migrated, to an object.
CONSTRUCTORS = {1: _from_version_1}


def _output(name: str, rows: pl.DataFrame) -> pl.DataFrame:
    return with_new_columns(rows, polars_schema(OUTPUTS[name])) if name in OUTPUTS else rows


def _revisions(waiting: list[list], **parts: Any) -> Revisions:
    version = parts["version"]
    revisions = Revisions(
        **parts, label=np.zeros(len(version), np.uint64), decided_in=version.copy()
    )
    for window, slots, rows in waiting:
        current = revisions.revision[slots] == rows["revision"].to_numpy()
        slots, rows = slots[current], _output("decisions", rows.filter(current))
        revisions.label[slots], revisions.decided_in[slots] = fingerprint(rows["label"]), window
        revisions.waiting.append([window, slots, rows])
    return revisions


def _project(model: Any) -> Project:
    vocabulary, classes = _vocabulary(model.vocabulary)
    learner = Learner(model.project, vocabulary, Records(model.records.workers))
    learner.records.make_room()
    project = Project(
        model.project,
        learner,
        pending=model.pending,
        closed=model.closed,
        swept=model.swept,
        revisions=model.docket,
        estimator=model.estimator,
    )
    slots = model.records.ledger.filled()
    owners, ledger = model.records.ledger.take(slots)
    if len(ledger):
        ledger = ledger.replace(task=slots[owners])
        ledger = ledger.replace(label=classes.of(ledger["question"], ledger["column"]))
        project.answers.put(slots, owners, _answers(ledger, _gold(model, ledger, classes)))
    if len(learner.records.names):
        _learn(project, _OldRecords(model.records, ledger), classes)
    return project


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
    spellings = {folded: spelling for folded, (spelling, _) in old.classes.items()}
    vocabulary = Vocabulary(
        questions=old.questions,
        labels=Names(pl.Series(list(spellings), dtype=pl.String)),
        spellings=list(spellings.values()),
        question_classes=np.zeros(len(old.questions), np.int32),
    )
    question = np.repeat(np.arange(len(old.columns)), [len(labels) for labels in old.columns])
    labels = [spellings[folded] for labels in old.columns for folded in labels]
    column = np.array([column for labels in old.columns for column in labels.values()], np.int64)
    order = np.argsort(vocabulary.encode(question, Text.of(pl.Series(labels, dtype=pl.String))))
    return vocabulary, _Classes(question[order], column[order])


def _answers(ledger: Rows, gold: np.ndarray) -> Rows:
    timed = ledger["share"] > 0
    share = np.where(timed, ledger["share"], np.float32(1))
    # Pages had no ids here, but a page's rows have the same time and the same mean of the others'.
    own, others = (
        ledger[name].astype(np.float32).view(np.uint32)
        for name in ("log_seconds", "others_seconds")
    )
    return ledger.select("question", "worker", "label").replace(
        gold=gold,
        seconds=(timed * np.exp(ledger["log_seconds"].astype(float)) / share).astype(np.float32),
        page=mix(mix(own) + others + np.uint64(1)) * (share < 1),
        page_share=share,
    )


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


def _learn(project: Project, old: _OldRecords, classes: _Classes) -> None:
    """A worker's record is what forgotten tasks left, and the retained ones scored afresh."""
    learner, records, everybody = project.learner, project.learner.records, np.arange(old.size)
    # Even on no answers: without parameters, the next fit would start the records again.
    learner.fit(project.retained(project.sample(everybody[:0])), Settings.of())
    history = _history(old, classes, learner.vocabulary)
    records.stats[everybody] = history
    learner.rows = round(history.counts.answers.sum() + history.counts.skips.sum())

    slots = project.answers.filled()
    version = project.revisions.version[slots]
    ranks = np.geomspace(1, len(slots) or 1, _PERIODS).round().astype(int)[: _PERIODS * len(slots)]
    starts = np.unique(np.sort(version)[-ranks])
    period = np.searchsorted(starts, version, side="right") - 1
    for number, window in enumerate(starts.tolist()):
        learner.replace_tasks(None, project.retained(slots[period == number]), window)
    for name in _MOMENTS:
        getattr(records.stats.timing.seconds, name)[everybody] = old.lifetime(f"raw_{name}")
    _judge_afresh(learner)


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
