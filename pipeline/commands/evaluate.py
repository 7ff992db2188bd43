"""Score a run's decisions, and its verdicts on workers, against known truth.

  crowdsift evaluate out/ --truth truth.csv --worker-truth kinds.csv

Labels match whatever their case. Gold tasks are left out, since the run was told their answers.
Both files need a project column if the run has several projects.
"""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crowdsift.schemas.errors import InputError

if TYPE_CHECKING:
    import polars as pl

VERDICTS = ("reliable", "low_skill", "spammer", "unknown")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directory", type=Path, metavar="DIR", help="a run's --out folder")
    add("--truth", required=True, metavar="FILE", help="columns task, [question,] label")
    add(
        "--worker-truth",
        metavar="FILE",
        help="columns worker, kind. Kinds other than honest, skilled, weak, diligent, reliable and "
        "low_skill are spammers",
    )
    add("--json", action="store_true", help="print JSON")


def main(args: argparse.Namespace) -> None:
    from crowdsift.inference.evaluation import score_decisions, score_workers
    from crowdsift.pipeline.outputs import read_current

    decisions = read_current(args.directory, "decisions")
    truth = _read_known(args.truth, ["task", "label"], ["project", "question"])
    scores = asdict(score_decisions(decisions, truth))
    if not scores["scored"]:
        raise InputError(f"the run decided none of the tasks in {args.truth}, apart from any gold")
    if args.worker_truth:
        kinds = _read_known(args.worker_truth, ["worker", "kind"], ["project"])
        scores["workers"] = asdict(score_workers(read_current(args.directory, "workers"), kinds))
    if args.json:
        print(json.dumps(scores, indent=2))
    else:
        _print_scores(scores)


def _read_known(path: str, required: list[str], optional: list[str]) -> "pl.DataFrame":
    import polars as pl

    from crowdsift.pipeline.readers import read_table
    from crowdsift.schemas.columns import find_column, list_names

    table = read_table(path)
    found = {name: find_column(table.columns, name) for name in required + optional}
    for name in required:
        if not found[name]:
            raise InputError(f"{path} has no {name!r} column. Found: {list_names(table.columns)}")
    return table.select(
        pl.col(columns[0]).cast(pl.String).replace("", None).alias(name)
        for name, columns in found.items()
        if columns
    )


def _print_scores(scores: dict[str, Any]) -> None:
    left_out = f"left out: {scores['gold']:,} gold, {scores['missing']:,} not in the run"
    print(f"{'scored':<19}{scores['scored']:,} ({left_out})")
    for name in ("accuracy", "mean_confidence", "calibration_error"):
        print(f"{name.replace('_', ' '):<19}{_number(scores[name])}")
    if "workers" in scores:
        print(f"\n{'kind':<12}" + "".join(f"{verdict:>11}" for verdict in VERDICTS))
        for kind, counts in scores["workers"]["verdicts"].items():
            print(f"{kind:<12}" + "".join(f"{counts.get(verdict, 0):>11,}" for verdict in VERDICTS))
        print("\nAUC for finding spammers")
        for column, area in scores["workers"]["auc"].items():
            print(f"{column:<19}{_number(area)}")


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"
