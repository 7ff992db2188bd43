"""A run's claim on its output folder: one run at a time, and never over another's results."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from crowdsift.pipeline.job import Job
from crowdsift.pipeline.outputs import MANIFEST, PRIVATE, output_paths, read_manifest
from crowdsift.schemas.errors import InputError

_LOCK = "lock"
# Release 0.1 recorded its default, which the same command no longer has.
_RETENTION_OF_0_1 = 30 * 86_400 * 10**6
_WAY_OUT = "Choose another --out, or add --overwrite to replace them"


@dataclass(frozen=True)
class Folder:
    path: Path
    manifest: dict[str, Any]
    resumes: bool

    @property
    def private(self) -> Path:
        return self.path / PRIVATE

    def clear(self, keep: str = "") -> None:
        """Remove an earlier run's results and state."""
        private = [path for path in self.private.iterdir() if path.name not in (_LOCK, keep)]
        made_from_them = (self.path / "report.html", self.path / "actions")
        had_run = (self.path / MANIFEST).exists()
        for path in [*output_paths(self.path), *(made_from_them if had_run else ()), *private]:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    @contextmanager
    def drafts(self) -> Iterator[Path]:
        """A folder for a run's outputs, which replace the earlier run's only if it succeeds."""
        drafts = self.private / "drafts"
        shutil.rmtree(drafts, ignore_errors=True)
        (drafts / PRIVATE).mkdir(parents=True)
        try:
            yield drafts
            self.clear(keep=drafts.name)
            self.record(finished=True)
            for path in [path for path in drafts.rglob("*") if path.is_file()]:
                path.replace(self.path / path.relative_to(drafts))
        finally:
            shutil.rmtree(drafts, ignore_errors=True)

    def record(self, finished: bool) -> None:
        text = json.dumps(self.manifest | {"finished": finished}, indent=1)
        replace_file(self.path / MANIFEST, text.encode())


@contextmanager
def claim(job: Job) -> Iterator[Folder]:
    assert job.out is not None
    if "://" in job.out:
        raise InputError(f"--out must be a local folder for this runner, not {job.out}")
    path = Path(job.out)
    if path.exists() and not path.is_dir():
        raise InputError(f"--out must be a folder, and {path} is a file")
    (path / PRIVATE).mkdir(parents=True, exist_ok=True)
    lock = FileLock(path / PRIVATE / _LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"another run is writing to {path}") from None
    try:
        manifest = json.loads(json.dumps(job.manifest()))
        _check_inputs_are_safe(job, path)
        yield Folder(path, manifest, not job.overwrite and _is_same_run(job, path, manifest))
    finally:
        lock.release()


def replace_file(path: Path, *parts: bytes) -> None:
    """Readers see the old content or the new, also after a crash."""
    draft = path.with_name(f".{path.name}.draft")
    with draft.open("wb") as file:
        file.writelines(parts)
        file.flush()
        os.fsync(file.fileno())
    move_file(draft, path)


def move_file(draft: Path, path: Path) -> None:
    """Within one folder, and so that a power cut does not undo it."""
    draft.replace(path)
    if os.name == "posix":
        directory = os.open(path.parent, os.O_RDONLY)
        os.fsync(directory)
        os.close(directory)


def _check_inputs_are_safe(job: Job, path: Path) -> None:
    for output in output_paths(path):
        if any(os.path.exists(file) and output.samefile(file) for file in job.files):
            raise InputError(f"{output} is both an input and an output. Choose another --out")


def _is_same_run(job: Job, path: Path, manifest: dict[str, Any]) -> bool:
    """False for an unused folder. A different run's folder is refused."""
    if not (path / MANIFEST).exists():
        if found := output_paths(path):
            raise InputError(f"{path} already holds results, such as {found[0].name}. {_WAY_OUT}")
        return False
    earlier = read_manifest(path)
    if earlier.get("format") != manifest["format"]:
        raise InputError(f"{path} holds results in a format that this release cannot read")
    before, now = earlier["settings"], manifest["settings"]
    if "state" not in earlier and before.get("retention") == _RETENTION_OF_0_1:
        before["retention"] = now["retention"] and _RETENTION_OF_0_1
    if changed := [name for name in now if before.get(name) != now[name]]:
        why = f"other settings ({', '.join(changed)})"
    elif earlier["inputs"] != manifest["inputs"]:
        why = "other inputs"
    elif None in manifest["versions"] or earlier["versions"] != manifest["versions"]:
        why = "input that may have changed since"
    elif job.settings.live and earlier["finished"]:
        why = "input that has ended"
    else:
        return True
    raise InputError(f"{path} holds the results of a run with {why}. {_WAY_OUT}")
