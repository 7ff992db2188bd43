"""Correlate workers' completion times, pair by pair, as Watanabe and Tajima do.

  crowdsift timing out/
  crowdsift timing out/ --select variance --out matrix.csv

Without --select, this prints the mean correlation under each selection:

  all         every task
  difficulty  the tasks with the most and the least agreement
  variance    the tasks with the most and the least variance of time
  class       each worker's mean time for each decided class
  label       each worker's mean time for each of their own labels

The times are the sample that the run kept in DIR.
"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from crowdsift.schemas.errors import InputError

if TYPE_CHECKING:
    import polars as pl

    from crowdsift.inference.selections import Correlations


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directory", type=Path, metavar="DIR", help="a run's --out folder")
    add("--select", metavar="NAME", help="one of the selections above")
    add("--tasks", type=int, metavar="N", help="tasks from each end (default 1 in 14, at least 5)")
    add("--class", dest="decided", metavar="LABEL", help="only the tasks decided as this class")
    add("--project", metavar="NAME", help="which project, if the run has several")
    add("--max-workers", type=int, default=200, metavar="N", help="keep the busiest (default 200)")
    add("--log", action="store_true", help="use log times, which an idle tab cannot dominate")
    add(
        "--out",
        metavar="FILE",
        help="write the matrix as CSV, from the highest Raykar-Yu score to the lowest",
    )


def main(args: argparse.Namespace) -> None:
    from crowdsift.inference.selections import SELECTIONS, correlate_workers

    timings, workers = _read_project(args)
    selections = [args.select or "all"] if args.select or args.out else list(SELECTIONS)
    options = {"tasks": args.tasks, "max_workers": args.max_workers, "log": args.log}
    matrices = {name: correlate_workers(timings, workers, name, **options) for name in selections}
    print(f"{'selection':<12}{'items':>8}{'workers':>9}{'pairs':>9}{'mean r':>9}")
    for name, matrix in matrices.items():
        mean = "-" if matrix.mean is None else f"{matrix.mean:.4f}"
        print(f"{name:<12}{matrix.items:>8}{len(matrix.workers):>9}{matrix.pairs:>9}{mean:>9}")
    if args.out:
        _write_matrix(matrices[selections[0]], args.out)


def _read_project(args: argparse.Namespace) -> tuple["pl.DataFrame", "pl.DataFrame"]:
    import polars as pl

    from crowdsift.pipeline.outputs import read_current, read_timings
    from crowdsift.schemas.columns import list_names

    workers, timings = read_current(args.directory, "workers"), read_timings(args.directory)
    if timings.is_empty():
        raise InputError(f"the run in {args.directory} has no completion times (duration_s)")
    project = pl.col("project").fill_null("")
    projects = sorted(timings.select(project.unique()).to_series())
    chosen = projects[0] if args.project is None and len(projects) == 1 else args.project
    if chosen not in projects:
        raise InputError(f"choose --project from those with times: {list_names(projects)}")
    timings = timings.filter(project == chosen)
    if args.decided is not None:
        classes = sorted(timings["decided"].drop_nulls().unique())
        timings = timings.filter(pl.col("decided").str.to_lowercase() == args.decided.lower())
        if timings.is_empty():
            raise InputError(f"choose --class from {list_names(classes)}")
    return timings, workers.filter(project == chosen)


def _write_matrix(matrix: "Correlations", path: str) -> None:
    import polars as pl

    from crowdsift.pipeline.formats import spreadsheet_safe

    names = spreadsheet_safe(pl.DataFrame({"worker": matrix.workers}, {"worker": pl.String}))
    cells = names.hstack([pl.Series(str(i), r).fill_nan(None) for i, r in enumerate(matrix.r)])
    with open(path, "wb") as file:
        # Written as a row, since a worker may be called "worker".
        pl.DataFrame([["worker", *names["worker"]]], orient="row").write_csv(
            file, include_header=False
        )
        cells.write_csv(file, include_header=False, float_precision=4)
