"""A table with a row for each task and a column for each worker."""

import re
from collections import Counter

import polars as pl

from crowdsift.pipeline.readers.choices import without_remarks
from crowdsift.pipeline.readers.delimited import Rows
from crowdsift.pipeline.readers.header import is_unnamed
from crowdsift.pipeline.readers.layouts import Events, Layout, describe_mapping
from crowdsift.pipeline.readers.options import ReadOptions
from crowdsift.schemas.columns import REQUIRED, list_names, require_columns, standard_names
from crowdsift.schemas.values import as_text

_NOT_A_WORKER = re.compile(r"truth|^true|majority|consensus|^final|^total", re.IGNORECASE)


def wide_layout(sample: pl.DataFrame, options: ReadOptions) -> Layout | None:
    """The layout, if the user says that the table is wide or its values leave no doubt."""
    chosen = standard_names(sample.columns, options.columns)
    if not options.wide and (chosen.keys() | options.columns.keys()) & {"worker", "label"}:
        return None
    fields = {f: name for f, name in chosen.items() if f not in ("worker", "label", "id")}
    if "task" not in fields and "task" not in options.columns:
        fields["task"] = chosen.get("id", sample.columns[0])
    require_columns([*fields, *REQUIRED[1:]], sample.columns, options.columns)
    rest = [name for name in sample.columns if name not in (*fields.values(), chosen.get("id"))]
    workers = [n for n in without_remarks(rest) if not (is_unnamed(n) or _NOT_A_WORKER.search(n))]
    if not options.wide:
        workers = _sharing_labels(sample, workers)
        keys = [as_text(sample[fields[f]]).alias(f) for f in ("task", "question") if f in fields]
        repeated = pl.DataFrame(keys).drop_nulls().is_duplicated().any()
        if repeated or sum(sample[name].count() > 0 for name in workers) < 2:
            return None

    def events(rows: Rows) -> Events:
        shared = [rows.cells[name].alias(field) for field, name in fields.items()]
        labels = pl.DataFrame(
            [as_text(rows.cells[n]).alias(f"w{i}") for i, n in enumerate(workers)]
        )
        cells = labels.with_row_index("row").unpivot(index="row", value_name="label")
        cells = cells.filter(pl.col("label").str.strip_chars() != "").sort(
            "row", maintain_order=True
        )
        worker = cells["variable"].replace(labels.columns, workers).alias("worker")
        answers = pl.DataFrame([*shared, rows.lines])[cells["row"]]
        return answers.with_columns(worker, cells["label"]), ()

    facts = [f"a wide table, with workers {list_names(workers, 8)}", describe_mapping(fields)]
    if unused := [name for name in rest if name not in workers]:
        facts.append(f"not read: {list_names(unused, 8)}")
    wanted = dict.fromkeys([*fields.values(), *workers], pl.String)
    return Layout("; ".join(filter(None, facts)), wanted, events) if workers else None


def _sharing_labels(sample: pl.DataFrame, names: list[str]) -> list[str]:
    """Workers draw on the same labels. A column of texts or links has values of its own."""
    values = {
        name: [text for cell in as_text(sample[name]) if (text := (cell or "").strip().casefold())]
        for name in names
    }
    columns_with = Counter(text for texts in values.values() for text in set(texts))
    return [
        name
        for name, texts in values.items()
        if 2 * sum(columns_with[text] > 1 for text in texts) >= len(texts)
    ]
