"""The few lines with which a run ends."""

from collections import Counter
from dataclasses import dataclass, field

import polars as pl

from crowdsift.inference.results import Results
from crowdsift.pipeline.console import printable
from crowdsift.pipeline.outputs import current
from crowdsift.schemas.views import OUTPUTS


def summarise(results: Results, out: str) -> str:
    decisions, workers = (current(results[name], name) for name in ("decisions", "workers"))
    answers, skips = decisions["answers"].sum(), decisions["skips"].sum()
    lines = [("Answers", f"{answers:,} that count, and {skips:,} skips")]
    if len(decisions):
        lines += [("Tasks", _tally(decisions["status"])), ("Workers", _tally(workers["verdict"]))]
        lines.append(_crowd(results["estimates"]))
        if workers["accuracy"].null_count() == len(workers):
            why = "no two workers answered the same task and there is no gold, so nobody is judged"
            lines.append(("", why))
    return _text([*lines, *_rejected(len(results["rejected"]), results["rejected"])], out)


@dataclass
class LiveSummary:
    """Of a live run since it last started. Its files may be far too long to read again."""

    counts: Counter[str] = field(default_factory=Counter)
    last: Results = field(default_factory=Results)
    first_rejected: pl.DataFrame | None = None

    def add(self, results: Results) -> None:
        self.counts.update({name: len(results[name]) for name in OUTPUTS})
        self.counts["final"] += int(results["decisions"]["final"].sum())
        if len(results["estimates"]):
            self.last = results
        if self.first_rejected is None and len(results["rejected"]):
            self.first_rejected = results["rejected"].head(1)

    def text(self, answers: int, out: str) -> str:
        windows, decisions, final = (self.counts[n] for n in ("estimates", "decisions", "final"))
        lines = [
            ("Answers", f"{answers:,} read since this start"),
            ("Tasks", f"{decisions:,} decisions in {windows:,} windows, {final:,} of them final"),
        ]
        if windows:
            workers = current(self.last["workers"], "workers")
            lines.append(("Workers", f"{_tally(workers['verdict'])} (at work most recently)"))
            lines.append(_crowd(self.last["estimates"]))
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
