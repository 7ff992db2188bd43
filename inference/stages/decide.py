"""Score and decide one shard of a project's tasks, as the fit's plans say."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.fitted import Fitted
from crowdsift.inference.paper.sums import AnswerSums
from crowdsift.inference.results import Results
from crowdsift.inference.stages import stage
from crowdsift.inference.stages.messages import Contribution, Grouped, Plan
from crowdsift.inference.stages.stage import JUDGE, Context, Mail, Stage
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.cold_revisions import ColdRevisions
from crowdsift.inference.tasks.decisions import decide
from crowdsift.inference.tasks.events import END, NEVER
from crowdsift.inference.tasks.gold_table import with_gold
from crowdsift.inference.tasks.pages import PageSizes
from crowdsift.inference.tasks.revisions import Revisions
from crowdsift.inference.tasks.versions import Versions
from crowdsift.inference.tasks.vocabulary import Vocabulary
from crowdsift.inference.workers.changes import WorkerChanges


@stored("Decider")
@dataclass
class Decider(Stage):
    followed: int = 0  # plans
    admitted: int = 0  # Grouped messages
    pending: list[Versions] = field(default_factory=list)
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    fitted: Fitted | None = None
    hot: Revisions = field(default_factory=Revisions)
    cold: ColdRevisions = field(default_factory=ColdRevisions)

    def close(self, until: int, context: Context) -> Iterator[Mail | Results]:
        while plans := self._received(Plan, self.followed + 1):
            plan = plans[0]
            covered = [x for x in self.inbox if isinstance(x, Grouped) and x.number <= plan.grouped]
            if len(covered) < plan.grouped - self.admitted:
                return
            self._used([plan, *covered])
            self.followed, self.admitted = plan.number, plan.grouped
            self.pending += [x.versions.not_before(plan.first) for x in covered if x.versions]
            del covered
            yield from self._follow(plan, context)

    @property
    def _has_decided(self) -> bool:
        return len(self.hot.tasks) + len(self.cold.changed) > 0

    def is_crowded(self, context: Context) -> bool:
        return len(self.hot.tasks) > context.share_of(stage.HOT_TASKS)

    def tidy(self, context: Context) -> None:
        if self.is_crowded(context):
            table = self.hot.as_table().sort("changed_in", descending=True)
            stays = context.share_of(stage.HOT_TASKS) // 3
            self.cold.add(table[stays:], context.pages)
            self.hot = Revisions()
            self.hot.add_table(table[:stays])
        # Twice the grouping stage's retention, so that a task still open there is known here.
        horizon = self.cold.final_through - 2 * context.settings.retention_windows
        self.cold.forget(horizon, context.pages)

    def _follow(self, plan: Plan, context: Context) -> Iterator[Mail | Results]:
        self.vocabulary, self.fitted = (
            plan.vocabulary or self.vocabulary,
            plan.fitted or self.fitted,
        )
        silence = context.settings.silence_windows
        yield from self._finalise(min(plan.first - 1, plan.closed) - silence, [], plan, context)
        due, changes, sums = self._take_due(plan), [], []
        decisions = self._correct(plan, due, context)
        while due:
            versions = yield from self._encode(due.pop(0), plan, context)
            rows, own_changes, own_sums = self._score(versions, plan, context)
            decisions += self._record(rows, versions, plan, context)
            changes.append(own_changes)
            sums.append(own_sums)
        through = END if plan.ends else plan.closed - silence
        yield from self._finalise(through, decisions, plan, context)
        if plan.round is not None:
            shards = context.worker_shards
            parts = WorkerChanges.merge(changes).split(shards) if changes else [None] * shards
            for shard, part in enumerate(parts):
                own = [] if shard else sums
                yield Mail(JUDGE, shard, Contribution(plan.round, context.shard, part, own))

    def _take_due(self, plan: Plan) -> list[Versions]:
        due = [part.between(plan.first, plan.last) for part in self.pending]
        self.pending = [part for part in self.pending if part.window.max() > plan.last]
        due = [part for part in due if len(part)]
        # END is grouped all at once, so its pieces have no task in common.
        return due if len(due) < 2 or plan.first == END else [Versions.merge(due)]

    def _encode(
        self, versions: Versions, plan: Plan, context: Context
    ) -> Generator[Results, None, Versions]:
        versions = with_gold(versions, context.settings.gold, context.project)
        encoded, unknown = versions.encoded(self.vocabulary)
        rows = versions.rows.take(unknown[versions.window[versions.rows["task"][unknown]] != NEVER])
        if len(rows):
            windows = versions.window[rows["task"]]
            rows = rows.replace(task=versions.task.take(rows["task"]))
            reason = f"the project has reached its limit of {self.vocabulary.limit_reached}"
            yield context.stamp().refusals(rows, reason, windows)
        shares = (plan.page_sizes or PageSizes()).shares(encoded, encoded.window)
        return encoded.with_rows(page_share=shares)

    def _score(
        self, versions: Versions, plan: Plan, context: Context
    ) -> tuple[pl.DataFrame, WorkerChanges, AnswerSums]:
        assert self.fitted is not None
        scored, crowd = self.fitted.score(versions, plan.lapses), None
        if plan.crowds is not None:
            windows, crowds = plan.crowds
            crowd = crowds.take(np.searchsorted(windows, versions.window))
        return (
            decide(scored, self.vocabulary, context.settings, crowd),
            WorkerChanges.of(scored, self.fitted, self.vocabulary, plan.page_sizes),
            AnswerSums.of(scored.batch, scored.scores.candidates, versions.window),
        )

    def _record(
        self, rows: pl.DataFrame, versions: Versions, plan: Plan, context: Context
    ) -> list[pl.DataFrame]:
        is_base, windows = versions.window == NEVER, versions.window
        if plan.ends:  # the input's last window, unless it had closed before the end was known
            rows = rows.with_columns(pl.col("final") | pl.Series(windows == plan.last))
            # A project's only window is decided once, and nothing of it need be kept.
            if not self._has_decided and plan.first == plan.last:
                first = {"revision": pl.lit(1, pl.Int64), "window": pl.lit(plan.last, pl.Int64)}
                return [rows.with_columns(task=versions.task.values(), **first)]
        bases = np.flatnonzero(is_base)
        self._recall(versions.task.take(bases).values(), versions.changed_in[bases], context)
        new = arrays.where(~is_base)
        return self.hot.record(
            rows.filter(~is_base),
            versions.task.take(new),
            versions.changed_in[new],
            windows[new],
            context.settings.silence_windows,
        )

    def _correct(self, plan: Plan, due: list[Versions], context: Context) -> list[pl.DataFrame]:
        if (rows := plan.corrections) is None:
            return []
        for versions in due:
            revised = versions.task.take(np.flatnonzero(versions.window == plan.first)).values()
            rows = rows.filter(~pl.col("task").is_in(revised.implode()))
        if plan.ends and plan.first == plan.last:
            rows = rows.with_columns(final=True)
        self._recall(rows["task"], rows["changed_in"].to_numpy(), context, only_waiting=True)
        return [self.hot.correct(rows, plan.first)]

    def _recall(
        self, tasks: pl.Series, changed_in: np.ndarray, context: Context, only_waiting: bool = False
    ) -> None:
        if len(self.cold.changed) and (absent := self.hot.tasks.find(tasks) < 0).any():
            wanted = pl.DataFrame({"task": tasks.filter(absent), "changed_in": changed_in[absent]})
            for table in self.cold.recall(wanted, context.pages, only_waiting):
                self.hot.add_table(table)

    def _finalise(
        self, through: int, decisions: list[pl.DataFrame], plan: Plan, context: Context
    ) -> Iterator[Results]:
        """These decisions, and the rows of tasks that have gone silent, in order of window."""
        silence = context.settings.silence_windows

        def stamped(parts: list[pl.DataFrame]) -> Results:
            rows = pl.concat(parts)
            if self._has_decided:  # otherwise these are of one window, in order
                rows = rows.sort("window", "task", "revision")
            windows = rows["window"].to_numpy()
            stamp = context.stamp(plan.span)
            return Results({"decisions": stamp.frame("decision", rows.to_dict(), windows)})

        def by_the_end(parts: list[pl.DataFrame]) -> list[pl.DataFrame]:
            return [rows.with_columns(pl.col("window").clip(None, plan.closed)) for rows in parts]

        decisions = [*decisions, *by_the_end(self.hot.finalise(through, silence))]
        for reached, parts in self.cold.finalise(through, silence, context.pages):
            if reached < through:
                is_due = pl.col("window") <= reached + silence
                yield stamped([*by_the_end(parts), *(rows.filter(is_due) for rows in decisions)])
                decisions = [rows.filter(~is_due) for rows in decisions]
            else:
                decisions += by_the_end(parts)
        if any(map(len, decisions)):
            yield stamped(decisions)
