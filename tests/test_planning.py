import itertools
import json
from fractions import Fraction
from math import prod

import numpy as np
import pytest
from scipy import stats

from crowdsift.inference.paper.weights import RULES, Crowd
from crowdsift.inference.planning import chance_of_right_decision, crowd_needed
from tests.support import crowdsift


def weight(rule, crowd, n, questions):
    if rule == "optimal":
        lucky = crowd.answering_spammers / (2 * (1 - crowd.m)) ** questions
        return 1 / (crowd.honest * crowd.mu**n + (n == questions) * lucky)
    return crowd.mu**-n if rule == "honest" else n**0


def brute_force(rule, crowd, questions):
    """Every word of every worker, in exact fractions: 1 is right, -1 wrong and 0 a skip."""
    chance = {0: crowd.m, 1: (1 - crowd.m) * crowd.mu, -1: (1 - crowd.m) * (1 - crowd.mu)}
    honest = {}
    for word in itertools.product(chance, repeat=questions):
        vote = word[0] * weight(rule, crowd, questions - word.count(0), questions)
        honest[vote] = honest.get(vote, 0) + prod(chance[answer] for answer in word)
    full = weight(rule, crowd, questions, questions)
    spammer = {full: Fraction(1, 2), -full: Fraction(1, 2)}
    workers = [honest.items()] * crowd.honest + [spammer.items()] * crowd.answering_spammers
    right = 0
    for outcome in itertools.product(*workers):
        votes, chances = zip(*outcome, strict=True)
        right += prod(chances) * (Fraction(1, 2) if sum(votes) == 0 else sum(votes) > 0)
    return float(right)


@pytest.mark.parametrize(
    ("crowd", "questions", "question", "task"),
    [
        (Crowd(50, 0.5, 0.75, 7, 7), 3, 0.969391, 0.910954),
        (Crowd(10, 0.3, 0.8, 2, 1), 2, 0.875464, 0.766437),
        (Crowd(5, 0.2, 0.7, 1, 0), 1, 0.740128, 0.740128),
    ],
)
def test_reference_values(crowd, questions, question, task):
    plan = chance_of_right_decision(crowd, questions)
    assert (plan.question, plan.task) == pytest.approx((question, task), abs=1e-6)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("size", "spammers", "questions"), [(5, 1, 3), (6, 0, 2), (4, 2, 4)])
def test_convolution_matches_brute_force(rule, size, spammers, questions):
    # At mu = 2/3, three short words tie with two longer ones.
    exact = Crowd(size, Fraction(2, 5), Fraction(2, 3), spammers, 1)
    plan = chance_of_right_decision(Crowd(size, 0.4, 2 / 3, spammers, 1), questions, rule)
    assert plan.question == pytest.approx(brute_force(rule, exact, questions), abs=1e-12)


@pytest.mark.parametrize("rule", ["optimal", "honest"])
@pytest.mark.parametrize(
    ("crowd", "questions"),
    [(Crowd(60, 0.3, 0.6, 10, 5), 8), (Crowd(8, 0.5, 0.55, 1, 0), 32)],
)
def test_large_plans_match_random_draws(rule, crowd, questions):
    rng = np.random.default_rng(0)
    shape = (100_000, crowd.honest)
    n = 1 + rng.binomial(questions - 1, 1 - crowd.m, shape)
    sign = np.where(rng.random(shape) < crowd.mu, 1, -1) * (rng.random(shape) >= crowd.m)
    lucky = rng.binomial(crowd.answering_spammers, 0.5, shape[0]) * 2 - crowd.answering_spammers
    votes = (sign * weight(rule, crowd, n, questions)).sum(axis=1)
    votes += lucky * weight(rule, crowd, questions, questions)
    drawn = (1 + np.sign(votes).mean()) / 2
    plan = chance_of_right_decision(crowd, questions, rule)
    assert plan.question == pytest.approx(drawn, abs=0.005)


def test_a_huge_plain_vote_is_binomial():
    plan = chance_of_right_decision(Crowd(9999, 0, 0.505, 0, 0), 1)
    assert plan.task == pytest.approx(stats.binom.sf(4999, 9999, 0.505), abs=1e-9)


@pytest.mark.parametrize("crowd", [Crowd(5, 1, 0.9, 0, 0), Crowd(90, 0.2, 0.9, 0, 90)])
def test_a_crowd_that_never_answers_is_a_coin(crowd):
    assert chance_of_right_decision(crowd, 6, drawn=True).question == pytest.approx(0.5)


def test_crowd_needed_is_the_smallest_that_reaches_the_target():
    # A fifth guess, so a worker drawn from the pool is right 0.8 * 0.8 + 0.2 * 0.5 of the time.
    smallest = next(n for n in range(1, 99, 2) if stats.binom.sf(n // 2, n, 0.74) >= 0.99)
    assert crowd_needed(0.99, Crowd(10, 0, 0.8, 2, 0), 1).crowd.size == smallest
    assert crowd_needed(0.8, Crowd(10, 0, 0.8, 0, 0), 1).crowd.size == 1


def test_the_command_prints_each_rule():
    crowd = "--crowd 10 --questions 2 --m .3 --mu .8 --answering-spammers 2 --skipping-spammers 1"
    rows = [line.split() for line in crowdsift("plan", *crowd.split()).stdout.splitlines()[1:]]
    assert [row[0] for row in rows] == list(RULES)
    assert rows[0] == ["optimal", "10", "0.875464", "0.766437"]


def test_the_command_finds_a_crowd_or_says_that_there_is_none():
    found = json.loads(crowdsift("plan", "--mu", 0.8, "--target", 0.89, "--json").stdout)
    assert found["majority"]["crowd"]["size"] == 3
    assert found["majority"]["task"] == pytest.approx(0.896)
    assert "no crowd" in crowdsift("plan", "--mu", 0.5, "--target", 0.9, "--rule", "honest").stdout


@pytest.mark.parametrize(
    ("option", "value", "named"),
    [("--mu", 75, "mu"), ("--m", "nan", "m must"), ("--answering-spammers", 6, "spammers")],
)
def test_the_command_refuses_an_impossible_crowd(option, value, named):
    assert named in crowdsift("plan", option, value, status=2).stderr
