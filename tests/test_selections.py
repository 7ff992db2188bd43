import numpy as np
import pandas as pd
import polars as pl
import pytest

from crowdsift.inference.selections import SELECTIONS, correlate_workers, select_times
from crowdsift.pipeline.simulation import lasting_crowd

SCHEMA = {
    "task": pl.String,
    "worker": pl.String,
    "label": pl.String,
    "decided": pl.String,
    "seconds": pl.Float64,
}
# Task: decided class, then the labels and seconds of workers a, b and c.
TASKS = {
    "unanimous": ("x", "xxx", [1, 2, 4]),
    "steady": ("x", "xxy", [5, 5, 5]),
    "wild": ("y", "yyx", [1, 9, 90]),
    "disputed": ("z", "xyz", [3, 6, 9]),
}
SMALL = pl.DataFrame(
    [
        (task, worker, label, decided, time)
        for task, (decided, labels, times) in TASKS.items()
        for worker, label, time in zip("abc", labels, times, strict=True)
    ],
    SCHEMA,
    orient="row",
)
SCORES = pl.DataFrame({"worker": ["a", "b", "c"], "raykar_yu": [None, 0.2, 0.9]})


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ("all", {"unanimous": 1, "steady": 5, "wild": 1, "disputed": 3}),
        ("difficulty", {"unanimous": 1, "disputed": 3}),
        ("variance", {"steady": 5, "wild": 1}),
        ("class", {"x": 3, "y": 1, "z": 3}),
        ("label", {"x": 3, "y": 1}),
    ],
)
def test_each_selection_of_one_workers_times(selection, expected):
    times = select_times(SMALL, selection, tasks=1).filter(worker="a")
    assert dict(times.select("item", "seconds").rows()) == expected


def test_workers_are_ordered_by_informativeness():
    matrix = correlate_workers(SMALL, SCORES)
    assert matrix.workers == ["c", "b", "a"]
    assert matrix.r[0, 1] == pytest.approx(np.corrcoef([4, 5, 90, 9], [2, 5, 9, 6])[0, 1])
    assert (matrix.pairs, matrix.items) == (3, 4)


def test_constant_times_have_no_correlation():
    seconds = pl.when(worker="b").then(0.1).otherwise("seconds")
    matrix = correlate_workers(SMALL.with_columns(seconds=seconds), SCORES)
    assert np.isnan(matrix.r[1]).all()
    assert matrix.mean == pytest.approx(np.corrcoef([4, 5, 90, 9], [1, 5, 1, 3])[0, 1])


@pytest.mark.parametrize("selection", SELECTIONS)
def test_no_times_give_an_empty_matrix(selection):
    matrix = correlate_workers(SMALL.clear(), SCORES, selection)
    assert (matrix.workers, matrix.r.shape, matrix.mean) == ([], (0, 0), None)


@pytest.mark.parametrize("log", [False, True])
def test_the_busiest_workers_matrix_matches_pandas(log):
    crowd = lasting_crowd(150, 30, 5)
    timings = crowd.answers.rename({"duration_s": "seconds"}).with_columns(decided="label")
    matrix = correlate_workers(timings, SCORES, max_workers=20, log=log)
    wide = pd.DataFrame(timings.to_dict()).pivot(index="task", columns="worker", values="seconds")
    assert wide[matrix.workers].count().min() >= wide.drop(columns=matrix.workers).count().max()
    chosen = np.log(wide[matrix.workers]) if log else wide[matrix.workers]
    expected = chosen.corr(min_periods=3).to_numpy(copy=True)
    np.fill_diagonal(expected, np.nan)
    assert 0 < matrix.pairs < 190
    np.testing.assert_allclose(matrix.r, expected, atol=1e-8)
