"""Follow growing files, through rotation by renaming or by copying and truncating."""

import glob
import os
import time
import zlib
from pathlib import Path
from typing import IO, Any

from crowdsift.pipeline.feeds.lines import Lines
from crowdsift.pipeline.feeds.protocol import Polled
from crowdsift.pipeline.readers import ReadOptions, line_decoder
from crowdsift.pipeline.readers.options import Note
from crowdsift.schemas.checking import Checked

BLOCK_BYTES = 8 * 2**20
# A file is known by its first bytes, since a copy has another inode and inodes are used again.
_MARK_BYTES = 4096
_PACKED = (".gz", ".bz2", ".xz", ".zst", ".zip")


class FollowedFiles:
    """Every file that matches a pattern, now or later."""

    def __init__(self, pattern: str, options: ReadOptions, note: Note) -> None:
        self.name = os.path.abspath(pattern)
        self._pattern, self._options, self._note = pattern, options, note
        self._files: dict[str, _Followed] = {}
        self._searched = 0.0

    def open(self, position: Any) -> None:
        for path, place in (position or {}).items():
            self._files[path] = _Followed(path, self._options, self._note, place)
        self._search()
        if not self._files:
            self._note(f"waiting for {self._pattern} to appear")

    def poll(self) -> Polled:
        if not self._files or time.monotonic() > self._searched + 1:
            self._search()
        batches, holds = [], []
        for file in self._files.values():
            read, behind = file.poll()
            batches += [(file.path, checked) for checked in read]
            if behind:
                holds.append(file.newest)
        return Polled(batches, bool(holds), min(filter(None, holds), default=None))

    def position(self) -> Any:
        return {path: file.position() for path, file in self._files.items()}

    def acknowledge(self) -> None:
        """A file needs no answer."""

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def _search(self) -> None:
        self._searched = time.monotonic()
        found = [self.name] if os.path.isfile(self.name) else glob.glob(self.name, recursive=True)
        followed = list(self._files.values())
        for path in sorted(set(filter(os.path.isfile, found)) - set(self._files)):
            if not any(file.owns(path) for file in followed):
                self._files[path] = _Followed(path, self._options, self._note, None)


class _Followed:
    """One name, and the files that have had it in turn."""

    def __init__(self, path: str, options: ReadOptions, note: Note, place: Any) -> None:
        self.path, self._options, self._note = path, options, note
        self.newest: int | None = None
        self._file: IO[bytes] | None = None
        self._lines = Lines(path, options)
        self._earlier: list[list[int]] = []  # the mark and size of each file that it has finished
        if place is None:
            status = os.stat(path)
            self._mark, self._modified, self._inode = [0, 0], status.st_mtime_ns, status.st_ino
        else:
            self._mark, self._modified = place["mark"], place["modified"]
            self._earlier, self._inode = place["earlier"], place["inode"]
            self._lines = Lines(path, options, place["offset"], place["line"], place["skipping"])

    def position(self) -> dict[str, Any]:
        place = {name: getattr(self._lines, name) for name in ("offset", "line", "skipping")}
        file = {"mark": self._mark, "modified": self._modified, "inode": self._inode}
        return place | file | {"earlier": self._earlier}

    def owns(self, path: str) -> bool:
        """Whether that is one of this name's files, rotated away."""
        return path in self._rotated()

    def poll(self) -> tuple[list[Checked], bool]:
        """New records, and whether more are waiting."""
        if self._file is None or self._was_truncated():
            self._find()
            if self._file is None:
                return [], False
        # Asked first: once its successor has content, a file gets no more.
        superseded = self._is_superseded()
        data = self._file.read(BLOCK_BYTES)
        finished = superseded and len(data) < BLOCK_BYTES
        batches = self._lines.feed(data, last=finished) if data or finished else []
        self._modified = os.fstat(self._file.fileno()).st_mtime_ns
        if self._mark[0] < min(self._lines.offset, _MARK_BYTES):
            start = self._start(min(self._lines.offset, _MARK_BYTES))
            self._mark = [len(start), zlib.crc32(start)]
        for answers, _ in batches:
            if "time" in answers.columns:
                self.newest = answers["time"].dt.epoch("us").max() or self.newest  # type: ignore[assignment]
        if finished:
            self._earlier = [*self._earlier, [*self._mark, self._file.tell()]][-100:]
            self._begin(self._next_file() or self.path)
        return batches, finished or len(data) == BLOCK_BYTES

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def _start(self, size: int) -> bytes:
        assert self._file is not None
        place = self._file.tell()
        self._file.seek(0)
        start = self._file.read(size)
        self._file.seek(place)
        return start

    def _was_truncated(self) -> bool:
        assert self._file is not None
        shrank = os.fstat(self._file.fileno()).st_size < self._file.tell()
        return shrank or zlib.crc32(self._start(self._mark[0])) != self._mark[1]

    def _find(self) -> None:
        """Open the file that the position is in, wherever it is now."""
        self.close()
        lines = self._lines
        if lines.offset:
            paths = filter(os.path.exists, [self.path, *self._rotated()])
            for path in sorted(paths, key=lambda path: os.stat(path).st_ino != self._inode):
                if _starts_as(path, self._mark) and os.path.getsize(path) >= lines.offset:
                    self._file = open(path, "rb", buffering=0)  # noqa: SIM115
                    lines.decoder = line_decoder(self.path, self._start(BLOCK_BYTES), self._options)
                    lines.waiting = b""
                    self._file.seek(lines.offset)
                    return
        if os.path.exists(path := self._next_file() or self.path):
            if lines.offset:
                self._note(f"{self.path} was replaced, and the file read so far is gone")
            self._begin(path)

    def _is_superseded(self) -> bool:
        assert self._file is not None
        try:
            named = os.stat(self.path)
        except FileNotFoundError:
            return False
        return named.st_size > 0 and not os.path.samestat(named, os.fstat(self._file.fileno()))

    def _next_file(self) -> str | None:
        """The oldest file that was rotated away unread, as happens while the run is stopped."""
        unread = [
            (status.st_mtime_ns, path)
            for path, status in ((path, os.stat(path)) for path in self._rotated())
            if status.st_mtime_ns >= self._modified
            and not any(
                size == status.st_size and _starts_as(path, mark) for *mark, size in self._earlier
            )
        ]
        return min(unread)[1] if unread else None

    def _rotated(self) -> list[str]:
        """Files named as log rotation names them: feed.jsonl.1, feed.jsonl-20270101."""
        paths = glob.glob(glob.escape(self.path) + "[.-][0-9]*")
        return [path for path in paths if not path.endswith(_PACKED) and os.path.getsize(path)]

    def _begin(self, path: str) -> None:
        self.close()
        self._file = open(path, "rb", buffering=0)  # noqa: SIM115
        self._lines, self._mark = Lines(self.path, self._options), [0, 0]
        self._inode = os.fstat(self._file.fileno()).st_ino


def _starts_as(path: str, mark: list[int]) -> bool:
    try:
        with Path(path).open("rb") as file:
            return zlib.crc32(file.read(mark[0])) == mark[1]
    except FileNotFoundError:
        return False
