import itertools

import numpy as np
import pytest
from scipy import stats

from crowdsift.inference.paper.words import (
    estimate_words,
    most_likely_spammers,
)


def histogram(honest_counts, tasks, answering=7, skipping=7):
    count = np.array(honest_counts, float)
    count[0] += answering * tasks
    count[-1] += skipping * tasks
    return np.full(len(count), len(count) - 1), np.arange(len(count)), count


def expected_words(law, questions, tasks=10_000, **spammers):
    return histogram(36 * tasks * law.pmf(np.arange(questions + 1)), tasks, **spammers)


def assert_finds(words, m, answering=7, skipping=7, within=0.05):
    estimate = estimate_words(*words)
    size = 36 + answering + skipping
    assert estimate.m == pytest.approx(m, abs=within / 50)
    assert size * estimate.answering_share == pytest.approx(answering, abs=within)
    assert size * estimate.skipping_share == pytest.approx(skipping, abs=within)
    return estimate


@pytest.mark.parametrize(("questions", "m"), [(3, 0.3), (6, 0.2), (6, 0.9), (400, 0.01)])
def test_truncation_does_not_bias_the_estimates(questions, m):
    assert assert_finds(expected_words(stats.binom(questions, m), questions), m).spread == 0


@pytest.mark.parametrize(("a", "b"), [(1, 1), (2, 8), (6, 2)])
def test_workers_with_their_own_skip_rates(a, b):
    estimate = assert_finds(expected_words(stats.betabinom(6, a, b), 6), a / (a + b))
    assert estimate.spread == pytest.approx(1 / (a + b + 1), abs=0.002)


@pytest.mark.parametrize("own_rates", [False, True])
def test_both_readings_of_the_paper_on_random_draws(own_rates):
    rng = np.random.default_rng(0)
    for _ in range(20):
        rates = rng.random(36 * 4000) if own_rates else np.full(36 * 4000, 0.2)
        words = histogram(np.bincount(rng.binomial(6, rates), minlength=7), 4000)
        estimate = assert_finds(words, 0.5 if own_rates else 0.2, within=0.5)
        assert (estimate.spread > 0) == own_rates


def test_an_honest_crowd_has_no_spammers():
    nobody = {"answering": 0, "skipping": 0}
    assert_finds(expected_words(stats.binom(5, 0.3), 5, **nobody), 0.3, **nobody)


def test_tasks_of_different_lengths_and_repeated_cells_are_pooled():
    parts = [expected_words(stats.binom(q, 0.3), q, tasks=1000.5) for q in (1, 3, 8, 8)]
    assert_finds([np.concatenate(column) for column in zip(*parts, strict=True)], 0.3)


@pytest.mark.parametrize(
    "words",
    [
        ([], [], []),
        ([2, 2, 2], [0, 1, 2], [900, 500, 100]),
        ([6, 6], [0, 6], [900, 100]),
        ([6, 6, 6], [0, 1, 2], [900, 5, 3]),
        ([3, 3, 3], [0, 1, 2], [9000, 300, 9]),
        ([1, 6, 6], [0, 2, 3], [9000, 300, 300]),
    ],
)
def test_words_that_cannot_identify_spammers(words):
    assert estimate_words(*map(np.array, words)) is None


def test_integer_maximum_matches_the_reference_values():
    assert most_likely_spammers(50, 17, 7, 0.2, 6) == (8, 7)
    assert most_likely_spammers(50, 20, 15, 0.5, 2) == (13, 8)
    assert most_likely_spammers(200, 90, 12, 0.3, 3) == (37, 8)


def test_integer_maximum_matches_brute_force():
    rng = np.random.default_rng(0)
    for _ in range(200):
        full, empty, partial = rng.integers(0, 25, 3).tolist()
        m, questions = rng.uniform(0.05, 0.95), int(rng.integers(2, 6))
        u, v = m**questions, (1 - m) ** questions
        spammers = np.array(list(itertools.product(range(full + 1), range(empty + 1))))
        honest = np.column_stack([[full, empty] - spammers, np.full(len(spammers), partial)])
        likelihood = stats.multinomial.logpmf(honest, honest.sum(axis=1), [v, u, 1 - u - v])
        found = most_likely_spammers(full + empty + partial, full, empty, m, questions)
        assert list(found) == spammers[likelihood.argmax()].tolist()


def test_integer_maximum_of_pooled_counts():
    # At m = .5 and Q = 2, half of the 2e9 honest words are partial and a quarter at each end.
    found = most_likely_spammers(3 * 10**9, 12 * 10**8, 8 * 10**8, 0.5, 2)
    assert found == pytest.approx((7 * 10**8, 3 * 10**8), abs=3)
