"""Sources of a live run that come to an end: finished files, and standard input."""

import os
import queue
import threading
from collections.abc import Iterator
from itertools import islice
from typing import Any

from crowdsift.inference.tasks.events import NEVER
from crowdsift.pipeline.feeds.lines import Lines
from crowdsift.pipeline.feeds.protocol import Polled
from crowdsift.pipeline.readers import ReadOptions, read_answers
from crowdsift.pipeline.readers.files import source_name
from crowdsift.pipeline.readers.options import Note
from crowdsift.schemas.checking import Checked


class Backfill:
    """A finished file. Its rows may be in any order, so no window closes until it is read."""

    def __init__(self, path: str, options: ReadOptions, note: Note) -> None:
        self.name = path if "://" in path else os.path.abspath(path)
        self._path, self._chunks = path, read_answers(path, options, note)
        self._read: int | str = 0
        self._unread: Iterator[Checked] = iter(())

    def open(self, position: Any) -> None:
        self._read = position or 0
        if isinstance(self._read, int):
            self._unread = islice(self._chunks, self._read, None)

    def poll(self) -> Polled:
        checked = next(self._unread, None)
        if checked is None or isinstance(self._read, str):
            self._read = "all"
            return Polled(ended=True)
        self._read += 1
        return Polled([(self._path, checked)], behind=True, hold=NEVER)

    def position(self) -> Any:
        return self._read

    def acknowledge(self) -> None:
        """A file needs no answer."""

    def close(self) -> None:
        self._unread = iter(())


class StandardInput:
    name = "-"

    def __init__(self, options: ReadOptions) -> None:
        self._lines = Lines("-", options)
        self._blocks: queue.Queue[bytes] = queue.Queue(maxsize=128)
        self._ended = False

    def open(self, position: Any) -> None:
        threading.Thread(target=self._read, daemon=True).start()

    def poll(self) -> Polled:
        blocks = [self._blocks.get() for _ in range(self._blocks.qsize())]
        self._ended |= b"" in blocks
        batches = self._lines.feed(b"".join(blocks), last=self._ended) if blocks else []
        named = [(source_name("-"), checked) for checked in batches]
        return Polled(named, behind=len(blocks) == self._blocks.maxsize, ended=self._ended)

    def position(self) -> Any:
        return None

    def acknowledge(self) -> None:
        """A pipe takes no answer."""

    def close(self) -> None:
        """The reading thread ends with the process."""

    def _read(self) -> None:
        while block := os.read(0, 2**16):
            self._blocks.put(block)
        self._blocks.put(b"")
