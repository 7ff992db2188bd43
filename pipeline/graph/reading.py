"""A job's files and brokers, as a Beam transform."""

import logging
from collections.abc import Iterator
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from crowdsift.pipeline.brokers import open_feed
from crowdsift.pipeline.brokers.address import Address
from crowdsift.pipeline.brokers.codec import Codec
from crowdsift.pipeline.brokers.elements import as_elements
from crowdsift.pipeline.brokers.splittable import ReadFeeds
from crowdsift.pipeline.feeds.finite import Backfill
from crowdsift.pipeline.feeds.protocol import Feed
from crowdsift.pipeline.job import Job
from crowdsift.pipeline.read_ahead import one_ahead
from crowdsift.pipeline.readers import read_answers
from crowdsift.pipeline.readers.files import source_name
from crowdsift.schemas.checking import Checked

_ROWS_PER_FILE = 2**40  # spaces the files' positions apart
_PUBSUB_BATCH = 10_000

log = logging.getLogger(__package__)


@beam.ptransform_fn
def ReadAnswers(begin: Any, job: Job) -> beam.PCollection:
    """`Checked` batches from all of the job's inputs."""
    topics = [url for url in job.brokers if Address.of(url).scheme == "kafka"]
    sources = [
        begin | f"PubSub{number}" >> _ReadPubSub(Address.of(url), job)
        for number, url in enumerate(url for url in job.brokers if url not in topics)
    ]
    if topics:
        assert job.settings.window is not None
        feeds = partial(_with_backfill, job, [open_feed(url, job) for url in topics])
        read = ReadFeeds(feeds, job.settings.window)
        sources.append(begin | "Start" >> beam.Impulse() | "Kafka" >> beam.ParDo(read))
    elif job.files:
        paths = begin | "Paths" >> beam.Create(list(enumerate(job.files)))
        sources.append(paths | "Files" >> beam.FlatMap(_read_file, job).with_output_types(Checked))
    return sources[0] if len(sources) == 1 else sources | "Merge" >> beam.Flatten()


def _with_backfill(job: Job, feeds: list[Feed]) -> list[Feed]:
    return [*(Backfill(path, job.reading, log.info) for path in job.files), *feeds]


def _read_file(numbered: tuple[int, str], job: Job) -> Iterator[Checked]:
    number, path = numbered
    position = number * _ROWS_PER_FILE
    for checked in one_ahead(read_answers(path, job.reading, log.info)):
        log.debug("read from %s", path, extra={"answers": len(checked.answers), "doing": "reading"})
        yield from as_elements(checked, source_name(path), position)
        position += len(checked.answers)
    log.debug("finished %s", path, extra={"doing": "deciding"})


@beam.ptransform_fn
def _ReadPubSub(begin: Any, address: Address, job: Job) -> beam.PCollection:
    subscription = address.pubsub_subscription()
    return (
        begin
        | "Pull" >> beam.io.ReadFromPubSub(subscription=subscription, with_attributes=True)
        | "Decode" >> beam.ParDo(DecodePubSub(address, Codec.for_input(address, job)))
    )


class DecodePubSub(beam.DoFn):
    """Decodes a bundle's messages together."""

    def __init__(self, address: Address, codec: Codec) -> None:
        self._address, self._codec = address, codec

    def start_bundle(self) -> None:
        self._messages: list[Any] = []
        self._timestamps: list[Any] = []

    def process(self, message: Any, timestamp: Any = beam.DoFn.TimestampParam) -> Iterator[Any]:
        self._messages.append(message)
        self._timestamps.append(timestamp)
        if len(self._messages) == _PUBSUB_BATCH:
            yield from self.finish_bundle()

    def finish_bundle(self) -> Iterator[Any]:
        from crowdsift.pipeline.brokers.pubsub_feed import decode_messages

        if self._messages:
            checked = decode_messages(self._messages, self._address, self._codec)
            for element in as_elements(checked, str(self._address), 0):
                yield GlobalWindows.windowed_value(element, min(self._timestamps))
            self.start_bundle()
