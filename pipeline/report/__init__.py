"""One page about a run, and the files that a requester acts on."""

from collections.abc import Sequence
from pathlib import Path

from crowdsift.pipeline.outputs import read_manifest
from crowdsift.pipeline.readers.options import Note, ReadOptions, ignore_note
from crowdsift.pipeline.report.actions import list_files, platform_files, write_files
from crowdsift.pipeline.report.page import render_page
from crowdsift.pipeline.report.results import Results
from crowdsift.schemas.errors import InputError

__all__ = ["write_report"]

DEFAULT_CONFIDENCE = 0.8


def write_report(
    directory: Path | str,
    *,
    confidence: float | None = None,
    exports: Sequence[str] = (),
    mturk_workers: str | None = None,
    encoding: str | None = None,
    note: Note = ignore_note,
) -> Path:
    """Write report.html and actions/ in a run's folder, and return the page's path.

    A task below `confidence` needs more answers. `exports` replace the run's inputs as the MTurk
    or Toloka files to fill in, and `mturk_workers` is the requester's MTurk worker file.
    """
    if confidence is not None and not 0 < confidence < 1:
        raise InputError(f"confidence must lie between 0 and 1, not {confidence}")
    directory = Path(directory)
    manifest = read_manifest(directory)
    settings = manifest["settings"]
    threshold = confidence or settings.get("confidence") or DEFAULT_CONFIDENCE
    results = Results.read(directory, threshold)
    options = ReadOptions(encoding=encoding or settings.get("encoding", "utf-8"))
    uploads = platform_files(results, manifest["inputs"], exports, mturk_workers, options, note)
    write_files(list_files(results) | uploads, directory)
    page = directory / "report.html"
    page.write_text(render_page(results, manifest, list(uploads)), encoding="utf-8")
    return page
