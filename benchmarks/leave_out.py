"""How much of the default's result comes from choosing its constants on the public sets.

Each study is scored with the constants that did best on all the other studies.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from benchmarks import trials
from crowdsift.inference import aggregate, tuning

# The values tried for each tuned constant. Some of them switch a part of the model off.
FOR_ACCURACY = {
    "SKILL_PRIOR_WORKERS": [10.0, 40.0, 160.0],
    "TABLE_CLASSES": [1, 16],
    "TABLE_PRIOR": [1.5, 3.0, 6.0],
    "FIRM_TABLE_PRIOR": [3.0, 1000.0],
    "UNEVEN_ASSIGNMENT": [0.05, 0.15, 100.0],
    "SUBTYPES": [1, 3],
    "SUBTYPE_ANSWERS_PER_CELL": [25, 50, 100],
    "SUBTYPE_PRIOR": [2.0, 4.0, 8.0],
}
FOR_LOG_LOSS = {
    "DISCOUNT": [0, 0.35, 0.5, 0.65],
    "VOTE_SHARE": [0, 0.15, 0.3, 0.45],
    "MISLED": [0, 0.02, 0.05],
    "MISLED_BY_GUESS": [0, 0.1, 0.2],
}


@contextmanager
def constants(values: dict) -> Iterator[None]:
    shipped = {name: getattr(tuning, name) for name in values}
    vars(tuning).update(values)
    try:
        yield
    finally:
        vars(tuning).update(shipped)


def scores(sets: list, values: dict) -> np.ndarray:
    """[set, accuracy and log loss]"""
    with constants(values):
        return np.array([trials.score(aggregate(a).decisions, truth)[:2] for a, truth in sets])


def left_out(sets: dict) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Each set's `scores` with its study left out, and those of every value that was tried."""
    data = list(sets.values())
    # Sets such as ZC_in and ZC_us are one study.
    studies = np.array([name.partition("_")[0] for name in sets])
    tried = {
        name: np.array([scores(data, {name: value}) for value in values])
        for name, values in (FOR_ACCURACY | FOR_LOG_LOSS).items()
    }
    result = np.zeros((len(data), 2))
    for study in set(studies):
        others = sorted(set(studies) - {study})
        chosen = {}
        for name, values in (FOR_ACCURACY | FOR_LOG_LOSS).items():
            by_study = np.mean([tried[name][:, studies == x].mean(axis=1) for x in others], axis=0)
            best = by_study[:, 0].argmax() if name in FOR_ACCURACY else by_study[:, 1].argmin()
            chosen[name] = values[best]
        own = np.flatnonzero(studies == study)
        result[own] = scores([data[number] for number in own], chosen)
    return result, tried
