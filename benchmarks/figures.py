"""Redraw Li and Varshney's figures 1 and 2: python benchmarks/figures.py

Each point is a simulated crowd decided by `aggregate`, which estimates the parameters itself.
"""

import argparse
from pathlib import Path

import matplotlib
import polars as pl
from matplotlib.figure import Figure

from crowdsift.inference import aggregate
from crowdsift.inference.evaluation import score_decisions
from crowdsift.inference.paper.weights import Crowd
from crowdsift.inference.planning import chance_of_right_decision
from crowdsift.pipeline.simulation import paper_crowd

CROWD, QUESTIONS, SKIP_RATE = 50, 3, 0.5
FORCED = "forced guess"
STYLES = {
    "adaptive": ("#00866b", "D"),
    "optimal": ("#1769aa", "o"),
    "honest": ("#b87500", "s"),
    "majority": ("#76818f", "^"),
    FORCED: ("#c22f45", "v"),
}
# File -> the column that varies, its label, and the (mu, M_A = M_0) of each point.
FIGURES = {
    "accuracy_by_skill.svg": (
        "mu",
        "μ, with 7 + 7 spammers among 50",
        [(mu, 7) for mu in (0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.9, 1.0)],
    ),
    "accuracy_by_spammers.svg": (
        "spammers",
        "spammers of each kind among 50, with μ = 0.75",
        [(0.75, spammers) for spammers in (0, 3, 7, 10, 15, 20, 23)],
    ),
}


def measure(mu: float, spammers: int, tasks: int) -> dict[str, float | None]:
    """The share of tasks that each rule gets right, and eq. 2's computed chance."""
    crowd = Crowd(CROWD, SKIP_RATE, mu, spammers, spammers)
    setting = {"mu": mu, "answering_spammers": spammers, "skipping_spammers": spammers}
    free, forced = (
        paper_crowd(tasks, CROWD, QUESTIONS, m=SKIP_RATE, forced=forced, **setting)
        for forced in (False, True)
    )
    point: dict[str, float | None] = {"mu": mu, "spammers": spammers}
    for name in STYLES:
        simulation, rule = (forced, "majority") if name == FORCED else (free, name)
        decisions = aggregate(simulation.answers, rule=rule).decisions
        point[name] = score_decisions(decisions, simulation.truth).accuracy
    return point | {"computed": chance_of_right_decision(crowd, QUESTIONS).task}


def draw(points: pl.DataFrame, x: str, label: str, path: Path) -> None:
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for name, (colour, marker) in STYLES.items():
        axes.plot(points[x], points[name], color=colour, marker=marker, markersize=4, label=name)
    axes.plot(points[x], points["computed"], "k:", linewidth=1, label="optimal, computed")
    axes.set(xlabel=label, ylabel="share of tasks decided rightly", ylim=(0, 1.02))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=4000, help="for each point (default 4000)")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs" / "figures")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "crowdsift"})
    for name, (x, label, settings) in FIGURES.items():
        points = pl.DataFrame([measure(mu, spammers, args.tasks) for mu, spammers in settings])
        draw(points, x, label, args.out / name)
        print(points.write_csv(separator="\t", float_precision=3))


if __name__ == "__main__":
    main()
