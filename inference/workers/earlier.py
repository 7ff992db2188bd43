"""What an earlier run found out about workers, as a head start for this one."""

import numpy as np
import polars as pl

from crowdsift.inference import side_tables, tuning
from crowdsift.inference.workers.stats import WorkerStats

# A long record counts as this many answers, so that the new batch can still overturn it.
_MOST_ANSWERS = 100
# About the variances of a worker's slowness and of the others' mean.
_OWN_VARIANCE, _PEER_VARIANCE = 0.7, 0.1


def earlier_stats(table: pl.DataFrame, names: pl.Series, classes: int, project: str) -> WorkerStats:
    """For each of these workers, the sums of answers and times like those in the earlier run."""
    stats = WorkerStats.zeros(len(names))
    rows = side_tables.rows_for(table, "worker", names, project)
    rows = rows.unique("place", keep="last", maintain_order=True)
    places, accuracy = rows["place"].to_numpy(), rows["accuracy"].clip(0, 1).to_numpy()
    count = rows["answers"].fill_null(0).clip(0, _MOST_ANSWERS).to_numpy()
    # Always giving the common class is accurate, and is no skill.
    most = np.sqrt(rows["raykar_yu"].clip(0, 1).fill_null(1).to_numpy())
    skill = ((accuracy - 1 / classes) / (1 - 1 / classes)).clip(-most, most)
    hits = count * (skill + (1 - skill) / classes).clip(0, 1)
    answers, levels = stats.answers, tuning.SKILL_LEVELS
    answers.checked[places], answers.right[places] = count, count * accuracy
    answers.skill_log_ratio[places] = np.outer(hits, np.log1p(levels * (classes - 1)))
    answers.skill_log_ratio[places] += np.outer(count - hits, np.log1p(-levels))
    answers.opposite_log_ratio[places] = (count - hits) * np.log1p(
        0.5 / (classes - 1)
    ) - hits * np.log(2)

    timed = rows["timed_answers"].fill_null(0) * rows["timing_score"].is_not_null()
    times = timed.clip(0, _MOST_ANSWERS).to_numpy()
    score, slowness = (
        rows["timing_score"].fill_null(0).clip(-1, 1).to_numpy(),
        stats.timing.slowness,
    )
    slowness.n[places] = times
    slowness.xx[places], slowness.yy[places] = times * _OWN_VARIANCE, times * _PEER_VARIANCE
    slowness.xy[places] = times * score * np.sqrt(_OWN_VARIANCE * _PEER_VARIANCE)
    return stats
