"""A local live run's checkpoint: a snapshot of the engine, and in SQLite the steps and pages.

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
from crowdsift.inference.state.packing import VERSION, pack, unpack
from crowdsift.inference.tasks.events import END
from crowdsift.pipeline.folder import replace_file
from crowdsift.schemas.errors import InputError

FORMAT = 2
# Each script takes the database from the format that is its place in the list to the next.
_MIGRATIONS = [
    f"""
    CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT);
    CREATE TABLE steps (number INTEGER PRIMARY KEY, step BLOB);
    INSERT INTO facts VALUES ('version', '{VERSION}');
    """,
    """
    CREATE TABLE pages (page TEXT, data BLOB);
    CREATE INDEX by_page ON pages (page);
    """,
]


class Checkpoint:
    """Its facts are `sources` and `ended` as of the last stored step, and `delivered` and `sizes`.

    `version` is the packing VERSION of the release that ran the delivered steps.
    One thread may store steps while another delivers them.
    """

    def __init__(self, path: Path, must_exist: bool) -> None:
        self._path, self._lock = path, threading.Lock()
        self._page_writes: list[tuple[str, bytes | None]] = []  # None drops the page
        self._snapshot_facts: dict[str, Any] = {}
        with self.damage_explained():
            self._db = sqlite3.connect(path, check_same_thread=False)
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
            version = self._db.execute("PRAGMA user_version").fetchone()[0]
            if version == 0 and must_exist:
                raise InputError("it is missing or empty")
            if version > FORMAT:
                raise InputError(f"it has format {version}, and this release reads 1 to {FORMAT}")
            if script := "".join(_MIGRATIONS[version:]):
                self._db.executescript(f"BEGIN; {script} PRAGMA user_version = {FORMAT}; COMMIT;")
            rows = self._db.execute("SELECT name, value FROM facts")
            self.facts: dict[str, Any] = {name: json.loads(value) for name, value in rows}

    def store(self, step: Step, sources: dict[str, Any]) -> int:
        """Number the step and keep it, with the sources' positions after it. Returns its size."""
        step.number = self.facts.get("stored", 0) + 1
        content = pack(step)
        with self._lock, self._db:
            self._db.execute("INSERT INTO steps VALUES (?, ?)", [step.number, content])
            self._note(stored=step.number, sources=sources, ended=step.closes == END)
        return len(content)

    def undelivered(self) -> Iterator[tuple[Step, int]]:
        return self._steps(self._last_delivered, self.facts.get("stored", 0))

    def note(self, **facts: Any) -> None:
        with self._lock, self._db:
            self._note(**facts)

    def note_with_snapshot(self, **facts: Any) -> None:
        """These become facts when the next snapshot does."""
        self._snapshot_facts = facts

    def close(self) -> None:
        self._db.close()

    # The journal's Storage.

    def snapshot(self) -> bytes | None:
        number, version = self.facts.get("snapshot", 0), self.facts.get("version", 1)
        return self._snapshot_path(number, version).read_bytes() if number else None

    def entries(self) -> Iterator[tuple[Step, int]]:
        """The delivered steps since the snapshot, each with its size."""
        return self._steps(self.facts.get("snapshot", 0), self._last_delivered)

    def replace_snapshot(self, parts: list[bytes]) -> None:
        """It stands for the delivered steps. Step 1 is empty, so it counts as delivered."""
        number = max(self._last_delivered, 1)
        path = self._snapshot_path(number, VERSION)
        replace_file(path, *parts)
        with self._lock, self._db:
            for page, data in self._page_writes:
                if data is None:
                    self._db.execute("DELETE FROM pages WHERE page = ?", [page])
                else:
                    self._db.execute("INSERT INTO pages VALUES (?, ?)", [page, data])
            self._db.execute("DELETE FROM steps WHERE number <= ?", [number])
            self._note(snapshot=number, **self._snapshot_facts)
        self._page_writes, self._snapshot_facts = [], {}
        for older in set(path.parent.glob("*snapshot-*")) - {path}:
            older.unlink()

    def read(self, page: str) -> list[bytes]:
        with self._lock:
            rows = self._db.execute("SELECT data FROM pages WHERE page = ?", [page]).fetchall()
        parts = [data for (data,) in rows]
        for name, data in self._page_writes:
            if name == page:
                parts = [] if data is None else [*parts, data]
        return parts

    def append(self, page: str, data: bytes) -> None:
        self._page_writes.append((page, data))

    def drop(self, page: str) -> None:
        self._page_writes.append((page, None))

    @contextmanager
    def damage_explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, ValueError, FileNotFoundError) as error:
            raise InputError(
                f"cannot resume from the checkpoint {self._path}: {error}. Restore the folder from"
                " a backup, or add --overwrite to start again"
            ) from None

    @property
    def _last_delivered(self) -> int:
        return max(self.facts.get(name, 0) for name in ("snapshot", "delivered"))

    def _steps(self, after: int, through: int) -> Iterator[tuple[Step, int]]:
        for number in range(after + 1, through + 1):
            with self._lock:
                row = self._db.execute(
                    "SELECT step FROM steps WHERE number = ?", [number]
                ).fetchone()
            content = row[0] if row else b""
            yield unpack(content), len(content)

    def _snapshot_path(self, number: int, version: int) -> Path:
        """An upgrade must not write over the snapshot that it replaces."""
        return self._path.with_name(f"snapshot-{number}" + (f"-v{version}" if version > 1 else ""))

    def _note(self, **facts: Any) -> None:
        rows = [(name, json.dumps(value)) for name, value in facts.items()]
        self._db.executemany("REPLACE INTO facts VALUES (?, ?)", rows)
        self.facts |= facts
