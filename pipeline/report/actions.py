"""The files that a requester acts on."""

from collections.abc import Sequence
from glob import glob
from pathlib import Path

import polars as pl

from crowdsift.pipeline.formats import write_table
from crowdsift.pipeline.readers.options import Note, ReadOptions
from crowdsift.pipeline.report.results import Results, least_certain_first, most_suspect_first
from crowdsift.pipeline.report.uploads import mturk_worker_file, review_file, worker_rulings
from crowdsift.schemas.errors import InputError

FOLDER = "actions"
LABELS_FILE = f"{FOLDER}/labels_to_use.csv"
TASKS_FILE = f"{FOLDER}/tasks_needing_answers.csv"
WORKERS_FILE = f"{FOLDER}/workers_to_review.csv"

# Path within the run's folder -> rows.
Files = dict[str, pl.DataFrame]


def list_files(results: Results) -> Files:
    tasks = least_certain_first(results.unsure)
    workers = results.workers.filter(pl.col("verdict").is_in(["spammer", "low_skill"]))
    first = ["worker", "verdict", "reason"]
    workers = workers.select(*first, pl.exclude(*first, "window_start", "window_end"))
    return {
        LABELS_FILE: results.trusted["task", "label", "confidence", "project"],
        TASKS_FILE: tasks["task", "label", "confidence", "status", "answers", "skips", "project"],
        WORKERS_FILE: most_suspect_first(workers),
    }


def platform_files(
    results: Results,
    inputs: Sequence[str],
    exports: Sequence[str],
    mturk_workers: str | None,
    options: ReadOptions,
    note: Note,
) -> Files:
    """Named `exports` must be usable. Without any, those of the run's `inputs` that are will do."""
    rulings = worker_rulings(results.workers)
    paths = exports or _local_files(inputs)
    reviews = []
    for path in paths:
        try:
            review = review_file(path, rulings, options)
        except InputError as error:
            if exports:
                raise
            note(f"{error}. If this is an MTurk or Toloka export, give it with --export")
            continue
        if review:
            reviews.append((Path(path).stem, *review))
        elif exports:
            raise InputError(f"{path} is neither an MTurk batch CSV nor a Toloka TSV")

    files = {}
    for number, (stem, name, rows) in enumerate(reviews, 1):
        if rows.is_empty():
            note(f"{stem}: no assignment awaits review")
        else:
            # A platform takes one batch at a time.
            files[f"{FOLDER}/{number}_{stem}_{name}" if reviews[1:] else f"{FOLDER}/{name}"] = rows
    if mturk_workers:
        files[f"{FOLDER}/mturk_workers.csv"] = mturk_worker_file(mturk_workers, rulings, options)
    return files


def _local_files(inputs: Sequence[str]) -> list[str]:
    """The manifest holds files as absolute paths, or as patterns if they were followed."""
    local = [path for path in inputs if Path(path).is_absolute()]
    return [match for path in local for match in sorted(glob(path, recursive=True)) or [path]]


def write_files(files: Files, directory: Path) -> None:
    (directory / FOLDER).mkdir(exist_ok=True)
    for name, rows in files.items():
        write_table(rows, directory / name, Path(name).suffix[1:])
