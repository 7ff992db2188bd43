"""A job's output files and sinks, as a Beam transform."""

import json
import logging
from collections.abc import Iterable, Iterator

import apache_beam as beam
import polars as pl
from apache_beam.io.filesystems import FileSystems

from crowdsift.inference.state.packing import pack
from crowdsift.pipeline import connections
from crowdsift.pipeline.brokers.address import Address
from crowdsift.pipeline.brokers.codec import Codec
from crowdsift.pipeline.feeds.protocol import Sink
from crowdsift.pipeline.files_sink import recent_timings
from crowdsift.pipeline.formats import write_table
from crowdsift.pipeline.job import Job
from crowdsift.pipeline.outputs import TIMINGS_FILE
from crowdsift.pipeline.summary import summarise, summary_file
from crowdsift.schemas.views import OUTPUTS, empty_frame
from crowdsift.transforms.transport import Transport

log = logging.getLogger(__package__)

_NAMED = tuple[str, bytes]
_ROW_ORDER = ("window_end", "project", "task", "worker", "revision", "source", "line")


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
