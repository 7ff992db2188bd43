import io
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import fastavro
import polars as pl
import pytest

from crowdsift.inference import aggregate
from crowdsift.pipeline.simulation import lasting_crowd
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.limits import MAX_NESTING, MAX_RECORD_BYTES
from crowdsift.schemas.messages import (
    FRAMINGS,
    decode_json_lines,
    decode_records,
    encode_records,
)
from crowdsift.schemas.views import avro_schema

PLAIN = b'{"task": "t", "worker": "w", "label": "x"}\n'


@pytest.fixture(params=[0, 2000], ids=["alone", "in bulk"])
def decode(request):
    """Decodes lines on their own, or after enough plain ones to take the columnar path."""
    before = request.param

    def decode_lines(*lines):
        block = PLAIN * before + b"\n".join(lines) + b"\n"
        answers, rejected = decode_json_lines(block, "feed", 1 - before)
        assert answers.filter(pl.col("line") < 1).height == before
        return answers.filter(pl.col("line") > 0), rejected

    return decode_lines


def event(**values):
    fields = {"task": '"t"', "worker": '"w"', "label": '"x"'} | values
    return ("{" + ", ".join(f'"{key}": {text}' for key, text in fields.items()) + "}").encode()


def test_json_values_are_exact_text(decode):
    big = "123456789012345678901234567890"
    values = ["7", '"7"', "7.0", '"007"', "true", "false", "0", "0.25", big, '"NA"', "null", "NaN"]
    answers, _ = decode(*(event(label=value) for value in values))
    expected = ["7", "7", "7", "007", "true", "false", "0", "0.25", big, "NA", None, None]
    assert answers["label"].to_list() == expected


def test_late_keys_and_other_spellings_are_read(decode):
    answers, rejected = decode(
        event(gold='"g"'),
        b'{"Task": "u", "worker_id": "v", "LABEL": "y"}',
        b'{"task": "t", "worker": "w"}',
        b'{"task": "t", "worker": "w", "label": null, "answer": "not this"}',
        b'{"task": "t", "worker": "w", "label": "first", "label": "last"}',
    )
    assert rejected.is_empty()
    assert answers.select("task", "worker", "label", "gold").rows() == [
        ("t", "w", "x", "g"),
        ("u", "v", "y", None),
        ("t", "w", None, None),
        ("t", "w", None, None),
        ("t", "w", "last", None),
    ]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"task": "t", "wor', "not valid JSON"),
        (b"[1, 2]", "not a JSON object"),
        (b'{"task": "t\xff"}', "--encoding"),
        (b"{}", "task is missing"),
        (event(task='{"id": 1}'), "list or an object"),
        (event(label='"\\ud800"'), "not text"),
        (event(time='"01/02/2024"'), "--date-order"),
        (b'{"item": 1, "task_id": 2, "worker": 3}', "several columns"),
        (event(extra="[" * MAX_NESTING + "]" * MAX_NESTING), "nested"),
        pytest.param(b"[" * 100_000, "nested", id="deep"),
        pytest.param(event(extra='"%s"' % ("x" * MAX_RECORD_BYTES)), "longer", id="long"),
    ],
)
def test_a_bad_line_is_one_rejected_row(decode, line, reason):
    answers, rejected = decode(event(), b"", line, b" \r", event())
    assert answers["line"].to_list() == [1, 5]
    assert rejected.select("source", "line").rows() == [("feed", 3)]
    assert reason in rejected["reason"][0]


def test_a_webhook_body_sent_as_an_event_leaks_nothing(decode):
    _, rejected = decode(json.dumps({"task": 1, "project": {"token": "hunter2"}}).encode())
    assert rejected.height == 1
    assert "hunter2" not in rejected.write_json()


class Row(NamedTuple):
    task: int
    worker: str
    label: bool


@dataclass
class Vote:
    task: float
    worker: str
    label: str


def test_records_of_every_kind_keep_their_order_and_place():
    import apache_beam as beam

    records = [
        {"task": "1", "worker": "a", "label": 0, "time": datetime(2024, 1, 1, tzinfo=UTC)},
        Row(2, "b", False),
        None,
        '{"task": 3, "worker": "c", "label": "z", "time": 86400}',
        Vote(4.0, "d", "y"),
        b'{"task": 5, "worker": "e"}',
        beam.Row(task=6, worker="f", label=1.5, time=beam.utils.timestamp.Timestamp(0)),
    ]
    answers, rejected = decode_records(records, "topic", [9, 8, 7, 6, 5, 4, 3])
    assert answers.select("task", "label", pl.col("time").dt.day(), "line").rows() == [
        ("1", "0", 1, 9),
        ("2", "false", None, 8),
        ("3", "z", 2, 6),
        ("4", "y", None, 5),
        ("5", None, None, 4),
        ("6", "1.5", 1, 3),
    ]
    assert rejected["line"].to_list() == [7]


def test_no_records_give_empty_frames():
    answers, rejected = decode_records([], "topic")
    assert (answers.columns, rejected.height) == (["task", "worker", "label", "line"], 0)


@pytest.mark.parametrize("count", [4, 1000])
@pytest.mark.parametrize("framing", FRAMINGS)
def test_messages_round_trip_around_damaged_ones(framing, count):
    frame = pl.DataFrame({"task": [f"tâche {i}" * (i % 20 + 1) for i in range(count)]})
    frame = frame.with_columns(
        worker=pl.lit("w"),
        label=pl.when(pl.row_index() % 3 > 0).then(pl.lit("x")),
        time=(pl.row_index().cast(pl.Int64) * 1001).cast(pl.Datetime("us", "UTC")),
        duration_s=pl.row_index() + 0.5,
    )
    messages = encode_records(frame, "answer", framing, schema_id=7)
    damaged = [messages[0][:-3], messages[0] + b"\x02", b"", b"\xfe" * 30]
    answers, rejected = decode_records([*damaged, *messages], "topic", framing=framing)
    assert answers.select(frame.columns).equals(frame)
    assert rejected["line"].to_list() == [1, 2, 3, 4]


def test_framings_have_their_published_prefixes():
    frame = pl.DataFrame({"task": ["t"], "worker": ["w"]})
    (bare,) = encode_records(frame, "answer", "avro")
    (single,) = encode_records(frame, "answer", "avro-single")
    assert (single[:2], single[10:]) == (b"\xc3\x01", bare)
    assert encode_records(frame, "answer", "avro-confluent", 258) == [b"\0\0\0\x01\x02" + bare]
    other_schema = single[:2] + bytes(8) + bare
    assert decode_records([other_schema], "topic", framing="avro-single").rejected.height == 1
    with pytest.raises(InputError, match="framing"):
        decode_records([bare], "topic", framing="guess")


def written_by_fastavro(record, schema):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, record)
    return body.getvalue()


@pytest.mark.parametrize(("output", "name"), [("decisions", "decision"), ("workers", "worker")])
def test_rows_encoded_by_the_column_are_what_fastavro_writes(output, name):
    table = lasting_crowd(40, 30, 2, 3, questions=2, skip_rate=0.5).answers
    table = table.with_columns(pl.col("task") + "é" * 70, time=pl.int_range(pl.len()) + 10**9)
    frame = getattr(aggregate(table, window="1m"), output)
    expected = [written_by_fastavro(row, avro_schema(name)) for row in frame.to_dicts()]
    assert encode_records(frame, name, "avro") == expected
    assert encode_records(frame.clear(), name, "avro") == []


@pytest.mark.parametrize("label_type", ["string", {"type": "enum", "name": "L", "symbols": ["a"]}])
def test_a_writers_own_schema(label_type):
    types = {"item": "long", "rater": ["string", "null"], "label": label_type}
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    schema = {"type": "record", "name": "Vote", "fields": fields}
    votes = [{"item": i - 5, "rater": "w", "label": "a"} for i in range(300)]
    messages = [written_by_fastavro(vote, schema) for vote in votes]
    answers, _ = decode_records(messages, "topic", framing="avro", writer_schema=schema)
    assert answers.drop("line").rows() == [(str(i - 5), "w", "a") for i in range(300)]
