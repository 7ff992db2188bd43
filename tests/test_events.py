"""Repeats, edits and withdrawals in any order and any windows, against a plain loop."""

from collections import Counter

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from crowdsift.inference import aggregate
from crowdsift.inference.engine import Engine, Step
from crowdsift.inference.results import Results
from crowdsift.inference.settings import RULES, Settings
from crowdsift.inference.stages.stage import Context
from crowdsift.inference.state.packing import pack, unpack
from crowdsift.inference.tasks import vocabulary
from crowdsift.inference.tasks.events import END
from crowdsift.pipeline.simulation import lasting_crowd
from crowdsift.schemas.messages import decode_records
from tests.support import answers, last_rows

START = 1_700_000_000
quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


@st.composite
def event_logs(draw):
    events = []
    for second in draw(st.permutations(range(draw(st.integers(1, 25))))):
        task, worker, question = (draw(st.sampled_from(names)) for names in ("st", "abc", "qr"))
        event = {"task": task, "worker": worker, "question": question, "time": START + second}
        number = draw(st.sampled_from([None, 1, 2]))
        event["id"] = number and f"{task}{worker}{question}{number}"
        event["label"] = draw(st.sampled_from(["x", "y", "z", None]))
        event["duration_s"] = draw(st.sampled_from([None, 1, 5, 900]))
        if draw(st.integers(0, 5)) == 0:
            event = {"id": event["id"], "deleted": True} if number else event | {"deleted": True}
        events += [event] * draw(st.integers(1, 2))
    return draw(st.permutations(events))


def counting(events):
    withdrawn = {event["id"] for event in events if event.get("deleted")} - {None}
    latest = {}
    for event in sorted((e for e in events if e["id"] not in withdrawn), key=lambda e: e["time"]):
        latest[event["task"], event["worker"], event["question"]] = event
    return [event for event in latest.values() if not event.get("deleted")]


def feed(batches, restarts=False, **options):
    """Each batch arrives in a window of its own."""
    job = Settings.of(window="1s", **options).for_live_feed()
    engine, parts = Engine(), []
    for window, batch in enumerate([*batches, []]):
        checked = decode_records(batch, "feed")
        checked = checked._replace(answers=checked.answers.with_columns(due=window * 1_000_000))
        step = Step(closes=window if batch else END)
        step.add(checked, "feed", job)
        parts += engine.take(step, Context(job))
        engine = unpack(pack(engine)) if restarts else engine
    return Results.merge(parts)


@quick
@given(event_logs(), st.integers(1, 30), st.sampled_from(RULES))
def test_every_answer_that_stands_counts_once(events, size, rule):
    results = feed(
        [events[start : start + size] for start in range(0, len(events), size)], rule=rule
    )
    standing = counting(events)
    for output, key in (("decisions", "task"), ("workers", "worker")):
        rows = last_rows(results[output].to_dicts(), key)
        expected = Counter((e[key], "skips" if e["label"] is None else "answers") for e in standing)
        found = {
            (name, kind): row[kind] for name, row in rows.items() for kind in ("answers", "skips")
        }
        assert +Counter(found) == expected
    assert {e["task"] for e in events if not e.get("deleted")} <= set(results["decisions"]["task"])
    for frame in results.tables.values():
        assert all(column.is_finite().all() for column in frame.select(pl.col(pl.Float64)))
    if rule == "majority":
        for row in last_rows(results["decisions"].to_dicts()).values():
            for part in row["questions"] or []:
                asked = (
                    e
                    for e in standing
                    if (e["task"], e["question"]) == (row["task"], part["question"])
                )
                votes = Counter(e["label"] for e in asked if e["label"])
                assert votes[part["label"]] == max(votes.values(), default=0)


@settings(quick, max_examples=15)
@given(event_logs())
def test_saving_and_loading_the_state_changes_nothing(events):
    batches = [events[start : start + 4] for start in range(0, len(events), 4)]
    straight, restarted = feed(batches), feed(batches, restarts=True)
    for name in ("decisions", "workers", "estimates"):
        assert straight[name].equals(restarted[name])


def test_without_times_the_last_row_wins_and_a_redelivery_changes_nothing():
    assert aggregate(answers("t:a:x t:a:z t:a:y")).decisions["label", "answers"].rows() == [
        ("y", 1)
    ]
    first, second = answers("t:a:x", id="1"), answers("t:a:y", id="2")
    rows = feed([first, second, first, second], overlap=1)["decisions"]
    assert rows["label", "revision"].rows() == [("x", 1), ("y", 2)]


def test_a_withdrawal_leaves_the_workers_record_as_if_never_given():
    crowd = lasting_crowd(60, 6, 4, 3).answers.with_row_index("id").to_dicts()
    gone = [{"id": event["id"], "deleted": True} for event in crowd[::4]]
    kept = [event for number, event in enumerate(crowd) if number % 4]
    after = pl.DataFrame(
        list(last_rows(feed([crowd, gone])["workers"].to_dicts(), "worker").values())
    )
    never = feed([kept])["workers"]
    # The other workers' accuracies are estimates, which start from a different guess.
    limits = {"accuracy": 0.03, "timing_pearson": 1e-4, "timing_score": 2e-3, "timed_answers": 0}
    for name, limit in limits.items():
        assert (after.sort("worker")[name] - never[name]).abs().max() <= limit


def test_a_forgotten_task_keeps_its_decision_and_its_slot_is_used_again():
    batches = [answers(f"t{number}:a:x t{number}:b:x") for number in range(40)]
    results = feed([*batches, answers("t0:c:y t38:c:y")], retention="5s", restarts=True)
    assert results["rejected"]["line"].to_list() == [1]
    rows = last_rows(results["decisions"].to_dicts())
    assert [row["answers"] for row in rows.values()] == [2] * 38 + [3, 2]
    assert {row["revision"] for row in rows.values()} == {2, 3}


def test_a_live_feed_past_a_limit_rejects_what_is_new_and_goes_on(monkeypatch):
    monkeypatch.setattr(vocabulary, "MAX_CLASSES", 2)
    results = feed([answers("t:a:x t:b:y"), answers("t:c:z t:d:y")])
    assert ["limit" in reason for reason in results["rejected"]["reason"]] == [True]
    assert results["decisions"]["answers"][-1] == 3


def test_gold_past_the_limit_on_labels_is_rejected_too(monkeypatch):
    monkeypatch.setattr(vocabulary, "MAX_CLASSES", 2)
    batches = [answers("t:a:x t:b:y"), answers("u:a:x", gold="z") + answers("v:a:x w:a:y")]
    results = feed(batches, gold={"v": "another"})
    assert len(results["rejected"]) == 2
    assert last_rows(results["decisions"].to_dicts())["w"]["label"] == "y"
