"""A local live run's checkpoint: a snapshot of the engine, and in SQLite every step since.

A step is stored before it is run. After a crash it is run again with the same result, so a sink
that sees a row twice sees the same row.
"""

import json
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from crowdsift.inference.engine import Step
from crowdsift.inference.state import journal
from crowdsift.inference.state.packing import VERSION, pack, unpack
from crowdsift.pipeline.folder import replace_file
from crowdsift.schemas.errors import InputError

FORMAT = 1
# During a backlog, the journal may grow this many times larger before a snapshot.
_BACKLOG_PATIENCE = 200
_TABLES = f"""
    BEGIN;
    CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT);
    CREATE TABLE steps (number INTEGER PRIMARY KEY, step BLOB);
    INSERT INTO facts VALUES ('version', '{VERSION}');
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""


class Checkpoint:
    """Its facts are `sources`, as of the last stored step, and `delivered` and `sizes`.

    `version` is the packing VERSION of the release that ran the delivered steps.
    One thread may store steps while another delivers them.
    """

    def __init__(self, path: Path, must_exist: bool) -> None:
        self._path, self._lock = path, threading.Lock()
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
        self._replay_cost = journal.ReplayCost()

    def replay(self) -> Iterator[Step]:
        """The steps that bring a new engine to where the run stopped."""
        self._replay_cost = journal.ReplayCost()
        last_in_snapshot, delivered = (
            self.facts.get(name, 0) for name in ("snapshot", "delivered")
        )
        if last_in_snapshot:
            first = Step()
            with self._damage_explained():
                path = self._snapshot_path(last_in_snapshot)
                first.restore, first.replayed = unpack(path.read_bytes()), True
            self._replay_cost.snapshot_bytes = path.stat().st_size
            yield first
        for number in range(last_in_snapshot + 1, self.facts.get("stored", 0) + 1):
            with self._damage_explained(), self._lock:
                row = self._db.execute(
                    "SELECT step FROM steps WHERE number = ?", [number]
                ).fetchone()
                step = unpack(row[0] if row else b"")
            self._replay_cost.add(len(row[0]), step.closes is not None)
            step.replayed = number <= delivered
            yield step

    def store(self, step: Step, sources: dict[str, Any], hurried: bool) -> None:
        """Number the step and make it safe, with the sources' positions after it."""
        step.number = self.facts.get("stored", 0) + 1
        content = pack(step)
        with self._lock, self._db:
            self._db.execute("INSERT INTO steps VALUES (?, ?)", [step.number, content])
            self._note(stored=step.number, sources=sources)
        self._replay_cost.add(len(content), step.closes is not None)
        patience = _BACKLOG_PATIENCE if hurried else 1
        if step.closes is not None and self._replay_cost.calls_for_snapshot(patience):
            step.wants_snapshot, self._replay_cost.journal_bytes = True, 0

    def mark_delivered(self, number: int, sizes: dict[str, int]) -> None:
        with self._lock, self._db:
            self._note(delivered=number, sizes=sizes)

    def note_sizes(self, sizes: dict[str, int]) -> None:
        with self._lock, self._db:
            self._note(sizes=sizes)

    def store_snapshot(self, number: int, parts: list[bytes], **facts: Any) -> None:
        path = self._snapshot_path(number)
        replace_file(path, *parts)
        with self._lock, self._db:
            self._db.execute("DELETE FROM steps WHERE number <= ?", [number])
            self._note(snapshot=number, **facts)
        for older in set(path.parent.glob("*snapshot-*")) - {path}:
            older.unlink()
        self._replay_cost.snapshot_bytes = path.stat().st_size

    def close(self) -> None:
        self._db.close()

    def _snapshot_path(self, number: int) -> Path:
        return self._path.with_name(f"snapshot-{number}")

    def _note(self, **facts: Any) -> None:
        rows = [(name, json.dumps(value)) for name, value in facts.items()]
        self._db.executemany("REPLACE INTO facts VALUES (?, ?)", rows)
        self.facts |= facts

    @contextmanager
    def _damage_explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, ValueError, FileNotFoundError) as error:
            raise InputError(
                f"cannot resume from the checkpoint {self._path}: {error}. Restore the folder from"
                " a backup, or add --overwrite to start again"
            ) from None
