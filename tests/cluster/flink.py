"""The Flink cluster that scripts/services runs, through its REST interface."""

import json
import os
import signal
import subprocess
import threading
import uuid
from contextlib import contextmanager
from pathlib import Path
from urllib.request import Request, urlopen

from tests.support import COMMAND, ROOT, wait_until

BOOT = ROOT / "scripts" / "services.d" / "python-worker"


def worker_processes(command=COMMAND, boot=BOOT):
    """Options under which each task manager starts its own worker, in `command`'s environment.

    Two cannot share a pool, such as LOOPBACK's: they give their workers the same id, so one of
    them stops the other's.
    """
    env = {
        "PATH": f"{Path(command).parent}{os.pathsep}{os.defpath}",
        # Always set, or the task manager's own could put other code in front of the command's.
        "PYTHONPATH": os.environ.get("PYTHONPATH", "") if str(command) == COMMAND else "",
    }
    config = json.dumps({"command": str(boot), "env": env})
    return ["--environment_type=PROCESS", f"--environment_config={config}"]


MASTER = "127.0.0.1:18081"
JOB_SERVER = ["--runner=PortableRunner", "--job_endpoint=127.0.0.1:18099"]
CLUSTER = [*JOB_SERVER, f"--flink_master={MASTER}", "--parallelism=2"]
FLINK = [*CLUSTER, *worker_processes()]
LOOPBACK = ["--environment_type=LOOPBACK", "--parallelism=1"]
PRISM = ["--runner=PortableRunner", "--job_endpoint=127.0.0.1:18073", "--environment_type=LOOPBACK"]
TASK_MANAGERS = {"taskmanager1": 18121, "taskmanager2": 18122}
ENDED = ("CANCELED", "FAILED", "FINISHED")


def ask(path, method="GET", body=None):
    data = None if body is None else json.dumps(body).encode()
    with urlopen(Request(f"http://{MASTER}{path}", data, method=method), timeout=60) as response:
        return json.load(response)


def state(job):
    return ask(f"/jobs/{job}/status")["status"]


def checkpoints(job):
    """How many have `completed`, `failed` and been `restored`."""
    return ask(f"/jobs/{job}/checkpoints")["counts"]


def task_managers(job):
    """The services that run a part of the job."""
    used = {
        subtask["taskmanager-id"]
        for vertex in ask(f"/jobs/{job}")["vertices"]
        for subtask in ask(f"/jobs/{job}/vertices/{vertex['id']}")["subtasks"]
    }
    return {name for name, port in TASK_MANAGERS.items() if any(f":{port}-" in u for u in used)}


def cancel(job):
    if state(job) not in ENDED:
        ask(f"/jobs/{job}", "PATCH")
    wait_until(lambda: state(job) in ENDED)


class Submission:
    """`crowdsift run` in the background."""

    def __init__(self, args, command):
        self._tag, self._lines = uuid.uuid4().hex, []
        env = dict(os.environ)
        if str(command) != COMMAND:
            env.pop("PYTHONPATH", None)  # it could put this tree's code in front of the other's
        # An option that every release accepts and Flink ignores marks the job as this one's.
        arguments = [command, "run", *map(str, args), f"--dataflow_kms_key={self._tag}"]
        self.process = subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, env=env)
        # LOOPBACK workers log to this pipe, and would block once it was full.
        self._reader = threading.Thread(target=self._lines.extend, args=[self.process.stderr])
        self._reader.start()

    def printed(self):
        return "".join(self._lines)

    def jobs(self):
        """Those in Flink that this command submitted: none or one."""
        jobs = [j["jid"] for j in ask("/jobs/overview")["jobs"] if j["state"] != "INITIALIZING"]
        return [job for job in jobs if self._tag in str(ask(f"/jobs/{job}/config"))]

    def wait_for(self, condition):
        def holds():
            assert self.process.poll() is None, "the command has ended"
            return condition()

        return wait_until(holds, 240)

    def checkpointed_job(self):
        [job] = self.wait_for(self.jobs)

        def checkpointed():
            failures = ask(f"/jobs/{job}/exceptions")["exceptionHistory"]["entries"]
            assert not failures, failures[-1]["stacktrace"]  # Flink would retry for ever
            return state(job) == "RUNNING" and checkpoints(job)["completed"]

        self.wait_for(checkpointed)
        return job

    def interrupt(self):
        """Press Ctrl-C, and return all that the command has printed."""
        self.process.send_signal(signal.SIGINT)
        self.process.wait(120)
        self._reader.join()
        return self.printed()


@contextmanager
def submitted(*args, command=COMMAND):
    """Start the command. It and its job are ended afterwards."""
    wait_until(lambda: ask("/overview")["taskmanagers"] >= len(TASK_MANAGERS))
    submission = Submission(args, command)
    try:
        yield submission
    except AssertionError as error:
        error.add_note(submission.printed()[-10_000:])
        raise
    finally:
        try:
            for job in submission.jobs():
                cancel(job)
        finally:
            submission.process.kill()
            submission.process.wait()


@contextmanager
def streaming_job(*args, command=COMMAND, savepoint=None):
    """Submit `crowdsift run`, and give the job's id once it has taken a checkpoint.

    `command` may be another environment's, and `savepoint` one from `stop_with_savepoint`.
    """
    options = [*CLUSTER, *worker_processes(command)]
    options += [f"--savepoint_path={savepoint}"] if savepoint else []
    with submitted(*args, *options, command=command) as submission:
        yield submission.checkpointed_job()


def stop_with_savepoint(job, folder):
    """Returns the savepoint's path. It does not drain: Flink would wait for the feed to end."""
    request = {"targetDirectory": Path(folder).as_uri(), "drain": False}
    trigger = ask(f"/jobs/{job}/stop", "POST", request)["request-id"]
    outcome = wait_until(lambda: ask(f"/jobs/{job}/savepoints/{trigger}").get("operation"), 240)
    assert "location" in outcome, outcome["failure-cause"]["stack-trace"]
    wait_until(lambda: state(job) in ENDED)
    return outcome["location"]
