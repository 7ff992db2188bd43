"""The paper's results, through the real command and with estimated parameters."""

import json

import polars as pl
import pytest

from crowdsift.inference import aggregate
from crowdsift.pipeline.simulation import paper_crowd
from tests.support import crowdsift


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    files = ["--out", "crowd.parquet", "--truth", "truth.csv"]
    crowdsift("simulate", "--paper", "--tasks", 4000, "--minutes", 0, *files, cwd=folder)
    return folder


@pytest.mark.parametrize(
    ("rule", "expected", "within"), [("optimal", 0.911, 0.015), ("honest", 0.868, 0.02)]
)
def test_accuracy_with_fourteen_spammers(crowd, rule, expected, within):
    crowdsift("run", "crowd.parquet", "--rule", rule, "--out", rule, cwd=crowd)
    scores = crowdsift("evaluate", rule, "--truth", "truth.csv", "--json", cwd=crowd).stdout
    assert json.loads(scores)["scored"] == 4000
    assert json.loads(scores)["accuracy"] == pytest.approx(expected, abs=within)


def test_the_estimates_at_a_low_skip_rate(tmp_path):
    arguments = ["--paper", "--tasks", 2000, "--m", 0.2, "--out", "crowd.parquet"]
    crowdsift("simulate", *arguments, cwd=tmp_path)
    crowdsift("run", "crowd.parquet", "--rule", "optimal", "--out", "out", cwd=tmp_path)
    assert_recovers(pl.read_csv(tmp_path / "out" / "estimates.csv"), m=0.2)


def test_the_estimates_when_each_worker_has_their_own_rates():
    answers = paper_crowd(2000, per_worker=True).answers
    assert_recovers(aggregate(answers, rule="optimal").estimates, m=0.5)


def assert_recovers(estimates, m):
    (estimate,) = estimates.to_dicts()
    assert (estimate["m"], estimate["mu"]) == pytest.approx((m, 0.75), abs=0.01)
    assert estimate["answering_spammers"] == pytest.approx(7, abs=0.5)
    assert estimate["skipping_spammers"] == pytest.approx(7, abs=0.5)
