"""Cancel a job in Flink itself.

Beam's job server cannot. It interrupts its own thread, which is only waiting for the job, and
reports the job as cancelled while Flink runs it on. Nor does it tell its client Flink's id for it.
"""

import json
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

REQUEST_S = 2
ARRIVAL_S = 60  # for the job server to translate a job and upload it
ENDING_S = 10
_POLL_S = 0.05
_ENDED = ("CANCELED", "FAILED", "FINISHED")


@dataclass(frozen=True)
class FlinkJob:
    """The job that has `mark` among its options. A name will not do: jobs may share one."""

    master: str
    mark: str = field(default_factory=lambda: uuid.uuid4().hex)

    def find(self) -> str | None:
        """Flink's id for the job, if it has arrived."""
        jobs = self._ask("/jobs/overview")["jobs"]
        for job in sorted(jobs, key=lambda job: -job["start-time"]):
            with suppress(HTTPError):  # that job is still starting, or has just been forgotten
                if self.mark in json.dumps(self._ask(f"/jobs/{job['jid']}/config")):
                    return job["jid"]
        return None

    def await_arrival(self) -> str:
        deadline = time.monotonic() + ARRIVAL_S
        while not (job_id := self.find()):
            if time.monotonic() > deadline:
                raise OSError("it is not among the jobs there")
            time.sleep(5 * _POLL_S)
        return job_id

    def cancel(self, job_id: str) -> str:
        """Returns the state in which the job has ended, or CANCELLING if that takes long."""
        deadline = time.monotonic() + ENDING_S
        if self._state(job_id) not in _ENDED:
            self._ask(f"/jobs/{job_id}?mode=cancel", "PATCH")
        # Tasks close through their Python workers, which may be part of this process.
        while (state := self._state(job_id)) not in _ENDED and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        if state not in (*_ENDED, "CANCELLING"):
            raise OSError(f"it is still {state}")
        return state

    def last_checkpoint(self, job_id: str) -> str | None:
        """Where a later job can start from, if Flink has kept anything."""
        with suppress(OSError):  # a job without checkpoints has no such page
            latest = self._ask(f"/jobs/{job_id}/checkpoints")["latest"]
            for checkpoint in latest["completed"], latest["restored"]:
                if checkpoint and not checkpoint.get("discarded"):
                    path = checkpoint.get("external_path") or ""
                    return path if "/" in path else None  # else it was only in memory
        return None

    def _state(self, job_id: str) -> str:
        return self._ask(f"/jobs/{job_id}/status")["status"]

    def _ask(self, path: str, method: str = "GET") -> Any:
        base = self.master.rstrip("/") if "://" in self.master else f"http://{self.master}"
        try:
            with urlopen(Request(base + path, method=method), timeout=REQUEST_S) as response:
                return json.load(response)
        except (ValueError, HTTPException):
            raise OSError("its answer is not Flink's") from None
