"""Avro records as columns, and the framings that carry one record in a message."""

import io
import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

from crowdsift.schemas.limits import MAX_RECORD_BYTES
from crowdsift.schemas.records import Parsed, parse_dicts
from crowdsift.schemas.rejection import Refusal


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
    records: Sequence[dict[str, Any]], schema: Mapping[str, Any], framing: str, schema_id: int
) -> list[bytes]:
    schema_text = json.dumps(schema)
    prefix, parsed = _prefix(schema_text, framing, schema_id), _parsed_schema(schema_text)
    messages = []
    for record in records:
        body = io.BytesIO()
        fastavro.schemaless_writer(body, parsed, record)
        messages.append(prefix + body.getvalue())
    return messages


def parse_avro_messages(
    messages: Sequence[bytes],
    lines: Sequence[int],
    columns: Mapping[str, str],
    schema: Mapping[str, Any],
    framing: str,
) -> Parsed:
    schema_text = json.dumps(schema)
    prefix, parsed_schema = _prefix(schema_text, framing), _parsed_schema(schema_text)
    marker = prefix[:1] if framing == "avro-confluent" else prefix  # any schema id will do
    records, kept, refusals = [], [], []
    for message, line in zip(messages, lines, strict=True):
        try:
            if not message.startswith(marker):
                raise ValueError(f"it does not start with {marker.hex(' ')}")
            records.append(_read_body(message[len(prefix) :], parsed_schema))
            kept.append(line)
        except Exception as error:  # fastavro raises many kinds for damaged bytes
            reason = f"not an {framing} message of the expected schema: {error}"
            refusals.append(Refusal(line, reason.removesuffix(": "), message))
    parsed = parse_dicts(records, kept, columns)
    return parsed._replace(refusals=refusals + parsed.refusals)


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
