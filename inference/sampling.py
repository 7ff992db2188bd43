"""A bounded sample of a window's timed answers, for the report's pictures."""

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import pick
from crowdsift.inference.results import TIMINGS
from crowdsift.inference.sheet import Sheet
from crowdsift.inference.vocabulary import SKIP, Vocabulary

SAMPLED_TIMES = 100_000


def sample_times(
    sheet: Sheet, decided: pl.Series, vocabulary: Vocabulary, project: str
) -> dict[str, pl.DataFrame]:
    """The `timings` table, of evenly spaced tasks with all their answers, if there are times."""
    items = np.flatnonzero(sheet.item_task % (len(sheet.item) // SAMPLED_TIMES + 1) == 0)
    starts = np.searchsorted(sheet.item, items.astype(sheet.item.dtype))
    rows = arrays.ranges(starts, sheet.ballots.per_item[items] + sheet.skips[items])
    rows = rows[(sheet.seconds[rows] > 0) & (sheet.column[rows] != SKIP)][:SAMPLED_TIMES]
    if not len(rows):
        return {}
    item = sheet.item[rows]
    columns = [
        pl.Series([project or None], dtype=pl.String).new_from_index(0, len(rows)),
        pick(sheet.tasks, sheet.item_task[item]),
        pick(sheet.workers, sheet.worker[rows]),
        vocabulary.decode(arrays.take(sheet.ballots.question, item), sheet.column[rows]).values(),
        pick(decided, sheet.item_task[item]),
        pl.Series(sheet.seconds[rows].astype(float)),
    ]
    return {"timings": pl.DataFrame(dict(zip(TIMINGS, columns, strict=True)))}
