"""Known answers, from the events and from a job's table."""

import numpy as np
import polars as pl

from crowdsift.inference import side_tables
from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Text
from crowdsift.inference.tasks.versions import Versions


def with_gold(versions: Versions, table: pl.DataFrame | None, project: str) -> Versions:
    """Every row of a question that has a known answer gets it as its `gold`."""
    rows = versions.rows
    if table is None and len(rows["gold"].names) < 2:
        return versions
    heads = arrays.run_heads(rows["task"], rows["question"].codes)
    firsts = np.flatnonzero(heads)
    known = _gold_in_rows(rows["gold"], firsts)
    if table is not None:
        tasks, asked = versions.task.values(), rows["question"].take(firsts)
        known = _with_gold_table(known, table, tasks, rows["task"][firsts], asked, project)
    return versions.with_rows(gold=known.take(arrays.run_numbers(heads)))


def _gold_in_rows(gold: Text, firsts: np.ndarray) -> Text:
    if arrays.is_constant(gold.codes) or not len(gold):
        return gold.take(firsts)
    return Text(np.maximum.reduceat(gold.codes, firsts), gold.names).compact()


def _with_gold_table(
    known: Text,
    table: pl.DataFrame,
    tasks: pl.Series,
    item_task: np.ndarray,
    questions: Text,
    project: str,
) -> Text:
    """The table wins over the rows. A row without a question holds for a one-question task."""
    given = side_tables.rows_for(table, "task", tasks, project)
    if given.is_empty():
        return known
    items = np.flatnonzero(np.isin(item_task, given["place"].to_numpy()))
    asked = pl.DataFrame(
        {
            "item": items,
            "place": pl.Series(item_task[items], dtype=pl.UInt32),
            "asked": questions.take(items).values(),
        }
    )
    hits = (
        asked.with_columns(alone=pl.col("place").is_unique())
        .join(given, on="place")
        .filter(
            (pl.col("asked").str.to_lowercase() == pl.col("question").str.to_lowercase())
            | (pl.col("alone") & (pl.col("question") == ""))
        )
        .sort("item", "project", "question")
        .unique("item", keep="last", maintain_order=True)
    )
    both = Text.concatenate([known, Text.of(hits["label"])])
    codes = both.codes[: len(known)].copy()
    codes[hits["item"].to_numpy()] = both.codes[len(known) :]
    return Text(codes, both.names).compact()
