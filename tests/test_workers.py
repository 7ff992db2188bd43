"""Timing scores and verdicts."""

import numpy as np
import polars as pl
import pytest

from benchmarks import trials
from crowdsift.inference import aggregate
from crowdsift.inference.evaluation import score_decisions
from crowdsift.inference.models.confusion import raykar_yu
from crowdsift.pipeline.simulation import lasting_crowd
from tests.support import last_rows, spread_over


def workers(table, **settings):
    return last_rows(aggregate(table, **settings).workers.to_dicts(), "worker")


def with_times(table, rows, seconds):
    return table.with_columns(duration_s=pl.when(rows).then(seconds).otherwise("duration_s"))


@pytest.mark.parametrize("window", [None, "1m"])
def test_timing_pearson_is_the_papers_correlation(window):
    table = spread_over(lasting_crowd(150, 10, 4, 3, skip_rate=0.1).answers, 6)
    table = with_times(table, pl.int_range(pl.len()) % 11 == 0, -1)
    timed = table.filter(pl.col("duration_s") > 0).drop_nulls("label").to_dicts()
    for name, row in workers(table, window=window).items():
        pairs = []
        for own in (answer for answer in timed if answer["worker"] == name):
            others = [a["duration_s"] for a in timed if a["task"] == own["task"] and a is not own]
            pairs += [(own["duration_s"], np.mean(others))] if others else []
        assert row["timed_answers"] == len(pairs)
        assert row["timing_pearson"] == pytest.approx(
            np.corrcoef(np.array(pairs).T)[0, 1], abs=1e-4
        )


def test_raykar_yu_is_youdens_index_squared_for_two_classes():
    counts = np.array(
        [[[80, 30], [20, 70]], [[0, 50], [50, 0]], [[9, 1], [0, 0]], [[5, 0], [1, 0]]]
    )
    expected = [(0.8 + 0.7 - 1) ** 2, 1, 0, np.nan]
    np.testing.assert_allclose(raykar_yu(counts.astype(float)), expected, atol=1e-9)


def test_an_idle_tab_changes_no_verdict():
    table = lasting_crowd(600, 30, 6, 4).answers
    idle = with_times(table, pl.int_range(pl.len()).over("worker") == 3, 17_000)
    before, after = workers(table), workers(idle)
    for name, row in before.items():
        assert after[name]["verdict"] == row["verdict"]
        assert after[name]["timing_score"] == pytest.approx(row["timing_score"], abs=0.1)


def test_without_usable_times_the_score_is_empty_and_guessing_does_not_convict():
    table = lasting_crowd(600, 30, 6, 4).answers
    for unusable in (table.with_columns(duration_s=7.3), table.drop("duration_s")):
        rows = workers(unusable).values()
        assert {(row["timing_score"], row["timing_pearson"]) for row in rows} == {(None, None)}
        assert {row["verdict"] for row in rows} == {"reliable", "low_skill"}
        assert sum("effort could not be judged" in row["reason"] for row in rows) >= 6


def test_timing_alone_never_convicts():
    crowd = lasting_crowd(600, 30, 6, 4, shares={})
    name = crowd.workers["worker"][0]
    table = with_times(crowd.answers, pl.col("worker") == name, pl.col("duration_s").shuffle(0))
    row = workers(table)[name]
    assert abs(row["timing_score"]) < 0.25 and row["verdict"] == "reliable"


def test_a_task_that_is_slow_for_everybody_does_not_vouch_for_a_spammer():
    crowd = lasting_crowd(120, 10, 10, 4, shares={"random": 0.2})
    rows = workers(with_times(crowd.answers, pl.col("task") == crowd.truth["task"][0], 3000))
    for name in crowd.workers.filter(pl.col("kind") == "random")["worker"]:
        assert rows[name]["timing_pearson"] > 0.9
        assert rows[name]["verdict"] == "spammer"


@pytest.mark.parametrize("window", [None, "1m"])
def test_a_time_shared_by_a_page_is_one_observation(window):
    table = lasting_crowd(100, 4, 4, 2).answers
    table = table.with_columns(page=pl.int_range(pl.len()).shuffle(0).over("worker") // 5)
    table = spread_over(table, 5).with_columns(
        pl.sum("duration_s").over("worker", "page"), pl.first("time").over("worker", "page")
    )
    assert {row["timed_answers"] for row in workers(table, window=window).values()} == {20}


def test_only_skipping_convicts_unless_everybody_skips_those_tasks():
    crowd = lasting_crowd(100, 10, 6, 2, shares={"skipping": 0.1}, skip_rate=0.05)
    broken = pl.DataFrame(
        [{"task": f"broken{n}", "worker": f"unlucky{w}"} for n in range(20) for w in range(4)]
    )
    rows = workers(pl.concat([crowd.answers, broken], how="diagonal"))
    [skipper] = crowd.workers.filter(pl.col("kind") == "skipping")["worker"]
    assert [name for name, row in rows.items() if row["verdict"] == "spammer"] == [skipper]


def test_spammers_are_told_from_the_diligent_but_weak():
    called = (
        pl.DataFrame([trials.fairness_test(seed) for seed in range(3)]).mean().row(0, named=True)
    )
    assert called["random"] >= 0.9 and called["weak"] <= 0.02 and called["skilled"] <= 0.005


def test_a_good_worker_who_turns_random_is_mostly_convicted_within_100_answers():
    turns = [trials.turning_test(seed) for seed in range(3)]
    delays = np.concatenate([found for found, _ in turns])
    assert delays.min() > 0 and (delays <= 100).mean() >= 0.8 and np.median(delays) <= 50
    assert [others for _, others in turns] == [0, 0, 0]


def test_an_earlier_runs_workers_give_a_new_batch_a_head_start():
    gains = []
    for seed in range(3):
        crowd = lasting_crowd(3150, 150, 3, 4, shares={"random": 0.4}, seed=seed)
        is_new = pl.col("task").is_in(crowd.truth["task"][3000:].to_list())
        earlier = aggregate(crowd.answers.filter(~is_new)).workers
        batch = crowd.answers.filter(is_new)
        cold, warm = (aggregate(batch, earlier_workers=table) for table in (None, earlier))
        scores = [score_decisions(run.decisions, crowd.truth).accuracy for run in (cold, warm)]
        gains.append(scores[1] - scores[0])
        assert (cold.workers["verdict"] == "unknown").mean() > 0.98
        joined = warm.workers.join(earlier, on="worker")
        assert (joined["verdict"] == joined["verdict_right"]).mean() > 0.8
    assert np.mean(gains) > 0.03
