"""The questions and labels that a project has shown so far.

A class is one label of one question, so two questions that both use "yes" share nothing.
"""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows, Text
from crowdsift.inference.state.packing import stored
from crowdsift.inference.state.store import Names
from crowdsift.inference.tasks.labels import folded_labels
from crowdsift.schemas.limits import MAX_CLASSES, MAX_QUESTIONS

# In place of a class: a skip, no gold, or an unused cell.
NO_CLASS = -1


def _slots() -> np.ndarray:
    return np.zeros(0, np.int32)


@stored
@dataclass
class Vocabulary:
    questions: Names = field(default_factory=Names)
    labels: Names = field(default_factory=Names)  # folded
    spellings: list[str] = field(default_factory=list)  # for each label
    classes: Names = field(default_factory=Names)
    class_question: np.ndarray = field(default_factory=_slots)
    class_label: np.ndarray = field(default_factory=_slots)
    question_classes: np.ndarray = field(default_factory=_slots)  # how many each has shown

    def excess(self, rows: Rows) -> tuple[np.ndarray, str] | None:
        """If the rows would pass a limit: those that bring something new, and the limit."""
        question = rows["question"]
        if len(self.questions) + len(question.names) > MAX_QUESTIONS:
            new = self.questions.find(question.names) < 0
            if len(self.questions) + new.sum() > MAX_QUESTIONS:
                return new[question.codes], f"{MAX_QUESTIONS:,} different questions"
        if len(self.labels) + len(rows["label"].names) + len(rows["gold"].names) > MAX_CLASSES:
            both = Text.concatenate([rows["label"], rows["gold"]])
            folded = folded_labels(both.names)
            new = (self.labels.find(folded) < 0) & (folded != "").to_numpy()
            if new.any() and len(self.labels) + folded.filter(new).n_unique() > MAX_CLASSES:
                return new[both.codes].reshape(2, -1).any(0), f"{MAX_CLASSES:,} different labels"
        return None

    def question_slots(self, question: Text) -> np.ndarray:
        slots = self.questions.add(question.names)
        self.question_classes = arrays.grown(self.question_classes, len(self.questions))
        return arrays.look_up(slots, question.codes)

    def encode(self, questions: np.ndarray, label: Text) -> np.ndarray:
        """Each label's class under its question. Labels that fold alike are one."""
        if not len(label):
            return _slots()
        size = len(label.names)
        codes, base = label.codes, int(questions[0]) * size
        if not arrays.is_constant(questions):
            codes, base = questions.astype(np.int64) * size + codes, 0
        pairs, places = arrays.renumber(codes, len(self.questions) * size)
        question, code = np.divmod(pairs.astype(np.int64) + base, size)
        slots = self._label_slots(label)[code]
        given = slots != NO_CLASS
        keys, key = np.unique(question[given] << 32 | slots[given], return_inverse=True)
        classes = np.full(len(pairs), NO_CLASS, np.int32)
        classes[given] = self._class_slots(keys)[key]
        return arrays.look_up(classes, places)

    def decode(self, classes: np.ndarray) -> Text:
        """Each class's label, or the empty text for NO_CLASS. Its names may repeat."""
        used, places = arrays.renumber(classes + 1, len(self.classes) + 1)
        names = [self.spellings[self.class_label[key - 1]] if key else "" for key in used.tolist()]
        return Text(places, pl.Series(names, dtype=pl.String))

    def question_names(self, questions: np.ndarray) -> Text:
        used, places = arrays.renumber(questions, len(self.questions))
        return Text(places, self.questions.names(used))

    def choices(self, questions: np.ndarray) -> np.ndarray:
        """How many choices each question has. One that has shown a single label still has two."""
        return np.maximum(arrays.look_up(self.question_classes, questions), 2)

    def _label_slots(self, label: Text) -> np.ndarray:
        """For each of the text's names. A new label is shown in its commonest spelling."""
        folded = folded_labels(label.names)
        slots = self.labels.find(folded)
        if (new := (slots < 0) & (folded != "").to_numpy()).any():
            uses = np.bincount(label.codes, minlength=len(folded))
            spelt = pl.DataFrame({"folded": folded, "spelling": label.names, "uses": uses})
            spelt = spelt.filter(new).sort("folded", -pl.col("uses"), "spelling")
            spelt = spelt.unique("folded", keep="first", maintain_order=True)
            self.labels.add(spelt["folded"])
            self.spellings += spelt["spelling"].to_list()
            slots = self.labels.find(folded)
        return slots

    def _class_slots(self, keys: np.ndarray) -> np.ndarray:
        known = len(self.classes)
        slots = self.classes.add(pl.Series(keys).cast(pl.String))
        if (new := slots >= known).any():
            self.class_question = arrays.grown(self.class_question, len(self.classes))
            self.class_label = arrays.grown(self.class_label, len(self.classes))
            self.class_question[slots[new]], self.class_label[slots[new]] = divmod(keys[new], 2**32)
            np.add.at(self.question_classes, keys[new] >> 32, 1)
        return slots
