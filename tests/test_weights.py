import itertools

import numpy as np
import pytest

from crowdsift.inference.paper.weights import RULES, Crowd, log_weights


def weights(rule, crowd, questions, choices=2):
    answered = np.arange(questions + 1)
    return np.exp(log_weights(rule, crowd, answered, questions, questions * np.log(choices)))


@pytest.mark.parametrize(
    ("crowd", "expected"),
    [
        (Crowd(50, 0.5, 0.75, 7, 7), [0.037037, 0.049383, 0.045070]),
        (Crowd(10, 0.3, 0.8, 2, 1), [0.178571, 0.181805]),
        (Crowd(5, 0.2, 0.7, 1, 0), [0.291971]),
    ],
)
def test_optimal_weights_match_the_reference_values(crowd, expected):
    assert weights("optimal", crowd, len(expected)) == pytest.approx([0, *expected], abs=1e-6)


def test_more_choices_make_a_full_word_less_likely_to_be_a_lucky_guess():
    full_word = weights("optimal", Crowd(10, 0.5, 0.5, 2, 0), 2, choices=4)[-1]
    assert full_word == pytest.approx(1 / (8 * 0.25 + 2 / (16 * 0.25)))


def test_honest_and_majority_weights():
    crowd = Crowd(50, 0.5, 0.5, 7, 7)
    assert weights("honest", crowd, 3) == pytest.approx([0, 2, 4, 8])
    assert weights("majority", crowd, 3) == pytest.approx([0, 1, 1, 1])


@pytest.mark.parametrize("rule", RULES)
def test_degenerate_crowds_give_finite_weights(rule):
    answered = np.array([0, 1, 4999, 5000])
    for values in itertools.product([0, 5], [0, 1], [0, 1], [0, 9], [0, 9]):
        logs = log_weights(rule, Crowd(*values), answered, 5000, 5000 * np.log(2))
        assert logs[0] == -np.inf
        assert np.isfinite(logs[1:]).all()


def test_an_unknown_rule_is_named():
    with pytest.raises(ValueError, match="best"):
        weights("best", Crowd(5, 0.2, 0.7, 1, 0), 1)
