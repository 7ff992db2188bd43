"""The small tables that go with a job: gold answers, a codebook and earlier worker records."""

import sys
from collections.abc import Mapping
from typing import Any

import polars as pl

from crowdsift.inference.tasks.labels import folded_labels
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.values import as_text


def as_frame(table: Any) -> pl.DataFrame:
    """A Polars, pandas or Arrow table, a dict of columns or a list of records, in Polars."""
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return table.lazy().collect()
    if is_pandas(table):
        named_levels = [name for name in table.index.names if name and name not in table.columns]
        table = table.reset_index(named_levels) if named_levels else table
        return pl.DataFrame([_from_pandas(table[name]) for name in table.columns])
    return pl.DataFrame(table, strict=False, infer_schema_length=None)


def is_pandas(table: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(table, pandas.DataFrame)


def gold(table: Any) -> pl.DataFrame:
    """Columns project, task, question and label, sorted by task. A dict maps task to label."""
    if isinstance(table, Mapping) and "task" not in table:
        table = {"task": list(table), "label": list(table.values())}
    frame = _text(table, "gold table", {"gold": "label", "true_label": "label", "truth": "label"})
    frame = _with_columns(frame, "gold table", ("task", "label"), ("project", "question"))
    frame = frame.filter(pl.col("task") != "", pl.col("label") != "")
    frame = frame.filter(
        pl.struct("project", "task", "question", folded_labels(frame["label"])).is_first_distinct()
    )
    clashes = frame.filter(pl.struct("project", "task", "question").is_duplicated())
    if len(clashes):
        raise InputError(f"the gold table gives task {clashes['task'][0]!r} two different answers")
    return frame.sort("task", "project", "question")


def codebook(table: Any) -> pl.DataFrame:
    """From a class and its answer to each question, to rows of class, question and label."""
    frame = as_frame(table)
    if frame.width < 2 or frame.is_empty():
        raise InputError("a codebook needs a column of classes, then a column for each question")
    columns = [_stripped(column) for column in frame.get_columns()]
    classes, *answers = sorted(columns, key=lambda column: column.name.strip().lower() != "class")
    if classes.is_duplicated().any() or (classes == "").any():
        raise InputError("each row of a codebook needs a class of its own")
    words = pl.DataFrame(list(map(folded_labels, answers)))
    if words.is_duplicated().any():
        twins = classes.filter(words.is_duplicated())
        raise InputError(f"the codebook's class {twins[0]!r} has the same answers as another")
    if any((column == "").any() for column in answers):
        raise InputError("a codebook needs every class's answer to every question")
    return pl.concat(
        pl.DataFrame({"class": classes, "question": column.name.strip(), "label": column})
        for column in answers
    ).sort("class", "question")


def earlier_workers(table: Any) -> pl.DataFrame:
    """The current row of each worker in an earlier run's `workers` output, sorted by worker."""
    numbers = ("answers", "accuracy", "raykar_yu", "timing_score", "timed_answers")
    frame = _text(table, "table of earlier workers", {})
    frame = _with_columns(frame, "table of earlier workers", ("worker", *numbers), ("project",))
    return (
        frame.unique(["project", "worker"], keep="last")
        .with_columns(pl.col(numbers).cast(pl.Float64, strict=False))
        .drop_nulls("accuracy")
        .sort("worker", "project")
    )


def rows_for(table: pl.DataFrame, key: str, names: pl.Series, project: str) -> pl.DataFrame:
    """The rows of a table sorted by `key` that belong to these names, with their `place`.

    A row without a project holds for every project.
    """
    ranges = pl.DataFrame(
        {side: table[key].search_sorted(names, side=side) for side in ("left", "right")}
    )
    hits = (
        ranges.with_row_index("place")
        .filter(pl.col("left") < pl.col("right"))
        .select("place", row=pl.int_ranges("left", "right"))
        .explode("row")
    )
    rows = table[hits["row"]].with_columns(hits["place"])
    return rows.filter(pl.col("project").is_in(["", project]))


def _from_pandas(column: Any) -> pl.Series:
    try:
        return pl.Series(str(column.name), column, nan_to_null=True)
    except (TypeError, ValueError):
        # Arrow refuses a column that mixes types, such as 7 and "007".
        return pl.Series(str(column.name), column.astype("string"))


def _stripped(column: pl.Series) -> pl.Series:
    return as_text(column).str.strip_chars().fill_null("")


def _text(table: Any, what: str, aliases: dict[str, str]) -> pl.DataFrame:
    columns: dict[str, pl.Series] = {}
    for column in as_frame(table).get_columns():
        name = column.name.strip().lower().removesuffix("_id").removesuffix(" id")
        name = aliases.get(name, name)
        if name in columns:
            raise InputError(f"the {what} has two columns that could be its {name}")
        columns[name] = _stripped(column)
    return pl.DataFrame(columns)


def _with_columns(
    frame: pl.DataFrame, what: str, required: tuple[str, ...], optional: tuple[str, ...]
) -> pl.DataFrame:
    for name in required:
        if name not in frame.columns:
            raise InputError(f"the {what} has no column {name!r}; found {', '.join(frame.columns)}")
    absent = {name: pl.lit("") for name in optional if name not in frame.columns}
    return frame.with_columns(**absent).select(*required, *optional)
