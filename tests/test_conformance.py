"""What every model must do, through the public table API.

A new model joins by adding the settings that select it to MODELS.
"""

import numpy as np
import polars as pl
import pytest

from benchmarks import crowds, trials
from crowdsift.inference import aggregate
from crowdsift.pipeline.simulation import lasting_crowd

MODELS = {"classes": {}}
SEEDS = range(3)
SHAPES = {
    "two classes": {"classes": 2, "skew": 3, "shares": {"random": 0.2}},
    "five classes": {"classes": 5, "gold_share": 0.05, "skip_rate": 0.1},
    "forty classes": {"classes": 40, "skew": 1.1},
    "three questions": {"classes": 3, "questions": 3, "skip_rate": 0.1},
}
every_shape = pytest.mark.parametrize("shape", SHAPES)


@pytest.fixture(params=MODELS)
def run(request):
    return lambda table, **settings: aggregate(table, **MODELS[request.param], **settings)


def crowd_of(shape, seed=0):
    return lasting_crowd(400, 25, 5, **SHAPES[shape], seed=seed)


def per_question(decisions):
    if decisions["questions"].null_count() == len(decisions):
        return decisions.select("task", "label", "confidence", "status", question=pl.lit(""))
    rows = decisions.select("task", "status", "questions").explode("questions").unnest("questions")
    return rows.drop_nulls("label")


def assert_same(before, after, within=2e-3):
    """Ties go by a hash of the names, and so may differ."""
    rows = before.join(after, on=["task", "question"])
    assert len(rows) == len(before)
    assert (rows["confidence"] - rows["confidence_right"]).abs().max() <= within
    differing = rows.filter(pl.col("label") != pl.col("label_right"), pl.col("status") != "tie")
    assert differing.filter(pl.col("confidence") > 0.5 + within).is_empty()
    assert len(differing) <= 0.005 * len(rows)


def shuffled_names(values, seed):
    names = values.drop_nulls().unique().sort()
    return dict(zip(names, names.shuffle(seed + 1), strict=True))


@every_shape
def test_row_order_changes_nothing(run, shape):
    table = crowd_of(shape).answers
    before, after = run(table), run(table.sample(fraction=1, shuffle=True, seed=1))
    for name in ("decisions", "workers", "estimates"):
        assert getattr(before, name).equals(getattr(after, name))


@every_shape
@pytest.mark.parametrize("seed", SEEDS)
def test_renaming_tasks_workers_and_labels_changes_nothing(run, shape, seed):
    table = crowd_of(shape, seed).answers
    names = {key: shuffled_names(table[key], seed) for key in ("task", "worker", "label")}
    renamed = table.with_columns(pl.col(key).replace(new) for key, new in names.items())
    if "gold" in table.columns:
        renamed = renamed.with_columns(pl.col("gold").replace(names["label"]))
    before, after = run(table), run(renamed)
    expected = per_question(before.decisions)
    expected = expected.with_columns(pl.col(key).replace(names[key]) for key in ("task", "label"))
    assert_same(expected, per_question(after.decisions))
    verdicts = before.workers.select(pl.col("worker").replace(names["worker"]), "verdict", "reason")
    assert verdicts.sort("worker").equals(after.workers.select(verdicts.columns))


@pytest.mark.parametrize("seed", SEEDS)
def test_one_questions_labels_have_nothing_to_do_with_anothers(run, seed):
    table = crowd_of("three questions", seed).answers
    turn = pl.col("label").replace({"0": "1", "1": "2", "2": "0"})
    turned = pl.when(question="q2").then(turn).otherwise("label").alias("label")
    expected = per_question(run(table).decisions).with_columns(turned)
    assert_same(expected, per_question(run(table.with_columns(turned)).decisions))


@pytest.mark.parametrize("typos", [1, 14, 15, 25])
@pytest.mark.parametrize("shape", ["two classes", "five classes", "forty classes"])
def test_stray_labels_on_another_task_change_next_to_nothing(run, shape, typos):
    table = lasting_crowd(2000, 25, 5, **SHAPES[shape]).answers
    before, after = run(table), run(trials.with_typos(table, typos))
    rows = before.decisions.join(after.decisions, on="task")
    assert (rows["label"] == rows["label_right"]).mean() >= 0.995
    assert (rows["confidence"] - rows["confidence_right"]).abs().mean() < 0.01
    assert (before.workers["verdict"] == after.workers["verdict"]).mean() >= 0.95


def test_there_is_no_cliff_at_any_number_of_classes(run):
    gains = []
    for classes in (8, 15, 16, 17, 18, 32, 100):
        crowd = lasting_crowd(3000, 40, 3, classes, shares={"random": 0.4}, seed=classes)
        score = trials.score(run(crowd.answers).decisions, crowd.truth)
        gains.append(score.accuracy - trials.vote_accuracy(crowd.answers, crowd.truth))
    assert min(gains) > 0.1 and np.ptp(gains) < 0.06


@pytest.mark.parametrize("name", crowds.MISLEADING)
def test_a_misleading_crowd_is_decided_as_well_as_by_vote_and_nobody_honest_is_accused(run, name):
    margins, doubted = [], []
    for seed in SEEDS:
        crowd = crowds.MISLEADING[name](seed)
        results = run(crowd.answers)
        accuracy = trials.score(results.decisions, crowd.truth).accuracy
        margins.append(accuracy - trials.vote_accuracy(crowd.answers, crowd.truth))
        honest = results.workers.join(crowd.workers.filter(pl.col("kind") != "bot"), on="worker")
        assert "spammer" not in honest["verdict"]
        doubted.append((honest["verdict"] == "low_skill").mean())
    assert np.mean(margins) >= -0.01 and np.mean(doubted) <= 0.2


@pytest.mark.parametrize("name", ["class by class", "specialists", "hard tasks", "1% positives"])
def test_a_misleading_crowd_in_windows(run, name):
    crowd = crowds.MISLEADING[name](0)
    number = crowd.answers["task"].str.strip_prefix("t").cast(int).to_numpy()
    results = run(trials.at_minutes(crowd.answers, 20 * number / len(crowd.truth)), window="1m")
    accuracy = trials.score(results.decisions.unique("task", keep="last"), crowd.truth).accuracy
    assert accuracy >= trials.vote_accuracy(crowd.answers, crowd.truth) - 0.01
    assert "spammer" not in results.workers["verdict"]


@every_shape
def test_confidence_is_a_probability(run, shape):
    crowd = lasting_crowd(4000, 50, 7, **SHAPES[shape])
    decisions = run(crowd.answers).decisions.filter(pl.col("status") != "gold")
    assert decisions["confidence"].is_between(0, 1, closed="none").all()
    score = trials.score(decisions, crowd.truth)
    # Without gold it may well be cautious, but must not be bold.
    assert -0.15 < score.confidence - score.accuracy < 0.02
