"""Followed files, and the clock of a local live run."""

import json
import os
import shutil

import polars as pl
import pytest

from crowdsift.inference.tasks.events import NEVER
from crowdsift.pipeline.feeds import lines
from crowdsift.pipeline.feeds.clock import Clock
from crowdsift.pipeline.feeds.followed import FollowedFiles
from crowdsift.pipeline.readers import ReadOptions

SECOND = 1_000_000
NOW = 1_800_000_000
HEADER = "task,worker,label\n"


class Follower:
    """With `restarts`, it is stopped and resumed from its position before every read."""

    def __init__(self, pattern, restarts=False):
        self.pattern, self.restarts, self.feed = str(pattern), restarts, None
        self.notes, self.rejected = [], []

    def read(self):
        if self.feed is None or self.restarts:
            position = self.feed and json.loads(json.dumps(self.feed.position()))
            if self.feed:
                self.feed.close()
            self.feed = FollowedFiles(self.pattern, ReadOptions(), self.notes.append)
            self.feed.open(position)
        tasks = []
        while True:
            polled = self.feed.poll()
            for _, (answers, rejected) in polled.batches:
                tasks += answers["task"].to_list()
                self.rejected += rejected["line"].to_list()
            if not polled.behind:
                return tasks


def append(path, text):
    with open(path, "a") as file:
        file.write(text)


@pytest.fixture(params=[False, True], ids=["running", "restarting"])
def following(tmp_path, request):
    path = tmp_path / "feed.csv"
    path.write_text(HEADER + "t1,a,x\n")
    follower = Follower(path, request.param)
    assert follower.read() == ["t1"]
    return path, follower


def test_half_a_record_waits_for_the_rest(following):
    path, follower = following
    append(path, 't2,a,"two\n')
    assert follower.read() == []
    append(path, 'lines"\nt3\nt4,a,x\n')
    assert (follower.read(), follower.rejected) == (["t2", "t4"], [5])


def test_rotation_by_renaming_twice(following):
    path, follower = following
    append(path, "t2,a,x")
    path.rename(f"{path}.2")
    append(f"{path}.1", HEADER + "t3,a,x\n")
    append(f"{path}.9", HEADER + "long ago,a,x\n")
    os.utime(f"{path}.9", (0, 0))
    append(path, HEADER + "t4,a,x\n")
    assert follower.read() == ["t2", "t3", "t4"]
    assert follower.read() == []


@pytest.mark.parametrize("start", ["", HEADER, HEADER + "t0,a,x\n"])
def test_many_rotations_while_stopped_also_before_the_first_record(tmp_path, start):
    path = tmp_path / "feed.csv"
    path.write_text(start)
    follower = Follower(path, restarts=True)
    follower.read()
    for number in range(1, 6):
        append(path, ("" if path.exists() and start else HEADER) + f"t{number},a,x\n")
        os.utime(path, (2e9 + number, 2e9 + number))
        path.rename(f"{path}.{number}")
    append(path, HEADER + "t6,a,x\n")
    assert follower.read() == ["t1", "t2", "t3", "t4", "t5", "t6"]
    assert follower.read() == []


def test_a_writer_may_go_on_with_the_renamed_file_until_it_opens_the_new_one(following):
    path, follower = following
    path.rename(f"{path}.1")
    path.touch()
    assert follower.read() == []
    append(f"{path}.1", "t2,a,x\n")
    append(path, HEADER + "t3,a,x\n")
    assert follower.read() == ["t2", "t3"]


def test_rotation_by_copying_and_truncating(following):
    path, follower = following
    append(path, "t2,a,x\n")
    shutil.copy(path, f"{path}.1")
    path.write_text(HEADER + "t3,a,x\nt4,a,x\nt5,a,x\n")
    assert follower.read() == ["t2", "t3", "t4", "t5"]


def test_a_file_replaced_without_a_copy_is_read_anew_and_the_user_is_told(following):
    path, follower = following
    path.write_text(HEADER + "t2,a,x\n")
    assert follower.read() == ["t2"]
    assert "was replaced" in follower.notes[-1]


def test_a_line_without_end_is_rejected_once_and_not_held(following, monkeypatch):
    monkeypatch.setattr(lines, "MAX_RECORD_BYTES", 50)
    path, follower = following
    for _ in range(3):
        append(path, "z" * 80)
        assert follower.read() == []
    append(path, "\nt2,a,x\n")
    assert (follower.read(), follower.rejected) == (["t2"], [3])


def test_a_pattern_takes_in_new_files_but_not_rotated_ones(tmp_path):
    follower = Follower(tmp_path / "*", restarts=True)
    assert follower.read() == []
    append(tmp_path / "a.csv", HEADER + "t1,a,x\n")
    assert follower.read() == ["t1"]
    (tmp_path / "a.csv").rename(tmp_path / "a.csv.1")
    append(tmp_path / "b.csv", HEADER + "t2,a,x\n")
    assert follower.read() == ["t2"]


def test_a_pattern_reads_the_rotated_files_that_are_there_at_the_start(tmp_path):
    append(tmp_path / "a.csv.1", HEADER + "t1,a,x\n")
    os.utime(tmp_path / "a.csv.1", (0, 0))
    append(tmp_path / "a.csv", HEADER + "t2,a,x\n")
    assert sorted(Follower(tmp_path / "a.csv*").read()) == ["t1", "t2"]


def admit(clock, *seconds, now=NOW):
    times = pl.Series([None if s is None else s * SECOND for s in seconds], dtype=pl.Int64)
    frame = pl.DataFrame({"time": times.cast(pl.Datetime("us", "UTC"))})
    due = clock.admit(frame, now * SECOND)["due"]
    clock.close_windows(now * SECOND, None)
    return (due // SECOND).to_list()


def test_event_times_close_windows_and_a_late_answer_joins_the_open_one():
    clock = Clock(window=10 * SECOND)
    assert admit(clock, 105, 103, 122) == [105, 103, 122]
    assert clock.closed == 11
    assert admit(clock, 50, None) == [120, 122]


@pytest.mark.parametrize("absurd", [NOW + 3600, NOW // 2])
def test_one_event_far_ahead_of_the_feed_closes_nothing(absurd):
    clock = Clock(window=10 * SECOND)
    admit(clock, 105)
    assert admit(clock, absurd) == [105]
    assert clock.closed == 9


def test_a_leap_is_believed_when_a_second_event_or_the_wall_clock_agrees():
    clock = Clock(window=10 * SECOND)
    admit(clock, 105)
    admit(clock, 100_000)
    assert admit(clock, 100_001) == [100_001]
    assert admit(clock, NOW - 2) == [NOW - 2]


def test_a_quiet_feed_runs_on_but_never_past_the_wall_clock_or_a_hold():
    clock = Clock(window=SECOND)
    admit(clock, NOW - 100)
    clock.run_on(500 * SECOND, NOW * SECOND)
    for hold, closed in [(NEVER, NOW - 102), ((NOW - 50) * SECOND, NOW - 52), (None, NOW - 2)]:
        clock.close_windows(NOW * SECOND, hold)
        assert clock.closed == closed
