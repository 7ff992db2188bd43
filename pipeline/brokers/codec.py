"""What travels in messages: answers in, keyed output records out."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import fastavro
import polars as pl
from fastavro.schema import SchemaParseException

from crowdsift.pipeline.brokers.address import Address
from crowdsift.pipeline.job import Job
from crowdsift.pipeline.readers.files import open_input
from crowdsift.pipeline.readers.options import DEFAULT_OPTIONS, ReadOptions
from crowdsift.schemas.checking import Checked
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.messages import decode_records, encode_records
from crowdsift.schemas.views import OUTPUTS

# What a record is about. Its later records replace its earlier ones.
_SUBJECTS = {
    "decisions": ("project", "task"),
    "workers": ("project", "worker"),
    "estimates": ("project", "window_end"),
    "rejected": ("source", "line"),
}


class Outgoing(NamedTuple):
    key: str
    id: str  # equal for repeats only. A revision will not do: a replay may fill it differently
    value: bytes


@dataclass(frozen=True)
class Codec:
    framing: str = "json"
    reading: ReadOptions = DEFAULT_OPTIONS
    writer_schema: Mapping[str, Any] | None = None
    schema_ids: Mapping[str, int] = field(default_factory=dict)  # output -> id in the registry

    @staticmethod
    def for_input(address: Address, job: Job) -> "Codec":
        if address.parameters.keys() - {"schema"}:
            raise InputError(f"the only parameter of {address} is ?schema=FILE, for Avro")
        path = address.parameters.get("schema")
        return Codec(job.message_format, job.reading, _read_schema(path) if path else None)

    @staticmethod
    def for_output(address: Address, job: Job) -> "Codec":
        ids = address.parameters
        if job.message_format != "avro-confluent":
            if ids:
                raise InputError(f"the sink {address} takes parameters only for avro-confluent")
        elif ids.keys() != OUTPUTS.keys() or not all(map(_is_schema_id, ids.values())):
            wanted = "&".join(f"{output}=ID" for output in OUTPUTS)
            raise InputError(f"give each output's id in your schema registry: {address}?{wanted}")
        return Codec(job.message_format, schema_ids={name: int(ids[name]) for name in ids})

    def decode(self, values: Sequence[bytes], envelopes: pl.DataFrame, source: str) -> Checked:
        """`envelopes` has a row for each message: its `line`, when it was `sent`, and other columns
        to carry along on both tables."""
        answers, rejected = decode_records(
            values,
            source,
            framing=self.framing,
            writer_schema=self.writer_schema,
            spelling=self.reading.spelling,
            columns=self.reading.columns,
        )
        answers, rejected = (
            table.with_columns(envelopes[table["line"] - 1]) for table in (answers, rejected)
        )
        time = pl.coalesce("time", "sent") if "time" in answers else pl.col("sent")
        return Checked(answers.with_columns(time=time).drop("sent"), rejected.drop("sent"))

    def encode(self, output: str, frame: pl.DataFrame) -> Iterator[Outgoing]:
        keys = frame.select(pl.struct(_SUBJECTS[output]).struct.json_encode()).to_series()
        values = encode_records(
            frame, OUTPUTS[output], self.framing, self.schema_ids.get(output, 0)
        )
        for key, value in zip(keys, values, strict=True):
            yield Outgoing(key, hashlib.blake2b(value, digest_size=16).hexdigest(), value)


def _read_schema(path: str) -> dict[str, Any]:
    with open_input(path) as file:
        try:
            schema = json.load(file)
            fastavro.parse_schema(schema)
        except (ValueError, LookupError, TypeError, SchemaParseException) as error:
            raise InputError(f"not an Avro schema: {error}") from None
    return schema


def _is_schema_id(text: str) -> bool:
    return text.isdecimal() and int(text) < 2**31
