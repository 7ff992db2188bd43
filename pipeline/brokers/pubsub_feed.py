"""Read a subscription. Pub/Sub keeps the position: what is not acknowledged comes again."""

import logging
import queue
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import polars as pl
from google.api_core.exceptions import (
    DeadlineExceeded,
    GoogleAPIError,
    PermissionDenied,
    RetryError,
    ServerError,
    TooManyRequests,
)
from google.cloud.pubsub_v1 import SubscriberClient

from crowdsift.pipeline.brokers.address import Address
from crowdsift.pipeline.brokers.codec import Codec
from crowdsift.pipeline.brokers.pubsub_client import CONNECT_S, explained
from crowdsift.pipeline.feeds.protocol import Polled
from crowdsift.schemas.checking import Checked

PULLS = 4  # Pub/Sub delivers promptly only while several are waiting
REQUEST_MESSAGES = 1000  # the most that a pull returns
WAITING_PULLS = 20

log = logging.getLogger(__name__)


def decode_messages(messages: Sequence[Any], address: Address, codec: Codec) -> Checked:
    """Takes the client's messages or Beam's. A record's `line` is its message's id."""
    envelopes = pl.DataFrame(
        {
            "line": [message.message_id for message in messages],
            "sent": [message.publish_time for message in messages],
        },
        schema={"line": pl.String, "sent": pl.Datetime("us", "UTC")},
    ).cast({"line": pl.Int64}, strict=False)
    return codec.decode([message.data for message in messages], envelopes, str(address))


class PubSubFeed:
    def __init__(self, address: Address, codec: Codec) -> None:
        self.name = str(address)
        self._address, self._codec = address, codec
        self._path = address.pubsub_subscription()

    def open(self, position: None) -> None:
        with explained(self._path):
            self._client = SubscriberClient()
            # A subscriber need not have the right to look. The first pull will tell.
            with suppress(PermissionDenied):
                self._client.get_subscription(
                    subscription=self._path, retry=None, timeout=CONNECT_S
                )
        self._pulled: queue.Queue[Any] = queue.Queue(WAITING_PULLS)
        self._ack_ids: list[str] = []
        self._acknowledgers = ThreadPoolExecutor(PULLS)
        self._closed = threading.Event()
        for _ in range(PULLS):
            threading.Thread(target=self._pull, daemon=True).start()

    def poll(self) -> Polled:
        pulls = [self._pulled.get() for _ in range(self._pulled.qsize())]
        for pull in pulls:
            if isinstance(pull, Exception):
                with explained(self._path):
                    raise pull
        received = [item for pull in pulls for item in pull]
        if not received:
            return Polled()
        self._ack_ids += [item.ack_id for item in received]
        checked = decode_messages([item.message for item in received], self._address, self._codec)
        return Polled([(self.name, checked)], behind=len(received) >= REQUEST_MESSAGES)

    def position(self) -> None:
        return None

    def acknowledge(self) -> None:
        for start in range(0, len(self._ack_ids), REQUEST_MESSAGES):
            ack_ids = self._ack_ids[start : start + REQUEST_MESSAGES]
            self._acknowledgers.submit(self._send_acknowledgement, ack_ids)
        self._ack_ids = []

    def close(self) -> None:
        self._closed.set()
        self._acknowledgers.shutdown()
        self._client.close()

    def _pull(self) -> None:
        while not self._closed.is_set():
            try:
                pulled = self._client.pull(subscription=self._path, max_messages=REQUEST_MESSAGES)
                self._pulled.put(pulled.received_messages)
            except DeadlineExceeded:
                continue  # no message came
            except (RetryError, ServerError, TooManyRequests) as error:
                if not self._closed.wait(1):
                    log.warning("%s: %s; still trying", self.name, error)
            except Exception as error:  # for `poll` to raise, in the job's thread
                self._pulled.put(error)
                return

    def _send_acknowledgement(self, ack_ids: list[str]) -> None:
        try:
            self._client.acknowledge(
                subscription=self._path, ack_ids=ack_ids, retry=None, timeout=CONNECT_S
            )
        except GoogleAPIError as error:
            log.warning("%s: %d messages will come again: %s", self.name, len(ack_ids), error)
