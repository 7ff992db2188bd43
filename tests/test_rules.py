"""The rules on tasks of several questions, against hand-worked values and plain loops."""

from collections import defaultdict

import polars as pl
import pytest

from crowdsift.inference import aggregate
from crowdsift.inference.evaluation import score_decisions
from crowdsift.pipeline.simulation import lasting_crowd, paper_crowd
from crowdsift.schemas.errors import InputError
from tests.support import answers, last_rows, spread_over


def words(task, *texts, questions=("q1", "q2", "q3")):
    """One word for each worker, with - for a skip."""
    return [
        {
            "task": task,
            "worker": f"{task}{number}",
            "question": question,
            "label": letter.strip("-"),
        }
        for number, text in enumerate(texts)
        for question, letter in zip(questions, text, strict=True)
    ]


def votes_by_loop(table, rule, estimate):
    """task -> question -> label -> weight, from the formulas as the paper prints them."""
    m, mu, answering = (estimate[name] for name in ("m", "mu", "answering_spammers"))
    honest = estimate["crowd"] - answering - estimate["skipping_spammers"]
    given = defaultdict(dict)
    for row in table.filter(pl.col("gold").is_null()).drop_nulls("label").to_dicts():
        given[row["task"], row["worker"]][row["question"]] = row["label"]
    votes = defaultdict(lambda: defaultdict(lambda: defaultdict(float)))
    for (task, _), word in given.items():
        n = len(word)
        lucky = answering / (2**3 * (1 - m) ** 3) if n == 3 else 0
        weight = {"optimal": 1 / (honest * mu**n + lucky), "honest": mu**-n, "majority": 1}[rule]
        for question, label in word.items():
            votes[task][question][label] += weight
    return votes


@pytest.mark.parametrize("rule", ["optimal", "honest", "majority"])
def test_each_question_goes_to_its_weighted_vote(rule):
    table = paper_crowd(150, mu=0.6).answers
    results = aggregate(table, rule=rule)
    votes = votes_by_loop(table, rule, results.estimates.row(0, named=True))
    for row in results.decisions.to_dicts():
        tallies = [votes[row["task"]][question] for question in sorted(votes[row["task"]])]
        for tally, label in zip(tallies, row["label"].split("|"), strict=True):
            assert tally[label] >= max(tally.values()) * (1 - 1e-3)
        if rule == "majority":
            assert (row["status"] == "tie") == any(t["0"] == t["1"] for t in tallies)


def test_a_codebook_gives_the_valid_word_with_the_highest_total_vote():
    table = paper_crowd(100, mu=0.6).answers
    questions = sorted(table.filter(pl.col("gold").is_null())["question"].unique())
    book = {"cat": "000", "dog": "011", "owl": "101", "eel": "110"}
    codebook = [
        {"class": name, **dict(zip(questions, word, strict=True))} for name, word in book.items()
    ]
    results = aggregate(table, rule="optimal", codebook=codebook)
    votes = votes_by_loop(table, "optimal", results.estimates.row(0, named=True))
    for task, label in results.decisions["task", "label"].rows():
        totals = {
            name: sum(votes[task][q][letter] for q, letter in zip(questions, word, strict=True))
            for name, word in book.items()
        }
        assert totals[label] >= max(totals.values()) * (1 - 1e-3)


@pytest.mark.parametrize("rule", ["adaptive", "majority"])
def test_a_codebook_corrects_a_word_that_is_no_class(rule):
    codebook = {"class": ["cat", "dog"], "q1": ["y", "n"], "q2": ["y", "n"], "q3": ["y", "n"]}
    events = words("t", "yyn", "yyn", "yyy") + words("u", "n--", "nn-")
    rows = aggregate(events, rule=rule, codebook=codebook).decisions
    assert rows["label", "status"].rows() == [("cat", "decided"), ("dog", "decided")]
    assert [part["label"] for part in rows["questions"][0]] == ["y", "y", "n"]


def test_a_codebook_may_be_in_another_case_and_order_but_must_be_about_these_questions():
    events = words("t", "yyn", "yyn")
    codebook = {"Q2": ["Y", "N"], "Class ": ["cat", "dog"], "Q1": ["Y", "N"]}
    assert aggregate(events, codebook=codebook).decisions["label"][0] == "cat"
    with pytest.raises(InputError, match=r"'fur'.*'q1'"):
        aggregate(events, codebook={"class": ["cat", "eel"], "fur": ["y", "n"]})


def test_questions_are_joined_in_natural_order_without_gold():
    events = words("t", "abcx", "ab-x", questions=("q10", "q2", "q1", "check"))
    gold = [{"task": "t", "question": "Check", "label": "x"}]
    row = aggregate(events, gold=gold).decisions.row(0, named=True)
    assert (row["label"], row["answers"], row["skips"]) == ("c|b|a", 7, 1)
    first, second, third = (part["confidence"] for part in row["questions"])
    assert row["confidence"] == pytest.approx(first * second * third, abs=1e-3)


def test_a_question_that_everybody_skipped_needs_more():
    row = aggregate(words("t", "1-0", "1-0")).decisions.row(0, named=True)
    assert (row["label"], row["status"]) == ("1||0", "needs_more")


def test_a_very_long_word_neither_overflows_nor_loses_its_weight():
    questions = [f"q{number}" for number in range(3000)]
    events = words("t", "1" * 3000, "1" * 2000 + "-" * 1000, "0" + "-" * 2999, questions=questions)
    for rule in ("optimal", "honest"):
        assert aggregate(events, rule=rule).decisions["label"][0] == "|".join("1" * 3000)


def test_gold_stands_against_the_crowd_from_a_column_or_a_table():
    events = answers("t:a:x t:b:x t:c:y u:a:x")
    from_table = aggregate(events, gold={"t": "Y", "unasked": "x"})
    events[1]["gold"] = "y"
    for results in (from_table, aggregate(events)):
        row = results.decisions.row(0, named=True)
        assert (row["label"], row["status"], row["confidence"]) == ("y", "gold", 1)
        assert results.workers["accuracy"].to_list() == [0, 0, 1]
    with pytest.raises(InputError, match="two different answers"):
        aggregate(events, gold={"task": ["t", "t"], "label": ["x", "y"]})


def test_mu_from_the_majority_leaves_out_the_workers_own_answer():
    # On t, each x meets a tie of x and y, and y meets two x. On u, both agree.
    estimate = aggregate(answers("t:a:x t:b:x t:c:y u:a:y u:b:y u:c:")).estimates.row(0, named=True)
    agreements, compared = 0.5 + 0.5 + 0 + 1 + 1, 5
    assert estimate["mu"] == pytest.approx((agreements + 0.75) / (compared + 1), abs=1e-4)
    assert (estimate["m"], estimate["crowd"]) == (pytest.approx(1 / 6, abs=1e-4), 3)
    assert estimate["basis"] == "workers, majority"


def test_spammer_counts_come_from_the_workers_where_words_cannot_give_them():
    crowd = lasting_crowd(2000, 100, 10, 4, shares={"random": 0.2, "skipping": 0.1})
    estimate = aggregate(crowd.answers).estimates.row(0, named=True)
    assert estimate["answering_spammers"] == pytest.approx(2, abs=0.15)
    assert estimate["skipping_spammers"] == pytest.approx(1, abs=0.15)
    assert estimate["suspected_workers"] == 30


def test_a_small_window_leans_on_earlier_ones():
    table = paper_crowd(201, m=0.2).answers
    last = pl.col("task") == table["task"][-1]
    table = table.with_columns(time=pl.when(last).then(1_700_000_100).otherwise(1_700_000_000))
    estimate = aggregate(table, window="10s").estimates.row(-1, named=True)
    assert (estimate["tasks"], estimate["basis"]) == (1, "words, gold")
    assert estimate["m"] == pytest.approx(0.2, abs=0.02)


def test_adaptive_makes_about_half_the_errors_of_eq_2_on_strangers():
    crowd = paper_crowd(2500)
    adaptive, optimal = (
        score_decisions(aggregate(crowd.answers, rule=rule).decisions, crowd.truth)
        for rule in ("adaptive", "optimal")
    )
    assert 1 - adaptive.accuracy < 0.55 * (1 - optimal.accuracy)
    assert max(adaptive.calibration_error, optimal.calibration_error) < 0.02


def test_gold_corrects_confidence_that_the_answers_alone_cannot():
    """On a fifth of the tasks the whole crowd is misled alike, which agreement cannot show."""
    crowd = lasting_crowd(4000, 30, 5, 2, shares={}, timed=False)
    misled = pl.col("task").rank("dense") % 5 == 0
    flipped = pl.col("label").replace({"0": "1", "1": "0"})
    truth = crowd.truth.with_columns(label=pl.when(misled).then(flipped).otherwise("label"))
    gold = truth.sample(400, seed=0)
    without, with_gold = (
        score_decisions(aggregate(crowd.answers, gold=table).decisions, truth).calibration_error
        for table in (None, gold)
    )
    assert with_gold < 0.6 * without


@pytest.mark.parametrize(
    ("overlap", "confidence"), [(None, None), (5, None), (None, 0.9), (5, 0.9)]
)
def test_a_task_is_final_at_its_overlap_or_confidence(overlap, confidence):
    table = spread_over(lasting_crowd(200, 20, 6, 3, skip_rate=0.1).answers, 5)
    rows = aggregate(table, window="1m", overlap=overlap, confidence=confidence).decisions
    was_final = set()
    for row in rows.filter(pl.col("window_end") < pl.max("window_end")).to_dicts():
        sure = (row["confidence"] or 0) >= (confidence or 2) and row["status"] != "tie"
        enough = row["answers"] >= (overlap or 99) or sure
        assert row["final"] == (enough or row["task"] in was_final)
        if (overlap or confidence) and row["answers"]:
            assert (row["status"] == "needs_more") == (not enough)
        was_final |= {row["task"]} if row["final"] else set()
    assert all(row["final"] for row in last_rows(rows.to_dicts()).values())
