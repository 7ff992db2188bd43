"""A local run on live feeds, which the same command resumes after a stop or a crash."""

import math
import signal
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Event

from crowdsift.inference.engine import Outcome, Step
from crowdsift.inference.tasks.events import END
from crowdsift.pipeline import connections
from crowdsift.pipeline.checkpoint import Checkpoint
from crowdsift.pipeline.console import Console
from crowdsift.pipeline.feeds.intake import Intake
from crowdsift.pipeline.files_sink import FilesSink
from crowdsift.pipeline.folder import Folder
from crowdsift.pipeline.job import Job
from crowdsift.pipeline.startup import import_direct
from crowdsift.pipeline.summary import LiveSummary
from crowdsift.pipeline.upgrade import upgrade_checkpoint
from crowdsift.schemas.views import OUTPUTS

_POLL_S = 0.04
_STORE_EVERY_S = 1.0  # so that brokers hear back, however long a window is
_STORE_ROWS = 500_000
_CALM_S = 10.0  # a snapshot waits this long after a backlog
_IDLE_TICK_S = 30.0  # with nothing to decide, windows close only to notice silent tasks


def run_live(job: Job, folder: Folder, console: Console) -> str:
    """Returns the summary."""
    interrupted = Event()

    def interrupt(number: int, _: object) -> None:
        """The first signal ends the run after the open windows; a second one ends it at once."""
        interrupted.set()
        signal.signal(number, signal.SIG_DFL)

    with ExitStack() as cleanup:
        for name in (signal.SIGINT, signal.SIGTERM):
            cleanup.callback(signal.signal, name, signal.signal(name, interrupt))
        run = _LiveRun(job, folder, console, cleanup)
        direct = import_direct(job.reads_only_local_files)
        reader = cleanup.enter_context(ThreadPoolExecutor(1))
        cleanup.callback(interrupted.set)
        direct.run_pipeline(job, _one_ahead(run.steps(interrupted), reader), run.deliver)
        folder.record(finished=run.ended)
    return run.summary.text(console.counts["answers"], str(job.out))


def _one_ahead(steps: Iterator[Step], reader: ThreadPoolExecutor) -> Iterator[Step]:
    """The next step is read while this one is decided."""
    coming = reader.submit(next, steps, None)
    while (step := coming.result()) is not None:
        coming = reader.submit(next, steps, None)
        yield step


class _LiveRun:
    def __init__(self, job: Job, folder: Folder, console: Console, cleanup: ExitStack) -> None:
        self._job, self._console = job, console
        self.ended, self.summary = False, LiveSummary()
        feeds = connections.feeds(job, folder.private, console.note)
        self._sinks = connections.sinks(job)
        for sink in self._sinks:
            cleanup.callback(sink.close)
        if not folder.resumes:
            folder.clear()
        self._checkpoint = Checkpoint(folder.private / "checkpoint.db", must_exist=folder.resumes)
        cleanup.callback(self._checkpoint.close)
        upgrade_checkpoint(self._checkpoint, job, folder.path)
        facts = self._checkpoint.facts
        assert job.settings.window is not None
        self._intake = Intake(feeds, job.settings.window, facts.get("sources"))
        cleanup.callback(self._intake.close)
        if "sources" not in facts:  # so that a file rotated before the first step is not missed
            self._checkpoint.store(Step(), self._intake.bookmark(), hurried=True)
        folder.record(finished=False)
        self._files = FilesSink(folder.path, job.output_format, facts.get("sizes", {}))
        self._files.add_new_columns(self._checkpoint.note_sizes)
        cleanup.callback(self._files.save_timings)
        if self._intake.answers:
            console.note(f"resuming after {self._intake.answers:,} answers")

    def steps(self, interrupted: Event) -> Iterator[Step]:
        yield from self._checkpoint.replay()
        self._console.doing("following")
        intake, clock, step = self._intake, self._intake.clock, Step()
        stored_at, behind_at = time.monotonic(), -math.inf
        stored_answers, decided = intake.answers, clock.closed
        while True:
            stopping, moment = interrupted.is_set(), time.monotonic()
            polled = intake.poll()
            for source, checked in polled.batches:
                step.add(checked, source, self._job.settings)
                self._console.count(answers=len(checked.answers))
            self.ended, behind_at = polled.ended, moment if polled.behind else behind_at
            worth_closing = decided < clock.last_due or moment > stored_at + _IDLE_TICK_S
            if self.ended:
                step.closes = END
            elif stopping:
                step.closes = clock.closed = max(clock.closed, clock.last_due)
            elif decided < clock.closed and worth_closing:
                step.closes = decided = clock.closed

            waited = moment > stored_at + _STORE_EVERY_S and (step.answers or step.rejected)
            if step.closes is not None or waited or intake.answers > stored_answers + _STORE_ROWS:
                hurried = stopping or moment < behind_at + _CALM_S
                self._checkpoint.store(step, intake.bookmark(), hurried)
                intake.acknowledge()
                yield step
                step, stored_at, stored_answers = Step(), moment, intake.answers
            if self.ended or stopping:
                return
            if not polled.behind:
                time.sleep(max(0, _POLL_S - (time.monotonic() - moment)))

    def deliver(self, outcome: Outcome) -> None:
        if outcome.snapshot is not None:
            self._checkpoint.store_snapshot(outcome.number, outcome.snapshot)
        elif outcome.results.tables:
            results = outcome.results
            self._files.write(results)
            for sink in self._sinks:
                for name in OUTPUTS.keys() & results.tables.keys():
                    sink.write(name, results[name])
                sink.flush()
            self._checkpoint.mark_delivered(outcome.number, self._files.sizes())
            self.summary.add(results)
            self._console.count(
                decisions=len(results["decisions"]), rejected=len(results["rejected"])
            )
