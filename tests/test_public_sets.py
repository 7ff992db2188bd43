"""The product's targets on real crowds. benchmarks/accuracy.py prints the figures."""

import numpy as np
import pytest

from benchmarks import trials
from benchmarks.accuracy import scored
from crowdsift.inference import aggregate
from tests.support import needs_data
from tests.test_events import feed

pytestmark = needs_data


@pytest.fixture(scope="module")
def sets():
    return list(trials.load("benchmark").values())


@pytest.fixture(scope="module")
def adaptive(sets):
    return np.array([scored(aggregate(answers).decisions, truth) for answers, truth in sets])


def test_accuracy_and_calibration(sets, adaptive):
    votes = np.array([scored(aggregate(a, rule="majority").decisions, truth) for a, truth in sets])
    assert adaptive[:, 0].mean() >= 0.855
    assert (adaptive[:, 0] - votes[:, 0]).min() >= -0.015
    assert max(adaptive[:, 1].mean(), votes[:, 1].mean()) <= 0.06


def test_a_flood_of_spam(sets):
    flooded = [scored(aggregate(trials.flooded(a)).decisions, truth)[0] for a, truth in sets]
    assert np.mean(flooded) >= 0.845


def test_fifty_windows_are_within_a_point_of_one(sets, adaptive):
    windowed = [scored(trials.in_fifty_windows(a), truth)[0] for a, truth in sets]
    assert np.mean(windowed) >= adaptive[:, 0].mean() - 0.01


def test_stopping_early_saves_half_the_answers_for_about_a_point(sets, adaptive):
    bought = offered = lost = tasks = 0
    for (answers, truth), (whole, _) in zip(sets, adaptive, strict=True):
        if len(answers) >= 10 * len(truth) and answers["task"].n_unique() == len(truth):
            decisions, share = trials.stopping_early(answers, 0.9)
            bought, offered = bought + share * len(answers), offered + len(answers)
            lost, tasks = (
                lost + (whole - scored(decisions, truth)[0]) * len(truth),
                tasks + len(truth),
            )
    assert bought / offered <= 0.5 and lost / tasks <= 0.015


def test_hidden_kinds_go_on_through_a_new_class_and_restarts():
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
    assert scored(rows.unique("task", keep="last"), truth)[0] > 0.85


def test_no_better_than_median_worker_is_called_a_spammer(sets):
    everything = [*sets, *trials.load("timed").values()]
    called, good = np.sum([trials.good_workers_called_spammers(*one) for one in everything], axis=0)
    assert (called, good > 1000) == (0, True)


def test_timing_score_misses_half_as_much_as_the_papers_score():
    sets = trials.load("timed").values()
    runs = [trials.shuffle_test(answers, seed) for answers, _ in sets for seed in range(8)]
    paper, robust = np.mean(runs, axis=0)
    assert 1 - robust <= (1 - paper) / 2
