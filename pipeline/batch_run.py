"""A local run on finished files. Its results appear together, once they are whole."""

import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event

from crowdsift.inference.engine import Outcome, Step
from crowdsift.inference.results import Results
from crowdsift.inference.tasks.events import END
from crowdsift.pipeline import connections
from crowdsift.pipeline.console import Console
from crowdsift.pipeline.files_sink import recent_timings
from crowdsift.pipeline.folder import Folder
from crowdsift.pipeline.formats import write_table
from crowdsift.pipeline.job import Job
from crowdsift.pipeline.outputs import TIMINGS_FILE
from crowdsift.pipeline.readers import read_answers
from crowdsift.pipeline.readers.files import source_name
from crowdsift.pipeline.startup import import_direct
from crowdsift.pipeline.summary import summarise
from crowdsift.schemas.views import OUTPUTS


def run_batch(job: Job, folder: Folder, console: Console) -> str:
    """Returns the summary."""
    outcomes: list[Results] = []

    def deliver(outcome: Outcome) -> None:
        console.doing("writing")
        _write(outcome.results, job, folder)
        outcomes.append(outcome.results)

    def steps(reading: Future[Step]) -> Iterator[Step]:
        step = reading.result()
        console.doing("deciding")
        yield step

    # Importing Beam takes as long as reading millions of answers, so the two are done at once.
    # The reader mostly runs outside the interpreter, and must not wait long to get back in.
    sys.setswitchinterval(1e-4)
    stop = Event()
    with ThreadPoolExecutor(1) as pool:
        try:
            reading = pool.submit(_read, job, console, stop)
            import_direct(job.reads_only_local_files).run_pipeline(job, steps(reading), deliver)
        finally:
            stop.set()
    return summarise(outcomes[0], str(job.out))


def _read(job: Job, console: Console, stop: Event) -> Step:
    step = Step(closes=END)
    for path in job.files:
        for checked in read_answers(path, job.reading, console.note):
            if stop.is_set():
                return step
            step.add(checked, source_name(path), job.settings)
            console.count(answers=len(checked.answers))
    return step


def _write(results: Results, job: Job, folder: Folder) -> None:
    drafts = folder.private / "drafts"
    shutil.rmtree(drafts, ignore_errors=True)
    drafts.mkdir()
    for name, schema_name in OUTPUTS.items():
        path = drafts / f"{name}.{job.output_format}"
        write_table(results[name], path, job.output_format, schema_name)
    for sink in connections.sinks(job):
        for name in OUTPUTS:
            sink.write(name, results[name])
        sink.flush()
        sink.close()
    folder.clear(keep=drafts.name)
    folder.record(finished=True)
    for path in drafts.iterdir():
        path.replace(folder.path / path.name)
    drafts.rmdir()
    if len(timings := results["timings"]):
        timings = timings if job.settings.window is None else recent_timings(timings)
        timings.write_parquet(folder.path / TIMINGS_FILE, compression="lz4")
