"""The data behind the page's tables and charts, cut to a size that a browser handles quickly."""

from typing import Any

import numpy as np
import polars as pl

from crowdsift.inference.selections import SELECTIONS, Correlations, correlate_workers
from crowdsift.pipeline.report.advice import counted
from crowdsift.pipeline.report.results import Results, least_certain_first, most_suspect_first

# For the whole page. Projects share them.
MAX_WORKER_ROWS = 100_000
MAX_TIME_POINTS = 150_000

# For each project.
MAX_TASK_ROWS = 1000
MAX_WINDOW_POINTS = 400
MAX_SCATTER_POINTS = 2000
MAX_POINTS_PER_WORKER = 150
MAX_HEAT_WORKERS = 80
CONFIDENCE_BINS = 20

# Below this many shared times, one pair's correlation is mostly noise.
FEW_SHARED_TIMES = 10


def section_data(results: Results, share: float) -> dict[str, Any]:
    """One project's data. It takes `share` of the page's rows and points."""
    workers = most_suspect_first(results.workers).head(max(int(MAX_WORKER_ROWS * share), 1000))
    workers = workers.with_row_index("row")
    return {
        "crowd": _crowd(results.estimates),
        "tasks": _tasks(results),
        "workers": _workers(workers, results.workers.height),
        "times": _times(results.timings, workers, max(int(MAX_TIME_POINTS * share), 3000)),
        "pairs": _pairs(results),
    }


def _crowd(estimates: pl.DataFrame) -> dict[str, Any]:
    estimates = estimates.filter(pl.col("tasks") > 0).sort("window_end")
    labels = {
        "mu": ("of honest answers are right (μ)", ".1%"),
        "m": ("of questions are skipped by honest workers (m)", ".1%"),
        "crowd": ("workers on a task (W)", ".1f"),
        "answering_spammers": ("of them answer without information", ".2f"),
        "skipping_spammers": ("of them skip everything", ".2f"),
    }
    means = (pl.col(*labels, "suspected_workers") * pl.col("tasks")).sum() / pl.col("tasks").sum()
    overall = estimates.select(means).row(0, named=True)
    figures = {label: format(overall[name], style) for name, (label, style) in labels.items()}
    point = pl.int_range(pl.len()) * MAX_WINDOW_POINTS // pl.len()
    windows = estimates.group_by(point=point, maintain_order=True).agg(
        means, time=pl.col("window_end").last().dt.strftime("%F %T%.3f")
    )
    return {"figures": figures if estimates.height else {}, "windows": _columns(windows)}


def _tasks(results: Results) -> dict[str, Any]:
    tasks = results.decisions.filter(pl.col("status") != "gold").drop("questions")
    shown = least_certain_first(tasks, MAX_TASK_ROWS)
    counts, _ = np.histogram(tasks["confidence"].drop_nulls(), CONFIDENCE_BINS, (0, 1))
    return {
        "data": _columns(shown["task", "label", "status", "confidence", "answers", "skips"]),
        "total": tasks.height,
        "counts": counts.tolist(),
        "threshold": results.threshold,
    }


def _workers(workers: pl.DataFrame, total: int) -> dict[str, Any]:
    scored = workers.drop_nulls(["raykar_yu", "timing_score"])
    plotted = scored.top_k(MAX_SCATTER_POINTS, by=["timed_answers", "worker"])
    return {
        "data": _columns(workers.drop("row", "project", "window_start", "window_end")),
        "total": total,
        "plotted": plotted["row"].to_list(),
        "plottable": scored.height,
    }


def _times(timings: pl.DataFrame, workers: pl.DataFrame, points: int) -> dict[str, Any]:
    """Each worker's seconds beside the others' geometric mean, by row of the worker table."""
    log, count = pl.col("seconds").log(), pl.len().over("task")
    compared = (
        timings.filter(count > 1)
        .with_columns(others=((log.sum().over("task") - log) / (count - 1)).exp())
        .join(workers.select("worker", "row"), on="worker")
        .sort("row", pl.col("task").hash())
        .filter(pl.int_range(pl.len()).over("row") < MAX_POINTS_PER_WORKER)
        .head(points)
        .group_by("row", maintain_order=True)
        .agg("task", pl.col("seconds", "others").round_sig_figs(3))
    )
    return {str(times.pop("row")): times for times in compared.iter_rows(named=True)}


def _pairs(results: Results) -> list[dict[str, Any]]:
    selections = []
    for selection, name in SELECTIONS.items():
        matrix = correlate_workers(
            results.timings, results.workers, selection, max_workers=MAX_HEAT_WORKERS, log=True
        )
        if not matrix.pairs:
            continue
        verdicts = (
            pl.DataFrame({"worker": matrix.workers})
            .join(results.workers, on="worker", how="left", maintain_order="left")["verdict"]
            .fill_null("unknown")
        )
        selections.append(
            {
                "name": name,
                "note": _describe_pairs(matrix, (verdicts == "spammer").to_numpy()),
                "workers": matrix.workers,
                "verdicts": verdicts.to_list(),
                "r": matrix.r.round(2).tolist(),
            }
        )
    return selections


def _describe_pairs(matrix: Correlations, spams: np.ndarray) -> str:
    known, with_spammer = np.isfinite(matrix.r), spams[:, None] | spams
    note = (
        f"{counted(len(matrix.workers), 'worker')} and {counted(matrix.pairs, 'pair')}, "
        f"with a mean correlation of {matrix.mean:z.2f}."
    )
    suspect, rest = matrix.r[known & with_spammer], matrix.r[known & ~with_spammer]
    if len(suspect) and len(rest):
        note += (
            f" It is {suspect.mean():z.2f} for pairs with a likely spammer, "
            f"and {rest.mean():z.2f} for the rest."
        )
    shared = np.median(matrix.shared[known])
    caution = ", so any one square is mostly noise" if shared < FEW_SHARED_TIMES else ""
    return f"{note} A typical pair is compared on {shared:,.0f} times{caution}."


def _columns(frame: pl.DataFrame) -> dict[str, list[Any]]:
    return frame.with_columns(pl.col(pl.Float64).round(4)).to_dict(as_series=False)
