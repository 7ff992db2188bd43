"""The class model's parts, against brute force and known answers."""

from itertools import combinations, permutations

import numpy as np
import polars as pl
import pytest

from benchmarks import crowds, trials
from crowdsift.inference import aggregate, tuning
from crowdsift.inference.models.calibration import uneven_difficulty
from crowdsift.inference.models.classes import ClassModel
from crowdsift.inference.models.frequencies import Frequencies
from crowdsift.inference.models.interface import Answers, History
from crowdsift.inference.models.vote import Vote
from crowdsift.pipeline.simulation import lasting_crowd
from tests.support import ROOT, last_rows

SEEDS = range(3)


def coded(labels):
    """From a matrix of [item, worker]."""
    items, workers = labels.shape
    item, worker = np.divmod(np.arange(labels.size, dtype=np.int32), np.int32(workers))
    zeros = np.zeros(items, np.int32)
    return Answers(
        item=item,
        worker=worker,
        label=labels.ravel().astype(np.int32),
        beside_skip=np.zeros(labels.size, bool),
        counted=np.ones(labels.size, np.float32),
        task=np.arange(items, dtype=np.int32),
        question=zeros,
        gold=zeros - 1,
        worker_slots=np.arange(workers),
    )


def plain_vote(labels):
    answers, ones = coded(labels), np.ones(labels.size, np.float32)
    frequencies = Frequencies.of(answers)
    return Vote(answers, frequencies.candidates(answers), frequencies, ones)


def case(name):
    table = pl.read_csv(ROOT / "tests" / "fixtures" / "cases" / f"{name}.csv", infer_schema=False)
    if "worker" in table.columns:
        return table
    return table.unpivot(index="task", variable_name="worker", value_name="label").drop_nulls()


@pytest.mark.parametrize("classes", [2, 5, 30])
def test_the_weighted_vote_is_bayes_rule_and_support_leaves_the_own_answer_out(classes):
    rng = np.random.default_rng(classes)
    labels, skill = rng.integers(classes, size=(60, 5)), rng.uniform(0.05, 0.95, 5)
    vote = plain_vote(labels)
    tally, share = vote.e_step(np.tile(skill, 60).astype(np.float32)), vote.frequencies.share

    def posterior(row, workers):
        prior = np.append(share, 1 - share.sum()).astype(float)
        for worker in workers:
            knows = skill[worker] * (np.arange(len(prior)) == row[worker])
            prior *= knows + (1 - skill[worker]) * share[row[worker]]
        return prior / prior.sum()

    whole = [posterior(row, range(5))[label] for row in labels for label in row]
    others = [posterior(row, set(range(5)) - {w})[row[w]] for row in labels for w in range(5)]
    np.testing.assert_allclose(vote.candidates.of_answers(tally.posterior), whole, rtol=1e-3)
    np.testing.assert_allclose(tally.support, others, rtol=2e-3)


def test_unevenness_is_the_covariance_of_agreement_between_disjoint_pairs():
    rng = np.random.default_rng(0)
    labels = (rng.random((200, 5)) < rng.beta(0.4, 0.4, (200, 1))).astype(int)
    vote, same = plain_vote(labels), labels[:, :, None] == labels[:, None, :]
    agree = np.mean([same[:, a, b] for a, b in combinations(range(5), 2)])
    both = np.mean([same[:, a, b] & same[:, c, d] for a, b, c, d in permutations(range(5), 4)])
    scale = (agree - 0.5) ** 2 * (1 - agree)
    found = uneven_difficulty(vote)[0]
    assert found == pytest.approx((both - agree**2) / scale, rel=0.01)


def test_a_tasks_score_does_not_depend_on_the_tasks_beside_it():
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=(300, 1))
    answers = coded(np.where(rng.random((300, 6)) < 0.7, truth, rng.integers(25, size=(300, 6))))
    history = History(np.zeros(6), np.zeros((6, len(tuning.SKILL_LEVELS))))
    model, some = ClassModel(), np.arange(0, 300, 7)
    parameters = model.fit(answers, history, None)
    whole, part = (model.score(x, parameters) for x in (answers, answers.of_items(some)))
    np.testing.assert_allclose(whole.probability.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(whole.probability.max(1)[some], part.probability.max(1), atol=1e-5)
    rows = np.isin(answers.item, some)
    for name, values in vars(part.assessment).items():
        np.testing.assert_allclose(getattr(whole.assessment, name)[rows], values, atol=1e-5)


def test_voters_with_one_label_get_the_votes_result():
    table = case("one_label_workers")
    adaptive, vote = (aggregate(table, rule=rule).decisions for rule in ("adaptive", "majority"))
    clear = vote["status"] == "decided"
    assert clear.sum() == 25
    assert adaptive.filter(clear)["label"].equals(vote.filter(clear)["label"])
    assert adaptive["confidence"].min() >= 0.49  # a class that nobody gave takes a little


def test_two_copying_bots_count_as_one_worker():
    results = aggregate(case("two_copying_bots"))
    truth = list("0001101110110000110010010010")
    assert (results.decisions["label"] == pl.Series(truth)).mean() >= 0.9
    rows = last_rows(results.workers.to_dicts(), "worker")
    assert {name: row["group"] for name, row in rows.items() if row["group"]} == {
        "copy1": "copy1",
        "copy2": "copy1",
    }
    assert "reliable" not in (rows["copy1"]["verdict"], rows["copy2"]["verdict"])


@pytest.mark.parametrize("seed", SEEDS)
def test_a_copy_of_an_honest_worker_adds_no_weight(seed):
    crowd = crowds.copying_bots(seed, bots=0, people=5, accuracy=0.7)
    first = crowd.answers.filter(worker="w0")
    twins = [first.with_columns(worker=pl.lit(f"x{number}")) for number in range(2)]
    alone, copied = aggregate(crowd.answers), aggregate(pl.concat([crowd.answers, *twins]))
    assert copied.workers["group"].to_list() == ["w0", *[None] * 4, "w0", "w0"]
    assert (alone.decisions["label"] == copied.decisions["label"]).mean() > 0.9
    alone, copied = (trials.score(run.decisions, crowd.truth) for run in (alone, copied))
    assert copied.accuracy > alone.accuracy - 0.02


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("accuracy", [(0.6, 0.9), (0.97, 1.0)])
def test_independent_workers_form_no_group_however_good_they_are(seed, accuracy):
    crowd = lasting_crowd(1500, 20, 6, 3, skilled_accuracy=accuracy, seed=seed)
    assert aggregate(crowd.answers).workers["group"].null_count() == 20


@pytest.mark.parametrize("seed", SEEDS)
def test_experts_who_dissent_together_are_a_group_and_are_not_judged_by_the_crowd(seed):
    crowd = crowds.experts_and_tricks(seed)
    rows = aggregate(crowd.answers).workers.join(crowd.workers, on="worker")
    experts = rows.filter(kind="expert")
    assert experts["group"].n_unique() == 1 and rows["group"].count() == 15
    assert set(experts["verdict"]) <= {"unknown", "reliable"}
    assert experts.filter(verdict="unknown")["reason"].str.contains("Gold would show").all()


def test_a_worker_who_never_saw_a_positive_is_not_faulted():
    assert set(aggregate(case("never_saw_a_positive")).workers["verdict"]) <= {
        "reliable",
        "unknown",
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_good_workers_on_a_rare_class_are_not_faulted(seed):
    verdicts = aggregate(crowds.rare_positives(seed).answers).workers["verdict"]
    assert set(verdicts) == {"reliable", "unknown"}


@pytest.mark.parametrize("seed", SEEDS)
def test_the_reason_names_missed_positives_where_accuracy_hides_them(seed):
    crowd = crowds.rare_positives(seed, tasks=3000, workers=20, overlap=5, share=0.03)
    rarely = np.random.default_rng(seed + 100).random(3000) < 0.01
    careless = crowd.truth.with_columns(worker=pl.lit("x"), label=np.where(rarely, "c1", "c0"))
    row = aggregate(pl.concat([crowd.answers, careless], how="diagonal")).workers.row(
        -1, named=True
    )
    positives = (crowd.truth["label"] == "c1").sum()
    assert (row["verdict"], row["accuracy"] > 0.9) == ("low_skill", True)
    assert "positives" in row["reason"] and "%" not in row["reason"]
    quoted = int(row["reason"].partition(" of ")[2].split()[0])
    assert quoted == pytest.approx(positives, abs=4)


def test_confidence_follows_a_classs_rarity():
    implied = made = 0
    for seed in SEEDS:
        crowd = crowds.MISLEADING["2% positives"](seed)
        score = trials.score(aggregate(crowd.answers).decisions, crowd.truth)
        implied, made = implied + 1 - score.confidence, made + 1 - score.accuracy
    assert made / 2 < implied < 3 * made


@pytest.mark.parametrize("seed", SEEDS)
def test_gold_that_was_picked_for_being_hard_does_not_make_the_rest_worse(seed):
    crowd = lasting_crowd(1000, 40, 7, 4, seed=seed)
    (before, mu), (after, new_mu) = trials.settling_the_least_certain(crowd.answers, crowd.truth)
    assert after.accuracy >= before.accuracy - 0.005
    assert after.log_loss <= before.log_loss + 0.01
    assert new_mu == pytest.approx(mu, abs=0.01)


@pytest.mark.parametrize("seed", SEEDS)
def test_gold_of_one_class_does_not_make_the_rest_worse(seed):
    crowd = lasting_crowd(1000, 20, 3, 2, shares={}, skew=9, seed=seed)
    gold = crowd.truth.filter(label="1").head(60)
    rest = crowd.truth.join(gold, on="task", how="anti")
    runs = (aggregate(crowd.answers, gold=table) for table in (None, gold))
    before, after = (trials.score(run.decisions, rest).accuracy for run in runs)
    assert after >= before - 0.005
