"""The platforms whose exports are tables."""

from collections.abc import Callable
from typing import Any

import polars as pl

from crowdsift.pipeline.readers.choices import Answers, choice_label, form_answers, is_choice
from crowdsift.pipeline.readers.exports import TablePlatform


def _mturk_form(forms: list[dict[str, Any]]) -> Answers:
    return {name: label for form in forms for name, label in form_answers(form).items()}


MTURK = TablePlatform(
    "MTurk",
    marks=("HITId", "Answer."),
    columns={
        "task": ("HITId",),
        "worker": ("WorkerId",),
        "time": ("SubmitTime",),
        "duration_s": ("WorkTimeInSeconds",),
        "id": ("AssignmentId",),
        "page": ("AssignmentId",),
    },
    answer_prefix="Answer.",
    form="Answer.taskAnswers",
    read_form=_mturk_form,
    optional=("Approve", "Reject"),
)


def _has_status(events: pl.DataFrame, *statuses: str) -> pl.Series:
    status = events.get_column("status", default=pl.Series(dtype=pl.String).clear(events.height))
    return status.str.to_uppercase().is_in(statuses).fill_null(False)


def _toloka_skips(events: pl.DataFrame) -> pl.DataFrame:
    return events.with_columns(skipped=_has_status(events, "SKIPPED"))


TOLOKA = TablePlatform(
    "Toloka",
    marks=("OUTPUT:",),
    columns={
        "task": ("ASSIGNMENT:task_id",),
        "worker": ("ASSIGNMENT:worker_id", "ASSIGNMENT:user_id"),
        "time": ("ASSIGNMENT:submitted", "ASSIGNMENT:skipped"),
        "started": ("ASSIGNMENT:started",),
        "id": ("ASSIGNMENT:assignment_id",),
        "page": ("ASSIGNMENT:assignment_id", "ASSIGNMENT:started"),
        "status": ("ASSIGNMENT:status",),
    },
    answer_prefix="OUTPUT:",
    input_prefix="INPUT:",
    gold="GOLDEN:{}",
    refuse={
        "the assignment was never submitted": lambda rows: _has_status(rows, "EXPIRED", "ACTIVE")
    },
    adjust=lambda: _toloka_skips,
)

APPEN = TablePlatform(
    "Appen",
    marks=("_unit_id", "_worker_id"),
    columns={
        "task": ("_unit_id",),
        "worker": ("_worker_id",),
        "time": ("_created_at",),
        "started": ("_started_at",),
        "id": ("_id",),
        "page": ("_started_at",),
    },
    gold="{}_gold",
    date_order="mdy",
)

LABEL_STUDIO_TABLE = TablePlatform(
    "Label Studio",
    marks=("annotation_id", "annotator", "lead_time"),
    columns={
        "task": ("id",),
        "worker": ("annotator",),
        "time": ("updated_at", "created_at"),
        "duration_s": ("lead_time",),
        "id": ("annotation_id",),
        "page": ("annotation_id",),
    },
)


def _zooniverse_form(annotations: list[dict[str, Any]]) -> Answers:
    answers: Answers = {}
    for annotation in annotations:
        value = annotation.get("value")
        parts = value if isinstance(value, list) else []
        if parts and all(isinstance(part, dict) and "task" in part for part in parts):
            answers |= _zooniverse_form(parts)  # a combination of tasks on one screen
            continue
        if parts and all(isinstance(part, dict) and "choice" in part for part in parts):
            value = [part["choice"] for part in parts]  # a survey
        # An empty list is also what a drawing with no marks leaves.
        if is_choice(value) and value != [] and annotation.get("taskType") != "text":
            answers[str(annotation["task"])] = choice_label(value)
    return answers


def _zooniverse_times() -> Callable[[pl.DataFrame], pl.DataFrame]:
    """Where a visit repeats one start time, each classification starts as the last one ends."""
    latest = pl.DataFrame(schema=dict.fromkeys(("worker", "started", "finished"), pl.String))

    def adjust(events: pl.DataFrame) -> pl.DataFrame:
        nonlocal latest
        if "metadata" not in events:
            return events
        started, finished = (
            pl.col("metadata").str.extract(rf'"{key}"\s*:\s*"([^"]+)"')
            for key in ("started_at", "finished_at")
        )
        own = events.select("worker", started=started, finished=finished)
        known = pl.concat([latest, own])
        latest = known.sort("finished").unique("worker", keep="last")
        before = pl.col("finished").shift().over("worker", "started", order_by="finished")
        times = known.with_columns(started=pl.coalesce(before, "started")).tail(own.height)
        return events.with_columns(times["started"], times["finished"])

    return adjust


ZOONIVERSE = TablePlatform(
    "Zooniverse",
    marks=("subject_ids", "annotations"),
    columns={
        "task": ("subject_ids",),
        "worker": ("user_name", "user_id", "user_ip"),
        "time": ("created_at",),
        "id": ("classification_id",),
        "page": ("classification_id",),
        "project": ("workflow_id",),
        "is_gold": ("gold_standard",),
        "metadata": ("metadata",),
    },
    form="annotations",
    read_form=_zooniverse_form,
    all_questions=True,
    adjust=_zooniverse_times,
)

TABLE_PLATFORMS = (MTURK, TOLOKA, APPEN, ZOONIVERSE, LABEL_STUDIO_TABLE)
