"""What a requester should do next, in sentences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from crowdsift.pipeline.report.actions import LABELS_FILE, TASKS_FILE, WORKERS_FILE
from crowdsift.pipeline.report.results import Results


@dataclass(frozen=True)
class Step:
    """`tone` is the verdict whose colour the step takes. `files` are within the run's folder."""

    tone: str
    headline: str
    detail: str
    files: Sequence[str] = ()


def next_steps(results: Results, platform_files: Sequence[str]) -> list[Step]:
    if results.decisions.is_empty():
        nothing = Step("unknown", "No decisions yet", "The run has not decided any task.")
        return [nothing, *_rejected_steps(results)]
    return [
        *_task_steps(results),
        *_worker_steps(results, platform_files),
        *_rejected_steps(results),
    ]


def totals(results: Results) -> dict[str, str]:
    decisions = results.decisions
    counts = {
        "tasks": decisions.height,
        "gold tasks": decisions.filter(status="gold").height,
        "answers": decisions["answers"].sum(),
        "skips": decisions["skips"].sum(),
        "workers": results.workers.height,
        "reliable workers": results.workers.filter(verdict="reliable").height,
    }
    return {label: f"{count:,}" for label, count in counts.items()}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _task_steps(results: Results) -> Iterator[Step]:
    ready, unsure = results.trusted, results.unsure
    if ready.height:
        detail = f"Each is at least {results.threshold:.0%} certain. {_mistakes(ready)}"
        yield Step("reliable", f"Use {counted(ready.height, 'label')}", detail, [LABELS_FILE])
    if unsure.height:
        tied, skipped = (unsure.filter(status=status).height for status in ("tie", "no_answers"))
        below = unsure.filter(pl.col("confidence") < results.threshold, pl.col("status") != "tie")
        causes = {
            f"under {results.threshold:.0%} certain": below.height,
            "tied": tied,
            "skipped by everybody": skipped,
            "still waiting for answers": unsure.height - below.height - tied - skipped,
        }
        listed = ", ".join(
            f"{'each is' if count == unsure.height else f'{count:,}'} {cause}"
            for cause, count in causes.items()
            if count
        ).capitalize()
        headline = f"Get more answers for {counted(unsure.height, 'task')}"
        yield Step("low_skill", headline, f"{listed}. {_mistakes(unsure)}", [TASKS_FILE])


def _mistakes(tasks: pl.DataFrame) -> str:
    doubts = 1 - tasks["confidence"].drop_nulls().to_numpy()
    if not len(doubts):
        return ""
    if doubts.sum() < 1:
        return "Expect at most about 1 of these labels to be wrong."
    return f"Expect about {doubts.sum():,.0f} of these labels ({doubts.mean():.1%}) to be wrong."


def _worker_steps(results: Results, platform_files: Sequence[str]) -> Iterator[Step]:
    workers = results.workers.with_columns(given=pl.col("answers") + pl.col("skips"))
    spammers, weak, unknown = (
        workers.filter(verdict=verdict) for verdict in ("spammer", "low_skill", "unknown")
    )
    if spammers.height:
        share = int(spammers["given"].sum()) / max(int(workers["given"].sum()), 1)
        yield Step(
            "spammer",
            f"Review {counted(spammers.height, 'likely spammer')}",
            f"They gave {share:.1%} of all answers and skips. Read each reason before you "
            "reject work or block anybody.",
            [WORKERS_FILE, *platform_files],
        )
    elif platform_files:
        detail = "No worker in this project looks like a spammer. Check each file, then upload it."
        yield Step("reliable", "Approve the submitted work", detail, platform_files)
    if weak.height:
        yield Step(
            "unknown",
            f"Pay and coach {counted(weak.height, 'low-skill worker')}",
            "They are often wrong, but the evidence does not show spam. Clearer instructions "
            "or other tasks may suit them better.",
            [WORKERS_FILE],
        )
    if unknown.height > workers.height / 2:
        yield Step(
            "unknown",
            f"Gather evidence on {counted(unknown.height, 'worker')}",
            "They have no verdict yet. A verdict needs more answers from the same worker, on "
            "gold tasks or on tasks that others answered too.",
        )


def _rejected_steps(results: Results) -> Iterator[Step]:
    if results.rejected.height:
        reason = results.rejected["reason"].mode().sort()[0]
        yield Step(
            "unknown",
            f"Check {counted(results.rejected.height, 'unused record')}",
            f"The run's rejected file gives each one's place. The most common reason: {reason}",
        )
