"""A local run's engine, after an earlier release's delivered steps have been replayed into it."""

import polars as pl

from crowdsift.inference.engine import Engine
from crowdsift.inference.project import Project
from crowdsift.inference.settings import Settings
from crowdsift.inference.state.migrations.version_1 import Model
from crowdsift.inference.tasks.decisions import OUTCOME
from crowdsift.inference.tasks.revisions import Revisions


def align_with_decisions(
    engine: Engine, delivered: pl.DataFrame, undelivered: pl.DataFrame, settings: Settings
) -> None:
    """Go by the rows that the earlier release wrote.

    Somebody may have read the `undelivered` rows too. Their step is still to be run, and gives
    its rows again as later revisions.
    """
    told = pl.concat([delivered.with_columns(ahead=False), undelivered.with_columns(ahead=True)])
    told = told.with_columns(
        pl.col("project").fill_null(""),
        window=pl.col("window_start").dt.epoch("us") // settings.window,
    )
    for name in told["project"].unique():
        model = Model(engine.projects.setdefault(name, Project()))
        known = model.decider.hot.as_table().select("task", "changed_in", "decided_in")
        rows = told.filter(project=name).unique("task", keep="last", maintain_order=True)
        rows = rows.join(known, on="task", how="left")
        # The others are tasks that the earlier release had forgotten.
        rows = rows.filter(pl.col("ahead") | pl.col("changed_in").is_not_null())
        dates = (pl.coalesce(column, "window") for column in ("changed_in", "decided_in"))
        model.decider.hot = Revisions()
        model.decider.hot.add_table(rows.select(*OUTCOME, "task", "revision", "final", *dates))
        model.start_afresh()
