"""Flat Avro records straight to columns, several times faster than a dict for each."""

import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import fastavro
import numpy as np
import polars as pl

from crowdsift.schemas.times import UTC_MICROS

_FIXED_BYTES = {"boolean": 1, "float": 4, "double": 8}
_MICROS_IN = {"timestamp-micros": 1, "timestamp-millis": 1000}
_LARGEST_MICROS = 6 * 10**16  # Dates before year 1 are left for fastavro to refuse.
_SYNC = bytes(16)


class FlatField(NamedTuple):
    name: str
    kind: str  # a primitive type
    null_branch: int | None  # the place of null in a union of two
    micros: int | None  # in one unit of a timestamp


def flat_fields(schema: Any) -> list[FlatField] | None:
    """The record's fields, or None unless all are plain values or timestamps, nullable or not."""
    if not isinstance(schema, Mapping) or not schema.get("fields"):
        return None
    fields = []
    for field in schema["fields"]:
        kind, null_branch, micros = field["type"], None, None
        if isinstance(kind, list) and len(kind) == 2 and "null" in kind:
            null_branch = kind.index("null")
            kind = kind[1 - null_branch]
        if isinstance(kind, Mapping):
            micros = _MICROS_IN.get(kind.get("logicalType", ""))
            kind = kind["type"] if micros or "logicalType" not in kind else None
        if kind not in ("string", "int", "long", *_FIXED_BYTES):
            return None
        fields.append(FlatField(field["name"], kind, null_branch, micros))
    return fields


def read_flat(
    fields: Sequence[FlatField], blocks: Sequence[tuple[int, bytes]]
) -> pl.DataFrame | None:
    """Blocks of (count, records) as a frame, or None where Polars cannot read them."""
    container = io.BytesIO()
    plain = [{"name": f"f{i}", "type": _plain_type(field)} for i, field in enumerate(fields)]
    schema = {"type": "record", "name": "Flat", "fields": plain}
    fastavro.writer(container, schema, [], sync_marker=_SYNC)
    for count, body in blocks:
        if count:
            fastavro.schemaless_writer(container, "long", count)
            fastavro.schemaless_writer(container, "long", len(body))
            container.writelines([body, _SYNC])
    container.seek(0)
    try:
        frame = pl.read_avro(container)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return None
    columns = []
    for field, column in zip(fields, frame, strict=True):
        if field.micros:
            limit = _LARGEST_MICROS // field.micros
            if not column.is_between(-limit, limit).all():
                return None
            column = (column * field.micros).cast(UTC_MICROS)
        columns.append(column.cast(pl.Float64) if field.kind == "float" else column)
    return pl.DataFrame([c.alias(field.name) for field, c in zip(fields, columns, strict=True)])


def are_whole_records(fields: Sequence[FlatField], bodies: Sequence[bytes]) -> np.ndarray:
    """Which bodies are exactly one record. Polars trusts its input, so this must come first.

    All bodies are walked in step, one field at a time.
    """
    sizes = np.fromiter(map(len, bodies), np.int64, len(bodies))
    ends = sizes.cumsum()
    at = ends - sizes
    data = np.frombuffer(b"".join([*bodies, b"\0"]), np.uint8)
    sound = np.ones(len(bodies), bool)
    for field in fields:
        rows = np.flatnonzero(sound)
        if field.null_branch is not None:
            branch = data.take(at[rows], mode="clip")
            at[rows] += 1
            sound[rows] = (branch == 0) | (branch == 2)
            rows = rows[branch == 2 - 2 * field.null_branch]
        if field.kind == "boolean":
            sound[rows] = data.take(at[rows], mode="clip") < 2
        if field.kind in _FIXED_BYTES:
            at[rows] += _FIXED_BYTES[field.kind]
            continue
        value, width = _varints(data, at[rows])
        sound[rows] = width <= (9 if field.kind == "long" else 4)
        at[rows] += width
        if field.kind == "string":
            sound[rows] &= value % 2 == 0
            at[rows] += value // 2
    return sound & (at == ends)


def _varints(data: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The zigzag numbers at these places, and their widths. A width of 10 means too wide."""
    value, width = np.zeros(len(at), np.int64), np.ones(len(at), np.int64)
    rows = np.arange(len(at))
    for index in range(9):
        byte = data.take(at[rows] + index, mode="clip")
        value[rows] |= (byte & 0x7F).astype(np.int64) << 7 * index
        rows = rows[byte >= 0x80]
        if not len(rows):
            break
        width[rows] += 1
    return value, width


def _plain_type(field: FlatField) -> Any:
    if field.null_branch is None:
        return field.kind
    return [field.kind, "null"] if field.null_branch else ["null", field.kind]
