"""What several test modules need: the public data sets and the installed command."""

import csv
import io
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pytest

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("CROWDSIFT_DATA", ROOT.parent / "shared" / "data"))
COMMAND = str(Path(sys.executable).with_name("crowdsift"))

needs_data = pytest.mark.skipif(
    not DATA.is_dir(), reason="the public data sets are absent; set CROWDSIFT_DATA to their folder"
)


def crowdsift(*args, status=0, **options):
    """Run the real command, check its exit status and that it shows no traceback."""
    done = subprocess.run(
        [COMMAND, *map(str, args)], capture_output=True, text=True, timeout=600, **options
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def wait_until(condition, seconds=90):
    """Poll until `condition()` is true and return its value. The limit only catches a hang."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value


@contextmanager
def running(*args, **options):
    """The real command in the background. It is killed if the test leaves it running."""
    process = subprocess.Popen(
        [COMMAND, *map(str, args)], stderr=subprocess.PIPE, text=True, **options
    )
    try:
        yield process
    finally:
        process.kill()
        process.communicate()


def stop(process):
    """Press Ctrl-C, check that the run ends cleanly, and return what it printed."""
    process.send_signal(signal.SIGINT)
    printed = process.communicate(timeout=90)[1]
    assert process.returncode == 0 and "Traceback" not in printed, printed
    return printed


def csv_rows(path):
    """A CSV output's whole rows, read without the product's own reader."""
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    return list(csv.DictReader(io.StringIO(text[: text.rfind("\n") + 1])))


def last_rows(rows, key="task"):
    return {row[key]: row for row in rows}


def json_lines(events):
    return "".join(json.dumps(event) + "\n" for event in events)


def answers(text, **fields):
    """Events from words of the form task:worker:label."""
    keys = ("task", "worker", "label")
    return [dict(zip(keys, word.split(":"), strict=True), **fields) for word in text.split()]


def spread_over(frame, minutes, seed=0):
    """The same answers, at random times in so many minutes of 2024."""
    offsets = np.random.default_rng(seed).integers(minutes * 60_000_000, size=len(frame))
    return frame.with_columns(
        time=pl.Series(1_704_067_200_000_000 + offsets).cast(pl.Datetime("us", "UTC"))
    )
