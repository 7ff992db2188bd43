"""A local live run's checkpoint: a snapshot of the engine and every step since, in SQLite.

A step is stored before it is run. After a crash it is run again with the same result, so a sink
that sees a row twice sees the same row.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from crowdsift.inference import journal
from crowdsift.inference.engine import Step
from crowdsift.inference.packing import pack, unpack
from crowdsift.schemas.errors import InputError

FORMAT = 1
_TABLES = f"""
    BEGIN;
    CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT);
    CREATE TABLE steps (number INTEGER PRIMARY KEY, step BLOB);
    CREATE TABLE snapshot (piece INTEGER PRIMARY KEY, content BLOB);
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""


class Checkpoint:
    """Its facts are `sources`, as of the last stored step, and `delivered` and `sizes`."""

    def __init__(self, path: Path, must_exist: bool) -> None:
        self._path = path
        with self._damage_explained():
            self._db = sqlite3.connect(path, check_same_thread=False)
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
            version = self._db.execute("PRAGMA user_version").fetchone()[0]
            if version == 0 and must_exist:
                raise InputError("it is missing or empty")
            if version == 0:
                self._db.executescript(_TABLES)
            elif version != FORMAT:
                raise InputError(f"it has format {version}, and this release reads {FORMAT}")
            rows = self._db.execute("SELECT name, value FROM facts")
            self.facts: dict[str, Any] = {name: json.loads(value) for name, value in rows}
        self._debt = journal.Debt()

    def replay(self) -> Iterator[Step]:
        """The steps that bring a new engine to where the run stopped."""
        with self._damage_explained():
            pieces = self._db.execute("SELECT content FROM snapshot ORDER BY piece")
            snapshot = b"".join(content for (content,) in pieces)
            self._debt.snapshot_bytes = len(snapshot)
            numbers = range(self.facts.get("snapshot", 0) + 1, self.facts.get("stored", 0) + 1)
            if numbers.start > 1:
                first = Step()
                first.restore, first.replayed = unpack(snapshot), True
                del snapshot
                yield first
        for number in numbers:
            with self._damage_explained():
                row = self._db.execute(
                    "SELECT step FROM steps WHERE number = ?", [number]
                ).fetchone()
                step = unpack(row[0] if row else b"")
            self._debt.add(len(row[0]), step.closes is not None)
            step.replayed = number <= self.facts.get("delivered", 0)
            yield step

    def store(self, step: Step, sources: dict[str, Any]) -> None:
        """Number the step and make it safe, with the sources' positions after it."""
        step.number = self.facts.get("stored", 0) + 1
        content = pack(step)
        with self._db:
            self._db.execute("INSERT INTO steps VALUES (?, ?)", [step.number, content])
            self._note(stored=step.number, sources=sources)
        self._debt.add(len(content), step.closes is not None)
        step.wants_snapshot = step.closes is not None and self._debt.calls_for_snapshot

    def mark_delivered(self, number: int, sizes: dict[str, int]) -> None:
        with self._db:
            self._note(delivered=number, sizes=sizes)

    def store_snapshot(self, number: int, snapshot: bytes) -> None:
        with self._db:
            self._db.execute("DELETE FROM snapshot")
            self._db.execute("DELETE FROM steps WHERE number <= ?", [number])
            pieces = enumerate(journal.pieces(snapshot))
            self._db.executemany("INSERT INTO snapshot VALUES (?, ?)", pieces)
            self._note(snapshot=number)
        self._debt = journal.Debt(len(snapshot))

    def close(self) -> None:
        self._db.close()

    def _note(self, **facts: Any) -> None:
        rows = [(name, json.dumps(value)) for name, value in facts.items()]
        self._db.executemany("REPLACE INTO facts VALUES (?, ?)", rows)
        self.facts |= facts

    @contextmanager
    def _damage_explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, ValueError) as error:
            raise InputError(
                f"cannot resume from the checkpoint {self._path}: {error}. Restore the folder from"
                " a backup, or add --overwrite to start again"
            ) from None
