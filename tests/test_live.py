"""The real command on a feed that is still open."""

import gzip
import io
import subprocess
import time

import fastavro
import polars as pl
import pytest

from crowdsift.pipeline.outputs import read_output
from crowdsift.pipeline.simulation import lasting_crowd
from tests.support import (
    answers,
    crowdsift,
    csv_rows,
    json_lines,
    last_rows,
    running,
    spread_over,
    stop,
    wait_until,
)

START = 1_700_000_000


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def decided(out, task, count):
    row = last_rows(csv_rows(out / "decisions.csv")).get(task)
    return row if row and row["answers"] == str(count) else None


def test_decisions_come_while_the_feed_is_open_and_a_quiet_feed_closes_its_window(tmp_path):
    feed, out = tmp_path / "feed.jsonl", tmp_path / "out"
    feed.touch()
    with running("run", feed, "--follow", "--window", "1s", "--overlap", 3, "--out", out) as run:
        append(feed, json_lines(answers("t1:a:x t1:b:x", time=time.time())))
        first = wait_until(lambda: decided(out, "t1", 2))
        assert (first["label"], first["status"], first["final"]) == ("x", "needs_more", "false")

        # One is late, one is dated far ahead, and the last line is only half written.
        append(
            feed, json_lines(answers("t1:c:y", time=START) + answers("t2:a:y", time="2099-01-01"))
        )
        append(feed, 'not json\n{"task": "t3", "wor')
        second = wait_until(lambda: decided(out, "t1", 3))
        assert (second["status"], second["final"], second["revision"]) == ("decided", "true", "2")
        assert wait_until(lambda: decided(out, "t2", 1))["window_end"] < "2099"

        append(feed, 'ker": "a", "label": "x"}\n')
        wait_until(lambda: decided(out, "t3", 1))
        assert run.poll() is None
        summary = stop(run)

    assert "5 read" in summary
    assert [row["line"] for row in csv_rows(out / "rejected.csv")] == ["5"]
    assert last_rows(csv_rows(out / "decisions.csv"))["t3"]["final"] == "false"


def test_ctrl_c_decides_the_open_window_without_making_it_final(tmp_path):
    feed, out = tmp_path / "feed.csv", tmp_path / "out"
    feed.write_text("task,worker,label\nt1,a,x\n")
    with running("run", feed, "--follow", "--window", "1000d", "--out", out) as run:
        wait_until((out / "decisions.csv").exists)
        stop(run)
    [row] = csv_rows(out / "decisions.csv")
    assert (row["label"], row["final"]) == ("x", "false")


def test_a_replay_from_the_file_gives_the_live_decisions(tmp_path):
    crowd = spread_over(lasting_crowd(tasks=300, workers=20, overlap=5, classes=3).answers, 10)
    feed = tmp_path / "feed.jsonl"
    crowd.sort("time").write_ndjson(feed)
    with running("run", feed, "--follow", "--window", "1m", "--out", tmp_path / "live") as run:
        wait_until(lambda: csv_rows(tmp_path / "live" / "decisions.csv"))
        stop(run)
    crowdsift("run", feed, "--window", "1m", "--out", tmp_path / "replay")

    def outcome(name):
        rows = last_rows(csv_rows(tmp_path / name / "decisions.csv"))
        return {
            task: (row["label"], row["confidence"], row["answers"]) for task, row in rows.items()
        }

    assert len(outcome("live")) == 300
    assert outcome("live") == outcome("replay")


def test_a_backfill_that_overlaps_the_feed_counts_each_event_once(tmp_path):
    events = answers("t1:a:x t1:b:x t1:c:y t2:a:y", time=time.time() - 60)
    backfill, feed, out = tmp_path / "old.jsonl.gz", tmp_path / "feed.jsonl", tmp_path / "out"
    backfill.write_bytes(gzip.compress(json_lines(events[:3]).encode()))
    feed.write_text(json_lines(events[1:]))
    with running("run", backfill, feed, "--follow", "--window", "1s", "--out", out) as run:
        wait_until(lambda: decided(out, "t2", 1))
        stop(run)
    rows = csv_rows(out / "decisions.csv")
    assert [(row["task"], row["answers"]) for row in rows] == [("t1", "3"), ("t2", "1")]


def test_standard_input_is_live_until_it_ends(tmp_path):
    out = tmp_path / "out"
    with running(
        "run", "-", "--follow", "--window", "1s", "--out", out, stdin=subprocess.PIPE
    ) as run:
        run.stdin.write(json_lines(answers("t1:a:x")))
        run.stdin.flush()
        assert wait_until(lambda: decided(out, "t1", 1))["final"] == "false"
        run.communicate(timeout=90)
        assert run.returncode == 0
    assert decided(out, "t1", 1)["final"] == "true"


@pytest.mark.parametrize("output_format", ["jsonl", "avro", "parquet"])
def test_each_format_is_appended_to_across_a_restart(tmp_path, output_format):
    feed, out = tmp_path / "feed.jsonl", tmp_path / "out"
    command = ("run", feed, "--follow", "--window", "1s", "--out", out)
    for count, event in enumerate(answers("t1:a:=1+1 t2:a:y"), start=1):
        append(feed, json_lines([event]))
        with running(*command, "--output-format", output_format) as run:
            wait_until((out / f"rejected.{output_format}").exists)
            wait_until(lambda count=count: len(read_output(out, "decisions")) == count)
            stop(run)
    path = out / f"decisions.{output_format}"
    read = {"jsonl": pl.read_ndjson, "parquet": pl.read_parquet}.get(output_format)
    rows = read(path).to_dicts() if read else fastavro.reader(io.BytesIO(path.read_bytes()))
    assert [(row["task"], row["label"]) for row in rows] == [("t1", "=1+1"), ("t2", "y")]


def test_ctrl_c_within_a_long_history_leaves_the_rest_for_the_next_start(tmp_path):
    def counted(name, key):
        rows = last_rows(csv_rows(out / f"{name}.csv"), key).values()
        return sum(int(row["answers"]) for row in rows)

    feed, out, size = tmp_path / "feed.jsonl", tmp_path / "out", 60_000
    events = [
        {"task": f"t{n // 3}", "worker": f"w{n % 7}", "label": "x", "time": 1_600_000_000 + 60 * n}
        for n in range(size)
    ]
    feed.write_text(json_lines(events))
    with running("run", feed, "--follow", "--out", out) as run:
        wait_until(lambda: csv_rows(out / "estimates.csv"))
        assert "within a backlog" in stop(run)
    assert 0 < counted("workers", "worker") == counted("decisions", "task") < size
    with running("run", feed, "--follow", "--out", out) as run:
        wait_until(lambda: counted("decisions", "task") >= size - 1)
        stop(run)
    assert counted("workers", "worker") == counted("decisions", "task") == size
