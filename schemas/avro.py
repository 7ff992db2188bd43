"""Avro records as columns, and the framings that carry one record in a message."""

import io
import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import compress
from typing import Any

import fastavro
import polars as pl
from fastavro.schema import fingerprint, to_parsing_canonical_form

from crowdsift.schemas.avro_columns import are_whole_records, flat_fields, read_flat
from crowdsift.schemas.avro_writing import encode_rows
from crowdsift.schemas.limits import MAX_RECORD_BYTES
from crowdsift.schemas.records import Parsed, merge_parsed, parse_dicts, unique_names
from crowdsift.schemas.rejection import SECRET_NAME, Refusal

_BULK_MESSAGES = 200  # below this, the fixed costs of reading columns outweigh its speed


@lru_cache(maxsize=32)
def _parsed_schema(schema_text: str) -> Any:
    return fastavro.parse_schema(json.loads(schema_text))


@lru_cache(maxsize=32)
def _fingerprint(schema_text: str) -> bytes:
    canonical = to_parsing_canonical_form(json.loads(schema_text))
    return bytes.fromhex(fingerprint(canonical, "CRC-64-AVRO"))


def _prefix(schema_text: str, framing: str, schema_id: int = 0) -> bytes:
    if framing == "avro-single":
        return b"\xc3\x01" + _fingerprint(schema_text)
    return b"\x00" + schema_id.to_bytes(4, "big") if framing == "avro-confluent" else b""


def encode_avro(
    frame: pl.DataFrame, schema: Mapping[str, Any], framing: str, schema_id: int
) -> list[bytes]:
    return encode_rows(frame, schema, _prefix(json.dumps(schema), framing, schema_id)).to_list()


def parse_avro_messages(
    messages: Sequence[bytes],
    lines: Sequence[int],
    columns: Mapping[str, str],
    schema: Mapping[str, Any],
    framing: str,
) -> Parsed:
    schema_text = json.dumps(schema)
    prefix = _prefix(schema_text, framing)
    marker = prefix[:1] if framing == "avro-confluent" else prefix  # any schema id will do
    bodies = [message[len(prefix) :] if message.startswith(marker) else b"" for message in messages]
    parts, others = [], list(range(len(messages)))
    if len(messages) >= _BULK_MESSAGES and (bulk := _parse_flat(bodies, lines, columns, schema)):
        parts, others = [bulk[0]], bulk[1]

    records, kept, refusals = [], [], []
    for index in others:
        try:
            if not messages[index].startswith(marker):
                raise ValueError(f"it does not start with {marker.hex(' ')}")
            records.append(_read_body(bodies[index], _parsed_schema(schema_text)))
            kept.append(lines[index])
        except Exception as error:  # fastavro raises many kinds for damaged bytes
            cause = f": {error}" if type(error) is ValueError else ""
            reason = f"not an {framing} message of the expected schema{cause}"
            # Avro values carry no names, so a secret among them could not be picked out.
            shown = None if SECRET_NAME.search(schema_text) else messages[index]
            refusals.append(Refusal(lines[index], reason, shown))
    parsed = merge_parsed([*parts, parse_dicts(records, kept, columns)])
    return parsed._replace(refusals=refusals + parsed.refusals)


def _parse_flat(
    bodies: Sequence[bytes], lines: Sequence[int], columns: Mapping[str, str], schema: Any
) -> tuple[Parsed, list[int]] | None:
    """The sound bodies in bulk, and the places of the others."""
    fields = flat_fields(schema) or []
    keys = [field.name for field in fields]
    names = unique_names(tuple(keys), tuple(columns.items()))
    if not names or max(map(len, bodies)) > MAX_RECORD_BYTES:
        return None
    sound = are_whole_records(fields, bodies)
    frame = read_flat(fields, [(int(sound.sum()), b"".join(compress(bodies, sound.tolist())))])
    if frame is None:
        return None
    events = [frame[key].alias(field) for field, key in names.items()]
    line = pl.Series("line", lines, pl.Int64).filter(sound)
    return Parsed(pl.DataFrame([*events, line]), [], keys), (~sound).nonzero()[0].tolist()


def _read_body(body: bytes, schema: Any) -> dict[str, Any]:
    if len(body) > MAX_RECORD_BYTES:
        raise ValueError(f"it is longer than {MAX_RECORD_BYTES // 2**20} MB")
    stream = io.BytesIO(body)
    record = fastavro.schemaless_reader(stream, schema)
    if stream.tell() != len(body):
        raise ValueError("bytes are left over")
    if not isinstance(record, dict):
        raise ValueError("it is not a record")
    return record
