"""How often each worker gives each class, whatever the task."""

from dataclasses import dataclass

import numpy as np

from crowdsift.inference.columnar import arrays
from crowdsift.inference.models.frequencies import Frequencies
from crowdsift.inference.models.interface import Answers


def worker_questions(answers: Answers) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each answer's pair of worker and question, then each pair's worker and question."""
    questions, question = arrays.renumber(
        answers.question, int(answers.question.max(initial=0)) + 1
    )
    if len(questions) < 2:
        everybody = np.arange(answers.workers)
        return answers.worker, everybody, np.full(answers.workers, questions.max(initial=0))
    keys = answers.worker * np.int64(len(questions)) + question.take(answers.item)
    used, pair = arrays.renumber(keys, answers.workers * len(questions))
    return pair, used // len(questions), questions[used % len(questions)]


@dataclass(frozen=True)
class Marginals:
    # For each answer.
    row: np.ndarray  # of `counts`
    column: np.ndarray  # of its class, or one past the last for a class that is not common
    chance: np.ndarray
    # For each worker and question.
    worker: np.ndarray
    question: np.ndarray
    counts: np.ndarray  # [worker and question, column]

    @staticmethod
    def of(answers: Answers, frequencies: Frequencies) -> "Marginals":
        pair, worker, question = worker_questions(answers)
        width = frequencies.columns + 1
        column = (frequencies.column % width).take(answers.label)
        counts = np.bincount(pair * np.intp(width) + column, minlength=len(worker) * width)
        counts = counts.reshape(-1, width).astype(np.float32)
        return Marginals(
            pair, column, frequencies.share.take(answers.label), worker, question, counts
        )

    def chance_of_label(self, rows: np.ndarray, other_rows: np.ndarray) -> np.ndarray:
        """The chance that the workers of `rows` would give the labels of `other_rows`."""
        pair, column = self.row.take(rows), self.column.take(other_rows)
        width, chance = self.counts.shape[1], self.chance.take(other_rows)
        given = self.counts.ravel().take(pair * np.intp(width) + column)
        habit = (given + chance) / (arrays.row_sum(self.counts).take(pair) + 1)
        return np.where(column == width - 1, chance, habit)

    def variety(self, answers: Answers) -> np.ndarray:
        """For each worker: 0 for one label always, and 1 from a quarter of the usual variety."""
        total = arrays.row_sum(self.counts)
        common = self.counts[:, :-1]
        differ = (total**2 - arrays.row_sum(common**2) - self.counts[:, -1]) / total.clip(1)
        usual = np.bincount(self.row, 1 - self.chance, len(total)) * (total - 1) / total.clip(1)
        differ, usual = (np.bincount(self.worker, x, answers.workers) for x in (differ, usual))
        return np.minimum((4 * differ + 0.25) / (usual + 0.25), 1)
