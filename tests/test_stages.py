"""Shards, batches, storage and restarts change no result, and the limits on state hold."""

import numpy as np
import polars as pl
import pytest

from benchmarks import trials
from crowdsift.inference import aggregate, tuning
from crowdsift.inference.engine import Engine, Step
from crowdsift.inference.results import Results
from crowdsift.inference.settings import Settings
from crowdsift.inference.stages.stage import FIT, Context
from crowdsift.inference.state.packing import pack
from crowdsift.pipeline.simulation import lasting_crowd, paper_crowd
from crowdsift.schemas.checking import check_answers
from tests.feeds import assert_same, follow, steady_feed, untidy_feed
from tests.support import answers

SETTINGS = [
    {"silence": "7m"},
    {"silence": "12m", "rule": "optimal", "overlap": 4},
    {"silence": "1m", "confidence": 0.8, "gold": {"t5": "0", "t90": "1"}},
    {"retention": "15m", "silence": "1d"},
    {"rule": "majority", "retention": "4m"},
    {},
]


@pytest.mark.parametrize("seed", range(len(SETTINGS)))
def test_cuts_shards_storage_and_restarts_change_no_result(small, seed):
    table, settings = untidy_feed(seed), Settings.of(window="1m", **SETTINGS[seed])
    last = 110
    expected = follow(table, settings, range(last))
    assert len(expected["decisions"]) > 1.5 * table["task"].n_unique()
    cuts = np.sort(np.random.default_rng(seed).choice(last, 12, replace=False)).tolist()
    assert_same(follow(table, settings, []), expected)
    assert_same(follow(table, settings, cuts, shards=9), expected)
    assert_same(follow(table, settings, range(0, last, 2), stores=True), expected)
    assert_same(follow(table, settings, cuts, shards=2, stores=True), expected)


@pytest.mark.parametrize("seed", range(4))
def test_shards_change_no_result_without_windows(small, seed):
    table, settings = untidy_feed(seed), Settings.of(rule=["adaptive", "optimal"][seed % 2])
    assert_same(follow(table, settings, [], shards=8), follow(table, settings, []))


@pytest.mark.parametrize("seed", range(3))
def test_every_answer_and_revision_is_accounted_for_from_storage(small, seed):
    table, settings = untidy_feed(seed), Settings.of(window="1m", silence="5m")
    outputs = follow(table, settings, range(0, 120, 3), shards=4, stores=True)
    standing = table.filter(~pl.col("id").is_in(table.filter(deleted=True)["id"].implode()))
    standing = standing.unique("id", keep="last")
    for name, key in (("decisions", "task"), ("workers", "worker")):
        rows = outputs[name].unique(key, keep="last").filter(pl.col("answers") > 0)
        assert dict(rows[key, "answers"].rows()) == dict(
            standing.drop_nulls("label")[key].value_counts().rows()
        )
    by_task = outputs["decisions"].group_by("task").agg("revision", "final")
    for _, revisions, finals in by_task.rows():
        assert revisions == list(range(1, len(revisions) + 1))
        assert finals == sorted(finals) and finals[-1]


def test_state_in_memory_stays_flat_and_a_retention_empties_storage(small):
    def sizes(**options):
        def watch(engine, context):
            segments = [parts for page, parts in context.pages.items() if "segment" in page]
            seen.append((len(pack(engine)), len(segments)))

        seen, settings = [], Settings.of(window="1m", **options)
        follow(steady_feed(6000, 300), settings, range(0, 100, 2), stores=True, watch=watch)
        return np.array(seen[5:25]).max(axis=0), np.array(seen[25:-1]).max(axis=0)

    (early_bytes, early_segments), (late_bytes, late_segments) = sizes()
    assert late_bytes < 1.3 * early_bytes and late_segments > 1.8 * early_segments
    (_, early_segments), (_, late_segments) = sizes(retention="5m")
    assert late_segments < 1.2 * early_segments


def test_the_fit_sees_a_bounded_sample_of_a_large_window(small):
    def watch(engine, _):
        held.append(engine.projects[""].stage(FIT).learner.sample.answers.live)

    held = []
    follow(steady_feed(6000, 3000), Settings.of(window="1m"), range(9), shards=4, watch=watch)
    assert tuning.SAMPLE_ANSWERS <= max(held) <= 2 * tuning.SAMPLE_ANSWERS


def test_a_sampled_fit_is_as_accurate_as_a_fit_on_everything(monkeypatch):
    crowd = lasting_crowd(30_000, 100, 5, 3)
    whole = trials.score(aggregate(crowd.answers).decisions, crowd.truth).accuracy
    monkeypatch.setattr(tuning, "SAMPLE_ANSWERS", 20_000)
    sampled = aggregate(crowd.answers)
    assert whole != trials.score(sampled.decisions, crowd.truth).accuracy > whole - 0.002
    assert sampled.workers["answers"].sum() == crowd.answers["label"].count()


def test_a_worker_who_answers_little_is_still_judged_from_a_sample(monkeypatch):
    monkeypatch.setattr(tuning, "SAMPLE_ANSWERS", 2000)
    table = lasting_crowd(30_000, 20, 5, 2).answers
    rare = pl.when(pl.int_range(pl.len()) % 6000 == 0).then(pl.lit("rare")).otherwise("worker")
    row = aggregate(table.with_columns(worker=rare)).workers.filter(worker="rare")
    assert row["timing_score"].is_not_null().item() and row["raykar_yu"].is_not_null().item()


def test_the_estimates_count_every_answer_and_not_only_the_sample(monkeypatch):
    table = paper_crowd(2000).answers
    whole = aggregate(table).estimates
    monkeypatch.setattr(tuning, "SAMPLE_ANSWERS", 500)
    monkeypatch.setattr(tuning, "LARGEST_SAMPLE", 5000)
    assert (
        aggregate(table).estimates.drop("suspected_workers").equals(whole.drop("suspected_workers"))
    )


def test_workers_get_few_rows_and_the_last_is_current():
    table = steady_feed(6000)
    rows = follow(table, Settings.of(window="1m"), [])["workers"]
    assert len(rows) < len(table) / 100
    counts = dict(table.drop_nulls("label")["worker"].value_counts().rows())
    assert dict(rows.filter(pl.col("answers") > 0)["worker", "answers"].rows()) == counts


@pytest.mark.parametrize("stops", [True, False])
def test_a_stop_or_a_quiet_minute_brings_workers_rows_up_to_date(stops):
    settings, engine = Settings.of(window="5s").for_live_feed(), Engine()

    def close(window, events=(), **more):
        step = Step(closes=window, **more)
        if events:
            step.add(check_answers(pl.DataFrame(events), "feed"), "feed", settings)
        return Results.merge(engine.take(step, Context(settings)))["workers"]["answers"].to_list()

    assert close(0, answers("t1:a:x", time=1)) == [1]
    assert close(1, answers("t2:a:x", time=6)) == []
    assert close(12) == []
    assert close(12, stops=True) == [2] if stops else close(13) == [2]
    assert close(100, stops=True) == []


def test_nothing_is_forgotten_without_a_retention():
    day = 86_400
    events = answers("gold:a:x", time=1) + answers("gold:b:x", time=40 * day)
    events += answers("gold:c:x", time=26 * 365 * day)
    table = pl.DataFrame(events).with_columns(minute=pl.col("time") // 60)
    outputs = follow(table, Settings.of(window="1m").for_live_feed(), [0, 10**6], stores=True)
    assert outputs["rejected"].is_empty() and outputs["decisions"]["answers"][-1] == 3
