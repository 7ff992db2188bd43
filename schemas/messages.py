"""Messages and lines to checked answers, and output records to messages.

No decoder here raises for bad content: each bad record becomes one rejected row.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from crowdsift.schemas.avro import encode_avro, parse_avro_messages
from crowdsift.schemas.checking import DEFAULT_SPELLING, Checked, Spelling
from crowdsift.schemas.columns import NO_OVERRIDES, list_names
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.json_lines import parse_json_lines, parse_json_messages
from crowdsift.schemas.records import Parsed, as_dict, describe, merge_parsed, parse_dicts
from crowdsift.schemas.rejection import Refusal
from crowdsift.schemas.views import avro_schema

FRAMINGS = ("json", "avro", "avro-single", "avro-confluent")


def decode_json_lines(
    block: bytes,
    source: str,
    first_line: int = 1,
    spelling: Spelling = DEFAULT_SPELLING,
    columns: Mapping[str, str] = NO_OVERRIDES,
) -> Checked:
    """Decode whole lines of JSON objects. Blank lines are ignored."""
    return parse_json_lines(block, first_line, columns).check(source, spelling)


def decode_records(
    records: Sequence[Any],
    source: str,
    lines: Sequence[int] | None = None,
    *,
    framing: str = "json",
    writer_schema: Mapping[str, Any] | None = None,
    spelling: Spelling = DEFAULT_SPELLING,
    columns: Mapping[str, str] = NO_OVERRIDES,
) -> Checked:
    """Decode dicts, named tuples, Beam rows, JSON text, or bytes in the given framing.

    `lines` gives each record's place, such as its offset; by default they count from 1. Avro is
    read with `writer_schema`, by default the answer event's.
    """
    _check_framing(framing)
    positions = range(len(records))

    def parse_bytes(messages: Sequence[bytes], at: Sequence[int]) -> Parsed:
        if framing == "json":
            return parse_json_messages(messages, at, columns)
        schema = writer_schema or avro_schema("answer")
        return parse_avro_messages(messages, at, columns, schema, framing)

    types = set(map(type, records))
    if types <= {dict}:
        parsed = parse_dicts(records, positions, columns)
    elif types == {bytes}:
        parsed = parse_bytes(records, positions)
    else:
        dicts: dict[int, dict[str, Any]] = {}
        texts: dict[int, bytes] = {}
        messages: dict[int, bytes] = {}
        refusals = []
        for position, record in enumerate(records):
            if isinstance(record, str):
                texts[position] = record.encode(errors="surrogatepass")
            elif isinstance(record, bytes | bytearray | memoryview):
                messages[position] = bytes(record)
            else:
                try:
                    dicts[position] = as_dict(record)
                except (TypeError, ValueError) as error:
                    refusals.append(Refusal(position, str(error), describe(record)))
        parts = [
            parse_dicts(list(dicts.values()), list(dicts), columns),
            parse_json_messages(list(texts.values()), list(texts), columns),
            parse_bytes(list(messages.values()), list(messages)),
        ]
        parsed = merge_parsed(parts)
        parsed.refusals.extend(refusals)
    return _at_lines(parsed, lines).check(source, spelling)


def encode_records(
    frame: pl.DataFrame, schema_name: str, framing: str, schema_id: int = 0
) -> list[bytes]:
    """One message for each row. `schema_id` is the registry's, for Confluent's framing."""
    _check_framing(framing)
    if framing == "json":
        return frame.write_ndjson().encode().splitlines()
    return encode_avro(frame, avro_schema(schema_name), framing, schema_id)


def _at_lines(parsed: Parsed, lines: Sequence[int] | None) -> Parsed:
    """Swap positions for the caller's lines, which need not rise: partitions interleave."""
    events, refusals, keys = parsed
    at = events["line"]
    placed = at + 1 if lines is None else pl.Series("line", lines, pl.Int64).gather(at)
    moved = [
        refusal._replace(line=refusal.line + 1 if lines is None else lines[refusal.line])
        for refusal in refusals
        if refusal.line is not None
    ]
    return Parsed(events.replace_column(events.get_column_index("line"), placed), moved, keys)


def _check_framing(framing: str) -> None:
    if framing not in FRAMINGS:
        raise InputError(f"the framing must be one of {list_names(FRAMINGS)}, not {framing!r}")
