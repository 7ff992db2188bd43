"""A job's graph: the readers and writers as Beam transforms, around `AggregateAnswers`."""

import json
import logging
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import apache_beam as beam
import polars as pl
from apache_beam.io.filesystems import FileSystems
from apache_beam.transforms.window import GlobalWindows

from crowdsift.inference.state.packing import pack
from crowdsift.pipeline import connections
from crowdsift.pipeline.brokers import open_feed
from crowdsift.pipeline.brokers.address import Address
from crowdsift.pipeline.brokers.codec import Codec
from crowdsift.pipeline.brokers.elements import as_elements
from crowdsift.pipeline.brokers.splittable import ReadFeeds
from crowdsift.pipeline.feeds.finite import Backfill
from crowdsift.pipeline.feeds.protocol import Feed, Sink
from crowdsift.pipeline.files_sink import recent_timings
from crowdsift.pipeline.formats import write_table
from crowdsift.pipeline.job import Job
from crowdsift.pipeline.outputs import TIMINGS_FILE
from crowdsift.pipeline.read_ahead import one_ahead
from crowdsift.pipeline.readers import read_answers
from crowdsift.pipeline.readers.files import source_name
from crowdsift.pipeline.summary import summarise, summary_file
from crowdsift.schemas.checking import Checked
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.views import OUTPUTS, empty_frame
from crowdsift.transforms.aggregate import SHARDS, AggregateAnswers
from crowdsift.transforms.transport import Transport

_ROWS_PER_FILE = 2**40  # spaces the files' positions apart
_PUBSUB_BATCH = 10_000
_NAMED = tuple[str, bytes]
_ROW_ORDER = ("window_end", "project", "task", "worker", "revision", "source", "line")

log = logging.getLogger(__name__)


def add_job(
    pipeline: beam.Pipeline, job: Job, shards: int = SHARDS, spool: str | None = None
) -> None:
    """The whole graph, which is the same on every runner."""
    try:
        answers = pipeline | "Read" >> ReadAnswers(job)
    except ValueError as error:  # how Beam refuses a subscription's name
        raise InputError(str(error)) from None
    aggregate = AggregateAnswers(
        job.settings, shards=shards, batches=True, timings=bool(job.out), spool=spool
    )
    _ = (answers | "Aggregate" >> aggregate)._asdict() | "Write" >> WriteResults(
        job, Transport(spool)
    )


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


@beam.ptransform_fn
def WriteResults(
    outputs: dict[str, beam.PCollection], job: Job, transport: Transport
) -> beam.PCollection:
    """Takes each output's Polars frames."""
    for url in job.sinks:
        Codec.for_output(Address.of(url), job)  # refuses a bad address before the job starts
    named = [
        frames | f"Name-{name}" >> beam.Map(_named, name, transport).with_output_types(_NAMED)
        for name, frames in outputs.items()
    ]
    if job.settings.live:
        tables = named | "Merge" >> beam.Flatten() | "Alone" >> beam.MapTuple(lambda n, x: (n, [x]))
    else:
        # An output without rows still gets its file.
        start = named[0].pipeline | "Start" >> beam.Impulse()
        named.append(start | "Empty" >> beam.FlatMap(_empty_tables).with_output_types(_NAMED))
        tables = named | "Merge" >> beam.Flatten() | "Gather" >> beam.GroupByKey()
    return tables | "Tables" >> beam.ParDo(_WriteTables(job, transport))


def output_path(job: Job, name: str) -> str:
    return FileSystems.join(job.out, f"{name}.{job.output_format}")


def _named(frame: pl.DataFrame, name: str, transport: Transport) -> tuple[str, bytes]:
    return name, transport.encode(frame)


def _empty_tables(_: bytes) -> Iterator[tuple[str, bytes]]:
    return ((name, pack(empty_frame(schema))) for name, schema in OUTPUTS.items())


class _WriteTables(beam.DoFn):
    """A bundle ends only when the brokers have its rows, so no checkpoint gets ahead of them."""

    def __init__(self, job: Job, transport: Transport) -> None:
        self._job, self._transport = job, transport
        self._sinks: list[Sink] = []

    def setup(self) -> None:
        self._sinks = connections.sinks(self._job)

    def process(self, element: tuple[str, Iterable[bytes]]) -> None:
        name, pieces = element
        log.debug("writing %s", name, extra={"doing": "writing"})
        table = _in_order(pl.concat(map(self._transport.decode, pieces)))
        if self._job.out:
            _write_file(name, table, self._job)
        for sink in self._sinks if name in OUTPUTS else ():
            sink.write(name, table)

    def finish_bundle(self) -> None:
        for sink in self._sinks:
            sink.flush()

    def teardown(self) -> None:
        for sink in self._sinks:
            sink.close()


def _in_order(table: pl.DataFrame) -> pl.DataFrame:
    keys = [table[key] for key in _ROW_ORDER if key in table]
    varying = [key.name for key in keys if key.ne_missing(key.first()).any()]
    return table.sort(varying, nulls_last=True) if varying else table


def _write_file(name: str, table: pl.DataFrame, job: Job) -> None:
    if name not in OUTPUTS:
        with FileSystems.create(FileSystems.join(job.out, TIMINGS_FILE)) as file:
            write_table(recent_timings(table), file, "parquet", None)
        return
    with FileSystems.create(output_path(job, name)) as file:
        write_table(table, file, job.output_format, OUTPUTS[name])
    if "://" not in str(job.out):
        with FileSystems.create(FileSystems.join(job.out, summary_file(name))) as file:
            file.write(json.dumps(summarise(name, table)).encode())
