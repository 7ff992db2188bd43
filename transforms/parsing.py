"""From the records that Beam users have to batches of coded answers, keyed by shard."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam
import polars as pl
import pyarrow as pa
from apache_beam.transforms.window import GlobalWindows, TimestampedValue
from apache_beam.utils.timestamp import MAX_TIMESTAMP, MIN_TIMESTAMP, Timestamp

from crowdsift.inference import side_tables
from crowdsift.inference.results import Results
from crowdsift.inference.settings import Settings
from crowdsift.inference.tasks import events
from crowdsift.schemas.checking import Checked, Spelling, check_rows, rename_columns
from crowdsift.schemas.columns import require_columns
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.messages import FRAMINGS, decode_records
from crowdsift.transforms import metrics
from crowdsift.transforms.transport import Transport

RESULTS = "results"
BATCH_ROWS = 50_000

_SOURCE = "input"
_RECORDS = (dict, str, bytes)
_TABLES = (pa.Table, pa.RecordBatch, pl.DataFrame)


@dataclass(frozen=True)
class Decoding:
    """How records are spelt."""

    framing: str = "json"
    writer_schema: Mapping[str, Any] | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    spelling: Spelling = field(default_factory=Spelling)

    def __post_init__(self) -> None:
        if self.framing not in FRAMINGS:
            raise InputError(f"framing must be one of {', '.join(FRAMINGS)}, not {self.framing!r}")


class ParseAnswers(beam.DoFn):
    """Emits (`shard:project`, packed Rows), and packed Results with the refusals under RESULTS.

    A `Checked` batch may have the columns `source` and `position`. Repeats with equal times are
    ordered by `position`, or else by `line`. A source that sets the watermark may give `due` too.
    """

    def __init__(
        self, settings: Settings, decoding: Decoding, shards: int, transport: Transport
    ) -> None:
        self._settings, self._decoding, self._shards = settings, decoding, shards
        self._transport = transport

    def start_bundle(self) -> None:
        self._records: list[Any] = []
        self._arrivals: list[int] = []

    def process(self, element: Any) -> Any:
        return self._take(element, MIN_TIMESTAMP.micros)

    def finish_bundle(self) -> Iterator[Any]:
        if self._records:
            earliest = Timestamp(micros=min(self._arrivals))
            for output in self._flush():
                yield _wrapped(output, GlobalWindows.windowed_value, earliest)

    def _take(self, element: Any, arrival: int) -> Any:
        if type(element) not in _RECORDS and (checked := self._as_batch(element)) is not None:
            answers = checked.answers
            if "position" not in answers.columns:
                answers = answers.with_columns(position="line")
            return self._emit(
                Checked(answers, checked.rejected), pl.lit(_arrival(arrival), pl.Int64)
            )
        self._records.append(element)
        self._arrivals.append(arrival)
        if len(self._records) < BATCH_ROWS:
            return ()
        earliest = Timestamp(micros=min(self._arrivals))
        return [_wrapped(output, TimestampedValue, earliest) for output in self._flush()]

    def _as_batch(self, element: Any) -> Checked | None:
        if isinstance(element, Checked):
            return element
        if not isinstance(element, _TABLES) and not side_tables.is_pandas(element):
            return None
        frame = rename_columns(side_tables.as_frame(element), self._decoding.columns)
        require_columns(frame.columns, frame.columns)
        # No row may be read by what its batch shows, since batches are the runner's choice.
        return check_rows(frame, _SOURCE, self._decoding.spelling)

    def _flush(self) -> Iterator[Any]:
        records, arrivals = self._records, pl.Series(self._arrivals, dtype=pl.Int64)
        self.start_bundle()
        answers, rejected = decode_records(records, _SOURCE, **vars(self._decoding))
        arrival = pl.lit(arrivals.gather(answers["line"] - 1))
        arrival = pl.when(arrival.is_between(_EARLIEST, _LATEST)).then(arrival).otherwise(_now())
        # A record's place in a batch depends on the runner, so it says nothing.
        rejected = rejected.with_columns(line=pl.lit(None, pl.Int64))
        return self._emit(Checked(answers.drop("line"), rejected), arrival)

    def _emit(self, checked: Checked, arrival: pl.Expr) -> Iterator[Any]:
        answers, rejected = checked
        if len(rejected):
            yield beam.pvalue.TaggedOutput(
                RESULTS, self._transport.encode(Results({"rejected": rejected}))
            )
        if answers.is_empty():
            return
        metrics.answers.inc(len(answers))
        if self._settings.live and "due" not in answers.columns:
            moment = pl.col("time").dt.epoch("us") if "time" in answers.columns else arrival
            credible = moment <= _now() + events.CLOCK_SKEW_US
            answers = answers.with_columns(due=pl.when(credible).then(moment).otherwise(arrival))
        source = answers["source"][0] if "source" in answers.columns else _SOURCE
        for piece in answers.iter_slices(BATCH_ROWS * max(self._shards, 24) // 4):
            for project, rows in events.encode(piece, source, self._settings):
                for shard, part in events.shard(rows, self._shards):
                    yield f"{shard}:{project}", self._transport.encode(part)


class ParseLiveAnswers(ParseAnswers):
    """Only unbounded input needs each element's timestamp, which is dear to get."""

    def process(self, element: Any, timestamp: Timestamp = beam.DoFn.TimestampParam) -> Any:
        return self._take(element, timestamp.micros)


# Beam gives elements that have no time of their own a timestamp at one end of its range.
_EARLIEST, _LATEST = MIN_TIMESTAMP.micros // 2, MAX_TIMESTAMP.micros // 2


def _now() -> int:
    return time.time_ns() // 1000


def _arrival(micros: int) -> int:
    return micros if _EARLIEST <= micros <= _LATEST else _now()


def _wrapped(output: Any, wrap: Any, timestamp: Timestamp) -> Any:
    if isinstance(output, beam.pvalue.TaggedOutput):
        return beam.pvalue.TaggedOutput(output.tag, wrap(output.value, timestamp))
    return wrap(output, timestamp)
