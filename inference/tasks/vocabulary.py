"""The questions and labels that a project has shown so far.

A class is one label of one question, so two questions that both use "yes" share nothing.
"""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows, Text, pick
from crowdsift.inference.state.packing import stored
from crowdsift.inference.state.store import Names
from crowdsift.inference.tasks.labels import folded_labels
from crowdsift.schemas.limits import MAX_CLASSES, MAX_QUESTIONS

# In place of a class: a skip, no gold, or an unused cell.
NO_CLASS = -1
# A question or label that came after the project had reached its limit of them.
UNKNOWN = -2


def _slots() -> np.ndarray:
    return np.zeros(0, np.int32)


@stored("Vocabulary")
@dataclass
class Vocabulary:
    """Slots go by the window that first showed a name, and then by the name."""

    questions: Names = field(default_factory=Names)
    labels: Names = field(default_factory=Names)  # folded
    spellings: list[str] = field(default_factory=list)  # for each label
    classes: Names = field(default_factory=Names)
    # For each class.
    class_question: np.ndarray = field(default_factory=_slots)
    class_label: np.ndarray = field(default_factory=_slots)
    class_window: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    @property
    def size(self) -> int:
        return len(self.questions) + len(self.classes)

    @property
    def limit_reached(self) -> str:
        if len(self.labels) >= MAX_CLASSES:
            return f"{MAX_CLASSES:,} different labels"
        return f"{MAX_QUESTIONS:,} different questions"

    def admit(self, seen: pl.DataFrame) -> bool:
        """Take in rows of `window`, `question`, `label` and `uses`. Returns whether all fitted."""
        if (self._look_up(seen["question"], seen["label"]) != UNKNOWN).all():
            return True
        seen = seen.with_columns(folded=folded_labels(seen["label"]))
        seen = seen.sort("window", "question", "folded")
        questions = seen["question"].unique(maintain_order=True)
        questions = questions.filter(self.questions.find(questions) < 0)
        fits = len(self.questions) + len(questions) <= MAX_QUESTIONS
        self.questions.add(questions.head(MAX_QUESTIONS - len(self.questions)))
        seen = seen.filter(self.questions.find(seen["question"]) >= 0, pl.col("label") != "")

        # A new label is shown in the commonest spelling of its first window.
        labels = (
            seen.filter(self.labels.find(seen["folded"]) < 0)
            .group_by("window", "folded", "label")
            .agg(pl.sum("uses"))
            .sort("window", "folded", -pl.col("uses"), "label")
            .unique("folded", keep="first", maintain_order=True)
        )
        fits &= len(self.labels) + len(labels) <= MAX_CLASSES
        labels = labels.head(MAX_CLASSES - len(self.labels))
        self.labels.add(labels["folded"])
        self.spellings += labels["label"].to_list()

        seen = seen.unique(["question", "folded"], keep="first", maintain_order=True)
        question, label = self.questions.find(seen["question"]), self.labels.find(seen["folded"])
        keys = _class_keys(question, label)
        new = (label >= 0) & (self.classes.find(keys) < 0)
        self.classes.add(keys.filter(new))
        self.class_question = np.append(self.class_question, question[new])
        self.class_label = np.append(self.class_label, label[new])
        self.class_window = np.append(self.class_window, seen["window"].to_numpy()[new])
        return fits

    def encode(self, rows: Rows) -> tuple[Rows, np.ndarray]:
        """With slots for `question`, `label` and `gold`; and the places of unknown rows."""
        question = rows["question"]
        label, gold = (self.classes_of(question, rows[name]) for name in ("label", "gold"))
        slots = arrays.look_up(self.questions.find(question.names), question.codes)
        unknown = np.zeros(0, np.int64)
        if len(self.labels) >= MAX_CLASSES or len(self.questions) >= MAX_QUESTIONS:
            unknown = np.flatnonzero((label == UNKNOWN) | (gold == UNKNOWN))
        return rows.replace(question=slots, label=label, gold=gold), unknown

    def classes_of(self, question: Text, label: Text) -> np.ndarray:
        """Each label's class under its question. Labels that fold alike are one."""
        pairs, pair = label_pairs(question, label)
        return arrays.look_up(self._look_up(pairs["question"], pairs["label"]), pair)

    def decode(self, classes: np.ndarray) -> Text:
        """Each class's label, or the empty text for NO_CLASS. Its names may repeat."""
        used, places = arrays.renumber(classes + 1, len(self.classes) + 1)
        names = [self.spellings[self.class_label[key - 1]] if key else "" for key in used.tolist()]
        return Text(places, pl.Series(names, dtype=pl.String))

    def question_names(self, questions: np.ndarray) -> Text:
        used, places = arrays.renumber(questions, len(self.questions))
        return Text(places, self.questions.names(used))

    def choices(self, questions: np.ndarray, windows: np.ndarray | int) -> np.ndarray:
        """How many choices each question had shown by its window. One label still means two."""
        keys = np.sort(self.class_question.astype(np.int64) << 32 | np.arange(len(self.classes)))
        starts = questions.astype(np.int64) << 32
        ends = starts | np.searchsorted(self.class_window, windows, side="right")
        return np.maximum(np.searchsorted(keys, ends) - np.searchsorted(keys, starts), 2)

    def most_choices(self, window: int) -> int:
        return int(self.choices(np.arange(len(self.questions)), window).max(initial=2))

    def _look_up(self, questions: pl.Series, labels: pl.Series) -> np.ndarray:
        question, label = self.questions.find(questions), self.labels.find(folded_labels(labels))
        classes = self.classes.find(_class_keys(question, label))
        is_skip = (labels == "").to_numpy() & (question >= 0)
        return np.select([is_skip, classes < 0], [NO_CLASS, UNKNOWN], classes).astype(np.int32)


def label_pairs(question: Text, label: Text) -> tuple[pl.DataFrame, np.ndarray]:
    """The distinct pairs of `question` and `label`, and each row's place among them."""
    size = len(label.names)
    if arrays.is_constant(question.codes):
        labels, pair = arrays.renumber(label.codes, size)
        questions = np.full(len(labels), question.codes[0])
    else:
        codes = question.codes.astype(np.int64) * size + label.codes
        keys, pair = arrays.renumber(codes, len(question.names) * size)
        questions, labels = np.divmod(keys, max(size, 1))
    names = {"question": pick(question.names, questions), "label": pick(label.names, labels)}
    return pl.DataFrame(names), pair


def _class_keys(question: np.ndarray, label: np.ndarray) -> pl.Series:
    return pl.Series(question.astype(np.int64) << 32 | label).cast(pl.String)
