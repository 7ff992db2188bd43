import json

import numpy as np
import polars as pl
import pytest

from crowdsift.inference.evaluation import (
    accuracy,
    auc,
    calibration_error,
    score_decisions,
    score_workers,
)
from crowdsift.schemas.errors import InputError
from tests.support import crowdsift


def table(columns, *rows):
    return pl.DataFrame(rows, columns.split(), orient="row")


def test_accuracy_ignores_case_and_counts_no_label_as_wrong():
    assert (
        accuracy(pl.Series(["Cat", " dog", None, "7"]), pl.Series(["cat", "DOG", "x", "007"]))
        == 0.5
    )


def test_calibration_error_by_hand():
    # Two bins: 0.55 against 1 on one task, and 0.95 against 2/3 on three.
    error = calibration_error([0.55, 0.9, 0.95, 1.0], [True, True, False, True])
    assert error == pytest.approx(0.45 / 4 + (0.95 - 2 / 3) * 3 / 4)


def test_auc_matches_a_count_of_pairs():
    rng = np.random.default_rng(0)
    scores, positive = rng.integers(6, size=60), rng.random(60) < 0.3
    wins = [(a > b) + (a == b) / 2 for a in scores[positive] for b in scores[~positive]]
    assert auc(scores, positive) == pytest.approx(np.mean(wins))
    assert auc([1, 2], [True, True]) is None


def test_gold_and_absent_tasks_are_counted_apart():
    decisions = table(
        "project task label confidence status",
        (None, "right", "a", 0.9, "decided"),
        (None, "wrong", "a", 0.5, "tie"),
        (None, "skipped", None, None, "no_answers"),
        (None, "told", "b", 1.0, "gold"),
        (None, "unscored", "b", 0.7, "decided"),
    )
    known = {"right": "A", "wrong": "b", "skipped": "a", "told": "b", "absent": "a", "unscored": ""}
    scores = score_decisions(decisions, table("task label", *known.items()))
    assert (scores.scored, scores.gold, scores.missing) == (3, 1, 1)
    assert scores.accuracy == pytest.approx(1 / 3)
    assert scores.mean_confidence == pytest.approx(0.7)
    assert scores.calibration_error == pytest.approx((0.1 + 0.5) / 2)


def test_projects_are_scored_apart():
    decisions = table(
        "project task label confidence status",
        ("p", "t", "a", 0.9, "decided"),
        ("q", "t", "b", 0.9, "decided"),
    )
    truth = table("project task label", ("p", "t", "a"), ("q", "t", "b"))
    assert score_decisions(decisions, truth).accuracy == 1
    with pytest.raises(InputError, match="project column"):
        score_decisions(decisions, truth.drop("project"))


def test_verdicts_by_kind():
    workers = table(
        "project worker verdict spam_probability raykar_yu timing_score timing_pearson",
        (None, "a", "reliable", 0.0, 0.9, 0.4, None),
        (None, "b", "low_skill", 0.1, 0.0, 0.3, None),
        (None, "c", "spammer", 0.9, 0.1, 0.0, None),
    )
    kinds = table("worker kind", ("a", "skilled"), ("b", "weak"), ("c", "random"), ("d", "weak"))
    scores = score_workers(workers, kinds)
    assert scores.verdicts == {
        "random": {"spammer": 1},
        "skilled": {"reliable": 1},
        "weak": {"low_skill": 1},
    }
    assert list(scores.auc.values()) == [1, 0.5, 1, None]


def test_the_command_scores_each_tasks_last_decision(tmp_path):
    (tmp_path / "answers.csv").write_text(
        "task,worker,question,label,time\n"
        "007,a,q,x,2026-01-01T00:00:00Z\n"
        "7,a,q,x,2026-01-01T00:00:00Z\n"
        "007,b,q,y,2026-01-01T00:05:00Z\n"
        "007,c,q,y,2026-01-01T00:05:00Z\n"
    )
    crowdsift("run", "answers.csv", "--window", "1m", "--out", "out", cwd=tmp_path)

    def evaluate(truth, *options, status=0):
        (tmp_path / "truth.csv").write_text(truth)
        arguments = ["out", "--truth", "truth.csv", *options]
        return crowdsift("evaluate", *arguments, cwd=tmp_path, status=status)

    scores = json.loads(evaluate("Task,Label\n007,Y\n7,y\n", "--json").stdout)
    assert (scores["scored"], scores["accuracy"]) == (2, 0.5)
    assert "accuracy           1.0000" in evaluate("task,question,label\n007,q,y\n").stdout
    assert "'label' column" in evaluate("task,truth\n7,x\n", status=2).stderr
    assert "none of the tasks" in evaluate("task,label\n8,x\n", status=2).stderr
