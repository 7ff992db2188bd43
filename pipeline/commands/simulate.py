"""Make a crowd with known truth, as a file or as a paced feed.

  crowdsift simulate --out crowd.csv --truth truth.csv --worker-truth kinds.csv
  crowdsift simulate --out feed.jsonl --rate 500
  crowdsift simulate --paper --tasks 2000 --mu 0.8 --out paper.parquet

By default the workers stay from task to task. Most are skilled, some try but are weak, and some
spam. With --paper the crowd is Li and Varshney's, in which each worker is seen once.
"""

import argparse
from typing import Any

from crowdsift.schemas.errors import InputError

# Option -> its default, which gives its type, and its help.
LASTING: dict[str, tuple[Any, str]] = {
    "workers": (80, "workers in all"),
    "overlap": (7, "workers on each task"),
    "classes": (4, "choices for each question"),
    "skew": (1.0, "how many times as common each class is as the next"),
    "gold_share": (0.05, "share of tasks that are gold"),
    "skip_rate": (0.05, "chance that a diligent worker skips"),
}
SHARES: dict[str, tuple[Any, str]] = {
    "weak": (0.15, "share of workers who try but are right only 25 to 40 times in 100"),
    "random": (0.1, "share who answer at random"),
    "constant": (0.025, "share who always give one class"),
    "frequency": (0.025, "share who answer by the classes' frequencies"),
    "skipping": (0.025, "share who skip everything"),
    "turned": (0.0, "share who are skilled until half way, then random"),
}
PAPER: dict[str, tuple[Any, str]] = {
    "crowd": (50, "W: workers on each task"),
    "gold": (3, "G: gold questions in each task"),
    "m": (0.5, "chance that an honest worker skips"),
    "mu": (0.75, "chance that an honest answer is right"),
    "answering_spammers": (7, "M_A: workers on each task who answer at random"),
    "skipping_spammers": (7, "M_0: workers on each task who skip everything"),
    "per_worker": (False, "draw each worker's own m and mu from uniform distributions"),
    "forced": (False, "no skips: whoever would skip guesses"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--out",
        required=True,
        metavar="FILE",
        help="a .csv, .tsv, .jsonl, .avro or .parquet file, or - for JSON Lines on standard output",
    )
    add("--truth", metavar="FILE", help="also write each task's true label")
    add("--worker-truth", metavar="FILE", help="also write each worker's kind")
    add("--tasks", type=int, default=3000, metavar="N", help="tasks (default 3000)")
    add("--questions", type=int, metavar="N", help="in each task (default 1, or 3 with --paper)")
    add("--seed", type=int, default=0, metavar="N", help="for the random draws (default 0)")
    pace = parser.add_mutually_exclusive_group().add_argument
    pace("--rate", type=float, metavar="N", help="write N answers a second, at the present time")
    pace(
        "--minutes",
        type=float,
        default=60,
        metavar="N",
        help="spread the answers' times over N minutes, or with 0 leave them out (default 60)",
    )
    _add_options(parser.add_argument_group("lasting workers"), LASTING | SHARES)
    paper = parser.add_argument_group("the paper's crowd")
    paper.add_argument("--paper", action="store_true", help="simulate this crowd")
    _add_options(paper, PAPER)


def main(args: argparse.Namespace) -> None:

    from crowdsift.pipeline.simulation import lasting_crowd, output, paper_crowd

    for name in LASTING | SHARES if args.paper else PAPER:
        if name in args:
            raise InputError(
                f"{_flag(name)} {'does not go with' if args.paper else 'needs'} --paper"
            )
    if args.seed < 0 or not 0 <= args.minutes < 10**8:
        raise InputError("--seed and --minutes must be 0 or more, and --minutes under 200 years")
    output.check_destination(args.out, args.rate)

    common = {"tasks": args.tasks, "seed": args.seed}
    if args.questions is not None:
        common["questions"] = args.questions
    if args.paper:
        crowd = paper_crowd(**common, **_values(args, PAPER))
    else:
        crowd = lasting_crowd(**common, **_values(args, LASTING), shares=_values(args, SHARES))
    for table, path in [(crowd.truth, args.truth), (crowd.workers, args.worker_truth)]:
        if path:
            output.save(table, path)
    if args.rate:
        output.feed(crowd.answers, args.out, args.rate)
    else:
        output.save_answers(crowd.answers, args.out, args.minutes)


def _add_options(group: Any, options: dict[str, tuple[Any, str]]) -> None:
    for name, (default, text) in options.items():
        details: dict[str, Any] = {"action": "store_true", "help": text}
        if not isinstance(default, bool):
            details = {"type": type(default), "metavar": "N", "help": f"{text} (default {default})"}
        group.add_argument(_flag(name), default=argparse.SUPPRESS, **details)


def _values(args: argparse.Namespace, options: dict[str, tuple[Any, str]]) -> dict[str, Any]:
    return {name: getattr(args, name, default) for name, (default, _) in options.items()}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
