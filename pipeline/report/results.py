"""A run's current results, as the report reads them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import polars as pl

from crowdsift.pipeline.outputs import read_current, read_output, read_timings


@dataclass(frozen=True)
class Results:
    """`threshold` is the confidence below which a task needs more answers."""

    decisions: pl.DataFrame
    workers: pl.DataFrame
    estimates: pl.DataFrame
    rejected: pl.DataFrame
    timings: pl.DataFrame
    threshold: float

    @classmethod
    def read(cls, directory: Path, threshold: float) -> Self:
        return cls(
            read_current(directory, "decisions"),
            read_current(directory, "workers"),
            read_output(directory, "estimates"),
            read_output(directory, "rejected"),
            read_timings(directory),
            threshold,
        )

    def projects(self) -> list[str | None]:
        """Largest first. A run with no tasks still has its one unnamed project."""
        sizes = self.decisions.group_by("project").len()
        return sizes.sort("len", "project", descending=[True, False])["project"].to_list() or [None]

    def of_project(self, project: str | None) -> Self:
        own = pl.col("project").eq_missing(project)
        return replace(
            self,
            decisions=self.decisions.filter(own),
            workers=self.workers.filter(own),
            estimates=self.estimates.filter(own),
            # An unreadable record names no project, and could belong to any.
            rejected=self.rejected.filter(own | pl.col("project").is_null()),
            timings=self.timings.filter(own),
        )

    @property
    def trusted(self) -> pl.DataFrame:
        return self.decisions.filter(self._is_sure)

    @property
    def unsure(self) -> pl.DataFrame:
        """The tasks that need more answers. Gold is neither trusted nor unsure: it was known."""
        return self.decisions.filter(~self._is_sure, pl.col("status") != "gold")

    @property
    def _is_sure(self) -> pl.Expr:
        return (pl.col("status") == "decided") & (pl.col("confidence") >= self.threshold)


def least_certain_first(decisions: pl.DataFrame, limit: int | None = None) -> pl.DataFrame:
    ranked = decisions.lazy().sort("confidence", "answers", "project", "task")
    return ranked.slice(0, limit).collect()


def most_suspect_first(workers: pl.DataFrame) -> pl.DataFrame:
    verdict = pl.col("verdict").cast(pl.Enum(["spammer", "low_skill", "reliable", "unknown"]))
    order = [verdict, "answers", "skips", "project", "worker"]
    return workers.sort(order, descending=[False, True, True, False, False])
