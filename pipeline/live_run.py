"""A local run on live feeds, which the same command resumes after a stop or a crash."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from threading import Event
from typing import NamedTuple

from crowdsift.inference.engine import Step
from crowdsift.inference.results import Results
from crowdsift.inference.stages.stage import Context
from crowdsift.inference.state.journal import Journal
from crowdsift.inference.tasks.events import END, NEVER
from crowdsift.pipeline import connections
from crowdsift.pipeline.checkpoint import Checkpoint
from crowdsift.pipeline.console import Console
from crowdsift.pipeline.feeds.backlog import Backlog
from crowdsift.pipeline.feeds.intake import Intake
from crowdsift.pipeline.files_sink import FilesSink
from crowdsift.pipeline.folder import Folder
from crowdsift.pipeline.job import Job
from crowdsift.pipeline.read_ahead import one_ahead
from crowdsift.pipeline.recovery import recover_engine
from crowdsift.pipeline.summary import LiveSummary
from crowdsift.schemas.views import OUTPUTS

_POLL_S = 0.04
_STORE_EVERY_S = 1.0  # so that brokers hear back, however long a window is
_STORE_ROWS = 150_000
_WRITE_ROWS = 200_000
_CALM_S = 10.0
# For that long after a backlog, the journal may grow this many times larger before a snapshot.
_BACKLOG_SIZE_FACTOR = 4
_IDLE_TICK_S = 15.0  # with nothing to decide, windows close only to notice silence


@dataclass
class Terminal:
    """What the run shares with the person who started it."""

    console: Console
    interrupted: Event = field(default_factory=Event)
    summary: LiveSummary = field(default_factory=LiveSummary)


class _Stored(NamedTuple):
    step: Step
    size: int
    hurried: bool


class LiveRun:
    """It opens the feeds, the sinks and the checkpoint, and `cleanup` closes them."""

    def __init__(self, job: Job, folder: Folder, terminal: Terminal, cleanup: ExitStack) -> None:
        self._job, self._folder, self._terminal = job, folder, terminal
        self._ended = self._stopped = False
        feeds = connections.feeds(job, folder.private, terminal.console.note)
        self._sinks = connections.sinks(job)
        for sink in self._sinks:
            cleanup.callback(sink.close)
        if not folder.resumes:
            folder.clear()
        checkpoint = Checkpoint(folder.private / "checkpoint.db", must_exist=folder.resumes)
        cleanup.callback(checkpoint.close)
        self._checkpoint, self._journal = checkpoint, Journal()
        self._context = Context(job.settings, pages=checkpoint)
        decisions = folder.path / f"decisions.{job.output_format}"
        self._engine = recover_engine(checkpoint, self._journal, self._context, decisions)
        self._backlog = Backlog()
        self._backlog.add(self._engine.pending_events())

        facts = checkpoint.facts
        assert job.settings.window is not None
        self._intake = Intake(feeds, job.settings.window, facts.get("sources"))
        cleanup.callback(self._intake.close)
        if "sources" not in facts:  # so that a file rotated before the first step is not missed
            checkpoint.store(Step(), self._intake.bookmark())
        folder.record(finished=False)
        self._files = FilesSink(folder.path, job.output_format, facts.get("sizes", {}))
        self._files.add_new_columns(lambda sizes: checkpoint.note(sizes=sizes))
        cleanup.callback(self._files.save_timings)
        if self._intake.answers:
            terminal.console.note(f"resuming after {self._intake.answers:,} answers")

    def results(self) -> Iterator[Results]:
        """Runs until the feeds end or it is interrupted. What it yields has been written."""
        with closing(one_ahead(self._steps())) as steps:
            try:
                for stored in steps:
                    yield from self._run(*stored)
            finally:
                self._terminal.interrupted.set()  # so that the reader ends too
        self._folder.record(finished=self._ended)

    def _run(self, step: Step, size: int, hurried: bool) -> Iterator[Results]:
        wrote = False
        for results in Results.batched(self._engine.take(step, self._context), _WRITE_ROWS):
            self._write(results)
            wrote = True
            yield results
        self._journal.note(size, step.closes is not None)
        size_factor = _BACKLOG_SIZE_FACTOR if hurried else 1
        is_due = step.closes not in (None, END) and not step.stops
        is_due = is_due and self._journal.is_due(self._engine, self._context, size_factor)
        if wrote or is_due:
            self._checkpoint.note(delivered=step.number, sizes=self._files.sizes())
        if is_due:
            self._journal.take_snapshot(self._checkpoint, self._engine, self._context)

    def _write(self, results: Results) -> None:
        self._files.write(results)
        for sink in self._sinks:
            for name in OUTPUTS.keys() & results.tables.keys():
                sink.write(name, results[name])
            sink.flush()
        self._terminal.summary.add(results)
        self._terminal.console.count(
            decisions=len(results["decisions"]), rejected=len(results["rejected"])
        )

    def _steps(self) -> Iterator[_Stored]:
        with self._checkpoint.damage_explained():
            for step, size in self._checkpoint.undelivered():
                self._backlog.add(rows for _, rows in step.answers)
                yield _Stored(step, size, hurried=True)
        self._ended = self._checkpoint.facts.get("ended", False)  # it crashed at the very end
        if not self._ended:
            self._terminal.console.doing("following")
            yield from self._new_steps()

    def _new_steps(self) -> Iterator[_Stored]:
        intake, clock, step = self._intake, self._intake.clock, Step()
        stored_at, behind_at = time.monotonic(), -math.inf
        stored_answers, decided = intake.answers, NEVER
        while True:
            stopping, moment = self._terminal.interrupted.is_set(), time.monotonic()
            polled = intake.poll()
            for source, checked in polled.batches:
                step.add(checked, source, self._job.settings)
                self._terminal.console.count(answers=len(checked.answers))
            behind_at = moment if polled.behind else behind_at
            worth_closing = decided < clock.last_due or moment > stored_at + _IDLE_TICK_S
            until = None
            if polled.ended:
                until = END
            elif stopping:
                until = clock.closed = max(clock.closed, clock.last_due)
            elif decided < clock.closed and worth_closing:
                until = decided = clock.closed

            waited = moment > stored_at + _STORE_EVERY_S and (step.answers or step.rejected)
            if until is not None or waited or intake.answers > stored_answers + _STORE_ROWS:
                yield from self._store(step, until, stopping, moment < behind_at + _CALM_S)
                if self._stopped or self._ended:
                    return
                step, stored_at, stored_answers = Step(), moment, intake.answers
            if not polled.behind:
                time.sleep(max(0, _POLL_S - (time.monotonic() - moment)))

    def _store(
        self, step: Step, until: int | None, stopping: bool, hurried: bool
    ) -> Iterator[_Stored]:
        """The step, and as many more as it takes to close the windows up to `until`."""
        self._backlog.add(rows for _, rows in step.answers)
        while True:
            step.closes = None if until is None else self._backlog.close(until)
            cut_short = step.closes != until and self._terminal.interrupted.is_set()
            self._stopped = step.stops = cut_short or (stopping and step.closes == until)
            self._ended = step.closes == END
            if cut_short:
                self._terminal.console.note("stopping within a backlog; the same command goes on")
            size = self._checkpoint.store(step, self._intake.bookmark())
            self._intake.acknowledge()
            yield _Stored(step, size, hurried)
            if cut_short or step.closes == until:
                return
            step = Step()
