"""The local live run on a real Kafka broker."""

import hashlib
import io
import json
import random
import socket
import time

import fastavro
import pytest
from confluent_kafka import OFFSET_END, Consumer, Producer, TopicPartition
from confluent_kafka.admin import NewPartitions
from fastavro.schema import fingerprint, to_parsing_canonical_form

from crowdsift.inference.settings import Settings
from crowdsift.pipeline.brokers import kafka_client, kafka_feed, open_feed
from crowdsift.pipeline.job import Job
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.views import OUTPUTS, avro_schema
from tests.cluster.broker import KAFKA, KAFKA_SASL, SERVICES, as_bytes, services
from tests.cluster.crowds import START, counted, crowd, sent, verdicts
from tests.support import answers, crowdsift, csv_rows, json_lines, running, stop, wait_until

JOB = Job(Settings.of(), out=None)


def wait_for_decisions(out, events):
    wait_until(lambda: counted(csv_rows(out / "decisions.csv")) == sent(events))


def test_topic_to_topics_with_an_idle_partition_and_malformed_messages(kafka, tmp_path):
    events = answers("t1:a:x t1:b:x t1:c:y t2:a:y")
    with running("run", kafka.url, "--sink", kafka.url, "--window", "1s", "--out", tmp_path) as run:
        kafka.send([b"\xff{", None, {"task": "t1"}], partitions=[1])
        kafka.send(events, timestamp=START * 1000)
        wait_for_decisions(tmp_path, events)
        stop(run)

    rows = csv_rows(tmp_path / "decisions.csv")
    assert {row["window_start"] for row in rows} == {"2023-11-14T22:13:20Z"}  # the messages' time
    assert verdicts(kafka.rows("decisions")) == verdicts(rows)
    assert [(row["source"], row["line"]) for row in csv_rows(tmp_path / "rejected.csv")] == [
        (f"{kafka.url} partition 1", offset) for offset in "012"
    ]
    for output in OUTPUTS:
        assert len(kafka.rows(output)) == len(csv_rows(tmp_path / f"{output}.csv")) > 0
    for message in kafka.messages("decisions"):
        row, digest = json.loads(message.value()), hashlib.blake2b(message.value(), digest_size=16)
        assert json.loads(message.key()) == {"project": row["project"], "task": row["task"]}
        assert message.headers() == [("id", digest.hexdigest().encode())]

    group = Consumer({**kafka.settings, "group.id": "crowdsift"})
    places = [TopicPartition(kafka.topic, number) for number in range(3)]
    assert [place.offset for place in group.committed(places, 30)] == [2, 4, 1]


def test_a_backlog_on_uneven_partitions_gives_the_decisions_of_a_replay(kafka, tmp_path):
    events = crowd(tasks=30_000, per_second=100)
    kafka.send(events[::50], partitions=[0])  # is read to its end long before the other
    kafka.send([event for number, event in enumerate(events) if number % 50], partitions=[1])
    with running("run", kafka.url, "--window", "5m", "--out", tmp_path / "live") as run:
        group = Consumer({**kafka.settings, "group.id": "crowdsift"})
        place = [TopicPartition(kafka.topic, 1)]
        wait_until(lambda: group.committed(place, 30)[0].offset == len(events) * 49 // 50)
        stop(run)
    (tmp_path / "all.jsonl").write_text(json_lines(events))
    crowdsift("run", tmp_path / "all.jsonl", "--window", "5m", "--out", tmp_path / "replay")
    live, replay = (csv_rows(tmp_path / name / "decisions.csv") for name in ("live", "replay"))
    assert counted(live) == sent(events)
    assert verdicts(live) == verdicts(replay)


def test_twenty_kills_lose_and_repeat_nothing(kafka, tmp_path):
    events, chance = crowd(tasks=2000), random.Random(0)
    command = ["run", kafka.url, "--sink", kafka.url, "--window", "200ms", "--out", tmp_path]
    decisions = tmp_path / "decisions.csv"
    for start in range(0, len(events), 500):
        before = len(csv_rows(decisions))
        with running(*command):
            kafka.send([*events[start : start + 250], b"broken"])
            wait_until(lambda before=before: len(csv_rows(decisions)) > before)
            kafka.send(events[start + 250 : start + 500])
            time.sleep(chance.uniform(0, 1.5))
    with running(*command) as run:
        kafka.send(last := answers("last:a:x"))
        wait_for_decisions(tmp_path, events + last)
        stop(run)

    rows = csv_rows(decisions)
    assert len({(row["task"], row["revision"]) for row in rows}) == len(rows)
    assert len(csv_rows(tmp_path / "rejected.csv")) == 20
    assert counted(kafka.rows("decisions")) == sent(events + last)
    assert len({message.headers()[0] for message in kafka.messages("decisions")}) == len(rows)


def test_the_run_outlives_a_broker_crash(kafka, tmp_path):
    events = crowd(tasks=600)
    with running("run", kafka.url, "--sink", kafka.url, "--window", "1s", "--out", tmp_path) as run:
        kafka.send(events[:1000])
        wait_for_decisions(tmp_path, events[:1000])
        kafka.send(events[1000:2000])  # their window closes while the broker is away
        services("restart", "kafka")
        kafka.send(events[2000:])
        wait_for_decisions(tmp_path, events)
        stop(run)
    assert counted(kafka.rows("decisions")) == sent(events)


@pytest.mark.parametrize("framing", ["avro", "avro-single", "avro-confluent"])
def test_avro_messages_in_a_producers_own_schema(kafka, tmp_path, framing):
    def prefix(schema, schema_id):
        digest = fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")
        return {
            "avro": b"",
            "avro-single": b"\xc3\x01" + bytes.fromhex(digest),
            "avro-confluent": bytes([0, 0, 0, 0, schema_id]),
        }[framing]

    fields = [{"name": name, "type": "string"} for name in ("label", "worker", "task")]
    theirs = {"type": "record", "name": "Vote", "fields": fields}
    (tmp_path / "vote.avsc").write_text(json.dumps(theirs))
    events = answers("t:a:x t:b:x")
    for event in events:
        fastavro.schemaless_writer(body := io.BytesIO(), theirs, event)
        kafka.send([prefix(theirs, 3) + body.getvalue(), b"\xff"])

    ids = "?decisions=7&workers=8&estimates=9&rejected=10" if framing == "avro-confluent" else ""
    source, out = f"{kafka.url}?schema={tmp_path / 'vote.avsc'}", tmp_path / "out"
    options = ["--sink", kafka.url + ids, "--message-format", framing, "--window", "1s"]
    with running("run", source, *options, "--out", out) as run:
        wait_for_decisions(out, events)
        stop(run)
    ours, message = avro_schema("decision"), kafka.messages("decisions")[-1].value()
    assert message.startswith(prefix(ours, 7))
    decision = fastavro.schemaless_reader(io.BytesIO(message[len(prefix(ours, 7)) :]), ours)
    assert (decision["label"], decision["answers"]) == ("x", 2)
    assert len(kafka.messages("rejected")) == 2


def test_sasl_and_tls_settings_pass_through_and_the_password_is_written_nowhere(kafka, tmp_path):
    def command(password):
        (tmp_path / "kafka.conf").write_text(
            "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.username=tester\n"
            f"sasl.password={password}\nssl.ca.location={SERVICES}/data/kafka/certificate.pem\n"
        )
        url = kafka.url.replace(KAFKA, KAFKA_SASL)
        return ["run", url, "--sink", url, "--kafka-config", tmp_path / "kafka.conf", "--out", out]

    out, events = tmp_path / "out", answers("t:a:x")
    refused = crowdsift(*command("wrong-password"), status=2).stderr
    assert "Authentication failed" in refused and "wrong-password" not in refused

    kafka.send(events)
    with running(*command("test-password"), "--window", "1s") as run:
        wait_for_decisions(out, events)
        assert "test-password" not in stop(run)
    assert counted(kafka.rows("decisions")) == {"t": 1}
    assert not [p for p in out.rglob("*") if p.is_file() and b"test-password" in p.read_bytes()]


def test_expired_offsets_stop_the_run_until_it_is_told_to_go_on(kafka, tmp_path):
    command = ["run", kafka.url, "--window", "1s", "--out", tmp_path]
    kafka.send(first := answers("first:a:x"))
    with running(*command) as run:
        wait_for_decisions(tmp_path, first)
        stop(run)
    kafka.send(answers("lost:a:x"))
    for deleted in kafka.admin.delete_records(
        [TopicPartition(kafka.topic, 0, OFFSET_END)]
    ).values():
        deleted.result()
    kafka.send(last := answers("last:a:x"))

    assert "partition 0 no longer has offset 1" in crowdsift(*command, status=2).stderr
    with running(*command, "--kafka-option", "auto.offset.reset=earliest"):
        wait_for_decisions(tmp_path, first + last)


def test_a_new_partition_is_found_and_a_transaction_leaves_nothing_to_wait_for(kafka, monkeypatch):
    monkeypatch.setattr(kafka_feed, "DISCOVER_EVERY_S", 0.2)
    monkeypatch.setattr(kafka_feed, "PATIENCE_S", 3600)
    feed, tasks = open_feed(kafka.url, JOB), []
    feed.open(None)
    kafka.admin.create_partitions([NewPartitions(kafka.topic, 5)])[kafka.topic].result()
    wait_until(lambda: len(kafka.admin.list_topics().topics[kafka.topic].partitions) == 5)
    producer = Producer({**kafka.settings, "transactional.id": kafka.topic})
    producer.init_transactions(90)
    for task, end in ("no", producer.abort_transaction), ("yes", producer.commit_transaction):
        producer.begin_transaction()
        producer.produce(kafka.topic, as_bytes(*answers(f"{task}:a:x")), partition=4)
        producer.flush(90)
        end(90)

    def caught_up():
        polled = feed.poll()
        tasks.extend(task for _, checked in polled.batches for task in checked.answers["task"])
        return feed.position().get("4") == 4 and not polled.behind

    wait_until(caught_up)
    feed.close()
    assert tasks == ["yes"]


def test_an_unreachable_broker_is_named(monkeypatch):
    monkeypatch.setattr(kafka_client, "CONNECT_S", 2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(InputError, match=f"cannot reach Kafka at {place}.*refused"):
            open_feed(f"kafka://{place}/answers", JOB).open(None)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("{url}-typo", "-typo at 127.0.0.1:19092: Broker: Unknown topic"),
        ("{url} --sink {url}-typo", "-typo.decisions"),
        ("{url} --kafka-option no.such=hunter2", 'No such configuration property: "no.such"'),
        ("kafka://me:hunter2@127.0.0.1:19092/answers", "no user or password"),
        ("{url} --sink {url} --message-format avro-confluent", "?decisions=ID"),
    ],
)
def test_mistakes_are_named(kafka, tmp_path, arguments, message):
    done = crowdsift("run", *arguments.format(url=kafka.url).split(), "--out", tmp_path, status=2)
    assert message in done.stderr and "hunter2" not in done.stderr
