"""How workers' completion times correlate, pair by pair (Watanabe and Tajima).

Functions here take one project's timed answers: task, worker, label, decided (the task's decided
label) and seconds.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse

from crowdsift.schemas.errors import InputError

SELECTIONS = {
    "all": "every task",
    "difficulty": "the easiest and the hardest tasks",
    "variance": "the tasks with the most and the least variance of time",
    "class": "mean time for each decided class",
    "label": "mean time for each of the worker's own labels",
}
MIN_SHARED = 3
MAX_WORKERS = 2000


@dataclass(frozen=True)
class Correlations:
    """Pearson's r for each pair of `workers`, who are in falling order of Raykar-Yu score.

    `r` is NaN on the diagonal, and where a pair shares too few times or one's times are constant.
    `shared` counts the times behind each r, and `items` the tasks or classes that were selected.
    """

    workers: list[str]
    r: np.ndarray
    shared: np.ndarray
    items: int

    @property
    def pairs(self) -> int:
        return int(np.isfinite(self.r).sum()) // 2

    @property
    def mean(self) -> float | None:
        return float(np.nanmean(self.r)) if self.pairs else None


def select_times(
    timings: pl.DataFrame, selection: str = "all", tasks: int | None = None
) -> pl.DataFrame:
    """Each worker's seconds on each selected item, a task or a class: worker, item, seconds.

    `difficulty` and `variance` take so many `tasks` from each end of their ranking. The paper
    took 5 of 70, and the default is that share, or 5 if that is more.
    """
    if selection not in SELECTIONS:
        raise InputError(f"selection must be one of {', '.join(SELECTIONS)}, not {selection!r}")
    if tasks is not None and tasks < 1:
        raise InputError(f"select at least 1 task from each end, not {tasks}")
    timings = timings.filter(pl.col("seconds") > 0, pl.col("label").is_not_null())
    measure = {
        "difficulty": (pl.col("label") == pl.col("decided")).mean(),
        "variance": pl.col("seconds").var(),
    }.get(selection)
    if measure is not None:
        ranked = timings.group_by("task").agg(pl.len(), measure=measure).drop_nulls()
        ranked = ranked.filter(pl.col("len") >= MIN_SHARED)
        tasks = tasks or max(5, ranked.height * 5 // 70)
        # Many tasks tie at full agreement. Those with the most workers give the most pairs.
        ends = [
            ranked.top_k(tasks, by=["measure", "len", "task"], reverse=[lowest, False, True])
            for lowest in (False, True)
        ]
        timings = timings.join(pl.concat(ends), on="task", how="semi")
    item = {"class": "decided", "label": "label"}.get(selection, "task")
    return timings.drop_nulls(item).group_by("worker", item=item).agg(pl.col("seconds").mean())


def correlate_workers(
    timings: pl.DataFrame,
    workers: pl.DataFrame,
    selection: str = "all",
    *,
    tasks: int | None = None,
    max_workers: int = 200,
    log: bool = False,
) -> Correlations:
    """The matrix for the `max_workers` with the most selected times. `workers` gives raykar_yu.

    `log` correlates the logarithms of the times, which an idle tab cannot dominate.
    """
    if not 2 <= max_workers <= MAX_WORKERS:
        raise InputError(f"the matrix holds 2 to {MAX_WORKERS} workers, not {max_workers}")
    times = select_times(timings, selection, tasks)
    active = timings.group_by("worker").len("answers")
    chosen = (
        times.group_by("worker")
        .len()
        .filter(pl.col("len") >= MIN_SHARED)
        .join(active, on="worker")
        .top_k(max_workers, by=["len", "answers", "worker"], reverse=[False, False, True])
        .join(workers.select("worker", "raykar_yu"), on="worker", how="left")
        .sort("raykar_yu", "worker", descending=[True, False], nulls_last=True)
        .with_row_index("row")
    )
    value = pl.col("seconds").log() if log else pl.col("seconds")
    cells = times.join(chosen, on="worker").select(
        "row", column=pl.col("item").rank("dense") - 1, value=value - value.median().over("row")
    )
    r, shared = _pairwise_pearson(cells, chosen.height)
    return Correlations(chosen["worker"].to_list(), r, shared, times["item"].n_unique())


def _pairwise_pearson(cells: pl.DataFrame, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The correlation of each pair of rows over the columns that both fill, and their number."""
    rows, columns, values = (column.to_numpy() for column in cells)
    shape = (size, int(columns.max(initial=0)) + 1)
    present, x, squared = (sparse.csr_array((values**k, (rows, columns)), shape) for k in range(3))
    shared, sums, squares = ((part @ present.T).toarray() for part in (present, x, squared))
    spread = shared * squares - sums**2
    varies = spread > 1e-10 * shared * squares
    known = varies & varies.T & (shared >= MIN_SHARED) & ~np.eye(size, dtype=bool)
    covariance = shared * (x @ x.T).toarray() - sums * sums.T
    r = np.full((size, size), np.nan)
    r[known] = covariance[known] / np.sqrt((spread * spread.T)[known])
    return r.clip(-1, 1), shared.astype(np.int64)
