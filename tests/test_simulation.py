import json
import signal
import subprocess
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from crowdsift.pipeline.simulation import lasting_crowd, paper_crowd
from tests.support import COMMAND, crowdsift, wait_until

SKIPPED = pl.col("label").is_null()


def by_kind(crowd, **measures):
    answers = crowd.answers.join(crowd.workers, on="worker")
    answers = answers.join(crowd.truth.rename({"label": "truth"}), on="task")
    table = answers.group_by("kind").agg(**measures)
    return table.rows_by_key("kind", unique=True)


def test_the_papers_crowd_has_the_stated_rates():
    crowd = paper_crowd(400, m=0.2, mu=0.8, answering_spammers=5, skipping_spammers=9)
    truth = pl.col("truth").str.split("|").list.get(pl.col("question").str.tail(1).cast(int) - 1)
    right = pl.col("label") == pl.coalesce("gold", truth)
    rates = by_kind(crowd, seats=pl.len() / 400 / 6, m=SKIPPED.mean(), mu=right.mean())
    assert rates["honest"] == pytest.approx((36, 0.2, 0.8), abs=0.01)
    assert rates["random"] == pytest.approx((5, 0, 0.5), abs=0.02)
    assert rates["skipping"] == (9, 1, None)
    assert crowd.answers.select("task", "worker").n_unique() == crowd.workers.height == 400 * 50


def test_own_skip_rates_make_every_number_of_skips_equally_likely():
    answers = paper_crowd(400, answering_spammers=0, skipping_spammers=0, per_worker=True).answers
    skips = answers.group_by("worker").agg(SKIPPED.sum())["label"]
    assert np.bincount(skips) / len(skips) == pytest.approx([1 / 7] * 7, abs=0.01)


def test_forced_workers_guess_where_they_would_skip():
    answers = paper_crowd(400, forced=True).answers
    assert answers["label"].null_count() == 0
    right = (answers["label"] == answers["gold"]).mean()
    assert right == pytest.approx(0.5 + 36 / 50 * 0.5 * 0.25, abs=0.01)


def test_each_kind_of_lasting_worker():
    shares = dict.fromkeys(["weak", "random", "constant", "frequency", "skipping", "turned"], 0.1)
    crowd = lasting_crowd(8000, 200, 10, 3, shares=shares, skew=3, skip_rate=0.1, gold_share=0.2)
    right, late = pl.col("label") == pl.col("truth"), pl.col("task").str.slice(1).cast(int) > 4000
    rates = by_kind(
        crowd, m=SKIPPED.mean(), early=right.filter(~late).mean(), late=right.filter(late).mean()
    )
    by_frequency = (81 + 9 + 1) / 13**2
    assert rates["skilled"] == pytest.approx((0.1, 0.825, 0.825), abs=0.03)
    assert rates["weak"] == pytest.approx((0.1, 0.325, 0.325), abs=0.03)
    assert rates["random"] == pytest.approx((0, 1 / 3, 1 / 3), abs=0.03)
    assert rates["frequency"] == pytest.approx((0, by_frequency, by_frequency), abs=0.03)
    assert rates["turned"] == pytest.approx((0.05, 0.825, 1 / 3), abs=0.04)
    assert rates["skipping"] == (1, None, None)
    assert by_kind(crowd, pairs=pl.struct("worker", "label").n_unique())["constant"] == (20,)
    assert by_kind(crowd, gold=(pl.col("gold") == pl.col("truth")).sum() / pl.len())[
        "skilled"
    ] == pytest.approx((0.2,), abs=0.02)


def test_only_diligent_workers_are_slow_on_the_same_tasks():
    crowd = lasting_crowd(4000, 5, 5, shares={"weak": 0.2, "random": 0.2})
    wide = crowd.answers.pivot("worker", index="task", values="duration_s")
    ordered = crowd.workers.sort("kind")["worker"]
    r = np.corrcoef(np.log(wide[ordered.to_list()].to_numpy()).T)
    assert r[0, 1:] == pytest.approx([0] * 4, abs=0.05)
    assert r[4, 1:4] == pytest.approx([0.35**2 / (0.35**2 + 0.5**2)] * 3, abs=0.05)


@pytest.mark.parametrize("workers", [6, 25])
def test_no_worker_answers_a_question_twice(workers):
    answers = lasting_crowd(500, workers, 6, questions=2).answers
    assert answers.select("task", "worker", "question").n_unique() == 500 * 6 * 2


def test_the_seed_decides_the_crowd():
    first, again, other = (lasting_crowd(50, seed=seed).answers for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


@pytest.mark.parametrize("extension", ["csv", "tsv", "jsonl", "avro", "parquet"])
def test_each_format_is_read_back_whole(tmp_path, extension):
    from crowdsift.pipeline.readers import read_table

    answers, truth = tmp_path / f"crowd.{extension}", tmp_path / f"truth.{extension}"
    crowdsift("simulate", "--tasks", 40, "--overlap", 3, "--out", answers, "--truth", truth)
    table = read_table(str(answers))
    assert table.height == table["time"].n_unique() == 120
    assert set(table["task"]) == set(read_table(str(truth))["task"])


def test_a_paced_feed_has_the_present_time_and_one_header(tmp_path):
    before = datetime.now(UTC)
    crowdsift("simulate", "--tasks", 20, "--rate", 500, "--out", tmp_path / "feed.csv")
    times = pl.read_csv(tmp_path / "feed.csv", try_parse_dates=True)["time"]
    assert len(times) == 140
    assert times.is_sorted()
    assert before <= times[0] <= times[-1] <= datetime.now(UTC)


def test_a_feed_is_flushed_as_it_goes_and_ends_on_a_whole_line(tmp_path):
    feed = tmp_path / "feed.jsonl"
    with subprocess.Popen([COMMAND, "simulate", "--rate", "20", "--out", feed]) as process:
        try:
            wait_until(lambda: feed.exists() and feed.read_text().count("\n") >= 2)
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert [json.loads(line)["task"] for line in feed.read_text().splitlines()][:2] == ["t1"] * 2


def test_standard_output_is_json_lines():
    lines = crowdsift("simulate", "--paper", "--tasks", 1, "--out", "-").stdout.splitlines()
    assert len({json.loads(line)["worker"] for line in lines}) == 50


def test_a_reader_may_leave_early():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([COMMAND, "simulate", "--out", "-"], **pipes) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--out crowd.txt", ".csv"),
        ("--out crowd.avro --rate 5", "lines"),
        ("--out crowd.csv --mu 0.8", "--mu needs --paper"),
        ("--out crowd.csv --workers 3", "3 workers"),
        ("--out crowd.csv --random 0.9", "more than 1"),
    ],
)
def test_bad_options_are_named(tmp_path, options, named):
    assert named in crowdsift("simulate", *options.split(), status=2, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())
