"""`crowdsift run` on one machine, on DirectRunner's FnApiRunner."""

import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from tempfile import TemporaryDirectory

import apache_beam as beam
import polars as pl
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.utils.shared import Shared

from crowdsift.pipeline import graph
from crowdsift.pipeline.console import Console
from crowdsift.pipeline.folder import Folder
from crowdsift.pipeline.job import Job
from crowdsift.pipeline.live_run import LiveRun, Terminal
from crowdsift.pipeline.summary import collect_summary
from crowdsift.schemas.errors import InputError
from crowdsift.transforms import metrics

# On one machine, shards keep the cores busy and keep down what is in memory at once.
_BYTES_A_SHARD, _MOST_SHARDS = 12 * 2**20, 64


def run_on_files(job: Job, folder: Folder, console: Console) -> str:
    """The graph that a cluster gets. The results appear together, once they are whole."""
    size = sum(os.path.getsize(path) for path in job.files if os.path.isfile(path))
    # Reading runs mostly outside the interpreter, and must not wait long to get back in.
    sys.setswitchinterval(1e-4)
    shards = min(size // _BYTES_A_SHARD + 1, _MOST_SHARDS)
    threads = min(shards, pl.thread_pool_size(), 4)
    pipeline = _pipeline(job, threads)
    with (
        folder.drafts() as drafts,
        console.listening(logging.getLogger(graph.__name__)),
        TemporaryDirectory(dir=drafts, ignore_cleanup_errors=True) as spool,
    ):
        graph.add_job(pipeline, replace(job, out=str(drafts)), shards + -shards % threads, spool)
        _run(pipeline)
        return collect_summary(drafts, str(job.out))


def run_live(job: Job, folder: Folder, console: Console) -> str:
    """FnApiRunner has no working timers or shuffles on a live source, so this is a single step."""
    shared = Shared()
    terminal = shared.acquire(lambda: Terminal(console))

    def interrupt(number: int, _: object) -> None:
        """The first signal ends the run after the open windows; a second one ends it at once."""
        terminal.interrupted.set()
        signal.signal(number, signal.SIG_DFL)

    with ExitStack() as cleanup:
        for name in (signal.SIGINT, signal.SIGTERM):
            cleanup.callback(signal.signal, name, signal.signal(name, interrupt))
        pipeline = _pipeline(job)
        _ = pipeline | beam.Impulse() | "Follow" >> beam.ParDo(_Follow(job, folder, shared))
        _run(pipeline)
    return terminal.summary.text(console.counts["answers"], str(job.out))


def check_beam_args(args: Sequence[str]) -> None:
    """Beam ignores an option that it does not know, which would hide a mistyped one of ours."""
    logging.getLogger("apache_beam").setLevel(logging.CRITICAL)
    known = PipelineOptions([]).get_all_options()
    for arg in args:
        name = arg.partition("=")[0]
        if name.startswith("-") and name.lstrip("-") not in known:
            alone = PipelineOptions([name, "0"]).get_all_options(drop_default=True)
            if not alone:
                raise InputError(f"{name} is not an option of crowdsift or of Beam. See --help")


class _Follow(beam.DoFn):
    def __init__(self, job: Job, folder: Folder, terminal: Shared) -> None:
        self._job, self._folder, self._terminal = job, folder, terminal

    def process(self, _: bytes) -> Iterator[None]:
        terminal = self._terminal.acquire(lambda: Terminal(Console()))
        with ExitStack() as cleanup:
            for results in LiveRun(self._job, self._folder, terminal, cleanup).results():
                metrics.count_outputs(results)
        metrics.answers.inc(terminal.console.counts["answers"])
        yield None


def _pipeline(job: Job, threads: int = 1) -> beam.Pipeline:
    logging.getLogger("apache_beam").setLevel(logging.CRITICAL)
    options = PipelineOptions(list(job.beam_args))
    direct = options.view_as(DirectOptions)
    direct.direct_num_workers, direct.direct_running_mode = threads, "in_memory"
    # The name DirectRunner would first try to download Prism.
    return beam.Pipeline(FnApiRunner(), options)


def _run(pipeline: beam.Pipeline) -> None:
    try:
        pipeline.run().wait_until_finish()
    except (InputError, OSError) as error:
        kind = InputError if isinstance(error, InputError) else OSError
        raise kind(str(error).partition(" [while running")[0]) from None
