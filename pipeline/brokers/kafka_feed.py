"""Read all partitions of a topic. The job keeps the offsets, with its state."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import polars as pl
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from crowdsift.inference.tasks.events import NEVER
from crowdsift.pipeline.brokers.address import Address
from crowdsift.pipeline.brokers.codec import Codec
from crowdsift.pipeline.brokers.kafka_client import Connection, log
from crowdsift.pipeline.brokers.kafka_settings import KafkaSettings
from crowdsift.pipeline.feeds.protocol import Polled
from crowdsift.schemas.checking import Checked
from crowdsift.schemas.errors import InputError

POLL_MESSAGES = 50_000
PATIENCE_S = 30  # for a partition that has unread messages and delivers none
DISCOVER_EVERY_S = 30
_POLL_S = 0.002  # keeps the job from spinning while a fetch is on its way

_DEFAULTS = {
    "group.id": "crowdsift",
    "auto.offset.reset": "error",
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 10,  # a full queue would stop fetching for a second
}
_FIXED = {"enable.auto.commit": False, "enable.partition.eof": True}


class KafkaFeed:
    def __init__(self, address: Address, codec: Codec, settings: KafkaSettings) -> None:
        self.name = str(address)
        self._address, self._codec, self._settings = address, codec, settings

    def open(self, position: Mapping[str, int] | None) -> None:
        settings = {**_DEFAULTS, **self._settings.resolve(), **_FIXED}
        self._connection = Connection(Consumer, self._address, settings)
        self._consumer = self._connection.client
        self._next = {int(partition): offset for partition, offset in (position or {}).items()}
        self._committed: dict[int, int] = {}
        self._reached: dict[int, int] = {}  # the event time up to which a partition is read
        self._waited: dict[int, float] = {}  # seconds, for every assigned partition
        self._discovered = self._polled = time.monotonic()
        self._assign(self._connection.partitions(self._address.name))

    def poll(self) -> Polled:
        self._discover()
        messages = self._consumer.consume(POLL_MESSAGES, _POLL_S)
        ends = self._ends()  # at once: what arrives while these are decoded is no backlog
        if notices := [message for message in messages if message.error()]:
            messages = [message for message in messages if not message.error()]
        batches = [(self.name, self._decode(messages))] if messages else []
        for notice in notices:
            self._heed(notice)
        # Windows wait for the slowest partition that has more to give, and for no idle one.
        behind = [self._reached.get(partition, NEVER) for partition in self._behind(ends)]
        return Polled(batches, behind=bool(behind), hold=min(behind, default=None))

    def position(self) -> dict[str, int]:
        return {str(partition): offset for partition, offset in self._next.items()}

    def acknowledge(self) -> None:
        """Only so that Kafka's own tools can show the lag."""
        if self._next != self._committed:
            self._committed = dict(self._next)
            self._consumer.commit(offsets=list(map(self._place, self._next)), asynchronous=True)

    def close(self) -> None:
        self._consumer.close()

    def _decode(self, messages: list[Any]) -> Checked:
        sent = pl.col("sent")
        envelopes = pl.DataFrame(
            {
                "partition": [message.partition() for message in messages],
                "line": [message.offset() for message in messages],
                "sent": [message.timestamp()[1] for message in messages],
            }
        ).with_columns(pl.when(sent > 0).then(sent * 1000).cast(pl.Datetime("us", "UTC")))
        values = [message.value() or b"" for message in messages]
        answers, rejected = self._codec.decode(values, envelopes, self.name)

        for partition, last in envelopes.group_by("partition").agg(pl.last("line")).rows():
            self._next[partition] = last + 1
            self._waited[partition] = 0
        # The earliest of the last few, so that a wrong date far ahead does not release the hold.
        reached = pl.col("time").dt.epoch("us").tail(8).min()
        self._reached.update(answers.group_by("partition").agg(reached).drop_nulls().rows())
        source = pl.format("{} partition {}", "source", "partition")
        return Checked(
            answers.drop("partition"), rejected.with_columns(source=source).drop("partition")
        )

    def _heed(self, notice: Any) -> None:
        error, partition = notice.error(), notice.partition()
        if error.code() == KafkaError._PARTITION_EOF:
            # Steps over transaction markers, which have offsets but are never delivered.
            self._next[partition] = max(self._next.get(partition, 0), notice.offset())
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise InputError(
                f"{self.name}: partition {partition} no longer has offset"
                f" {self._next.get(partition)}, where this job stopped, so answers may be lost."
                " To go on from the oldest message, add --kafka-option auto.offset.reset=earliest"
            )
        elif error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            raise InputError(f"{self.name}: {error.str()}")
        else:
            log.warning("%s: %s", self.name, error.str())

    def _ends(self) -> dict[int, int]:
        """Each partition's end offset, as of its last fetch."""
        return {
            partition: self._consumer.get_watermark_offsets(self._place(partition), cached=True)[1]
            for partition in self._waited
        }

    def _behind(self, ends: dict[int, int]) -> list[int]:
        # A pause of the job's own is not held against a partition.
        elapsed, self._polled = min(time.monotonic() - self._polled, 1), time.monotonic()
        behind = []
        for partition, end in ends.items():
            if 0 <= end <= self._next.get(partition, 0):  # negative until the first fetch
                self._waited[partition] = 0
            elif self._waited[partition] < PATIENCE_S:
                self._waited[partition] += elapsed
                behind.append(partition)
        return behind

    def _discover(self) -> None:
        if time.monotonic() - self._discovered > DISCOVER_EVERY_S:
            self._discovered = time.monotonic()
            with suppress(InputError):  # the broker is away; its client reconnects by itself
                self._assign(self._connection.partitions(self._address.name, timeout=0.5))

    def _assign(self, partitions: list[int]) -> None:
        if new := [partition for partition in partitions if partition not in self._waited]:
            self._consumer.incremental_assign(list(map(self._place, new)))
            self._waited.update(dict.fromkeys(new, 0))

    def _place(self, partition: int) -> TopicPartition:
        offset = self._next.get(partition, OFFSET_BEGINNING)
        return TopicPartition(self._address.name, partition, offset)
