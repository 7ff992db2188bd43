"""What several test modules need: the public data sets and the installed command."""

import os
import subprocess
import sys
import time
from pathlib import Path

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
