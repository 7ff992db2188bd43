"""Notes and progress on standard error."""

import logging
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

_TERMINAL_EVERY_S = 0.5
_LOG_EVERY_S = 10.0


class Console:
    """A terminal gets one line that is redrawn; a log gets a line now and then."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._doing, self._notes = "reading", set[str]()
        self._erase = "\r\x1b[K" if sys.stderr.isatty() else ""
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._show_progress, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        sys.stderr.write(self._erase)

    def note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.add(text)
            print(self._erase + printable(text), file=sys.stderr, flush=True)

    def doing(self, what: str) -> None:
        self._doing = what

    def count(self, **amounts: int) -> None:
        self.counts.update(amounts)

    @contextmanager
    def listening(self, log: logging.Logger) -> Iterator[None]:
        """Steps of a pipeline log their notes. A record with `doing` or `answers` is progress."""

        def take(record: logging.LogRecord) -> bool:
            self.count(answers=getattr(record, "answers", 0))
            self.doing(getattr(record, "doing", self._doing))
            if record.levelno > logging.DEBUG:
                self.note(record.getMessage())
            return False

        level = log.level
        log.setLevel(logging.DEBUG)
        log.addFilter(take)
        try:
            yield
        finally:
            log.removeFilter(take)
            log.setLevel(level)

    def _show_progress(self) -> None:
        shown = ""
        while not self._done.wait(_TERMINAL_EVERY_S if self._erase else _LOG_EVERY_S):
            counts = [f"{count:,} {name}" for name, count in self.counts.copy().items() if count]
            line = f"{self._doing}: {', '.join(counts) or 'no answers yet'}"
            if self._erase or line != shown:
                print(
                    self._erase + line, end="" if self._erase else "\n", file=sys.stderr, flush=True
                )
            shown = line


def printable(text: str) -> str:
    """Users' text must not steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
