"""Small inputs that trip other tools, under every rule."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from crowdsift.inference import aggregate
from crowdsift.inference.settings import RULES
from crowdsift.inference.tasks import vocabulary
from crowdsift.pipeline.simulation import lasting_crowd
from crowdsift.schemas.errors import InputError
from tests.support import answers, last_rows, spread_over

every_rule = pytest.mark.parametrize("rule", RULES)


def decisions(events, **settings):
    return last_rows(aggregate(events, **settings).decisions.to_dicts())


def workers(events, **settings):
    return last_rows(aggregate(events, **settings).workers.to_dicts(), "worker")


def accuracy(results, truth):
    known = dict(truth.rows())
    rows = last_rows(results.decisions.to_dicts())
    return np.mean([rows[task]["label"] == label for task, label in known.items()])


def honest_crowd(tasks=400, workers=12, overlap=5, classes=2, **options):
    return lasting_crowd(tasks, workers, overlap, classes, shares={}, **options)


def with_worker(crowd, name, labels):
    extra = crowd.truth.select("task", worker=pl.lit(name), label=labels)
    return pl.concat([crowd.answers, extra], how="diagonal")


@every_rule
def test_words_that_look_like_nothing_are_labels(rule):
    rows = decisions(answers("1:a:NA 2:a:None 3:a:0 4:a:false 5:a:"), rule=rule)
    assert [row["label"] for row in rows.values()] == ["NA", "None", "0", "false", None]
    assert (rows["5"]["status"], rows["5"]["skips"], rows["5"]["confidence"]) == (
        "no_answers",
        1,
        None,
    )


def test_labels_that_differ_in_case_spaces_or_a_zero_fraction_are_one_class():
    events = answers("t:a:cat t:b:Cat t:c:Cat t:d:dog t:e:dog u:a:1 u:b:1.0 u:c:1 u:d:2 u:e:2")
    events[0]["label"] = " CAT "
    rows = decisions(events, rule="majority")
    assert [(row["label"], row["status"]) for row in rows.values()] == [
        ("Cat", "decided"),
        ("1", "decided"),
    ]


@every_rule
def test_a_tie_has_the_same_label_in_either_order_and_favours_no_class(rule):
    events = [e for task in range(200) for e in answers(f"{task}:a{task}:x {task}:b{task}:y")]
    rows = decisions(events, rule=rule)
    assert rows == decisions(events[::-1], rule=rule)
    assert {row["status"] for row in rows.values()} == {"tie"}
    assert 70 < sum(row["label"] == "x" for row in rows.values()) < 130
    assert decisions(answers("t:a:x t:b:y"), rule=rule)["t"]["status"] == "tie"


def test_strangers_who_agree_are_not_overruled_by_a_skewed_crowd():
    crowd = honest_crowd(skew=30, timed=False).answers
    rows = decisions(crowd.to_dicts() + answers("both:s1:1 both:s2:1 alone:s3:1"))
    assert (rows["both"]["label"], rows["alone"]["label"]) == ("1", "1")


@every_rule
def test_one_answer_from_a_stranger_gives_modest_confidence(rule):
    row = decisions(answers("t:a:x"), rule=rule)["t"]
    assert row["label"] == "x"
    assert 0.5 < row["confidence"] < 0.85


@every_rule
def test_tasks_of_any_size_each_get_a_row(rule):
    big = " ".join(f"big:w{number}:x" for number in range(40))
    rows = decisions(answers(f"one:a:x three:a:y three:b:y three:c:x {big} none:a:"), rule=rule)
    counts = {task: (row["answers"], row["label"]) for task, row in rows.items()}
    assert counts == {"one": (1, "x"), "three": (3, "y"), "big": (40, "x"), "none": (0, None)}


@pytest.mark.parametrize("window", [None, "1m"])
@pytest.mark.parametrize("new_classes", [1, 30])
def test_classes_first_used_after_many_answers(window, new_classes):
    crowd = honest_crowd(tasks=2000, timed=False)
    late = " ".join(
        f"new{n}:{w}:z{n}" for n in range(new_classes) for w in crowd.workers["worker"][:4]
    )
    late = pl.DataFrame(answers(late)).with_columns(time=pl.datetime(2024, 2, 1, time_zone="UTC"))
    results = aggregate(pl.concat([spread_over(crowd.answers, 5), late]), window=window)
    assert last_rows(results.decisions.to_dicts())["new0"]["label"] == "z0"
    assert results.decisions["confidence"].is_between(0, 1, closed="none").all()
    assert results.decisions["confidence"].null_count() == 0


def test_always_giving_the_common_class_is_spam_and_not_the_best_work():
    crowd = honest_crowd(skew=9, timed=False)
    rows = workers(with_worker(crowd, "lazy", pl.lit("0")))
    lazy = rows.pop("lazy")
    assert (lazy["verdict"], lazy["raykar_yu"]) == ("spammer", 0)
    assert "spammer" not in {row["verdict"] for row in rows.values()}


def test_one_answer_always_is_no_fault_where_it_is_always_right():
    crowd = honest_crowd(overlap=7, timed=False)
    extra = crowd.truth.filter(pl.col("label") == "0").with_columns(worker=pl.lit("specialist"))
    assert (
        workers(pl.concat([crowd.answers, extra], how="diagonal"))["specialist"]["verdict"]
        != "spammer"
    )


def test_opposite_answers_are_used_but_not_called_reliable():
    crowd = honest_crowd(overlap=3, timed=False, skilled_accuracy=(0.7, 0.8))
    events = with_worker(crowd, "contrary", pl.col("label").replace({"0": "1", "1": "0"}))
    row = workers(events)["contrary"]
    assert row["verdict"] == "low_skill" and row["raykar_yu"] > 0.5
    alone = accuracy(aggregate(crowd.answers), crowd.truth)
    assert accuracy(aggregate(events), crowd.truth) > alone + 0.05


def test_one_random_worker_who_gives_half_of_all_answers_does_no_harm():
    crowd = honest_crowd(tasks=3000, overlap=1, classes=3, timed=False, gold_share=0.1)
    noise = pl.Series(np.random.default_rng(0).integers(3, size=3000)).cast(pl.String)
    flooded = aggregate(with_worker(crowd, "noise", noise))
    assert accuracy(flooded, crowd.truth) > accuracy(aggregate(crowd.answers), crowd.truth) - 0.01


def test_where_no_tasks_overlap_labels_pass_through_and_nobody_is_judged():
    crowd = honest_crowd(overlap=1, skew=9).answers
    results = aggregate(crowd)
    assert dict(results.decisions["task", "label"].rows()) == dict(crowd["task", "label"].rows())
    assert set(results.workers["verdict"]) == {"unknown"}


def test_a_thousand_classes_and_many_workers():
    crowd = lasting_crowd(8000, 20_000, 5, 1000, shares={"random": 0.2}, timed=False)
    by_vote = accuracy(aggregate(crowd.answers, rule="majority"), crowd.truth)
    results = aggregate(crowd.answers)
    assert accuracy(results, crowd.truth) >= by_vote - 0.002 > 0.95
    assert abs(results.decisions["confidence"].mean() - by_vote) < 0.02


def test_with_many_classes_workers_are_still_told_apart():
    crowd = lasting_crowd(3000, 50, 3, 100, shares={"random": 0.4})
    results = aggregate(crowd.answers)
    by_vote = accuracy(aggregate(crowd.answers, rule="majority"), crowd.truth)
    assert accuracy(results, crowd.truth) > by_vote + 0.08
    verdicts = set(results.workers.join(crowd.workers, on="worker")["kind", "verdict"].rows())
    assert verdicts - {("random", "low_skill")} == {("skilled", "reliable"), ("random", "spammer")}


def test_too_many_classes_are_refused(monkeypatch):
    monkeypatch.setattr(vocabulary, "MAX_CLASSES", 2)
    with pytest.raises(InputError, match="more than 2 different labels"):
        aggregate(answers("t:a:x t:b:y t:c:z"))


def test_projects_are_modelled_apart():
    first, second = (honest_crowd(tasks=50, seed=seed).answers for seed in (1, 2))
    both = pl.concat(
        [first.with_columns(project=pl.lit("p")), second.with_columns(project=pl.lit("q"))]
    )
    together = aggregate(both).workers.filter(pl.col("project") == "q").drop("project")
    assert together.equals(aggregate(second).workers.drop("project"))


def test_each_kind_of_table_gives_the_same_in_its_own_kind():
    columns = {"task": [7, "007", "7"], "worker": ["a", "a", "b"], "label": [1.0, None, 1.0]}
    from_pandas = aggregate(pd.DataFrame(columns)).decisions
    columns["task"] = ["7", "007", "7"]
    from_arrow, from_polars = (
        aggregate(kind(columns)).decisions for kind in (pa.table, pl.DataFrame)
    )
    assert isinstance(from_pandas, pd.DataFrame) and isinstance(from_arrow, pa.Table)
    assert from_polars["task", "label", "answers"].rows() == [("007", None, 0), ("7", "1", 2)]
    assert pl.from_arrow(from_arrow).equals(from_polars)
    assert from_pandas["answers"].tolist() == [0, 2]


def test_an_empty_table_gives_empty_outputs():
    results = aggregate(pl.DataFrame(schema=["task", "worker", "label"]))
    assert results.decisions.is_empty() and "verdict" in results.workers.columns


def test_an_absurd_time_or_duration_in_a_file_costs_no_answer():
    events = answers("t:a:x", time=86_400 * 400, duration_s=1e300) + answers(
        "t:b:x", time=1_700_000_000
    )
    results = aggregate(events + answers("t:c:x", time="2099-01-01"), window="1m")
    assert (results.decisions["answers"][-1], len(results.rejected)) == (3, 0)
