"""The questions and classes that a project has shown so far.

The model's tables have one column for each choice of a question. A label keeps its column from
question to question where it can, and unrelated questions share columns, so that many small
questions make no large table.
"""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows, Text
from crowdsift.inference.columnar.packing import stored
from crowdsift.inference.columnar.store import Names
from crowdsift.inference.labels import folded_labels
from crowdsift.schemas.limits import MAX_CLASSES, MAX_QUESTIONS

SKIP = -1
# Up to this many columns, each worker has a full confusion table.
FEW_CLASSES = 16


@stored
@dataclass
class Vocabulary:
    questions: Names = field(default_factory=Names)
    # For each question, each folded label's column.
    columns: list[dict[str, int]] = field(default_factory=list)
    # For each folded label, the spelling to show and the column that it had first.
    classes: dict[str, list] = field(default_factory=dict)
    width: int = 2
    _labels: list[dict[int, str]] = field(init=False)

    def __post_init__(self) -> None:
        self._labels = [
            {column: self.classes[label][0] for label, column in columns.items()}
            for columns in self.columns
        ]

    def excess(self, rows: Rows) -> tuple[np.ndarray, str] | None:
        """If the rows would pass a limit: those that bring something new, and the limit."""
        question, label = rows["question"], rows["label"]
        if len(self.questions) + len(question.names) > MAX_QUESTIONS:
            new = self.questions.find(question.names) < 0
            if len(self.questions) + new.sum() > MAX_QUESTIONS:
                return new[question.codes], f"{MAX_QUESTIONS:,} different questions"
        if len(self.classes) + len(label.names) > MAX_CLASSES:
            folded = folded_labels(label.names)
            new = ~folded.is_in(["", *self.classes]).to_numpy()
            if len(self.classes) + folded.filter(new).n_unique() > MAX_CLASSES:
                return new[label.codes], f"{MAX_CLASSES:,} different labels"
        return None

    def question_slots(self, question: Text) -> np.ndarray:
        slots = self.questions.add(question.names)
        for _ in range(len(self.questions) - len(self.columns)):
            self.columns.append({})
            self._labels.append({})
        return arrays.look_up(slots, question.codes)

    def encode(self, questions: np.ndarray, label: Text) -> np.ndarray:
        """Each label's column under its question. Labels that fold alike are one."""
        if not len(label):
            return np.zeros(0, np.int32)
        spellings, size = label.names.to_list(), len(label.names)
        folded = folded_labels(label.names).to_list()
        codes, base = label.codes, int(questions[0]) * size
        if not arrays.is_constant(questions):
            codes, base = questions.astype(np.int64) * size + codes, 0
        pairs, places = arrays.renumber(codes, len(self.columns) * size)
        asked = [divmod(pair + base, size) for pair in pairs.tolist()]
        if not self.classes.keys() >= set(folded) - {""}:
            # A new class is shown in its commonest spelling.
            for code in np.argsort(-np.bincount(label.codes, minlength=size), kind="stable"):
                if folded[code]:
                    self.classes.setdefault(folded[code], [spellings[code], None])
        columns = [self._column(question, folded[code]) for question, code in asked]
        return arrays.look_up(np.array(columns, np.int32), places)

    def decode(self, questions: np.ndarray, columns: np.ndarray) -> Text:
        """The label in each column, or the empty text for SKIP. Its names may repeat."""
        keys = columns + 1
        if not arrays.is_constant(questions):
            keys = keys + questions.astype(np.int64) * (self.width + 1)
        used, places = arrays.renumber(keys, len(self.columns) * (self.width + 1))
        first = int(questions[0]) if arrays.is_constant(questions) else 0
        pairs = (divmod(key, self.width + 1) for key in used.tolist())
        names = [self._labels[first + question].get(key - 1, "") for question, key in pairs]
        return Text(places, pl.Series(names, dtype=pl.String))

    def choices(self, questions: np.ndarray) -> np.ndarray:
        """How many choices each question has. One that has shown a single label still has two."""
        used, places = arrays.renumber(questions, len(self.columns))
        counts = np.array([max(len(self.columns[slot]), 2) for slot in used.tolist()], np.int32)
        return arrays.look_up(counts, places)

    def offered(self, questions: np.ndarray) -> np.ndarray:
        """[question, column]: whether that question has a label there."""
        offered = np.zeros((len(questions), self.width), bool)
        for row, slot in enumerate(questions.tolist()):
            offered[row, list(self._labels[slot])] = True
        return offered

    def _column(self, question: int, label: str) -> int:
        if not label:
            return SKIP
        columns, taken = self.columns[question], self._labels[question]
        if label not in columns:
            spelling, column = self.classes[label]
            if column is None or column in taken:
                column = len(taken)
                while column in taken:
                    column -= 1
            if self.classes[label][1] is None:
                self.classes[label][1] = column
            columns[label], taken[column] = column, spelling
            self.width = max(self.width, column + 1)
        return columns[label]
