"""Write the outputs to Pub/Sub topics, at least once."""

from concurrent.futures import Future
from contextlib import suppress

import polars as pl
from google.api_core.exceptions import PermissionDenied
from google.cloud.pubsub_v1 import PublisherClient
from google.cloud.pubsub_v1.types import BatchSettings

from crowdsift.pipeline.brokers.address import Address
from crowdsift.pipeline.brokers.codec import Codec
from crowdsift.pipeline.brokers.pubsub_client import CONNECT_S, explained
from crowdsift.schemas.views import OUTPUTS

MAX_IN_FLIGHT = 20_000
KEY_CHARACTERS = 256  # an attribute holds 1,024 bytes


class PubSubSink:
    def __init__(self, address: Address, codec: Codec) -> None:
        self._codec = codec
        self._topics = {
            output: PublisherClient.topic_path(address.place, address.output_topic(output))
            for output in OUTPUTS
        }
        self._sent: list[tuple[str, Future]] = []
        with explained(f"projects/{address.place}"):
            self._client = PublisherClient(BatchSettings(max_messages=1000))
        for topic in self._topics.values():
            # A publisher need not have the right to look.
            with explained(topic), suppress(PermissionDenied):
                self._client.get_topic(topic=topic, retry=None, timeout=CONNECT_S)

    def write(self, name: str, rows: pl.DataFrame) -> None:
        topic = self._topics[name]
        for key, record_id, value in self._codec.encode(name, rows):
            sent = self._client.publish(topic, value, key=key[:KEY_CHARACTERS], id=record_id)
            self._sent.append((topic, sent))
            if len(self._sent) == MAX_IN_FLIGHT:
                self.flush()

    def flush(self) -> None:
        for topic, sent in self._sent:
            if error := sent.exception():
                raise OSError(f"cannot write to {topic}: {error}")
        self._sent.clear()

    def close(self) -> None:
        self._client.stop()
