"""Generated inputs for the speed benchmarks, each made once in a scratch folder."""

import gzip
import time
from collections.abc import Callable
from pathlib import Path

import polars as pl

from crowdsift.pipeline.formats import write_table
from crowdsift.pipeline.simulation import lasting_crowd


def crowd(answers: int, workers: int = 5000, classes: int = 4, questions: int = 1) -> pl.DataFrame:
    return lasting_crowd(answers // 5 // questions, workers, 5, classes, questions).answers


def paced(table: pl.DataFrame, per_second: int) -> pl.DataFrame:
    """The rows in order, at times that end a day ago."""
    start = (int(time.time()) - 86_400 - len(table) // per_second) * 1_000_000
    offsets = pl.int_range(pl.len(), dtype=pl.Int64) * 1_000_000 // per_second
    return table.with_columns(time=(start + offsets).cast(pl.Datetime("us", "UTC")))


def as_mturk(table: pl.DataFrame) -> pl.DataFrame:
    return paced(table, 10).select(
        pl.col("task").alias("HITId"),
        pl.lit("Which of these is in the picture?").alias("Title"),
        pl.format("A{}", pl.int_range(pl.len())).alias("AssignmentId"),
        pl.col("worker").alias("WorkerId"),
        pl.lit("Submitted").alias("AssignmentStatus"),
        pl.col("time").dt.strftime("%a %b %d %H:%M:%S PST %Y").alias("SubmitTime"),
        pl.col("duration_s").ceil().cast(pl.Int64).alias("WorkTimeInSeconds"),
        pl.col("label").alias("Answer.label"),
    )


M = 1_000_000
SHAPES: dict[str, Callable[[], pl.DataFrame]] = {
    "small": lambda: crowd(10_000, workers=100),
    "large": lambda: crowd(5 * M),
    "huge": lambda: crowd(50 * M),
    "million": lambda: crowd(M),
    "shuffled": lambda: crowd(M).sample(fraction=1, shuffle=True, seed=0),
    "long_ids": lambda: crowd(M).with_columns(
        task=pl.format("https://example.com/images/batch-{}/{}.jpg", pl.col("task").hash(), "task"),
        worker=pl.format("{}-{}", pl.col("worker").hash(), pl.col("worker").hash(1)),
    ),
    "many_classes": lambda: crowd(M // 5, workers=500, classes=50),
    "one_off_workers": lambda: crowd(M).with_columns(worker=pl.format("w{}", pl.int_range(M))),
    "questions": lambda: crowd(M, questions=4),
    "one_huge_task": lambda: crowd(M).with_columns(
        task=pl.lit("t"), worker=pl.format("w{}", pl.int_range(M))
    ),
    "small_windows": lambda: paced(crowd(200_000, workers=500), 100),
    "mturk": lambda: as_mturk(crowd(M)),
    "feed": lambda: paced(crowd(5 * M), 10_000),
    "short_feed": lambda: paced(crowd(M), 10_000),
}


def make(folder: Path, name: str) -> Path:
    """`name` is a shape and an ending, such as large.csv."""
    path = folder / name
    if not path.exists():
        shape, _, ending = name.partition(".")
        draft = folder / "draft"
        write_table(SHAPES[shape](), draft, ending.removesuffix(".gz"), "answer")
        if ending.endswith(".gz"):
            draft.write_bytes(gzip.compress(draft.read_bytes(), 1))
        draft.rename(path)
    return path


if __name__ == "__main__":
    import sys

    make(Path(sys.argv[1]), sys.argv[2])
