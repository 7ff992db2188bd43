"""Kafka and Pub/Sub, as feeds and sinks. A client library is imported only if it is used."""

from collections.abc import Iterator
from contextlib import contextmanager

from crowdsift.pipeline.brokers.address import Address
from crowdsift.pipeline.brokers.codec import Codec
from crowdsift.pipeline.brokers.kafka_settings import KafkaSettings
from crowdsift.pipeline.feeds.protocol import Feed, Sink
from crowdsift.pipeline.job import Job
from crowdsift.schemas.errors import InputError

_EXTRAS = {"kafka": "kafka", "pubsub": "gcp"}


def open_feed(url: str, job: Job) -> Feed:
    """It connects, and can no longer be pickled, once its `open` is called."""
    address = Address.of(url)
    codec = Codec.for_input(address, job)
    with _needs_extra(address):
        if address.scheme == "kafka":
            from crowdsift.pipeline.brokers.kafka_feed import KafkaFeed

            return KafkaFeed(address, codec, kafka_settings(job))
        from crowdsift.pipeline.brokers.pubsub_feed import PubSubFeed

        return PubSubFeed(address, codec)


def open_sink(url: str, job: Job) -> Sink:
    address = Address.of(url)
    codec = Codec.for_output(address, job)
    with _needs_extra(address):
        if address.scheme == "kafka":
            from crowdsift.pipeline.brokers.kafka_sink import KafkaSink

            return KafkaSink(address, codec, kafka_settings(job))
        from crowdsift.pipeline.brokers.pubsub_sink import PubSubSink

        return PubSubSink(address, codec)


def kafka_settings(job: Job) -> KafkaSettings:
    return KafkaSettings(job.kafka_config, job.kafka_options)


@contextmanager
def _needs_extra(address: Address) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        extra = _EXTRAS[address.scheme]
        raise InputError(f"{address} needs {error.name}: install the extra [{extra}]") from None
