"""A bounded sample of a window's timed answers, for the report's pictures."""

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import pick
from crowdsift.inference.results import TIMINGS
from crowdsift.inference.tasks.batch import Batch
from crowdsift.inference.tasks.vocabulary import NO_CLASS, Vocabulary

SAMPLED_TIMES = 100_000


def sample_times(
    batch: Batch,
    is_current: np.ndarray,
    decided: pl.Series,
    vocabulary: Vocabulary,
    workers: pl.Series,
    project: str,
) -> dict[str, pl.DataFrame]:
    """The `timings` table, of evenly spaced tasks with all their answers, if there are times."""
    chosen = np.zeros(len(is_current), bool)
    chosen[np.flatnonzero(is_current)[:: len(batch.item) // SAMPLED_TIMES + 1]] = True
    items = np.flatnonzero(chosen.take(batch.item_task))
    starts = np.searchsorted(batch.item, items.astype(batch.item.dtype))
    rows = arrays.ranges(starts, batch.answers.per_item[items] + batch.skips[items])
    rows = rows[(batch.seconds[rows] > 0) & (batch.label[rows] != NO_CLASS)][:SAMPLED_TIMES]
    if not len(rows):
        return {}
    item = batch.item[rows]
    columns = [
        pl.Series([project or None], dtype=pl.String).new_from_index(0, len(rows)),
        pick(batch.tasks, batch.item_task[item]),
        pick(workers, batch.worker[rows]),
        vocabulary.decode(batch.label[rows]).values(),
        pick(decided, batch.item_task[item]),
        pl.Series(batch.seconds[rows].astype(float)),
    ]
    return {"timings": pl.DataFrame(dict(zip(TIMINGS, columns, strict=True)))}
