"""Events for the cluster tests, and the check that each was counted once."""

from collections import Counter

import polars as pl

from crowdsift.pipeline.simulation import lasting_crowd
from tests.support import last_rows

START = 1_700_000_000


def crowd(tasks, per_second=None, start=START, seed=0):
    """Five answers a task, in random order. Without `per_second` they have no time."""
    answers = lasting_crowd(tasks=tasks, workers=40, overlap=5, classes=3, seed=seed).answers
    answers = answers.drop("time", strict=False).sample(fraction=1, shuffle=True, seed=seed)
    if per_second:
        answers = answers.with_columns(time=start + pl.int_range(pl.len()) / per_second)
    return answers.to_dicts()


def counted(rows):
    """How many answers and skips each task's current decision rests on."""
    return {task: int(row["answers"]) + int(row["skips"]) for task, row in last_rows(rows).items()}


def sent(events):
    return dict(Counter(event["task"] for event in events))


def verdicts(rows):
    """What must agree between runs, from rows that are text or typed."""
    return {
        task: (row["label"] or None, int(row["answers"]), round(float(row["confidence"] or 0), 6))
        for task, row in last_rows(rows).items()
    }
