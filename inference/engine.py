"""Every project of a job, in one process."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import cast

import polars as pl

from crowdsift.inference.columnar.columns import Rows
from crowdsift.inference.project import Project
from crowdsift.inference.results import Results
from crowdsift.inference.settings import Settings
from crowdsift.inference.stages.fit import Fitter
from crowdsift.inference.stages.group import Grouper
from crowdsift.inference.stages.stage import FIT, Context
from crowdsift.inference.state.archive import PagesUnder
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks import events
from crowdsift.schemas.checking import Checked


@stored("Step")
@dataclass
class Step:
    """Some input, and the last window that it completes. The same steps give the same results."""

    answers: list[tuple[str, Rows]] = field(default_factory=list)  # each with its project
    rejected: list[pl.DataFrame] = field(default_factory=list)
    closes: int | None = None  # END ends the input
    stops: bool = False  # the run is about to, so every worker's row must be up to date
    number: int = 0

    def add(self, checked: Checked, source: str, settings: Settings) -> None:
        self.answers += events.encode(checked.answers, source, settings, in_order=True)
        if len(checked.rejected):
            self.rejected.append(checked.rejected)


@stored("Engine")
@dataclass
class Engine:
    projects: dict[str, Project] = field(default_factory=dict)

    def take(self, step: Step, context: Context) -> Iterator[Results]:
        """The step's answers move into the engine, so that they are freed as soon as can be."""
        while step.answers:
            name, rows = step.answers.pop(0)
            self.projects.setdefault(name, Project()).add(rows, context.shards)
            del rows
        yield from (Results({"rejected": frame}) for frame in step.rejected)
        if step.closes is None:
            return
        for project, own in self._each_project(context):
            yield from project.close(step.closes, own)
            if step.stops:
                yield from project.deliver(
                    cast(Fitter, project.stage(FIT)).refresh_workers(own), own
                )

    def pending_events(self) -> Iterator[Rows]:
        for project in self.projects.values():
            for stage in project.stages.values():
                yield from stage.inbox if isinstance(stage, Grouper) else ()

    def is_crowded(self, context: Context) -> bool:
        return any(
            stage.is_crowded(within)
            for project, own in self._each_project(context)
            for stage, within in project.each_stage(own)
        )

    def tidy(self, context: Context) -> None:
        for project, own in self._each_project(context):
            for stage, within in project.each_stage(own):
                stage.tidy(within)

    def _each_project(self, context: Context) -> Iterator[tuple[Project, Context]]:
        for name in sorted(self.projects):
            pages = PagesUnder(context.pages, f"{len(name)}:{name}/")
            yield self.projects[name], replace(context, project=name, pages=pages)
