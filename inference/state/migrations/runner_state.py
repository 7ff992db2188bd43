"""One key of a runner's state from version 1, whose emitted rows cannot be read back."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Text
from crowdsift.inference.results import Results
from crowdsift.inference.stages.census_buffer import CensusBuffer
from crowdsift.inference.stages.decide import Decider
from crowdsift.inference.stages.group import Grouper
from crowdsift.inference.stages.judge import Judge
from crowdsift.inference.stages.messages import Grouped, Handover
from crowdsift.inference.stages.stage import DECIDE, ESTIMATE, GROUP, JUDGE, Context, Mail, Stage
from crowdsift.inference.state.migrations.version_1 import Model, settings_then
from crowdsift.inference.state.packing import unpack
from crowdsift.inference.state.store import Names
from crowdsift.inference.tasks.events import END, NEVER, shard_of
from crowdsift.inference.tasks.latest import CONTENT
from crowdsift.inference.tasks.revisions import Revisions
from crowdsift.inference.tasks.versions import TaskStore, Versions
from crowdsift.inference.workers.records import Records

_ADD, _CLOSE = b"A", b"C"  # as version 1 wrote them


class KeyUpgrade:
    """Replays the key's journal. The model's key then hands most of its state to the new stages."""

    def __init__(self, stage: str, context: Context) -> None:
        self._stage, self._context = stage, context
        self._then = replace(context, settings=settings_then(context.settings), shards=1)
        self._retained: TaskStore | None = None
        self._last_window = NEVER

    def start(self) -> Grouper | Model:
        return Grouper() if self._stage == GROUP else Model()

    def play(self, state: Any, entry: tuple[bytes, bytes]) -> Any:
        kind, content = entry[0], unpack(entry[1])
        if isinstance(state, Grouper):
            state.add(content) if kind == _ADD else list(state.close(content, self._then))
        elif kind == _ADD:
            state.pending.append(content)
        else:
            if not isinstance(state.decider.hot, _Replay):
                state.decider.hot = _Replay(state.decider.hot, self._then.settings.confidence)
            silence = self._then.settings.silence_windows
            # Closing a window left the tasks that fell silent in it to an entry of their own.
            state.decider.hot.limit = content - silence - (kind == _CLOSE)
            list(self._close(state, content))
            state.decider.hot.finalise(END, silence)
        return state

    def finish(self, state: Any, inbox: list[Any]) -> tuple[Stage, list[Mail | Results]]:
        """`inbox` has the earlier release's messages that the key had yet to read."""
        if isinstance(state, Grouper):
            state.sent, state.sent_next_due = 0, END
            return state, []
        if isinstance(state.decider.hot, _Replay):
            state.decider.hot = state.decider.hot.settled()
        state.start_afresh()
        state.pending += inbox
        # Their windows close a little early, since the new stages could not take them in.
        closed = state.fitter.closed
        last = max([closed, self._last_window, *(max(x.window, closed + 1) for x in state.pending)])
        return state.fitter, [*self._close(state, last), *self._hand_over(state)]

    def _close(self, model: Model, until: int) -> Iterator[Results]:
        self._add_pending(model)
        return model.project.deliver(model.fitter.close(until, self._then), self._then)

    def _add_pending(self, model: Model) -> None:
        if self._retained is None:
            self._retained = TaskStore()
            if model.retained is not None:
                self._retained.put(_decoded(model))
        for old in sorted(model.pending, key=lambda grouped: grouped.window):
            versions, self._last_window = self._with_bases(old), max(self._last_window, old.window)
            if (versions.window != NEVER).any():
                self._retained.put(versions)
                number = model.fitter.censuses.received.get("0", 0) + len(model.fitter.inbox) + 1
                grouped = Grouped(0, number, END, [], versions, versions.window != NEVER)
                model.project.add_grouped([grouped], self._then)
        model.pending = []

    def _with_bases(self, old: Any) -> Versions:
        assert self._retained is not None
        names = old.rows["task"].names
        rows = old.rows.select(*CONTENT).replace(task=old.rows["task"].codes)
        windows = np.full(len(names), old.window)
        sizes = np.bincount(rows["task"], minlength=len(names)).astype(np.int32)
        task = Text(np.arange(len(names), dtype=np.int32), names)
        versions = Versions(task, windows, windows, sizes, rows)
        if (bases := self._retained.bases(names)) is None:
            return versions
        is_newer = np.ones(len(names), bool)
        is_newer[bases.task.codes] = bases.changed_in < old.window
        sizes[bases.task.codes] -= bases.lengths.astype(np.int32)
        return Versions.merge([bases.where(is_newer[bases.task.codes]), versions.where(is_newer)])

    def _hand_over(self, model: Model) -> Iterator[Mail]:
        fitter, context, table = model.fitter, self._context, model.decider.hot.as_table()
        vocabulary, fitted = fitter.learner.vocabulary, fitter.learner.fitted
        homes = shard_of(table["task"], context.shards)
        for shard in range(context.shards):
            decider = Decider(followed=1, vocabulary=vocabulary, fitted=fitted)
            decider.hot.add_table(table.filter(homes == shard))
            yield Mail(DECIDE, shard, Handover(decider))

        judge, records = model.judge, model.judge.records
        names = records.names.names(np.arange(len(records.names)))
        for shard in range(context.worker_shards):
            own = np.flatnonzero(shard_of(names, context.worker_shards) == shard)
            sums = {name: x[own] for name, x in vars(records).items() if name != "names"}
            part = Records(Names(names.gather(own)), **sums)
            told = (x[own] for x in (judge.emitted_verdict, judge.emitted_group, judge.is_stale))
            yield Mail(JUDGE, shard, Handover(Judge([], 1, fitted, part, *told)))
        yield Mail(ESTIMATE, 0, Handover(replace(model.project.stage(ESTIMATE), rounds=1)))  # type: ignore[call-arg]
        fitter.censuses, fitter.rounds = CensusBuffer(), 1
        fitter.plans = {str(shard): 1 for shard in range(context.shards)}


def _decoded(model: Model) -> Versions:
    assert model.retained is not None
    rows, vocabulary = model.retained.rows, model.fitter.learner.vocabulary
    texts = {name: Text.of(vocabulary.decode(rows[name]).values()) for name in ("label", "gold")}
    rows = rows.replace(question=vocabulary.question_names(rows["question"]), **texts)
    decided = arrays.constant(NEVER, len(model.retained))
    return replace(model.retained, window=decided, rows=rows.select(*CONTENT, "task"))


class _Replay(Revisions):
    """Counts the most revisions that version 1 can have emitted: at worst one too many a task.

    Only a confidence target leaves them in doubt. Any task decided in the journal may then have
    been called final, so its next row is final; or not, so it still waits for that row.
    """

    def __init__(self, revisions: Revisions, confidence: float | None) -> None:
        vars(self).update(vars(revisions))
        self.by_confidence, self.limit = confidence is not None, END
        self.doubtful: set[str] = set()

    def record(self, rows: pl.DataFrame, task: Text, *rest: Any) -> list[pl.DataFrame]:
        if self.by_confidence:
            self.doubtful.update(task.values().filter(rows["answers"] > 0))
            rows = rows.with_columns(final=pl.col("status") == "gold")
        return super().record(rows, task, *rest)

    def correct(self, rows: pl.DataFrame, window: int) -> pl.DataFrame:
        return super().correct(rows.clear(), window)

    def finalise(self, through: int, silence: int) -> list[pl.DataFrame]:
        return super().finalise(min(through, self.limit), silence)

    def settled(self) -> Revisions:
        doubtful = pl.Series(list(self.doubtful), dtype=pl.String).implode()
        revisions = Revisions()
        revisions.add_table(self.as_table().with_columns(in_doubt=pl.col("task").is_in(doubtful)))
        return revisions
