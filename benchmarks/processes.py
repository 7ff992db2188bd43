"""Time a whole process, and take its peak memory."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

CROWDSIFT = str(Path(sys.executable).with_name("crowdsift"))
# These pin an old, slow BLAS kernel on some machines.
ENVIRONMENT = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS")}


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure(*command: object, drive: Callable[[], None] | None = None) -> Cost:
    """A live run is stopped once `drive` returns. A number that it prints replaces the time."""
    with tempfile.TemporaryFile("w+") as printed, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=printed, stderr=errors, env=ENVIRONMENT
        )
        if drive:
            try:
                drive()
            finally:
                process.send_signal(signal.SIGINT)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
        seconds = time.perf_counter() - started
        errors.seek(0)
        printed.seek(0)
        if status:
            raise RuntimeError(f"{command} failed: {errors.read()[-2000:]}")
        with suppress(ValueError):
            seconds = float(printed.read())
    return Cost(seconds, usage.ru_maxrss / 1024)


def facts(out: Path) -> dict:
    address = f"file:{out}/.crowdsift/checkpoint.db?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as db:
        return {name: json.loads(value) for name, value in db.execute("SELECT * FROM facts")}
    return {}


def wait_for_answers(out: Path, count: int, seconds: float = 600) -> None:
    """Wait until a live run's checkpoint holds so many answers."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if facts(out).get("sources", {}).get("answers", 0) >= count:
            return
        time.sleep(0.05)
    raise TimeoutError(f"{out} did not take in {count} answers")
