"""What Kafka's feed and sink share: settings, and errors that name their cause."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from crowdsift.pipeline.brokers.address import Address
from crowdsift.schemas.errors import InputError

CONNECT_S = 10

log = logging.getLogger(__name__)
# One set of settings serves consumer and producer, and each would complain of the other's.
log.addFilter(lambda record: "CONFWARN" not in record.getMessage())


class Connection:
    """A consumer or producer, as `client`, that remembers why it last failed."""

    def __init__(
        self, kind: Callable[[dict], Any], address: Address, settings: Mapping[str, Any]
    ) -> None:
        self._address = address
        self._trouble = "no answer"
        ours = {"bootstrap.servers": address.place, "error_cb": self._note, "logger": log}
        try:
            self.client = kind({"log_level": 2, **settings, **ours})
        except KafkaException as error:
            raise InputError(f"Kafka refuses a setting: {error.args[0].str()}") from None
        self._connected = False

    def partitions(self, topic: str, timeout: float | None = None) -> list[int]:
        try:
            found = self.client.list_topics(topic, timeout=timeout or CONNECT_S).topics[topic]
        except KafkaException:
            self.client.poll(0)  # delivers the errors, which say more than the time-out does
            raise InputError(
                f"cannot reach Kafka at {self._address.place}: {self._trouble}"
            ) from None
        if found.error:
            raise InputError(
                f"cannot use the topic {topic} at {self._address.place}: {found.error.str()}"
            )
        self._connected = True
        return sorted(found.partitions)

    def _note(self, error: KafkaError) -> None:
        if error.fatal():
            raise OSError(f"Kafka at {self._address.place}: {error.str()}")
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._trouble = error.str()
        elif self._connected:
            log.warning("Kafka at %s is unreachable; still trying", self._address.place)
