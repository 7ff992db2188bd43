"""Both stages for every project, in one process."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from crowdsift.inference.columnar.columns import Rows
from crowdsift.inference.project import Project
from crowdsift.inference.results import Results
from crowdsift.inference.settings import Settings
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks import events
from crowdsift.inference.tasks.grouping import Grouped, Grouper
from crowdsift.schemas.checking import Checked


@stored
@dataclass
class Step:
    """Some input, and the last window that it completes. The same steps give the same results."""

    answers: list[tuple[str, Rows]] = field(default_factory=list)  # each with its project
    rejected: list[pl.DataFrame] = field(default_factory=list)
    closes: int | None = None  # END ends the input
    number: int = 0
    # These steer a run, and are no part of its input.
    restore: "Engine | None" = field(default=None, init=False)
    replayed: bool = field(default=False, init=False)
    wants_snapshot: bool = field(default=False, init=False)

    def add(self, checked: Checked, source: str, settings: Settings) -> None:
        self.answers += events.encode(checked.answers, source, settings, in_order=True)
        if len(checked.rejected):
            self.rejected.append(checked.rejected)


@dataclass(frozen=True)
class Outcome:
    """What a step gave, or the engine's state after it."""

    number: int
    results: Results = field(default_factory=Results)
    snapshot: list | None = None  # packed, in parts


@stored
@dataclass
class Engine:
    groupers: dict[str, Grouper] = field(default_factory=dict)
    projects: dict[str, Project] = field(default_factory=dict)

    def take(self, step: Step, settings: Settings) -> Results:
        """The step's answers move into the engine, so that they are freed as soon as can be."""
        while step.answers:
            self._add(*step.answers.pop(0))
        parts = [Results({"rejected": frame}) for frame in step.rejected]
        if step.closes is not None:
            parts += self._close(step.closes, settings)
        return Results.merge(parts)

    def open(self, project: str) -> None:
        if project not in self.groupers:
            self.groupers[project] = Grouper(project)
            self.projects[project] = Project.named(project)

    def _add(self, project: str, rows: Rows) -> None:
        self.open(project)
        self.groupers[project].add(rows)

    def _close(self, until: int, settings: Settings) -> Iterator[Results]:
        for project in sorted(self.groupers):
            model = self.projects[project]
            for part in self.groupers[project].close(until, settings):
                if isinstance(part, Grouped):
                    model.add(part)
                else:
                    yield part
                del part
            yield from model.close(until, settings)
            yield from model.finalise(until, settings)
