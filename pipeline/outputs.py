"""Read a run's folder, finished or still being written."""

import json
from pathlib import Path
from typing import Any

import polars as pl

from crowdsift.inference.results import TIMINGS
from crowdsift.pipeline.formats import FORMATS, read_rows
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.views import OUTPUTS, polars_schema, with_new_columns

PRIVATE = ".crowdsift"
MANIFEST = f"{PRIVATE}/run.json"
TIMINGS_FILE = f"{PRIVATE}/timings.parquet"
_KEYS = {"decisions": "task", "workers": "worker"}


def output_paths(directory: str | Path) -> list[Path]:
    """The outputs that are there, in any format."""
    paths = (Path(directory, f"{name}.{ending}") for name in OUTPUTS for ending in FORMATS)
    return [path for path in paths if path.exists()]


def read_output(directory: str | Path, name: str) -> pl.DataFrame:
    """Every row of `decisions`, `workers`, `estimates` or `rejected`."""
    path = next((path for path in output_paths(directory) if path.stem == name), None)
    if path is None:
        raise InputError(f"{directory} has no {name} file: it is not the --out folder of a run")
    schema = polars_schema(OUTPUTS[name])
    try:
        if path.suffix != ".parquet":
            return read_rows(path.read_bytes(), path.suffix[1:], schema)
        parts = sorted(path.glob("*.parquet")) if path.is_dir() else [path]
        frames = (pl.read_parquet(part.read_bytes()) for part in parts)
        return pl.concat(with_new_columns(frame, schema) for frame in frames)
    except (pl.exceptions.PolarsError, ValueError, EOFError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path} is not as a run wrote it: {cause}") from None


def read_current(directory: str | Path, name: str) -> pl.DataFrame:
    return current(read_output(directory, name), name)


def current(rows: pl.DataFrame, name: str) -> pl.DataFrame:
    """The last row for each task or worker."""
    if name not in _KEYS or (name == "decisions" and rows["revision"].max() == 1):
        return rows
    return rows.filter(pl.struct("project", _KEYS[name]).is_last_distinct())


def read_timings(directory: str | Path) -> pl.DataFrame:
    path = Path(directory, TIMINGS_FILE)
    return pl.read_parquet(path.read_bytes()) if path.exists() else pl.DataFrame(schema=TIMINGS)


def read_manifest(directory: str | Path) -> dict[str, Any]:
    """The run's `inputs`, `settings` and whether it has `finished`. Empty if it left none."""
    path = Path(directory, MANIFEST)
    if not path.exists():
        return {"inputs": [], "settings": {}, "finished": True}
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise InputError(f"{path} is damaged: it is not JSON") from None
