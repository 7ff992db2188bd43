"""Seeded and quick. For a long, unseeded run, set CROWDSIFT_FUZZ to a number of examples."""

import contextlib
import csv
import io
import json
import os
from unittest.mock import patch

import fastavro
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from crowdsift.pipeline.readers import files, read_table
from crowdsift.pipeline.readers.delimited import Splitter
from crowdsift.pipeline.readers.label_studio import decode_label_studio_webhook
from crowdsift.schemas import avro, json_lines
from crowdsift.schemas.columns import FIELDS
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.messages import decode_json_lines, decode_records, encode_records
from crowdsift.schemas.views import avro_schema
from tests.test_exports import annotation, mturk, table
from tests.test_readers import CLEAN, RECORDS, read_text

EXAMPLES = int(os.environ.get("CROWDSIFT_FUZZ", 0))
fuzz = settings(
    max_examples=EXAMPLES or 25,
    derandomize=not EXAMPLES,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

PIECES = [*',;\t"\n\r []{}:\\0-.ax^*é\x00\ufeff', '""', "\r\n", "null", "1/2/2024", "9" * 20]
scraps = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | scraps | st.text(max_size=4)
values = st.recursive(
    scalars,
    lambda v: st.lists(v, max_size=2) | st.dictionaries(scraps, v, max_size=2),
    max_leaves=3,
)
events = st.fixed_dictionaries(
    {"task": scalars, "worker": scalars},
    optional=dict.fromkeys([*FIELDS[2:], "Label", "line"], values),
)
edits = st.lists(
    st.tuples(
        st.integers(0, 9999), st.integers(0, 6), scraps.map(str.encode) | st.binary(max_size=2)
    ),
    max_size=3,
)


def damage(content, changes):
    for place, length, new in changes:
        place %= len(content) + 1
        content = content[:place] + new + content[place + length :]
    return content


def contents(checked):
    """The result without its empty fields, which may be there or not."""
    rows = checked.answers.to_dicts()
    filled = [
        {key: v for key, v in row.items() if v is not None and v is not False} for row in rows
    ]
    return filled, checked.rejected["line"].to_list()


@fuzz
@given(st.lists(st.tuples(events, edits | st.just([])), min_size=1, max_size=4))
def test_json_in_bulk_is_json_line_by_line(lines):
    block = b"".join(
        damage(json.dumps(event).encode(), changes) + b"\n" for event, changes in lines
    )
    with patch.object(json_lines, "_BULK_BYTES", 0):
        in_bulk = decode_json_lines(block, "fuzz")
    assert contents(in_bulk) == contents(decode_json_lines(block, "fuzz"))
    count = sum(bool(line.strip()) for line in block.split(b"\n"))
    assert in_bulk.answers.height + in_bulk.rejected.height == count


@fuzz
@given(st.lists(events, min_size=1, max_size=4))
def test_a_record_means_the_same_in_any_batch(records):
    alone = [contents(decode_records([record], "fuzz", [i])) for i, record in enumerate(records, 1)]
    answers, rejected = contents(decode_records(records, "fuzz"))
    assert answers == [row for rows, _ in alone for row in rows]
    assert rejected == [line for _, lines in alone for line in lines]


@fuzz
@given(st.lists(edits, min_size=1, max_size=6))
def test_avro_in_bulk_accepts_only_what_fastavro_reads(changes):
    frame = pl.DataFrame(RECORDS).with_columns(time=10**15, skipped=False)
    sound = encode_records(frame, "answer", "avro")
    messages = [damage(sound[i % 3], change) for i, change in enumerate(changes)]
    with patch.object(avro, "_BULK_MESSAGES", 0):
        in_bulk = decode_records(messages, "fuzz", framing="avro")
    assert contents(in_bulk) == contents(decode_records(messages, "fuzz", framing="avro"))


@fuzz
@given(
    st.lists(st.tuples(scraps, scraps), max_size=5), st.sampled_from(",;\t"), st.integers(20, 60)
)
def test_what_the_csv_module_writes_is_read_back(tmp_path, cells, separator, block_bytes):
    text = io.StringIO()
    rows = [(f"t{i}", *pair) for i, pair in enumerate(cells)]
    csv.writer(text, delimiter=separator).writerows([("task", "label", "gold"), *rows])
    (tmp_path / "a.csv").write_bytes(text.getvalue().encode())
    with patch.object(files, "BLOCK_BYTES", block_bytes):
        found = read_table(str(tmp_path / "a.csv")).rows()

    def plain(table):
        return [[(cell or "").replace("\r", "").strip() for cell in row] for row in table]

    assert plain(found) == plain(rows)


@fuzz
@given(edits, st.booleans())
def test_csv_in_bulk_is_csv_line_by_line(changes, quoted):
    block = damage(b"a,b,c\nd,,f\n" + b'"g","h,""i",\n' * quoted, changes)
    splitter, wanted = Splitter(",", "xyz"), dict.fromkeys("xyz", pl.String)

    def split():
        rows = splitter.split(block, 1, wanted)[0]
        cells = [[(cell or "").strip() for cell in row] for row in rows.cells.rows()]
        lines = {line: row for line, row in zip(rows.lines, cells, strict=True) if any(row)}
        return lines, rows.refusals or []

    in_bulk = split()
    splitter._split_unquoted = lambda *arguments: None
    splitter._regular_lines = lambda block, starts: starts[1:] < 0
    assert in_bulk == split()


def avro_file():
    file = io.BytesIO()
    schema = avro_schema("answer")
    schema["fields"] = [{"name": f["name"], "type": f["type"]} for f in schema["fields"]]
    fastavro.writer(file, schema, RECORDS * 20, sync_marker=bytes(16))
    return file.getvalue()


def parquet_file():
    file = io.BytesIO()
    pl.DataFrame(RECORDS * 20).write_parquet(file, compression="uncompressed")
    return file.getvalue()


TASK = {"id": 1, "data": {}, "annotations": [annotation(1, 2, {"pet": "cat"})]}
TIMES = {"started_at": "2024-01-01T00:00:00Z", "finished_at": "2024-01-01T00:00:09Z"}
SAMPLES = {
    "plain": CLEAN,
    "times": "task,worker,label,time\n1,w,x,Tue Feb 19 12:12:05 PST 2019\n2,w,x,3/24/2016 5:57\n",
    "wide": "task,a,b\n1,x,y\n2,y,x\n",
    "array": json.dumps(RECORDS, indent=1),
    "mturk": mturk(["taskAnswers"], [[{"a": {"x": True, "y": False}}]], [[{"a": "x"}]]),
    "toloka": "INPUT:a\tOUTPUT:b\tGOLDEN:b\tASSIGNMENT:worker_id\n1\tx\tx\tw\n",
    "appen": "_unit_id,_worker_id,a,b\n1,2,x,y\n1,3,x,z\n",
    "zooniverse": table(
        ["subject_ids", "user_name", "metadata", "annotations"],
        [1, "w", TIMES, [{"task": "T0", "value": ["x"]}]],
    ),
    "label studio": json.dumps([TASK]),
    "prodigy": '{"_task_hash": 1, "answer": "accept", "accept": ["x"]}\n' * 2,
    "sagemaker": '{"answers": [{"workerId": "w", "answerContent": {"a": {"label": "x"}}}]}',
    "avro": avro_file(),
    "parquet": parquet_file(),
}


@pytest.mark.parametrize("kind", SAMPLES)
@fuzz
@given(changes=edits)
def test_a_damaged_file_gives_sound_answers_or_a_message(tmp_path, kind, changes):
    sample = SAMPLES[kind]
    content = damage(sample.encode() if isinstance(sample, str) else sample, changes)
    try:
        answers, _, _ = read_text(tmp_path, content, "input")
    except InputError as error:
        assert changes
        assert str(error).startswith(str(tmp_path))
    else:
        assert all((row["task"] and row["worker"]) or row["deleted"] for row in answers.to_dicts())


def test_a_damaged_parquet_footer_never_takes_the_process_down(tmp_path, capfd):
    content, refused = SAMPLES["parquet"], 0
    footer_bytes = int.from_bytes(content[-8:-4], "little")
    for place in range(len(content) - 8 - footer_bytes, len(content) - 8, 3):
        try:
            read_text(tmp_path, damage(content, [(place, 1, b"\x7f")]), "input")
        except InputError:
            refused += 1
    assert refused
    assert capfd.readouterr().err == ""


@fuzz
@given(st.dictionaries(st.sampled_from(list(annotation(1, 2, {}))), values, max_size=2), values)
def test_a_webhook_gives_plain_events_or_a_message(changes, config):
    project = {"id": 1, "token": "hunter2", "parsed_label_config": config}
    made = annotation(1, 2, {"pet": "cat"}) | changes
    with contextlib.suppress(InputError):
        payload = {"action": "ANNOTATION_UPDATED", "annotation": made, "project": project}
        assert "hunter2" not in json.dumps(decode_label_studio_webhook(payload))
