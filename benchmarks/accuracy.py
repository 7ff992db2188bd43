"""Accuracy, calibration and fairness at default settings, with Crowd-Kit run beside us."""

import argparse
import warnings

import numpy as np
import polars as pl

from benchmarks import trials
from crowdsift.inference import aggregate
from crowdsift.inference.evaluation import score_decisions
from crowdsift.pipeline.simulation import paper_crowd


def scored(decisions: pl.DataFrame, truth: pl.DataFrame) -> tuple[float, float]:
    scores = score_decisions(decisions, truth)
    return scores.accuracy, scores.calibration_error


def peer(name: str, answers: pl.DataFrame) -> pl.DataFrame:
    from crowdkit import aggregation

    table = answers.select("task", "worker", "label").drop_nulls().to_pandas()
    chances = getattr(aggregation, name)().fit_predict_proba(table)
    return pl.DataFrame(
        {
            "task": chances.index.to_list(),
            "label": chances.idxmax(axis=1).to_list(),
            "confidence": chances.max(axis=1).to_numpy(),
            "project": None,
            "status": "decided",
        }
    )


def row(*cells: object) -> None:
    texts = (f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(texts) + " |", flush=True)


def table(title: str, *names: str) -> None:
    print(f"\n{title}\n")
    row(*names)
    row(*["---"] * len(names))


def public_sets(with_peers: bool) -> None:
    names = ["adaptive", "its ECE", "50 windows", "flooded", "majority's ECE"]
    peers = ["MajorityVote", "DawidSkene", "its ECE", "flooded"] if with_peers else []
    table("Public sets", "Set", *names, *peers)
    figures = []
    for name, (answers, truth) in trials.load("benchmark").items():
        flood = trials.flooded(answers)
        line = [
            *scored(aggregate(answers).decisions, truth),
            scored(trials.in_fifty_windows(answers), truth)[0],
            scored(aggregate(flood).decisions, truth)[0],
            scored(aggregate(answers, rule="majority").decisions, truth)[1],
        ]
        if with_peers:
            line += [
                scored(peer("MajorityVote", answers), truth)[0],
                *scored(peer("DawidSkene", answers), truth),
                scored(peer("DawidSkene", flood), truth)[0],
            ]
        figures.append(line)
        row(name, *line)
    row("Mean", *np.mean(figures, axis=0))


def early_stopping() -> None:
    names = ("Share bought", "Points lost", "Share bought, pooled", "Points lost, pooled")
    table("Early stopping, 8 seeds", "Confidence", *names, "Most lost on a set")
    sets = [
        (answers, truth)
        for answers, truth in trials.load("benchmark").values()
        if len(answers) >= 10 * answers["task"].n_unique()
    ]
    whole = np.array([scored(aggregate(answers).decisions, truth)[0] for answers, truth in sets])
    sizes = np.array([(len(answers), len(truth)) for answers, truth in sets]).T
    for confidence in (0.9, 0.91, 0.92, 0.95):
        runs = [
            [(share, scored(decisions, truth)[0]) for decisions, share in replays]
            for answers, truth in sets
            for replays in [[trials.stopping_early(answers, confidence, s) for s in range(8)]]
        ]
        bought, accuracy = np.mean(runs, axis=1).T
        lost = 100 * (whole - accuracy)
        pooled = np.average(bought, weights=sizes[0]), np.average(lost, weights=sizes[1])
        row(str(confidence), bought.mean(), lost.mean(), *pooled, lost.max())


def papers_crowd() -> None:
    table("The paper's crowd, 10,000 tasks", "Rule", "Wrong", "ECE")
    crowd = paper_crowd(10_000)
    for rule in ("adaptive", "optimal", "honest", "majority"):
        accuracy, error = scored(aggregate(crowd.answers, rule=rule).decisions, crowd.truth)
        row(rule, 1 - accuracy, error)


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
