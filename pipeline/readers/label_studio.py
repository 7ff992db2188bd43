"""Label Studio's JSON export and its webhooks. Both give the same events for an annotation."""

from collections.abc import Iterator
from typing import Any

from crowdsift.pipeline.readers.choices import Answers, choice_label, without_remarks
from crowdsift.pipeline.readers.submissions import JsonPlatform, Submission
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.values import value_text

_CLASSIFYING = ("choices", "rating", "taxonomy")
_REGION_KEYS = {"x", "start", "points", "rle"}


def decode_label_studio_webhook(payload: dict[str, Any]) -> list[dict[str, Any]]:
    """The answer events in a webhook's body, as plain JSON values.

    Only ids, labels and times are copied: the payload's `project` holds a token and a password.
    Other actions give no events; ANNOTATIONS_CREATED carries a model's predictions, not answers.
    Raises InputError for a body that is not shaped as its action requires.
    """
    try:
        action = payload.get("action")
        if action == "ANNOTATIONS_DELETED":
            project = _identity(payload.get("project"))
            ids = map(_identity, payload["annotations"])
            return [{"id": gone, "deleted": True, "project": project} for gone in ids]
        if action in ("ANNOTATION_CREATED", "ANNOTATION_UPDATED"):
            return _annotation_events(payload, is_edit=action == "ANNOTATION_UPDATED")
        return []
    except (AttributeError, LookupError, TypeError):
        raise InputError(
            "not a Label Studio annotation event. Is the webhook set to send its payload?"
        ) from None


def _annotation_events(payload: dict[str, Any], is_edit: bool) -> list[dict[str, Any]]:
    annotation, project = payload["annotation"], payload.get("project")
    task = annotation.get("task") or payload.get("task")
    submission = _submission(annotation, task, project or annotation.get("project"))
    controls = (project.get("parsed_label_config") or {}) if isinstance(project, dict) else {}
    offered = [name for name, tag in controls.items() if tag["type"].lower() in _CLASSIFYING]
    names = list(dict.fromkeys([*offered, *submission.answers]))
    questions = without_remarks(names) or names
    only = questions[0] if len(questions) == 1 else None
    events = submission.events(questions, only)
    if is_edit and not submission.skipped:
        # What an edit has cleared is withdrawn without the id, which would take the rest along.
        fields = {key: submission.fields[key] for key in ("task", "worker", "time", "project")}
        cleared: Answers = {name: None for name in questions if name not in submission.answers}
        events += Submission(fields | {"deleted": True}, cleared).events(questions, only)
    return events


def _task_submissions(task: dict[str, Any], path: str) -> Iterator[Submission]:
    for annotation in task.get("annotations", task.get("completions")) or []:
        yield _submission(annotation, task["id"], task.get("project") or annotation.get("project"))


def _submission(annotation: dict[str, Any], task: Any, project: Any) -> Submission:
    answers: Answers = {}
    for result in annotation.get("result") or []:
        kind, value = result.get("type"), result.get("value") or {}
        if kind in _CLASSIFYING and kind in value and not value.keys() & _REGION_KEYS:
            chosen = value[kind]
            if kind == "taxonomy":
                chosen = [" > ".join(map(str, path)) for path in chosen]
            if label := choice_label(chosen):
                answers[str(result["from_name"])] = label
    fields = {
        "task": _identity(task),
        "worker": _identity(annotation.get("completed_by")),
        "time": _scalar(annotation.get("updated_at") or annotation.get("created_at")),
        "duration_s": _scalar(annotation.get("lead_time")),
        "id": _identity(annotation.get("id")),
        "page": _identity(annotation.get("id")),
        "project": _identity(project),
    }
    skipped = bool(annotation.get("was_cancelled"))
    return Submission(fields, answers, skipped, bool(annotation.get("ground_truth")))


def _identity(thing: Any) -> str | None:
    """Label Studio gives a user, task or project as its id or as a whole object."""
    value = thing.get("id", thing.get("email")) if isinstance(thing, dict) else thing
    return value_text(_scalar(value))


def _scalar(value: Any) -> Any:
    return None if isinstance(value, dict | list) else value


LABEL_STUDIO = JsonPlatform(
    "Label Studio",
    "task from id, worker from completed_by, duration_s from lead_time",
    lambda record: "data" in record and bool(record.keys() & {"annotations", "completions"}),
    _task_submissions,
)
