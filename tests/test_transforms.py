"""The transforms inside a user's own pipeline.

They run on both of DirectRunner's built-in engines, or on the runner that the Beam options in
CROWDSIFT_TEST_BEAM_ARGS name.
"""

import json
import os
import shlex
import uuid
from collections import Counter
from functools import partial
from typing import NamedTuple

import apache_beam as beam
import polars as pl
import pytest
from apache_beam.metrics.metric import MetricsFilter
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.test_stream import TestStream as Stream
from apache_beam.transforms.window import TimestampedValue

from crowdsift.inference import aggregate
from crowdsift.inference.stages import stage
from crowdsift.inference.state import journal
from crowdsift.pipeline.simulation import lasting_crowd
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.messages import encode_records
from crowdsift.schemas.views import OUTPUTS, empty_frame
from crowdsift.transforms import (
    AggregateAnswers,
    DecideTasks,
    EstimateCrowd,
    GroupByTask,
    ModelCrowd,
    ScoreWorkers,
)
from crowdsift.transforms.cache import StateCache
from tests.support import answers, last_rows, spread_over

BOUNDS = ("window_start", "window_end")
BEAM_ARGS = shlex.split(os.environ.get("CROWDSIFT_TEST_BEAM_ARGS", ""))
FN_API = ["--runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner"]
BUNDLE_BASED = ["--runner=BundleBasedDirectRunner"]
ENGINES = [BEAM_ARGS] if BEAM_ARGS else [FN_API, BUNDLE_BASED]
STREAMING = [*ENGINES[-1], "--streaming"]


def save(row, folder, name):
    (folder / f"{name}-{uuid.uuid4().hex}").write_text(json.dumps(row, default=str))


def order(row):
    return [str(row.get(key)) for key in ("project", "window_start", "task", "worker", "revision")]


@pytest.fixture
def run(tmp_path):
    """Run a source through a transform, and return its outputs as sorted JSON values."""

    def run(source, transform, args=ENGINES[0]):
        folder = tmp_path / uuid.uuid4().hex
        folder.mkdir()
        pipeline = beam.Pipeline(options=PipelineOptions(args))
        outputs = (
            transform(pipeline | source) if callable(transform) else pipeline | source | transform
        )
        for name in OUTPUTS:
            _ = outputs[name] | f"Save {name}" >> beam.Map(partial(save, folder=folder, name=name))
        result = pipeline.run()
        result.wait_until_finish()
        run.metrics = result.metrics
        return {
            name: sorted(
                (json.loads(path.read_text()) for path in folder.glob(f"{name}-*")), key=order
            )
            for name in OUTPUTS
        }

    return run


def as_json(results):
    rows = {name: getattr(results, name).to_dicts() for name in OUTPUTS}
    return {
        name: sorted(json.loads(json.dumps(rows[name], default=str)), key=order) for name in rows
    }


def history(outputs):
    keys = ("task", "revision", "label", "answers", "final")
    return sorted(tuple(row[key] for key in keys) for row in outputs["decisions"])


def stream(*script):
    """A number moves the watermark; a list holds events, which arrive at their own time."""
    source, watermark = Stream().advance_watermark_to(0), 0
    for step in script:
        if isinstance(step, list):
            texts = [TimestampedValue(json.dumps(e), e.get("arrives", e["time"])) for e in step]
            source = source.add_elements(texts)
        else:
            source, watermark = source.advance_watermark_to(step), step
    assert watermark
    return source.advance_watermark_to_infinity()


def at(second, text, **fields):
    return answers(text, time=second, **fields)


@pytest.mark.parametrize("engine", ENGINES)
def test_dict_records_give_what_the_table_gives(run, engine):
    crowd = spread_over(lasting_crowd(tasks=120, workers=15, overlap=5, classes=3).answers, 4)
    outputs = run(beam.Create(crowd.to_dicts()), AggregateAnswers(window="1m"), engine)
    assert len({row["task"] for row in outputs["decisions"]}) == 120
    assert outputs == as_json(aggregate(crowd, window="1m"))


@pytest.mark.parametrize("seed", range(4))
def test_shard_count_batch_size_and_row_order_change_no_result(run, seed):
    shape = {"tasks": 60, "workers": 12, "overlap": 4, "classes": 3}
    crowd = lasting_crowd(**shape, questions=1 + seed % 2 * 2, seed=seed).answers
    crowd = spread_over(crowd, 3).with_columns(
        project=pl.col("task").str.tail(1).str.contains("[0-2]")
    )
    settings = {"window": [None, "1m"][seed // 2], "rule": ["adaptive", "optimal"][seed % 2]}
    shuffled = crowd.sample(fraction=1, shuffle=True, seed=seed)
    batches = [part.to_arrow() for part in shuffled.iter_slices([7, 50, 1000, 31][seed])]
    source = beam.Create(range(len(batches))) | beam.Map(lambda number: batches[number])
    outputs = run(source, AggregateAnswers(shards=[1, 3, 16, 5][seed], **settings))
    assert outputs == as_json(aggregate(crowd, **settings))


class Answer(NamedTuple):
    task: str
    worker: str
    label: str


def test_rows_avro_bytes_and_bad_records(run):
    event = pl.concat([empty_frame("answer"), pl.DataFrame(answers("t:c:y"))], how="diagonal")
    records = [
        Answer("t", "a", "x"),
        beam.Row(task="t", worker="b", label="x"),
        *encode_records(event, "answer", "avro-single"),
        b"\x00garbage",
        {"task": "t", "label": "y"},
    ]
    source = beam.Create(range(len(records))) | beam.Map(lambda number: records[number])
    outputs = run(source, AggregateAnswers(framing="avro-single"))
    assert history(outputs) == [("t", 1, "x", 3, True)]
    assert len(outputs["rejected"]) == 2
    assert [totals(run)[name] for name in ("answers", "rejected", "decisions")] == [3, 2, 1]


def test_the_parts_give_what_the_whole_gives(run):
    def parts(records):
        grouped = records | GroupByTask(shards=2)
        return {
            "decisions": grouped | DecideTasks(rule="majority"),
            "workers": grouped | ScoreWorkers(),
            "estimates": grouped | EstimateCrowd(),
            "rejected": (grouped | ModelCrowd()).rejected,
        }

    events = answers("t1:a:x t1:b:x t1:c:y t2:a:y t2:b:")
    assert run(beam.Create(events), parts) == as_json(aggregate(events, rule="majority"))


def test_settings_travel_from_the_first_part_to_the_later_ones(run):
    def parts(records):
        return records | GroupByTask(**first, shards=3) | ModelCrowd(confidence=0.6)

    first = {"gold": {"t1": "y"}, "overlap": 3, "window": "1m"}
    events = at(1, "t1:a:x t1:b:x t2:a:y") + at(70, "t2:b:x t3:a:x")
    outputs = run(beam.Create(events), parts)
    assert outputs == as_json(aggregate(events, **first, confidence=0.6))
    assert {row["status"] for row in outputs["decisions"]} >= {"gold", "needs_more"}


@pytest.mark.parametrize("first", [{}, {"window": "1h"}])
def test_a_later_part_cannot_have_another_window(first):
    grouped = beam.Pipeline() | beam.Create([]) | GroupByTask(**first)
    with pytest.raises(InputError, match="another window than its GroupByTask"):
        _ = grouped | DecideTasks(window="1s")


def test_one_skip_label_is_not_a_list_of_letters(run):
    outputs = run(beam.Create(answers("t:u:a t:v:N/A")), AggregateAnswers(skip_labels="n/a"))
    assert [(row["label"], row["skips"]) for row in outputs["decisions"]] == [("a", 1)]


@pytest.mark.parametrize("date_order", [None, "dmy"])
def test_dates_are_read_alike_in_one_batch_in_two_and_as_dicts(run, date_order):
    events = at("01/02/2024", "t1:a:x") + at("13/02/2024", "t2:a:x")
    shapes = [[pl.DataFrame(events)], [pl.DataFrame([event]) for event in events], events]
    for elements in shapes:
        source = beam.Create(range(len(elements))) | beam.Map(elements.__getitem__)
        outputs = run(source, AggregateAnswers(window="1d", date_order=date_order))
        days = [row["window_start"][:10] for row in outputs["decisions"] if row["revision"] == 1]
        assert days == ["2024-02-01", "2024-02-13"][date_order is None :]
        assert ["day first" in row["reason"] for row in outputs["rejected"]] == [True] * (
            2 - len(days)
        )


def totals(run):
    counters = run.metrics().query(MetricsFilter().with_namespace("crowdsift"))["counters"]
    return sum((Counter({x.key.metric.name: x.result}) for x in counters), Counter())


def test_two_streaming_transforms_keep_their_own_states_in_memory(run, monkeypatch):
    monkeypatch.setattr(journal.Journal, "recover", None)  # a rebuild would fail

    def twice(records):
        _ = records | "Other" >> AggregateAnswers(window="10s", shards=1, rule="majority")
        return records | AggregateAnswers(window="10s", shards=1)

    script = [step for n in range(1, 4) for step in (at(10 * n - 5, f"t{n}:a:x"), 10 * n)]
    assert len(run(stream(*script), twice, STREAMING)["estimates"]) == 3


def test_arguments_are_checked_when_the_transform_is_made():
    for arguments, quoted in [
        ({"rule": "best"}, "'best'"),
        ({"shards": 0}, "0"),
        ({"window": "soon"}, "'soon'"),
        ({"confidence": 90}, "90"),
        ({"framing": "xml"}, "'xml'"),
    ]:
        with pytest.raises(InputError, match=f"not {quoted}"):
            AggregateAnswers(**arguments)


def test_out_of_order_duplicate_and_late_events(run):
    source = stream(
        at(14, "t2:a:y") + at(7, "t1:b:x") + at(2, "t1:a:x"),
        10,
        at(2, "t1:a:x") + at(14, "t2:a:y") + at(15, "t2:b:y"),
        20,
        at(3, "t1:c:y") + at(25, "t2:c:y"),
        30,
    )
    outputs = run(source, AggregateAnswers(window="10s", overlap=3, shards=2), STREAMING)
    assert history(outputs) == [
        ("t1", 1, "x", 2, False),
        ("t1", 2, "x", 3, True),
        ("t2", 1, "y", 2, False),
        ("t2", 2, "y", 3, True),
    ]
    late = next(row for row in outputs["decisions"] if (row["task"], row["revision"]) == ("t1", 2))
    assert late["window_start"] == "1970-01-01 00:00:20+00:00"


def test_answers_that_come_just_after_the_watermark_are_on_time(run):
    script = [step for n in range(4) for step in (60 * n + 10, at(60 * n + 10, f"t:w{n}:x"))]
    outputs = run(stream(*script), AggregateAnswers(window="1m", shards=1), STREAMING)
    assert [row["window_start"][14:16] for row in outputs["estimates"]] == ["00", "01", "02", "03"]


def test_an_edit_and_a_withdrawal_out_of_order_then_silence(run):
    source = stream(
        at(1, "t:a:x", id="1") + at(2, "t:b:y", id="2"),
        10,
        [{"id": "2", "deleted": True, "time": 15}],
        20,
        at(12, "t:b:x", id="2", arrives=21),
        30,
    )
    outputs = run(source, AggregateAnswers(window="10s", silence="1m"), STREAMING)
    assert history(outputs)[1:] == [("t", 2, "x", 1, False), ("t", 3, "x", 1, True)]
    assert [row["answers"] for row in outputs["workers"] if row["worker"] == "b"] == [1, 0]


def test_a_straggler_is_rejected_and_a_far_future_event_closes_nothing(run):
    source = stream(
        at(1, "old:a:x") + at("2099-01-01T00:00:00Z", "new:a:x", arrives=2),
        10,
        at(11, "new:b:x"),
        20,
        200,
        at(201, "old:b:y"),
        210,
    )
    outputs = run(source, AggregateAnswers(window="10s", retention="1m", overlap=2), STREAMING)
    assert history(outputs) == [
        ("new", 1, "x", 1, False),
        ("new", 2, "x", 2, True),
        ("old", 1, "x", 1, False),
        ("old", 2, "x", 1, True),
    ]
    assert ["retention" in row["reason"] for row in outputs["rejected"]] == [True]


@pytest.mark.parametrize("cached", [True, False])
def test_a_stream_gives_what_its_replay_gives_also_from_stored_state(run, monkeypatch, cached):
    if not cached:
        monkeypatch.setattr(StateCache, "put", lambda *_: None)
        monkeypatch.setattr(journal, "_SMALLEST_JOURNAL", 250_000)
        monkeypatch.setattr(stage, "HOT_ANSWERS", 40)
        monkeypatch.setattr(stage, "HOT_TASKS", 10)
    crowd = lasting_crowd(tasks=60, workers=10, overlap=4, classes=3).answers
    crowd = crowd.sample(fraction=1, shuffle=True, seed=1).with_columns(time=pl.int_range(240) // 3)
    script = []
    for number, part in enumerate(crowd.iter_slices(30), start=1):
        script += [part.to_dicts(), 10 * number]
    outputs = run(stream(*script), AggregateAnswers(window="10s", shards=3), STREAMING)
    expected = as_json(aggregate(crowd, window="10s"))
    assert outputs["estimates"] == expected["estimates"]
    workers = (last_rows(rows["workers"], "worker").values() for rows in (outputs, expected))
    streamed, replayed = ([{**row, **dict.fromkeys(BOUNDS)} for row in rows] for rows in workers)
    assert streamed == replayed

    def last(rows):
        return {row["task"]: (row["label"], row["confidence"], row["answers"]) for row in rows}

    assert last(outputs["decisions"]) == last(expected["decisions"])
