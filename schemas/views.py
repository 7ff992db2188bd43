"""The Avro schemas, and the Polars and Arrow views derived from them."""

import json
from functools import cache
from importlib.resources import files
from typing import Any

import polars as pl

# Output name -> schema name.
OUTPUTS = {
    "decisions": "decision",
    "workers": "worker",
    "estimates": "estimate",
    "rejected": "rejected",
}

_PRIMITIVES: dict[str, pl.DataType] = {
    "string": pl.String(),
    "boolean": pl.Boolean(),
    "long": pl.Int64(),
    "double": pl.Float64(),
    "timestamp-micros": pl.Datetime("us", "UTC"),
}


def avro_schema(name: str) -> dict[str, Any]:
    """The schema `answer`, `decision`, `worker`, `estimate` or `rejected`, as fastavro takes it."""
    return json.loads((files(__package__) / f"{name}.avsc").read_text(encoding="utf-8"))


@cache
def polars_schema(name: str) -> pl.Schema:
    """The same columns and types, for Polars. Its `to_arrow()` gives the Arrow view."""
    return pl.Schema(_fields(avro_schema(name)))


@cache
def empty_frame(name: str) -> pl.DataFrame:
    return pl.DataFrame(schema=polars_schema(name))


def with_new_columns(rows: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """An output's columns are only ever added after the others, and are null in older rows."""
    new = {name: pl.lit(None, dtype) for name, dtype in schema.items() if name not in rows.columns}
    return rows.with_columns(**new)


def _fields(record: dict[str, Any]) -> dict[str, pl.DataType]:
    return {field["name"]: _dtype(field["type"]) for field in record["fields"]}


def _dtype(avro_type: Any) -> pl.DataType:
    match avro_type:
        case ["null", inner]:
            return _dtype(inner)
        case {"type": "array", "items": items}:
            return pl.List(_dtype(items))
        case {"type": "record"}:
            return pl.Struct(_fields(avro_type))
        case {"logicalType": logical}:
            return _PRIMITIVES[logical]
        case _:
            return _PRIMITIVES[avro_type]
