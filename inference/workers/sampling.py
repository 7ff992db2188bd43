"""A bounded sample of a window's timed answers, for the report's pictures."""

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import pick
from crowdsift.inference.results import TIMINGS
from crowdsift.inference.state.store import Names
from crowdsift.inference.tasks.batch import Batch
from crowdsift.inference.tasks.vocabulary import NO_CLASS, Vocabulary

SAMPLED_TIMES = 100_000


def sample_times(
    batch: Batch, decided: pl.Series, vocabulary: Vocabulary, workers: Names, project: str
) -> dict[str, pl.DataFrame]:
    """The `timings` table, of evenly spaced tasks with all their answers, if there are times."""
    items = np.flatnonzero(batch.item_task % (len(batch.item) // SAMPLED_TIMES + 1) == 0)
    starts = np.searchsorted(batch.item, items.astype(batch.item.dtype))
    rows = arrays.ranges(starts, batch.answers.per_item[items] + batch.skips[items])
    rows = rows[(batch.seconds[rows] > 0) & (batch.label[rows] != NO_CLASS)][:SAMPLED_TIMES]
    if not len(rows):
        return {}
    item = batch.item[rows]
    used, worker = arrays.renumber(batch.worker[rows], len(batch.worker_slots))
    columns = [
        pl.Series([project or None], dtype=pl.String).new_from_index(0, len(rows)),
        pick(batch.tasks, batch.item_task[item]),
        pick(workers.names(batch.worker_slots[used]), worker),
        vocabulary.decode(batch.label[rows]).values(),
        pick(decided, batch.item_task[item]),
        pl.Series(batch.seconds[rows].astype(float)),
    ]
    return {"timings": pl.DataFrame(dict(zip(TIMINGS, columns, strict=True)))}
