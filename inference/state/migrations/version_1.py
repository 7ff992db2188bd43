"""Version 1's classes as this release's. Its model did the work of all stages after grouping."""

from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows, Text
from crowdsift.inference.engine import Engine
from crowdsift.inference.paper.estimates import Estimator, Rate, SkipPattern
from crowdsift.inference.project import Project
from crowdsift.inference.settings import Settings, microseconds
from crowdsift.inference.stages.decide import Decider
from crowdsift.inference.stages.estimate import EstimateStage
from crowdsift.inference.stages.fit import Fitter
from crowdsift.inference.stages.group import Grouper
from crowdsift.inference.stages.judge import Judge
from crowdsift.inference.stages.schedule import Schedule
from crowdsift.inference.stages.stage import DECIDE, ESTIMATE, FIT, GROUP, JUDGE
from crowdsift.inference.state.migrations.version_1_model import relearn
from crowdsift.inference.state.packing import instance, pack, unpack
from crowdsift.inference.tasks.decisions import OUTCOME, outcome_schema
from crowdsift.inference.tasks.events import END, NEVER
from crowdsift.inference.tasks.revisions import Revisions
from crowdsift.inference.tasks.versions import Versions
from crowdsift.schemas.views import OUTPUTS, polars_schema, with_new_columns

_KEPT_APART = ("Docket", "Grouped", "Vocabulary", "Records", "Learner", "Calibration", "Guessing")


@dataclass
class Model:
    project: Project = field(default_factory=Project)
    retained: Versions | None = None  # encoded
    pending: list[Any] = field(default_factory=list)  # each has `window`, `rows` and `span`

    @property
    def fitter(self) -> Fitter:
        return cast(Fitter, self.project.stage(FIT))

    @property
    def decider(self) -> Decider:
        return cast(Decider, self.project.stage(DECIDE))

    @property
    def judge(self) -> Judge:
        return cast(Judge, self.project.stage(JUDGE))

    def start_afresh(self) -> None:
        """The next window fits with the job's settings, and nothing counts as having been told."""
        fitter, judge, hot = self.fitter, self.judge, self.decider.hot
        fitter.schedule.answers_at_fit = 0
        size = len(judge.records.names)
        judge.emitted_verdict, judge.emitted_group = (
            np.zeros(size, np.int8),
            np.zeros(size, np.int32),
        )
        judge.is_stale = np.ones(size, bool)
        waiting = np.flatnonzero(~hot.final[: len(hot.tasks)])
        fitter.calendar.active = np.unique(hot.decided_in[waiting])


def settings_then(settings: Settings) -> Settings:
    """Version 1 forgot after 30 days, unless it was told otherwise."""
    return replace(settings, retention=settings.retention or microseconds("retention", "30d"))


def construct(name: str, parts: dict[str, Any]) -> Any:
    match name:
        case "Shelf":
            name = "RowStore"
        case "Debt":
            name = "Journal"
        case "Head":
            parts["journal"] = parts.pop("debt")
        case "Step":
            parts["rejected"] = [_output("rejected", rows) for rows in parts["rejected"]]
        case "Results":
            parts["tables"] = {key: _output(key, rows) for key, rows in parts["tables"].items()}
        case "Engine":
            for key, grouper in parts["groupers"].items():
                parts["models"][key].project.stages[f"{GROUP}/0"] = grouper
            return Engine({key: model.project for key, model in parts["models"].items()})
        case "Grouper":
            return _grouper(SimpleNamespace(**parts))
        case "Model":
            return _model(SimpleNamespace(**parts))
        case "Estimator":
            rates = (Rate(parts[rate][None]) for rate in ("skipped", "by_gold", "by_majority"))
            return Estimator(SkipPattern(parts["shapes"], parts["counts"]), *rates)
        case _ if name in (*_KEPT_APART, "Effort"):
            return SimpleNamespace(**parts)
    return instance(name, parts)


def _output(name: str, rows: pl.DataFrame) -> pl.DataFrame:
    return with_new_columns(rows, polars_schema(OUTPUTS[name])) if name in OUTPUTS else rows


def _grouper(old: Any) -> Grouper:
    grouper = Grouper(closed=old.closed)
    for rows in old.pending:
        grouper.add(rows)
    grouper.withdrawn.add(old.withdrawn)
    grouper.cold.forgotten.add(old.forgotten)
    if len(slots := np.flatnonzero(old.last_window[: len(old.tasks)] != END)):
        owners, rows = old.answers.take(slots)
        rows = Rows({name: column for name, column in rows.columns.items() if name != "counts"})
        task = Text(np.arange(len(slots), dtype=np.int32), old.tasks.names(slots))
        decided, added = arrays.constant(NEVER, len(slots)), np.zeros(len(slots), np.int32)
        windows = old.last_window[slots]
        grouper.hot.put(Versions(task, windows, decided, added, rows.replace(task=owners)))
    grouper.known_tasks = len(slots)
    return grouper


def _model(old: Any) -> Model:
    """Every stage counts its first message as received, as it does after a `Handover`."""
    relearnt = relearn(old)
    learner, revisions = relearnt.learner, _revisions(old.docket)
    answers = round(learner.records.stats.counts.rows.sum())
    fitter = Fitter(
        closed=old.closed,
        known_tasks=len(revisions.tasks),
        known_answers=answers,
        schedule=Schedule(answers),
        learner=learner,
        estimator=old.estimator,
        plans={"0": 1},
        rounds=1,
    )
    stages = {
        FIT: fitter,
        DECIDE: Decider(
            followed=1, vocabulary=learner.vocabulary, fitted=learner.fitted, hot=revisions
        ),
        JUDGE: Judge(rounds=1, fitted=learner.fitted, records=unpack(pack(learner.records))),
        ESTIMATE: EstimateStage(rounds=1, estimator=unpack(pack(old.estimator))),
    }
    project = Project({f"{name}/0": stage for name, stage in stages.items()})
    model = Model(project, relearnt.retained, [x for parts in old.pending.values() for x in parts])
    model.start_afresh()
    return model


def _revisions(docket: Any) -> Revisions:
    slots = np.flatnonzero(docket.revision[: len(docket.tasks)] > 0)
    columns = {"revision": docket.revision, "final": docket.final, "changed_in": docket.version}
    table = pl.DataFrame({name: values[slots] for name, values in columns.items()})
    table = table.with_columns(task=docket.tasks.names(slots))
    schema = pl.Schema({**outcome_schema("task", "revision"), "decided_in": pl.Int64()})
    waiting = [pl.DataFrame(schema=schema)] + [
        rows.select(*OUTCOME, "task", "revision", decided_in=pl.lit(window, pl.Int64))
        for window, _, rows in docket.waiting
    ]
    table = table.join(pl.concat(waiting), on=["task", "revision"], how="left")
    revisions = Revisions()
    revisions.add_table(
        table.with_columns(
            pl.col("final") | pl.col("decided_in").is_null(),
            pl.coalesce("decided_in", "changed_in"),
        )
    )
    return revisions
