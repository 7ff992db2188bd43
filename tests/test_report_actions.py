import csv
import json
import signal
import subprocess

import polars as pl
import pytest

from crowdsift.pipeline.report import write_report
from crowdsift.pipeline.report.uploads import worker_rulings
from crowdsift.schemas.errors import InputError
from tests.support import COMMAND, DATA, crowdsift, needs_data, wait_until

WORKERS = ["ANN", "BO", "CY", "SAME"]
# Three workers agree on alternating labels, and one always says yes.
ANSWERS = [
    (task, worker, "yes" if task % 2 or worker == "SAME" else "no")
    for task in range(120)
    for worker in WORKERS
]


def rows(path, delimiter=","):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


@pytest.fixture(scope="module")
def mturk(tmp_path_factory):
    """A batch whose first HIT was already reviewed. Rows lack the last two cells, as MTurk's do."""
    folder = tmp_path_factory.mktemp("mturk")
    lines = ["HITId,AssignmentId,WorkerId,AssignmentStatus,Input.text,Answer.label,Approve,Reject"]
    for task, worker, label in ANSWERS:
        status = "Submitted" if task else "Approved"
        lines.append(f'H{task},A{task}{worker},{worker},{status},"one,\ntwo",{label}')
    (folder / "batch.csv").write_text("\n".join(lines) + "\n")
    crowdsift("run", "batch.csv", "--out", "out", cwd=folder)
    return folder


def test_mturk_assignments_are_approved_or_rejected_with_the_reason(mturk):
    crowdsift("report", mturk / "out")
    (suspect,) = rows(mturk / "out/actions/workers_to_review.csv")
    assert (suspect["worker"], suspect["verdict"]) == ("SAME", "spammer")
    filled = rows(mturk / "out/actions/mturk_assignments.csv")
    for before, after in zip(rows(mturk / "batch.csv"), filled, strict=True):
        marks = {"Approve": "", "Reject": ""}
        if before["AssignmentStatus"] == "Submitted":
            spams = before["WorkerId"] == "SAME"
            marks |= {"Reject": suspect["reason"]} if spams else {"Approve": "X"}
        assert after == before | marks


@pytest.mark.parametrize("column", ["UPDATE BlockStatus", "UPDATE-BlockStatus"])
def test_the_users_own_worker_file_is_filled_in(mturk, tmp_path, column):
    (tmp_path / "users.csv").write_text(
        f"Worker ID,UPDATE-Tagger,CURRENT BlockStatus,{column},BlockReason\n"
        "ANN,007,Never Blocked,,\nSAME,,Never Blocked,,\nOTHER,,Blocked,Unblock,\n"
    )
    write_report(mturk / "out", mturk_workers=str(tmp_path / "users.csv"))
    before, after = rows(tmp_path / "users.csv"), rows(mturk / "out/actions/mturk_workers.csv")
    reason = rows(mturk / "out/actions/workers_to_review.csv")[0]["reason"]
    assert after == [before[0], before[1] | {column: "Block", "BlockReason": reason}, before[2]]


def test_toloka_takes_one_verdict_for_each_page_that_awaits_review(mturk, tmp_path):
    export = tmp_path / "pool.tsv"
    export.write_text(
        "OUTPUT:label\tASSIGNMENT:assignment_id\tASSIGNMENT:worker_id\tASSIGNMENT:status\n"
        "yes\ta1\tANN\tSUBMITTED\nno\ta1\tANN\tSUBMITTED\nyes\ta2\tSAME\tSUBMITTED\n"
        "yes\ta3\tSAME\tAPPROVED\n\ta4\tBO\tEXPIRED\nno\ta5\tUNSEEN\tSUBMITTED\n"
    )
    write_report(mturk / "out", exports=[str(export)])
    reason = rows(mturk / "out/actions/workers_to_review.csv")[0]["reason"]
    assert rows(mturk / "out/actions/toloka_assignments.tsv", "\t") == [
        {"ASSIGNMENT:assignment_id": "a1", "ACCEPT:verdict": "+", "ACCEPT:comment": ""},
        {"ASSIGNMENT:assignment_id": "a2", "ACCEPT:verdict": "-", "ACCEPT:comment": reason},
    ]


def test_each_batch_gets_its_own_file_and_keeps_the_users_marks(mturk, tmp_path):
    marked = tmp_path / "batch.csv"
    marked.write_text("HITId,AssignmentId,WorkerId,Answer.label,Approve,Reject\nH,A,SAME,yes,x,\n")
    write_report(mturk / "out", exports=[str(mturk / "batch.csv"), str(marked)])
    assert len(rows(mturk / "out/actions/1_batch_mturk_assignments.csv")) == len(ANSWERS)
    assert rows(mturk / "out/actions/2_batch_mturk_assignments.csv") == rows(marked)


def test_a_named_file_of_the_wrong_kind_is_refused(mturk):
    other = str(mturk / "out/workers.csv")
    with pytest.raises(InputError, match="neither"):
        write_report(mturk / "out", exports=[other])
    with pytest.raises(InputError, match="Worker ID"):
        write_report(mturk / "out", mturk_workers=other)


def test_honest_work_in_another_project_clears_a_worker():
    workers = pl.DataFrame(
        [
            ("a", "spammer", "1"),
            ("a", "low_skill", "2"),
            ("b", "unknown", "3"),
            ("b", "spammer", "4"),
        ],
        ["worker", "verdict", "reason"],
        orient="row",
    )
    assert dict(worker_rulings(workers).rows()) == {"a": None, "b": "4"}


def test_tasks_that_need_answers_even_after_the_input_has_gone(tmp_path):
    votes = {"sure": "xxxxxx", "=tied": "xy", "skipped": [None], "lone": "y"}
    events = [
        {"task": task, "worker": f"{task}{seat}", "label": label}
        for task, labels in votes.items()
        for seat, label in enumerate(labels)
    ]
    events.append({"task": "known", "worker": "w", "label": "x", "gold": "x"})
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    crowdsift("run", "in.jsonl", "--out", "out", "--output-format", "parquet", cwd=tmp_path)
    (tmp_path / "in.jsonl").unlink()

    def listed(confidence):
        done = crowdsift("report", "out", "--confidence", confidence, cwd=tmp_path)
        assert "--export" in done.stderr
        return [row["task"] for row in rows(tmp_path / "out/actions/tasks_needing_answers.csv")]

    assert listed(0.9) == ["skipped", "'=tied", "lone"]
    assert [row["task"] for row in rows(tmp_path / "out/actions/labels_to_use.csv")] == ["sure"]
    assert listed(0.1) == ["skipped", "'=tied"]


def test_a_job_that_is_still_running(tmp_path):
    (tmp_path / "feed.csv").write_text("task,worker,label\nt,a,x\nt,b,y\n")
    decisions = tmp_path / "out/decisions.csv"
    command = [COMMAND, "run", "feed.csv", "--follow", "--window", "1s", "--out", "out"]
    with subprocess.Popen(command, cwd=tmp_path) as job:
        try:
            wait_until(lambda: decisions.exists() and rows(decisions))
            page = write_report(tmp_path / "out").read_text(encoding="utf-8")
        finally:
            job.send_signal(signal.SIGINT)
    assert "Unfinished run" in page
    assert [row["task"] for row in rows(tmp_path / "out/actions/tasks_needing_answers.csv")] == [
        "t"
    ]


def test_a_folder_without_a_run_is_refused(tmp_path):
    assert str(tmp_path) in crowdsift("report", tmp_path, status=2).stderr


@needs_data
def test_real_exports(tmp_path):
    batch, pool = DATA / "exports/mturk_batch_results.csv", DATA / "exports/toloka_assignments.tsv"
    crowdsift("run", batch, "--out", tmp_path)
    done = crowdsift("report", tmp_path, "--export", batch, "--export", pool)
    assert "toloka_assignments: no assignment awaits review" in done.stderr
    filled = rows(tmp_path / "actions/1_mturk_batch_results_mturk_assignments.csv")
    assert filled == [row | {"Approve": "X", "Reject": ""} for row in rows(batch)]
