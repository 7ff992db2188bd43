"""Accuracy, calibration and fairness at default settings, with Crowd-Kit run beside us."""

import argparse
import warnings

import numpy as np
import polars as pl

from benchmarks import crowds, leave_out, trials
from crowdsift.inference import aggregate, tuning
from crowdsift.pipeline.simulation import paper_crowd

GROUPS = ("benchmark", "studies/people", "studies/judges")


def accuracy(answers: pl.DataFrame, truth: pl.DataFrame) -> float:
    return trials.score(aggregate(answers).decisions, truth).accuracy


def dawid_skene(answers: pl.DataFrame, truth: pl.DataFrame) -> trials.Score:
    """Crowd-Kit's, with each task and question as one item."""
    from crowdkit.aggregation import DawidSkene

    if "question" in truth.columns:
        item = pl.format("{}/{}", "task", "question").alias("task")
        answers, truth = answers.with_columns(item), truth.select(item, "label")
    table = answers.select("task", "worker", "label").drop_nulls().to_pandas()
    chances = DawidSkene().fit_predict_proba(table)
    decisions = {
        "task": chances.index.to_list(),
        "label": chances.idxmax(axis=1).to_list(),
        "confidence": chances.max(axis=1).to_numpy(),
        "status": "decided",
    }
    return trials.score(pl.DataFrame(decisions), truth)


def row(*cells: object) -> None:
    texts = (f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(texts) + " |", flush=True)


def table(title: str, *names: str) -> None:
    print(f"\n{title}\n")
    row(*names)
    row(*["---"] * len(names))


def public_sets(with_peers: bool) -> None:
    for group in GROUPS:
        peers = ["Dawid-Skene", "Its log loss"] if with_peers else []
        table(group, "Set", "Accuracy", "Log loss", "ECE", "Mean confidence", "Vote", *peers)
        figures = []
        for name, (answers, truth) in trials.load(group).items():
            line = [*trials.score(aggregate(answers).decisions, truth)]
            line.append(trials.vote_accuracy(answers, truth))
            figures.append([*line, *(dawid_skene(answers, truth)[:2] if with_peers else ())])
            row(name, *figures[-1])
        row("Mean", *np.mean(figures, axis=0))


def studies_left_out() -> None:
    groups = {group: trials.load(group) for group in GROUPS}
    member = np.repeat(GROUPS, [len(sets) for sets in groups.values()])
    result, tried = leave_out.left_out({n: x for sets in groups.values() for n, x in sets.items()})

    def means(scores: np.ndarray) -> list[float]:
        return [x for group in GROUPS for x in scores[member == group].mean(axis=0)]

    names = [name for group in GROUPS for name in (group, "Its log loss")]
    table("Whole studies left out, and each value that was tried", "Constants", *names)
    row("Chosen on the other studies", *means(result))
    for name, values in (leave_out.FOR_ACCURACY | leave_out.FOR_LOG_LOSS).items():
        for value, scores in zip(values, tried[name], strict=True):
            if value != getattr(tuning, name):
                row(f"{name} = {value}", *means(scores))


def windows_and_floods(with_peers: bool) -> None:
    peers = ["Dawid-Skene, flooded"] if with_peers else []
    table("Windows and floods", "Set", "Points lost in 50 windows, 5 shuffles", "Flooded", *peers)
    figures = []
    for name, (answers, truth) in trials.load("benchmark").items():
        shuffles = [trials.in_fifty_windows(answers, seed) for seed in range(5)]
        windowed = np.mean([trials.score(rows, truth).accuracy for rows in shuffles])
        flood = trials.flooded(answers)
        line = [100 * (accuracy(answers, truth) - windowed), accuracy(flood, truth)]
        figures.append([*line, *(dawid_skene(flood, truth)[:1] if with_peers else ())])
        row(name, *figures[-1])
    row("Mean", *np.mean(figures, axis=0))


def misleading_crowds() -> None:
    names = ("Accuracy", "Vote", "Mean confidence", "Honest spammer", "Honest low_skill")
    table("Misleading crowds, 5 seeds", "Crowd", *names)
    for name, make in crowds.MISLEADING.items():
        figures = []
        for crowd in map(make, range(5)):
            results = aggregate(crowd.answers)
            score = trials.score(results.decisions, crowd.truth)
            honest = results.workers.join(
                crowd.workers.filter(pl.col("kind") != "bot"), on="worker"
            )
            shares = [(honest["verdict"] == verdict).mean() for verdict in ("spammer", "low_skill")]
            vote = trials.vote_accuracy(crowd.answers, crowd.truth)
            figures.append([score.accuracy, vote, score.confidence, *shares])
        row(name, *np.mean(figures, axis=0))

    sets = trials.load("benchmark")
    table("Changes that should do no harm", "Change", "Before", "After")
    halves = [[trials.as_two_questions(x, swap) for x in sets["bird"]] for swap in (False, True)]
    row("bird as two questions, one's labels swapped: accuracy", *(accuracy(*x) for x in halves))
    answers, truth = sets["ZC_us"]
    typos = (accuracy(trials.with_typos(answers, count), truth) for count in (0, 14))
    row("ZC_us with 14 typos: accuracy", *typos)
    runs = trials.settling_the_least_certain(*sets["dog"])
    for name in ("accuracy", "confidence"):
        row(f"dog's least certain fifth as gold: {name}", *(getattr(x, name) for x, _ in runs))
    row("The same: mu", *(mu for _, mu in runs))


def early_stopping() -> None:
    names = ("Share bought", "Points lost", "Share bought, pooled", "Points lost, pooled")
    table("Early stopping, 3 seeds", "Confidence", *names, "Most lost on a set")
    sets = [
        (answers, truth)
        for answers, truth in trials.load("benchmark").values()
        if len(answers) >= 10 * answers["task"].n_unique()
    ]
    whole = np.array([accuracy(answers, truth) for answers, truth in sets])
    sizes = np.array([(len(answers), len(truth)) for answers, truth in sets]).T
    for confidence in (0.85, 0.9, 0.95):
        runs = [
            [(share, trials.score(decisions, truth).accuracy) for decisions, share in replays]
            for answers, truth in sets
            for replays in [[trials.stopping_early(answers, confidence, s) for s in range(3)]]
        ]
        bought, stopped = np.mean(runs, axis=1).T
        lost = 100 * (whole - stopped)
        pooled = np.average(bought, weights=sizes[0]), np.average(lost, weights=sizes[1])
        row(str(confidence), bought.mean(), lost.mean(), *pooled, lost.max())


def papers_crowd() -> None:
    table("The paper's crowd, 10,000 tasks", "Rule", "Wrong", "ECE")
    crowd = paper_crowd(10_000)
    for rule in ("adaptive", "optimal", "honest", "majority"):
        score = trials.score(aggregate(crowd.answers, rule=rule).decisions, crowd.truth)
        row(rule, 1 - score.accuracy, score.calibration_error)


def verdicts() -> None:
    table("Fairness test, 5 seeds", "Kind", "Called spammer, mean", "Least", "Most")
    runs = [trials.fairness_test(seed) for seed in range(5)]
    for kind in sorted(runs[0]):
        shares = [run[kind] for run in runs]
        row(kind, np.mean(shares), min(shares), max(shares))

    table("A worker turns, 3 seeds", "Classes", "Times", "Median answers", "Most", "Others flagged")
    for classes, timed in [(4, True), (2, True), (4, False)]:
        turns = [trials.turning_test(seed, classes, timed) for seed in range(3)]
        delays = [delay for found, _ in turns for delay in found]
        others = np.mean([share for _, share in turns])
        row(classes, timed, f"{np.median(delays):.0f}", f"{max(delays):.0f}", others)

    names = ("spammer", "low_skill", "reliable")
    table("Three in ten workers turn: their last verdicts", "Seed", *names)
    for seed in range(5):
        row(seed, *trials.many_turn(seed).values())

    table("Workers at least as often right as the median", "Sets", "Called spammer", "Of")
    for group in ("benchmark", "timed"):
        counts = [trials.good_workers_called_spammers(*one) for one in trials.load(group).values()]
        row(group, *np.sum(counts, axis=0))


def timing() -> None:
    table("Shuffle test, AUC over 20 seeds", "Set", "timing_pearson", "timing_score")
    figures = []
    for name, (answers, _) in trials.load("timed").items():
        figures.append(np.mean([trials.shuffle_test(answers, seed) for seed in range(20)], axis=0))
        row(name, *figures[-1])
    row("Mean", *np.mean(figures, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = {
        "sets": lambda: public_sets(not args.no_peers),
        "left-out": studies_left_out,
        "windows": lambda: windows_and_floods(not args.no_peers),
        "crowds": misleading_crowds,
        "stopping": early_stopping,
        "paper": papers_crowd,
        "verdicts": verdicts,
        "timing": timing,
    }
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--no-peers", action="store_true")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="crowdkit")
    for name in args.only or parts:
        parts[name]()


if __name__ == "__main__":
    main()
