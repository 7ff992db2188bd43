"""Rows as Avro, by the column: fastavro encodes each distinct value once."""

import io
from collections.abc import Iterator, Mapping
from typing import Any

import fastavro
import polars as pl

# The same marker between blocks in every file lets us append without reading the file. No text
# can hold it, since it is not UTF-8.
BLOCK_MARKER = b"\xffcrowdsift.v1\xfe\xfd\xfc"
_BLOCK_ROWS = 20_000


def encode_rows(frame: pl.DataFrame, schema: Mapping[str, Any], prefix: bytes = b"") -> pl.Series:
    """Each row's bytes, under one of our own schemas. A field that the frame lacks is null."""
    rows = pl.lit(prefix)
    for field in schema["fields"]:
        name = field["name"]
        column = frame[name] if name in frame.columns else pl.Series([None])
        rows = rows + pl.lit(_encode_column(column, field["type"]))
    return pl.select(rows).to_series().head(len(frame))


def container(frame: pl.DataFrame, schema: Mapping[str, Any], header: bool) -> Iterator[bytes]:
    """The pieces of an Avro file or, without `header`, of more blocks for one."""
    if header:
        buffer = io.BytesIO()
        fastavro.writer(buffer, dict(schema), [], sync_marker=BLOCK_MARKER)
        yield buffer.getvalue()
    for part in frame.iter_slices(10 * _BLOCK_ROWS):
        rows = encode_rows(part, schema)
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = rows.slice(start, _BLOCK_ROWS).to_list()
            yield from _encode([len(block)], "long") + _encode([b"".join(block)], "bytes")
            yield BLOCK_MARKER


def _encode_column(column: pl.Series, avro_type: Any) -> pl.Series:
    if column.null_count() == len(column):
        return pl.Series(_encode([None] * min(len(column), 1), avro_type), dtype=pl.Binary)
    if column.dtype.is_nested():
        return pl.Series(_encode(column.to_list(), avro_type))
    if column.dtype == pl.String:
        # Text is its length and then its bytes, and a union's branch is one more number.
        length_type = "long" if avro_type == "string" else ["null", "long"]
        lengths = _encode_column(column.str.len_bytes(), length_type)
        return lengths + column.cast(pl.Binary).fill_null(b"")
    values = column.dt.epoch("us") if column.dtype == pl.Datetime else column
    distinct = values.unique()
    encoded = pl.Series(_encode(distinct.to_list(), avro_type))
    return values.replace_strict(distinct, encoded, return_dtype=pl.Binary)


def _encode(values: list[Any], avro_type: Any) -> list[bytes]:
    parsed, encoded = fastavro.parse_schema(avro_type), []
    for value in values:
        buffer = io.BytesIO()
        fastavro.schemaless_writer(buffer, parsed, value)
        encoded.append(buffer.getvalue())
    return encoded
