import csv
import io
import json
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from crowdsift.pipeline.readers.label_studio import decode_label_studio_webhook
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.messages import decode_records
from tests.support import DATA, needs_data
from tests.test_readers import read_file, read_text

CORE = ("task", "worker", "label")


def real(name, *fields):
    answers, rejected, notes = read_file(DATA / "exports" / name)
    assert rejected.is_empty()
    assert " export: " in notes
    return answers.select(*CORE, *fields).rows()


def real_rows(name, delimiter=","):
    with open(DATA / "exports" / name, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def between(start, end, parse=datetime.fromisoformat):
    return pytest.approx((parse(end) - parse(start)).total_seconds())


@needs_data
def test_real_mturk_batch():
    def utc(text):
        return datetime.strptime(text, "%a %b %d %X PST %Y").replace(tzinfo=UTC) + timedelta(
            hours=8
        )

    assert real("mturk_batch_results.csv", "duration_s", "time", "id") == [
        (
            *(row["HITId"], row["WorkerId"], row["Answer.image-contains.label"]),
            *(float(row["WorkTimeInSeconds"]), utc(row["SubmitTime"]), row["AssignmentId"]),
        )
        for row in real_rows("mturk_batch_results.csv")
    ]


@needs_data
def test_real_toloka_assignments():
    assert real("toloka_assignments.tsv", "gold", "duration_s", "page") == [
        (
            *(row["ASSIGNMENT:task_id"], row["ASSIGNMENT:worker_id"], row["OUTPUT:correct"]),
            row["GOLDEN:correct"] or None,
            between(row["ASSIGNMENT:started"], row["ASSIGNMENT:submitted"]),
            row["ASSIGNMENT:assignment_id"],
        )
        for row in real_rows("toloka_assignments.tsv", "\t")
    ]


@needs_data
def test_real_appen_report():
    def parse(text):
        return datetime.strptime(text, "%m/%d/%Y %H:%M:%S")

    assert real("appen_full_report.csv", "duration_s") == [
        (
            *(row["_unit_id"], row["_worker_id"], row["top_member_employee"]),
            between(row["_started_at"], row["_created_at"], parse),
        )
        for row in real_rows("appen_full_report.csv")
    ]


@needs_data
def test_real_zooniverse_classifications():
    assert real("zooniverse_classifications.csv", "question", "duration_s") == [
        (
            *(row["subject_ids"], row["user_name"], answer["value"], answer["task"]),
            between(*map(json.loads(row["metadata"]).get, ("started_at", "finished_at"))),
        )
        for row in real_rows("zooniverse_classifications.csv")
        for answer in json.loads(row["annotations"])
    ]


@needs_data
def test_real_label_studio_export():
    tasks = json.loads((DATA / "exports" / "label_studio_export.json").read_bytes())
    assert real("label_studio_export.json", "duration_s") == [
        (
            *(str(task["id"]), str(made["completed_by"]["id"])),
            *(made["result"][0]["value"]["choices"][0].strip(), made["lead_time"]),
        )
        for task in tasks
        for made in task["annotations"]
    ]


@needs_data
def test_real_prodigy_choices():
    lines = (DATA / "exports" / "prodigy_choice.jsonl").read_bytes().splitlines()
    assert real("prodigy_choice.jsonl") == [
        (str(record["_task_hash"]), "anonymous", *record["accept"])
        for record in map(json.loads, lines)
    ]


def table(*rows, delimiter=","):
    text = io.StringIO()
    cells = [[json.dumps(c) if isinstance(c, list | dict) else c for c in row] for row in rows]
    csv.writer(text, delimiter=delimiter).writerows(cells)
    return text.getvalue()


def mturk(names, *rows):
    header = ["HITId", "WorkerId", *(f"Answer.{name}" for name in names), "Approve", "Reject"]
    return table(header, *(["h", f"w{i}", *row] for i, row in enumerate(rows)))


@pytest.mark.parametrize(
    "text",
    [
        mturk(["pet", "comments"], ["cat", "fun"], ["", ""]),
        mturk(["pet"], ["cat"], [""]).replace("\r\n", ",\r\n"),
        mturk(["pet.cat", "pet.dog"], ["true", "false"], ["false", "false"]),
        mturk(["taskAnswers"], [[{"pet": {"cat": True, "dog": False}}]], [[{}]]),
        mturk(["taskAnswers"], [[{"pet": {"label": "cat"}, "feedback": "fun"}]], [""]),
    ],
    ids=["column", "trailing separator", "radio columns", "radio form", "classifier form"],
)
def test_mturk_answer_shapes(tmp_path, text):
    answers, rejected, _ = read_text(tmp_path, text)
    assert answers.drop("line").to_dicts() == [
        {"task": "h", "worker": "w0", "label": "cat"},
        {"task": "h", "worker": "w1", "label": None},
    ]
    assert rejected.is_empty()


def test_a_hit_of_numbered_items_is_a_task_of_questions(tmp_path):
    answers, _, _ = read_text(tmp_path, mturk(["pet1", "pet2"], ["cat", "dog"]))
    assert answers.select("question", "label").rows() == [("pet1", "cat"), ("pet2", "dog")]


def test_unlike_answer_columns_must_be_picked(tmp_path):
    text = mturk(["pet", "size", "age"], ["cat", "big", "3"])
    with pytest.raises(InputError, match=r"'Answer.pet', 'Answer.size'.*--column label="):
        read_text(tmp_path, text)
    picks = {"size": ["big"], "Answer.pet,age": ["cat", "3"], "*e": ["big", "3"]}
    for wanted, labels in picks.items():
        assert read_text(tmp_path, text, columns={"label": wanted})[0]["label"].to_list() == labels


def test_toloka_statuses_and_missing_columns(tmp_path):
    names = [f"ASSIGNMENT:{name}" for name in ("worker_id", "status", "started", "submitted")]
    text = table(
        ["INPUT:url", "OUTPUT:pet", "GOLDEN:pet", *names],
        ["a.png", "cat", "dog", "w1", "APPROVED", "2024-01-01T00:00:00", "2024-01-01T00:00:09.5"],
        [""] * 7,
        ["a.png", "", "", "w2", "SKIPPED", "2024-01-01T00:00:00", ""],
        ["a.png", "", "", "w3", "EXPIRED", "2024-01-01T00:00:00", ""],
        delimiter="\t",
    )
    answers, rejected, _ = read_text(tmp_path, text)
    assert answers.select(*CORE, "gold", "duration_s").rows() == [
        ("a.png", "w1", "cat", "dog", 9.5),
        ("a.png", "w2", None, None, None),
    ]
    assert rejected.select("line", "reason").rows() == [(5, "the assignment was never submitted")]
    with pytest.raises(InputError, match="no 'worker' column"):
        read_text(tmp_path, text.replace("worker_id", "link"))


def test_appen_is_month_first_and_its_answer_is_what_varies(tmp_path):
    header = ["_unit_id", "_worker_id", "_started_at", "_created_at", "text", "mood", "mood_gold"]
    times = ["1/2/2024 10:00:00", "1/2/2024 10:00:30"]
    text = table(header, [1, 7, *times, "Hi", "glad", "glad"], [1, 8, *times, "Hi", "sad", "glad"])
    answers, _, _ = read_text(tmp_path, text)
    assert answers.select("label", "gold", "duration_s", pl.col("time").dt.month()).rows() == [
        ("glad", "glad", 30, 1),
        ("sad", "glad", 30, 1),
    ]
    with pytest.raises(InputError, match="--column label=NAME"):
        read_text(tmp_path, text.replace("Hi,sad", "Ho,sad"))


def test_zooniverse_trees_drawings_workflows_and_constant_starts(tmp_path):
    def row(subject, workflow, second, *annotations, gold=""):
        times = {"started_at": "2024-01-01T00:00:00Z", "finished_at": f"2024-01-01T00:00:{second}Z"}
        answers = [{"task": task, "value": value} for task, value in annotations]
        return [subject, "ann", workflow, gold, times, answers]

    header = ["subject_ids", "user_name", "workflow_id", "gold_standard", "metadata", "annotations"]
    text = table(
        header,
        row(1, 5, 10, ("T0", "Yes"), ("T1", ["b", "a"]), ("T2", [{"x": 1, "y": 2}])),
        row(2, 5, 14, ("T0", "No"), gold="true"),
        row(1, 6, 20, ("T0", [{"task": "T3", "value": None}])),
        row(3, 6, 30, ("T2", [{"x": 1, "y": 2}])),
        [4, "ann", 6, "", {}, "[{"],
    )
    answers, rejected, _ = read_text(tmp_path, text)
    assert answers.select("project", "task", "question", "label", "gold", "duration_s").rows() == [
        ("5", "1", "T0", "Yes", None, 10),
        ("5", "1", "T1", "a + b", None, 10),
        ("5", "2", "T0", "No", "No", 4),
        ("6", "1", "T3", None, None, 6),
    ]
    assert rejected["line"].to_list() == [5, 6]


def annotation(number, worker, choices, **more):
    result = [
        {"type": "choices", "from_name": name, "value": {"choices": [label]}}
        for name, label in choices.items()
    ]
    times = {"created_at": "2024-01-01T00:00:00Z", "updated_at": "2024-01-02T00:00:00Z"}
    made = {"id": number, "task": 1, "completed_by": worker, "result": result, "lead_time": 2.5}
    return made | times | more


def webhook(action, made, *controls):
    config = {name: {"type": "Choices"} for name in controls} | {"why": {"type": "TextArea"}}
    project = {"id": 3, "token": "hunter2", "parsed_label_config": config}
    return decode_label_studio_webhook({"action": action, "annotation": made, "project": project})


def test_label_studio_skips_empty_results_and_unanswered_tasks(tmp_path):
    made = [
        annotation(10, {"id": 7, "email": "a@example.org"}, {"pet": "cat"}, ground_truth=True),
        annotation(11, 8, {}, was_cancelled=True),
        annotation(12, 9, {}),
    ]
    tasks = [{"id": i, "data": {}, "project": 3, "annotations": a} for i, a in [(1, made), (2, [])]]
    answers, rejected, notes = read_text(tmp_path, json.dumps(tasks), "a.json")
    assert answers.select(*CORE, "gold", "id").rows() == [
        ("1", "7", "cat", "cat", "10"),
        ("1", "8", None, None, "11"),
    ]
    assert "nothing was chosen" in rejected["reason"].item()
    assert "nobody answered them: 1" in notes

    events = [event for one in made for event in webhook("ANNOTATION_CREATED", one, "pet")]
    assert decode_records(events, "hook").answers.drop("line").equals(answers.drop("line"))
    assert "hunter2" not in json.dumps(events)


def test_label_studio_csv(tmp_path):
    header = ["annotation_id", "annotator", "id", "lead_time", "pet", "text"]
    answers, _, _ = read_text(
        tmp_path, table(header, [5, 1, 9, 2, "cat", "a"], [6, 2, 9, 3, "", "a"])
    )
    assert answers.select(*CORE, "id").rows() == [("9", "1", "cat", "5"), ("9", "2", None, "6")]


def test_webhook_edits_skips_and_deletions():
    def brief(events):
        return [(e["question"], e["label"], e.get("id"), e.get("deleted")) for e in events]

    edited = webhook("ANNOTATION_UPDATED", annotation(5, 7, {"pet": "cat"}), "pet", "size")
    assert brief(edited) == [("pet", "cat", "5", None), ("size", None, None, True)]
    skipped = webhook("ANNOTATION_CREATED", annotation(5, 7, {}, was_cancelled=True), "pet", "size")
    assert brief(skipped) == [("pet", None, "5", None), ("size", None, "5", None)]

    body = {"annotations": [{"id": 5}], "project": {"id": 3, "token": "hunter2"}}
    assert decode_label_studio_webhook(body | {"action": "ANNOTATIONS_DELETED"}) == [
        {"id": "5", "deleted": True, "project": "3"}
    ]
    assert decode_label_studio_webhook(body | {"action": "ANNOTATIONS_CREATED"}) == []
    with pytest.raises(InputError, match="payload"):
        decode_label_studio_webhook({"action": "ANNOTATION_CREATED"})


def test_prodigy_binary_and_choice_tasks(tmp_path):
    records = [
        {"answer": "accept", "label": "CAT", "_session_id": "pets-ann", "_timestamp": 60},
        {"answer": "reject", "label": "CAT", "_session_id": None},
        {"answer": "ignore"},
        {"answer": "accept", "options": [], "accept": [2, 1]},
        {"answer": "accept", "options": [], "accept": []},
        {"answer": "accept", "_view_id": "ner_manual"},
    ]
    text = "".join(json.dumps(record | {"_task_hash": -5}) + "\n" for record in records)
    answers, rejected, _ = read_text(tmp_path, text, "a.jsonl")
    assert answers["label"].to_list() == ["yes", "no", None, "1 + 2", "(none)"]
    assert answers["worker"].to_list()[:2] == ["pets-ann", "anonymous"]
    assert rejected["line"].to_list() == [6]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_sagemaker_response_is_named_by_its_folder(tmp_path, indent):
    folder = tmp_path / "pets/annotations/worker-response/iteration-1/12"
    folder.mkdir(parents=True)
    responses = [
        {
            "workerId": worker,
            "answerContent": {"crowd-classifier": {"label": label}},
            "submissionTime": "2024-01-01T00:00:09.500Z",
            "timeSpentInSeconds": 9.5,
        }
        for worker, label in [("w1", "cat"), ("w2", "dog")]
    ]
    answers, _, _ = read_text(folder, json.dumps({"answers": responses}, indent=indent), "a.json")
    assert answers.select("project", *CORE, "duration_s").rows() == [
        ("pets", "iteration-1/12", "w1", "cat", 9.5),
        ("pets", "iteration-1/12", "w2", "dog", 9.5),
    ]
