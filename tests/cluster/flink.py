"""The Flink cluster that scripts/services runs, through its REST interface."""

import json
import threading
import uuid
from contextlib import contextmanager
from urllib.request import Request, urlopen

from tests.support import running, wait_until

REST = "http://127.0.0.1:18081"
PORTABLE = ["--runner=PortableRunner", "--environment_type=LOOPBACK"]
FLINK = [*PORTABLE, "--job_endpoint=127.0.0.1:18099", "--parallelism=2"]
PRISM = [*PORTABLE, "--job_endpoint=127.0.0.1:18073"]


def ask(path, method="GET"):
    with urlopen(Request(REST + path, method=method), timeout=60) as response:
        return json.load(response)


def checkpoints(job):
    """How many have `completed`, `failed` and been `restored`."""
    return ask(f"/jobs/{job}/checkpoints")["counts"]


@contextmanager
def streaming_job(*args):
    """Submit `crowdsift run`, and give the job's id once it has taken a checkpoint."""
    name, printed = f"test-{uuid.uuid4().hex[:8]}", []

    def submitted():
        assert run.poll() is None, "".join(printed)
        jobs = ask("/jobs/overview")["jobs"]
        return [job["jid"] for job in jobs if job["name"] == name and job["state"] == "RUNNING"]

    with running("run", *args, *FLINK, f"--job_name={name}") as run:
        # The workers log to this pipe, and would block once it was full.
        reader = threading.Thread(target=printed.extend, args=[run.stderr])
        reader.start()
        [job] = wait_until(submitted, 240)
        try:
            wait_until(lambda: checkpoints(job)["completed"], 240)
            yield job
        except AssertionError as error:
            error.add_note("".join(printed[-100:]))
            raise
        finally:
            ask(f"/jobs/{job}", "PATCH")  # cancels it
            wait_until(lambda: ask(f"/jobs/{job}")["state"] == "CANCELED")
            run.kill()
            reader.join()
