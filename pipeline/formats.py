"""Tables as CSV, JSON Lines, Avro and Parquet."""

import io
import json
from pathlib import Path
from typing import IO

import fastavro
import polars as pl

from crowdsift.schemas.avro_writing import BLOCK_MARKER, container
from crowdsift.schemas.views import avro_schema, with_new_columns

FORMATS = ("csv", "jsonl", "avro", "parquet")
TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%.fZ"

# A spreadsheet runs a cell that starts with one of =+-@. A sign or @ before plain letters and
# digits can do nothing, and stays exact so that joins work. Leading apostrophes are escaped too,
# which makes the change reversible.
_HARMLESS = r"^'*[-+@][\w.-]*$"
_RISKY = r"^'*[=+\-@\t\r]"


def spreadsheet_safe(frame: pl.DataFrame) -> pl.DataFrame:
    """Put an apostrophe before each text that a spreadsheet would take for a formula."""
    changes = [
        pl.when(_is_formula(pl.col(name))).then("'" + pl.col(name)).otherwise(name).alias(name)
        for name in _columns_starting_with(frame, r"^['=+\-@\t\r]")
    ]
    return frame.with_columns(changes) if changes else frame


def undo_spreadsheet_safe(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(
        pl.when(_is_formula(pl.col(name)))
        .then(pl.col(name).str.strip_prefix("'"))
        .otherwise(name)
        .alias(name)
        for name in _columns_starting_with(frame, "^'")
    )


def write_table(
    frame: pl.DataFrame,
    target: str | Path | IO[bytes],
    file_format: str,
    schema_name: str | None = None,
    header: bool = True,
) -> None:
    """Avro needs the name of the rows' schema. Without `header`, it appends to an open file."""
    if isinstance(target, str | Path):
        with open(target, "wb") as file:
            return write_table(frame, file, file_format, schema_name, header)
    if file_format in ("csv", "tsv"):
        spreadsheet_safe(_flat(frame)).write_csv(
            target,
            include_header=header,
            separator="," if file_format == "csv" else "\t",
            datetime_format=TIME_FORMAT,
            float_scientific=False,
        )
    elif file_format == "jsonl":
        frame.write_ndjson(target)
    elif file_format == "parquet":
        frame.write_parquet(target)
    else:
        assert schema_name is not None
        target.writelines(container(frame, avro_schema(schema_name), header))


def read_rows(data: bytes, file_format: str, schema: pl.Schema) -> pl.DataFrame:
    """Rows that `write_table` wrote as CSV, JSON Lines or Avro, less any unfinished last one.

    Columns that were added to the schema since are null.
    """
    data = data[: whole_length(data, file_format)]
    if file_format == "avro":
        return pl.DataFrame(list(fastavro.reader(io.BytesIO(data))), schema=schema)
    if file_format == "jsonl":
        return pl.read_ndjson(data, schema=schema) if data else pl.DataFrame(schema=schema)
    names = column_names(io.BytesIO(data), "csv")
    if names != schema.names()[: len(names)]:
        raise ValueError("its header has other columns")
    written = {name: schema[name] for name in names}
    nested = {name: dtype for name, dtype in written.items() if dtype.is_nested()}
    frame = pl.read_csv(data, schema=written | dict.fromkeys(nested, pl.String))
    decoded = (pl.col(name).str.json_decode(dtype) for name, dtype in nested.items())
    return with_new_columns(undo_spreadsheet_safe(frame).with_columns(decoded), schema)


def whole_length(data: bytes, file_format: str) -> int:
    """Where the last finished row of CSV, JSON Lines or Avro ends."""
    if file_format == "avro":
        return data.rfind(BLOCK_MARKER) + len(BLOCK_MARKER)
    end = data.rfind(b"\n") + 1
    while file_format == "csv" and data.count(b'"', 0, end) % 2:
        end = data.rfind(b"\n", 0, end - 1) + 1
    return end


def column_names(file: IO[bytes], file_format: str) -> list[str]:
    """Of what `write_table` wrote as CSV, JSON Lines or Avro. Empty JSON Lines have none."""
    if file_format == "avro":
        schema = json.loads(fastavro.reader(file).metadata["avro.schema"])
        return [field["name"] for field in schema["fields"]]
    line = file.readline().decode().strip()
    return line.split(",") if file_format == "csv" else list(json.loads(line or "{}"))


def _is_formula(text: pl.Expr) -> pl.Expr:
    return text.str.contains(_RISKY) & ~text.str.contains(_HARMLESS)


def _columns_starting_with(frame: pl.DataFrame, pattern: str) -> list[str]:
    found = frame.select(pl.col(pl.String).str.contains(pattern).any())
    return [column.name for column in found if column[0]]


def _flat(frame: pl.DataFrame) -> pl.DataFrame:
    """A CSV cell holds a list as JSON."""
    # Formatting a time is slow, and a window's rows all have the same.
    bounds = pl.col("^window_(start|end)$")
    if "window_start" in frame.columns and frame["window_start"].null_count() < len(frame) > 1000:
        times = pl.concat([column.unique().alias("") for column in frame.select(bounds)]).unique()
        frame = frame.with_columns(bounds.replace_strict(times, times.dt.strftime(TIME_FORMAT)))
    return frame.with_columns(
        pl.lit(None, pl.String).alias(column.name)
        if column.null_count() == len(column)
        else pl.when(pl.col(column.name).is_not_null())
        .then(pl.struct(v=column.name).struct.json_encode().str.slice(5).str.strip_suffix("}"))
        .alias(column.name)
        for column in frame
        if column.dtype.is_nested()
    )
