"""Where a broker URL points."""

import re
from typing import NamedTuple
from urllib.parse import parse_qsl

from crowdsift.schemas.errors import InputError

_SHAPES = {"kafka": "kafka://HOST:PORT/TOPIC", "pubsub": "pubsub://PROJECT/NAME"}


class Address(NamedTuple):
    scheme: str
    place: str  # Kafka's bootstrap servers, or the Google Cloud project
    name: str  # a topic, a subscription, or the prefix of the output topics
    parameters: dict[str, str]

    @staticmethod
    def of(url: str) -> "Address":
        scheme, _, rest = url.partition("://")
        if scheme not in _SHAPES:
            raise InputError(f"a broker's address is {' or '.join(_SHAPES.values())}")
        parts = re.fullmatch(r"([^/@?]+)/([^/@?]+)(?:\?(.*))?", rest)
        if not parts:  # not quoted, since it may hold a password
            raise InputError(f"write the address as {_SHAPES[scheme]}, with no user or password")
        return Address(scheme, parts[1], parts[2], dict(parse_qsl(parts[3] or "")))

    def output_topic(self, output: str) -> str:
        return f"{self.name}.{output}"

    def pubsub_subscription(self) -> str:
        return f"projects/{self.place}/subscriptions/{self.name}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.place}/{self.name}"
