"""The product's targets on real crowds. benchmarks/accuracy.py prints the figures."""

import numpy as np
import pytest

from benchmarks import trials
from benchmarks.accuracy import accuracy
from crowdsift.inference import aggregate
from tests.support import needs_data
from tests.test_events import feed

pytestmark = needs_data


@pytest.fixture(scope="module")
def sets():
    return list(trials.load("benchmark").values())


@pytest.fixture(scope="module")
def adaptive(sets):
    return np.array([accuracy(answers, truth) for answers, truth in sets])


@pytest.mark.parametrize(
    ("group", "least_accuracy", "most_loss"),
    [("benchmark", 0.858, 0.36), ("studies/people", 0.755, 0.55), ("studies/judges", 0.614, 0.85)],
)
def test_accuracy_and_log_loss(group, least_accuracy, most_loss):
    scores = [trials.score(aggregate(a).decisions, t) for a, t in trials.load(group).values()]
    assert np.mean([score.accuracy for score in scores]) >= least_accuracy
    assert np.mean([score.log_loss for score in scores]) <= most_loss


def test_no_standard_set_is_a_point_under_the_vote(sets, adaptive):
    assert (adaptive - [trials.vote_accuracy(*one) for one in sets]).min() >= -0.01


def test_confidence_is_calibrated_under_the_papers_rules_too(sets):
    scores = [trials.score(aggregate(a, rule="majority").decisions, truth) for a, truth in sets]
    assert np.mean([score.calibration_error for score in scores]) <= 0.06


def test_many_answers_are_not_certainty():
    sets = trials.load("studies/people") | trials.load("studies/ratings")
    for name in ("quiz_english", "politifact"):
        answers, truth = sets[name]
        assert trials.score(aggregate(answers).decisions, truth).confidence < 0.65


def test_gold_from_the_least_certain_tasks_leaves_the_rest_as_they_were():
    (before, mu), (after, new_mu) = trials.settling_the_least_certain(
        *trials.load("benchmark")["dog"]
    )
    assert after.accuracy >= before.accuracy - 0.005 and after.log_loss <= before.log_loss + 0.01
    assert new_mu == pytest.approx(mu, abs=0.01)


def test_a_flood_of_spam(sets):
    assert np.mean([accuracy(trials.flooded(answers), truth) for answers, truth in sets]) >= 0.845


def test_fifty_windows_are_within_half_a_point_of_one(sets, adaptive):
    windowed = [trials.score(trials.in_fifty_windows(a), truth).accuracy for a, truth in sets]
    assert np.mean(windowed) >= adaptive.mean() - 0.005


def test_stopping_early_saves_half_the_answers_for_about_a_point(sets, adaptive):
    bought = offered = lost = tasks = 0
    for (answers, truth), whole in zip(sets, adaptive, strict=True):
        if len(answers) >= 10 * len(truth) and answers["task"].n_unique() == len(truth):
            decisions, share = trials.stopping_early(answers, 0.9)
            bought, offered = bought + share * len(answers), offered + len(answers)
            lost, tasks = (
                lost + (whole - trials.score(decisions, truth).accuracy) * len(truth),
                tasks + len(truth),
            )
    assert bought / offered <= 0.5 and lost / tasks <= 0.015


def test_subtypes_go_on_through_a_new_class_and_restarts():
    table, truth = trials.load("benchmark")["ZC_us"]
    events = table.sort("task").to_dicts()
    events += [
        {"task": "new", "worker": worker, "label": "third"}
        for worker in table["worker"].unique().sort()
    ]
    batches = [events[start : start + 1000] for start in range(0, len(events), 1000)]
    rows = feed([*batches, [event | {"label": "third"} for event in events[:3]]], restarts=True)[
        "decisions"
    ]
    assert rows.filter(task="new")["label"][-1] == "third"
    assert trials.score(rows.unique("task", keep="last"), truth).accuracy > 0.85


def test_no_better_than_median_worker_is_called_a_spammer(sets):
    everything = [*sets, *trials.load("timed").values()]
    called, good = np.sum([trials.good_workers_called_spammers(*one) for one in everything], axis=0)
    assert (called, good > 1000) == (0, True)


def test_timing_score_misses_half_as_much_as_the_papers_score():
    sets = trials.load("timed").values()
    runs = [trials.shuffle_test(answers, seed) for answers, _ in sets for seed in range(8)]
    paper, robust = np.mean(runs, axis=0)
    assert 1 - robust <= (1 - paper) / 2
