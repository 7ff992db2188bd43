"""Each verdict, in words that a requester could show the worker."""

from dataclasses import dataclass
from enum import IntEnum, auto

import numpy as np
import polars as pl

from crowdsift.inference import tuning
from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import pick
from crowdsift.inference.workers.stats import AnswerStats


class Finding(IntEnum):
    UNCHECKED = 0
    OPEN = auto()
    HARD_TASKS = auto()
    DISSENTS = auto()
    RELIABLE = auto()
    WEAK = auto()
    OPPOSITE = auto()
    COPIES = auto()
    TRIES = auto()
    EFFORT_UNKNOWN = auto()
    LAPSED_BUT_MAY_TRY = auto()
    NO_EFFORT = auto()
    LAPSED = auto()
    CONSTANT = auto()
    SKIPPER = auto()


_WORDS = {
    Finding.UNCHECKED: ("unknown", "No answer could be checked against gold or another worker's."),
    Finding.OPEN: ("unknown", "The answers that could be checked do not yet settle a verdict."),
    Finding.HARD_TASKS: ("unknown", "The other workers on the same tasks do little better."),
    Finding.DISSENTS: (
        "unknown",
        "The answers often differ from the crowd's, but agree with those of others in the same"
        " group. Gold would show who is right.",
    ),
    Finding.RELIABLE: (
        "reliable",
        "{accuracy} of the checked answers agree with gold or the best decision.",
    ),
    Finding.WEAK: ("low_skill", "The answers are too often wrong to rely on: {shortfall}."),
    Finding.OPPOSITE: ("low_skill", "The answers follow the task but run against it: {shortfall}."),
    Finding.COPIES: (
        "low_skill",
        "The answers and their mistakes follow those of others in the same group: {shortfall}.",
    ),
    Finding.TRIES: (
        "low_skill",
        "The answers tell little about the task ({shortfall}), but the times show effort.",
    ),
    Finding.EFFORT_UNKNOWN: (
        "low_skill",
        "The answers tell little about the task ({shortfall}); effort could not be judged.",
    ),
    Finding.LAPSED_BUT_MAY_TRY: (
        "low_skill",
        "Recent answers tell little about the task, unlike earlier ones.",
    ),
    Finding.NO_EFFORT: (
        "spammer",
        "The answers are unrelated to the task ({shortfall}), and the times do not follow how hard"
        " each task is.",
    ),
    Finding.LAPSED: (
        "spammer",
        "Recent answers are unrelated to the task, and recent times do not follow how hard each"
        " task is.",
    ),
    Finding.CONSTANT: (
        "spammer",
        "Every answer is the same, also where the right answer is another.",
    ),
    Finding.SKIPPER: ("spammer", "Every task was skipped, including those that others answered."),
}
VERDICTS = pl.Series([_WORDS[finding][0] for finding in Finding])


@dataclass(frozen=True)
class Shortfall:
    """The figure that an adverse verdict quotes. Without a bad figure, there is no such verdict.

    Where one class is most of the tasks, a high accuracy can hide that the others are missed.
    """

    accuracy: np.ndarray  # NaN without a checked answer
    rare: np.ndarray  # tasks of any class but the commonest
    missed: np.ndarray  # those of them answered wrongly

    @staticmethod
    def of(stats: AnswerStats) -> "Shortfall":
        accuracy = arrays.ratio(stats.right, stats.checked * (stats.checked > 0.5)).clip(0, 1)
        rare = np.rint(stats.rare).clip(0)
        return Shortfall(accuracy, rare, np.rint(stats.rare - stats.rare_right).clip(0, rare))

    @property
    def is_inaccurate(self) -> np.ndarray:
        return self.accuracy < tuning.POOR_ACCURACY

    @property
    def is_poor(self) -> np.ndarray:
        return self.is_inaccurate | (
            (self.missed >= tuning.FEWEST_MISSED) & (2 * self.missed > self.rare)
        )


def reasons(finding: np.ndarray, shortfall: Shortfall) -> pl.Series:
    percent = np.rint(100 * np.nan_to_num(shortfall.accuracy)).astype(np.int64)
    quotes = np.array(["{shortfall}" in _WORDS[case][1] for case in Finding]).take(finding)
    misses = quotes & ~shortfall.is_inaccurate
    missed, rare = ((x * misses).astype(np.int64) for x in (shortfall.missed, shortfall.rare))
    places, firsts = arrays.group_numbers(finding, percent, missed, rare)
    sentences = []
    for row in firsts.tolist():
        figure = f"{percent[row]}% appear to be right"
        if misses[row]:
            figure = f"{missed[row]:,} of {rare[row]:,} positives or rarer classes were missed"
        words = _WORDS[Finding(finding[row])][1]
        sentences.append(words.format(accuracy=f"{percent[row]}%", shortfall=figure))
    return pick(pl.Series(sentences, dtype=pl.String), places)
