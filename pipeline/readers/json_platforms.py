"""The platforms whose exports are JSON."""

import os
import re
from collections.abc import Iterator
from typing import Any

from crowdsift.pipeline.readers.choices import Answers, choice_label, form_answers
from crowdsift.pipeline.readers.label_studio import LABEL_STUDIO
from crowdsift.pipeline.readers.submissions import JsonPlatform, Submission

_RESPONSE_PATH = re.compile(r"(?:([^/]+)/annotations/)?worker-response/(iteration-\d+/[^/]+)/")


def _prodigy_submissions(record: dict[str, Any], path: str) -> Iterator[Submission]:
    fields = {
        "task": record["_task_hash"],
        "worker": record.get("_session_id") or record.get("_annotator_id") or "anonymous",
        "time": record.get("_timestamp"),
    }
    verdict = {"accept": "yes", "reject": "no", "ignore": None}[record["answer"]]
    answers: Answers = {}
    if "options" in record or "accept" in record:
        # Here `reject` turns the example down, and says nothing about the options.
        answers[""] = (choice_label(record.get("accept")) or "(none)") if verdict == "yes" else None
    elif verdict is None or not str(record.get("_view_id")).endswith("_manual"):
        answers[""] = verdict
    yield Submission(fields, answers)


PRODIGY = JsonPlatform(
    "Prodigy",
    "task from _task_hash, worker from _session_id, label from accept or answer",
    lambda record: "_task_hash" in record and "answer" in record,
    _prodigy_submissions,
)


def _sagemaker_submissions(record: dict[str, Any], path: str) -> Iterator[Submission]:
    """Nothing in a response names its data object; the file's folder does."""
    place = _RESPONSE_PATH.search(os.path.abspath(path).replace(os.sep, "/"))
    project, task = place.groups() if place else (None, path)
    for answer in record["answers"]:
        fields = {
            "task": task,
            "worker": answer.get("workerId"),
            "time": answer.get("submissionTime"),
            "duration_s": answer.get("timeSpentInSeconds"),
            "page": task,
            "project": project,
        }
        yield Submission(fields, form_answers(answer["answerContent"]))


def _is_sagemaker(record: dict[str, Any]) -> bool:
    match record:
        case {"answers": [{"answerContent": _}, *_]}:
            return True
        case _:
            return record == {"answers": []}


SAGEMAKER = JsonPlatform(
    "SageMaker Ground Truth",
    "task from the file's folder, worker from workerId, duration_s from timeSpentInSeconds",
    _is_sagemaker,
    _sagemaker_submissions,
)

JSON_PLATFORMS = (LABEL_STUDIO, PRODIGY, SAGEMAKER)
