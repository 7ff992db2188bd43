"""The Kafka broker that scripts/services runs, as a producer and a consumer see it."""

import json
import os
import subprocess
import uuid
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from crowdsift.schemas.views import OUTPUTS
from tests.support import ROOT, wait_until

KAFKA = "127.0.0.1:19092"
KAFKA_SASL = "127.0.0.1:19094"
SERVICES = Path(os.environ.get("CROWDSIFT_SERVICES", ROOT / ".services"))


def services(*args):
    subprocess.run([ROOT / "scripts" / "services", *args], check=True, timeout=1200)


def as_bytes(event):
    return json.dumps(event).encode() if isinstance(event, dict) else event


class Kafka:
    """A new topic of answers, and the four output topics beside it."""

    def __init__(self, partitions=4):
        self.topic = f"answers-{uuid.uuid4().hex[:8]}"
        self.url = f"kafka://{KAFKA}/{self.topic}"
        self.settings = {"bootstrap.servers": KAFKA, "log_level": 0}
        self.admin = AdminClient(self.settings)
        topics = [NewTopic(self.topic, partitions)]
        topics += [NewTopic(f"{self.topic}.{output}", 2) for output in OUTPUTS]
        for created in self.admin.create_topics(topics).values():
            created.result()
        names = {topic.topic for topic in topics}
        wait_until(lambda: names <= self.admin.list_topics().topics.keys())
        self.producer = Producer(
            {**self.settings, "enable.idempotence": True, "queue.buffering.max.messages": 0}
        )

    def send(self, events, partitions=(0, 1, 2), **options):
        """Deals the events to the partitions in turn. The default leaves the fourth idle."""
        for number, event in enumerate(events):
            partition = partitions[number % len(partitions)]
            self.producer.produce(self.topic, as_bytes(event), partition=partition, **options)
        assert self.producer.flush(90) == 0

    def messages(self, output):
        """All of an output's messages so far. Those of one key are in order."""
        consumer = Consumer(
            {
                **self.settings,
                "group.id": "tests",
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "fetch.wait.max.ms": 10,
            }
        )
        topic = f"{self.topic}.{output}"
        consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in (0, 1)])
        messages, ended = [], set()

        def read_to_the_end():
            for message in consumer.consume(100_000, 0.1):
                if not message.error():
                    messages.append(message)
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    ended.add(message.partition())
            return len(ended) == 2

        wait_until(read_to_the_end)
        consumer.close()
        return messages

    def rows(self, output):
        return [json.loads(message.value()) for message in self.messages(output)]
