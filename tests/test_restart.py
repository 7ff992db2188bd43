"""A local live run loses nothing and repeats nothing, whenever it is killed."""

import random
import threading
import time
from collections import Counter

import pytest

from crowdsift.inference.engine import Step
from crowdsift.inference.state.packing import pack, unpack
from crowdsift.schemas.errors import InputError
from tests.support import (
    answers,
    crowdsift,
    csv_rows,
    json_lines,
    last_rows,
    running,
    stop,
    wait_until,
)


def write_until(done, feed, written):
    """Each task's answers span several windows, and the file is rotated now and then."""
    number = 0
    while not done.is_set():
        events = [
            {
                "task": f"t{n // 600}-{n % 40}",
                "worker": f"w{n // 40 % 15}",
                "label": "xy"[n % 7 > 4],
            }
            for n in range(number, number + 25)
        ]
        with feed.open("a") as file:
            file.write(json_lines(events) + "broken\n")
        written.update(event["task"] for event in events)
        number += 25
        if number % 5000 == 0:
            feed.rename(f"{feed}.{number}")
        time.sleep(0.02)


def test_twenty_kills_at_random_moments(tmp_path):
    feed, out, written, done = (
        tmp_path / "feed.jsonl",
        tmp_path / "out",
        Counter(),
        threading.Event(),
    )
    command = ("run", feed, "--follow", "--window", "100ms", "--out", out)
    writer = threading.Thread(target=write_until, args=(done, feed, written))
    rng, estimates = random.Random(0), out / "estimates.csv"

    def counted():
        rows = last_rows(csv_rows(out / "decisions.csv"))
        return {task: int(row["answers"]) for task, row in rows.items()}

    writer.start()
    try:
        for kill in range(20):
            windows = len(csv_rows(estimates))
            with running(*command) as run:
                # Most kills come while it works, and some while it starts and recovers.
                if kill % 4 != 3:
                    wait_until(lambda seen=windows: len(csv_rows(estimates)) > seen or run.poll())
                time.sleep(rng.uniform(0, 2 if kill % 4 == 3 else 0.7))
                assert run.poll() is None, run.stderr.read()
    finally:
        done.set()
        writer.join()
    with running(*command) as run:
        assert "resuming" in run.stderr.readline()
        wait_until(lambda: counted() == written)
        stop(run)

    rows = csv_rows(out / "decisions.csv")
    assert all(None not in row and None not in row.values() for row in rows)
    revisions = Counter()
    for row in rows:
        revisions[row["task"]] += 1
        assert int(row["revision"]) == revisions[row["task"]]
    workers = last_rows(csv_rows(out / "workers.csv"), "worker").values()
    assert sum(int(row["answers"]) for row in workers) == written.total()
    assert len(csv_rows(out / "rejected.csv")) == written.total() // 25
    windows = [row["window_start"] for row in csv_rows(estimates)]
    assert len(set(windows)) == len(windows)
    assert list((out / ".crowdsift").glob("snapshot-*"))


def test_a_second_run_changed_settings_and_damage_are_refused_in_words(tmp_path):
    feed, out = tmp_path / "feed.jsonl", tmp_path / "out"
    feed.write_text(json_lines(answers("t:a:x")))
    command = ("run", feed, "--follow", "--window", "1s", "--out", out)
    with running(*command) as run:
        wait_until(lambda: csv_rows(out / "decisions.csv"))
        assert "another run is writing" in crowdsift(*command, status=2).stderr
        stop(run)
    results = (out / "decisions.csv").read_text()
    assert "other settings (overlap)" in crowdsift(*command, "--overlap", 2, status=2).stderr

    (out / "decisions.csv").write_text("")
    assert "has lost rows" in crowdsift(*command, status=2).stderr
    (out / "decisions.csv").write_text(results)

    path = out / ".crowdsift" / "checkpoint.db"
    whole = path.read_bytes()
    for damaged in (whole.replace(b"Rows", b"Rowz"), b"not a database" * 100, b""):
        path.write_bytes(damaged)
        assert "cannot resume from the checkpoint" in crowdsift(*command, status=2).stderr
    assert (out / "decisions.csv").read_text() == results


def test_state_of_another_version_is_refused_by_name():
    saved = bytearray(pack(Step(closes=3)))
    assert unpack(bytes(saved)).closes == 3
    saved[len("crowdsift")] = 9
    with pytest.raises(InputError, match="format 9"):
        unpack(bytes(saved))
