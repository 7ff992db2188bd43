"""The model from window to window: refits, the bounded sample, and workers who change."""

import numpy as np
import polars as pl
import pytest

from benchmarks import trials
from crowdsift.inference import aggregate, tuning
from crowdsift.pipeline.simulation import lasting_crowd, paper_crowd
from tests.support import spread_over


def in_order(table, windows):
    return trials.at_minutes(table, np.linspace(0, windows, len(table), endpoint=False))


@pytest.mark.parametrize("sample", [600, tuning.SAMPLE_ANSWERS])
def test_records_after_many_revisions_are_those_of_one_pass(monkeypatch, sample):
    table = spread_over(lasting_crowd(600, 20, 6, 3, skip_rate=0.1).answers, 12)
    whole = aggregate(table).workers
    monkeypatch.setattr(tuning, "SAMPLE_ANSWERS", sample)
    windowed = aggregate(table, window="1m").workers.unique("worker", keep="last").sort("worker")
    limits = {"answers": 0, "skips": 0, "timed_answers": 0, "timing_pearson": 1e-5}
    for name, limit in (limits | {"accuracy": 0.06, "timing_score": 0.06}).items():
        assert (whole[name] - windowed[name]).abs().max() <= limit, name


def test_workers_are_remembered_beyond_the_sample(monkeypatch):
    crowd = lasting_crowd(6000, 100, 3, 4, shares={"random": 0.4})
    whole = trials.score(aggregate(crowd.answers).decisions, crowd.truth[3000:]).accuracy
    monkeypatch.setattr(tuning, "SAMPLE_ANSWERS", 500)
    rows = aggregate(in_order(crowd.answers, 60), window="1m").decisions.unique("task", keep="last")
    assert trials.score(rows, crowd.truth[3000:]).accuracy > whole - 0.015


def test_a_refit_corrects_labels_that_are_not_final_and_leaves_final_ones():
    crowd = lasting_crowd(1500, 60, 3, 4, shares={"random": 0.4})
    table, early = in_order(crowd.answers, 30), crowd.truth[:150]
    rows = aggregate(table, window="1m").decisions
    first, last = (rows.unique("task", keep=keep) for keep in ("first", "last"))
    assert trials.score(last, early).accuracy > trials.score(first, early).accuracy + 0.05
    assert last["final"].all()
    assert rows.select(
        (pl.col("revision") == pl.int_range(1, pl.len() + 1)).over("task").all()
    ).item()
    assert aggregate(table, window="1m", overlap=3).decisions["task"].is_unique().all()


def test_a_correction_does_not_put_off_a_tasks_silence():
    table = in_order(lasting_crowd(1500, 60, 3, 4, shares={"random": 0.4}).answers, 30)
    rows = aggregate(table, window="1m", silence="10m").decisions
    spans = rows.group_by("task").agg(
        wait=(pl.last("window_end") - pl.first("window_end")).dt.total_minutes(), rows=pl.len()
    )
    assert spans["wait"].max() == 10 and spans["rows"].max() > 2


def test_a_worker_who_has_left_gets_a_new_row_when_a_refit_changes_the_verdict():
    """At first the two bots outvote the leaver. Only their later answers give them away."""
    crowd = lasting_crowd(2000, 3, 3, 2, shares={}, timed=False)
    noise = np.random.default_rng(0).integers(2, size=2000).astype(str)
    bots = [crowd.truth.with_columns(label=noise, worker=pl.lit(name)) for name in ("x", "y")]
    leaver = crowd.truth[:40].with_columns(worker=pl.lit("leaver"))
    others = crowd.answers.filter(pl.col("task").is_in(crowd.truth["task"][40:].to_list()))
    table = pl.concat([others, *bots, leaver], how="diagonal")
    minutes = table["task"].str.strip_prefix("t").cast(int).to_numpy() // 41
    rows = aggregate(trials.at_minutes(table, minutes), window="1m").workers.filter(worker="leaver")
    assert rows["answers"].to_list() == [40] * len(rows)
    assert rows["verdict"][0] == "low_skill" != rows["verdict"][-1]


def test_strangers_between_two_fits_are_weighed_by_their_words(monkeypatch):
    crowd = paper_crowd(1200)
    whole = trials.score(aggregate(crowd.answers).decisions, crowd.truth).accuracy
    monkeypatch.setattr(tuning, "REFIT_GROWTH", 100)
    rows = aggregate(in_order(crowd.answers, 6), window="1m", overlap=1).decisions
    assert trials.score(rows, crowd.truth).accuracy > whole - 0.01


@pytest.mark.parametrize("seed", range(3))
def test_workers_who_turn_together_are_found(seed):
    shares = trials.many_turn(seed)
    assert shares["spammer"] + shares["low_skill"] >= 0.8
    assert shares["spammer"] >= 0.6 and shares["reliable"] <= 0.06


def test_a_turned_workers_later_answers_stop_counting():
    crowd = lasting_crowd(8000, 20, 5, 4, shares={"turned": 0.4}, turn_at=0.8)
    table, late = in_order(crowd.answers, 200), crowd.truth[7400:]
    rows = aggregate(table, window="1m", overlap=5).decisions
    assert trials.score(rows, late).accuracy > trials.vote_accuracy(table, late) + 0.07
