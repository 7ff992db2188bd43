"""Write the outputs to Kafka topics, at least once."""

import polars as pl
from confluent_kafka import KafkaError, KafkaException, Message, Producer

from crowdsift.pipeline.brokers.address import Address
from crowdsift.pipeline.brokers.codec import Codec
from crowdsift.pipeline.brokers.kafka_client import Connection
from crowdsift.pipeline.brokers.kafka_settings import KafkaSettings
from crowdsift.schemas.views import OUTPUTS

# Idempotence keeps a key's messages in order through retries. The partitioner is Java's default.
_DEFAULTS = {"enable.idempotence": True, "partitioner": "murmur2_random"}


class KafkaSink:
    def __init__(self, address: Address, codec: Codec, settings: KafkaSettings) -> None:
        self._address, self._codec = address, codec
        self._failure: KafkaError | None = None
        reports = {"on_delivery": self._report, "delivery.report.only.error": True}
        connection = Connection(Producer, address, {**_DEFAULTS, **settings.resolve(), **reports})
        for output in OUTPUTS:
            connection.partitions(address.output_topic(output))
        self._producer = connection.client

    def write(self, name: str, rows: pl.DataFrame) -> None:
        topic = self._address.output_topic(name)
        for key, record_id, value in self._codec.encode(name, rows):
            while True:
                try:
                    self._producer.produce(topic, value, key, headers={"id": record_id})
                    break
                except BufferError:
                    self._producer.poll(0.05)
                except KafkaException as error:
                    raise OSError(f"cannot write to {topic}: {error.args[0].str()}") from None

    def flush(self) -> None:
        while self._producer.flush(0.5):  # in steps, so that Ctrl-C is heard
            pass
        if self._failure:
            raise OSError(f"cannot write to {self._address}: {self._failure.str()}")

    def close(self) -> None:
        self._producer.purge()

    def _report(self, error: KafkaError | None, message: Message) -> None:
        self._failure = self._failure or error
