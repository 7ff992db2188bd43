"""The stages on a runner's state and timers, in whatever order a cluster may run them."""

import polars as pl
import pytest

from benchmarks.stand_in import Runner
from crowdsift.inference.settings import Settings
from crowdsift.inference.stages.stage import FIT, GROUP
from crowdsift.inference.state import journal
from crowdsift.transforms import transport
from tests.feeds import MINUTE, assert_same, follow, in_order, steady_feed, untidy_feed
from tests.support import answers


def stream(runner, table, cuts, moves=False):
    done = -1
    for cut in cuts:
        batch = table.filter(pl.col("minute").is_between(done + 1, cut)).drop("minute")
        runner.send(list(batch.iter_slices(700)), (done + 1) * MINUTE)
        runner.advance((cut + 1) * MINUTE)
        done = cut
        if moves:
            runner.move_keys()


@pytest.mark.parametrize("seed", range(3))
def test_any_order_of_keys_and_messages_gives_what_one_process_gives(small, monkeypatch, seed):
    monkeypatch.setattr(transport, "PIECE_BYTES", 6000)
    monkeypatch.setattr(journal, "_SMALLEST_JOURNAL", 300_000)
    rule = ["adaptive", "optimal", "adaptive"][seed]
    table = untidy_feed(seed)
    settings = Settings.of(window="1m", silence="7m", rule=rule).for_live_feed()
    runner, cuts = Runner(settings, [3, 8, 2][seed], seed), [0, 1, 25, 26, 50, 51, 52, 90, 400]
    stream(runner, table, cuts, moves=seed == 2)
    assert_same(in_order(runner.rows), follow(table, settings, cuts))


def test_values_commits_and_reads_do_not_grow_with_the_project(small, monkeypatch):
    monkeypatch.setattr(transport, "PIECE_BYTES", 20_000)
    monkeypatch.setattr(journal, "_SMALLEST_JOURNAL", 150_000)
    table = steady_feed(16_000, 1000)
    runner = Runner(Settings.of(window="1m").for_live_feed(), 2)
    stream(runner, table, range(20), moves=True)
    early = runner.largest.copy()
    stream(runner, table.filter(pl.col("minute") >= 20), range(20, 80), moves=True)
    assert runner.largest["value"] < 21_000
    assert runner.largest["commit"] < 1.3 * early["commit"]
    # A key that has moved reads 8 bytes more for each task that it has stored.
    assert runner.largest["read"] < 1.3 * early["read"] + 8 * 16_000
    decisions = runner.rows("decisions").unique("task", keep="last")
    assert decisions["answers"].sum() == table["label"].count()


def test_a_backfill_sets_a_few_timers_however_many_windows_it_has():
    table = steady_feed(1000, 1)
    runner = Runner(Settings.of(window="1m").for_live_feed(), 4)
    runner.send([table.drop("minute")], 0)
    runner.advance(10**6 * MINUTE)
    assert len(runner.rows("estimates")) == len(table) == 5000
    assert runner.rows("decisions").unique("task", keep="last")["final"].all()
    assert runner.firings[GROUP] <= 16 and runner.firings[FIT] < 40


def test_a_late_answer_to_an_idle_shard_joins_the_projects_open_window():
    runner = Runner(Settings.of(window="1m").for_live_feed(), 16)
    runner.send(answers("t1:a:x", time=1) + answers("t2:a:x", time=601), 0)
    runner.advance(11 * MINUTE)
    runner.send(answers("t1:b:x", time=2) + answers("t1:c:x", time=130), 11 * MINUTE)
    runner.advance(13 * MINUTE)
    rows = runner.rows("decisions").filter(task="t1")
    assert rows.select("answers", "revision", pl.col("window_start").dt.minute()).rows() == [
        (1, 1, 0),
        (3, 2, 11),
    ]
