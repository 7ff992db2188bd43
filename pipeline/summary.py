"""The few lines with which a run ends."""

import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from crowdsift.inference.results import Results
from crowdsift.pipeline.console import printable
from crowdsift.pipeline.outputs import PRIVATE, current
from crowdsift.schemas.views import OUTPUTS


def summary_file(name: str) -> str:
    """Where the step that writes an output leaves its lines, within the run's folder."""
    return f"{PRIVATE}/summary-{name}.json"


def summarise(name: str, rows: pl.DataFrame) -> list[tuple[str, str]]:
    """One output's lines, each with its title."""
    rows = current(rows, name)
    if name == "decisions":
        counts = f"{rows['answers'].sum():,} that count, and {rows['skips'].sum():,} skips"
        return [("Answers", counts), *([("Tasks", _tally(rows["status"]))] if len(rows) else [])]
    if name == "rejected" or rows.is_empty():
        return _rejected(len(rows), rows)
    if name == "estimates":
        return [_crowd(rows)]
    lines = [("Workers", _tally(rows["verdict"]))]
    if rows["accuracy"].null_count() == len(rows):
        why = "no two workers answered the same task and there is no gold, so nobody is judged"
        lines.append(("", why))
    return lines


def collect_summary(directory: Path, out: str) -> str:
    lines = []
    for path in (directory / summary_file(name) for name in OUTPUTS):
        lines += json.loads(path.read_bytes())
        path.unlink()
    return _text(lines, out)


@dataclass
class LiveSummary:
    """Of a live run since it last started. Its files may be far too long to read again."""

    counts: Counter[str] = field(default_factory=Counter)
    estimates: pl.DataFrame | None = None  # the latest
    verdicts: dict[tuple[str | None, str], str] = field(default_factory=dict)
    first_rejected: pl.DataFrame | None = None

    def add(self, results: Results) -> None:
        self.counts.update({name: len(results[name]) for name in OUTPUTS})
        self.counts["final"] += int(results["decisions"]["final"].sum())
        if len(results["estimates"]):
            self.estimates = results["estimates"]
        rows = results["workers"].select("project", "worker", "verdict").iter_rows()
        self.verdicts.update(((project, worker), verdict) for project, worker, verdict in rows)
        if self.first_rejected is None and len(results["rejected"]):
            self.first_rejected = results["rejected"].head(1)

    def text(self, answers: int, out: str) -> str:
        windows, decisions, final = (self.counts[n] for n in ("estimates", "decisions", "final"))
        lines = [
            ("Answers", f"{answers:,} read since this start"),
            ("Tasks", f"{decisions:,} decisions in {windows:,} windows, {final:,} of them final"),
        ]
        if self.verdicts:
            lines.append(("Workers", _tally(pl.Series(list(self.verdicts.values())))))
        if self.estimates is not None:
            lines.append(_crowd(self.estimates))
        return _text([*lines, *_rejected(self.counts["rejected"], self.first_rejected)], out)


def _text(lines: list[tuple[str, str]], out: str) -> str:
    lines = [*lines, ("Results", f"in {out}")]
    return "\n".join(f"{title:9}{printable(text)}" for title, text in lines)


def _rejected(count: int, rows: pl.DataFrame | None) -> list[tuple[str, str]]:
    if rows is None or not count:
        return []
    first = rows.row(0, named=True)
    place = first["source"] + (f" line {first['line']}" if first["line"] is not None else "")
    return [("Rejected", f"{count:,}; the first at {place}: {first['reason']}")]


def _tally(values: pl.Series) -> str:
    counts = sorted(values.value_counts().rows(), key=lambda row: (-row[1], row[0]))
    return f"{len(values):,}: " + ", ".join(f"{count:,} {value}" for value, count in counts)


def _crowd(estimates: pl.DataFrame) -> tuple[str, str]:
    names = ("crowd", "m", "mu", "answering_spammers", "skipping_spammers")
    means = (pl.col(names) * pl.col("tasks")).sum() / pl.sum("tasks")
    size, m, mu, answering, skipping = estimates.select(means).row(0)
    accuracy = "" if estimates["basis"].str.ends_with("prior").all() else f", accuracy {mu:.1%}"
    text = (
        f"{size:.1f} workers a task, of whom {answering:.1f} give no information and"
        f" {skipping:.1f} only skip; skip rate {m:.1%}{accuracy}"
    )
    return "Crowd", text
