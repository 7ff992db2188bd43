"""The few lines with which a run ends."""

import polars as pl

from crowdsift.inference.results import Results
from crowdsift.pipeline.console import printable
from crowdsift.pipeline.outputs import current


def summarise(results: Results, out: str) -> str:
    decisions, workers = (current(results[name], name) for name in ("decisions", "workers"))
    estimates, rejected = results["estimates"], results["rejected"]
    answers, skips = decisions["answers"].sum(), decisions["skips"].sum()
    lines = [("Answers", f"{answers:,} that count, and {skips:,} skips")]
    if len(decisions):
        lines += [("Tasks", _tally(decisions["status"])), ("Workers", _tally(workers["verdict"]))]
        if workers["accuracy"].null_count() == len(workers):
            why = "no two workers answered the same task and there is no gold, so nobody is judged"
            lines.append(("", why))
        lines.append(("Crowd", _crowd(estimates)))
    if len(rejected):
        first = rejected.row(0, named=True)
        place = first["source"] + (f" line {first['line']}" if first["line"] is not None else "")
        lines.append(("Rejected", f"{len(rejected):,}; the first at {place}: {first['reason']}"))
    lines.append(("Results", f"in {out}"))
    return "\n".join(f"{title:9}{printable(text)}" for title, text in lines)


def _tally(values: pl.Series) -> str:
    counts = sorted(values.value_counts().rows(), key=lambda row: (-row[1], row[0]))
    return f"{len(values):,}: " + ", ".join(f"{count:,} {value}" for value, count in counts)


def _crowd(estimates: pl.DataFrame) -> str:
    names = ("crowd", "m", "mu", "answering_spammers", "skipping_spammers")
    size, m, mu, answering, skipping = estimates.select(
        (pl.col(names) * pl.col("tasks")).sum() / pl.sum("tasks")
    ).row(0)
    return (
        f"{size:.1f} workers a task, of whom {answering:.1f} give no information and {skipping:.1f}"
        f" only skip; skip rate {m:.1%}, accuracy {mu:.1%}"
    )
