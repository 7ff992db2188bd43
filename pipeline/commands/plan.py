"""The chance that a crowd decides a task of yes/no questions rightly, before you buy answers.

  crowdsift plan --crowd 50 --questions 3 --m 0.5 --answering-spammers 7 --skipping-spammers 7
  crowdsift plan --mu 0.8 --crowd 10 --answering-spammers 2 --target 0.95

A run's estimates file gives m, mu and the spammer counts for your own crowd.
"""

import argparse
import json
from dataclasses import asdict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--crowd", type=float, default=5, metavar="W", help="workers on each task (default 5)")
    add("--questions", type=int, default=1, metavar="N", help="questions in a task (default 1)")
    add("--m", type=float, default=0.0, help="chance that an honest worker skips (default 0)")
    add("--mu", type=float, default=0.75, help="chance that their answer is right (default 0.75)")
    for kind, habit in [("answering", "answer at random"), ("skipping", "skip everything")]:
        help_text = f"how many of the W {habit} (default 0)"
        add(f"--{kind}-spammers", type=float, default=0, metavar="COUNT", help=help_text)
    add(
        "--target",
        type=float,
        metavar="P",
        help="find the smallest crowd, with the same shares of spammers, that is right this often",
    )
    add("--rule", choices=["optimal", "honest", "majority"], help="one rule (default: all three)")
    add("--json", action="store_true", help="print JSON")


def main(args: argparse.Namespace) -> None:
    from crowdsift.inference.paper.weights import RULES, Crowd
    from crowdsift.inference.planning import MAX_CROWD, chance_of_right_decision, crowd_needed

    crowd = Crowd(args.crowd, args.m, args.mu, args.answering_spammers, args.skipping_spammers)
    plans = {
        rule: chance_of_right_decision(crowd, args.questions, rule)
        if args.target is None
        else crowd_needed(args.target, crowd, args.questions, rule)
        for rule in ([args.rule] if args.rule else RULES)
    }
    if args.json:
        print(json.dumps({rule: plan and asdict(plan) for rule, plan in plans.items()}, indent=2))
        return
    print(f"{'rule':<10}{'workers':>8}{'one question right':>21}{'whole task right':>19}")
    for rule, plan in plans.items():
        if plan:
            print(f"{rule:<10}{plan.crowd.size:>8g}{plan.question:>21.6f}{plan.task:>19.6f}")
        else:
            print(f"{rule:<10}no crowd of up to {MAX_CROWD:,} workers reaches {args.target}")
