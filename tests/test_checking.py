from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

from crowdsift.schemas.checking import Spelling, check_answers, rename_columns
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.limits import MAX_FIELD_BYTES
from crowdsift.schemas.rejection import shorten
from crowdsift.schemas.views import polars_schema


def check(spelling=None, **columns):
    count = len(next(iter(columns.values())))
    usual = {"task": ["t"] * count, "worker": ["w"] * count, "label": ["x"] * count}
    return check_answers(pl.DataFrame(usual | columns), "here", spelling or Spelling())


def column(name, values, spelling=None):
    return check(spelling, **{name: values}).answers[name].to_list()


def test_words_that_other_tools_take_for_missing_are_labels():
    labels = ["NA", "None", "0", "false", "", None, "  ", " Cat\u00a0"]
    assert column("label", labels) == ["NA", "None", "0", "false", None, None, None, "Cat"]


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ([1, None], ["1", None]),
        ([1.0, float("nan"), None], ["1", None, None]),
        ([1.0, 0.5, None, 1e-7], ["1", "0.5", None, "0.0000001"]),
        ([True, False], ["true", "false"]),
        (pl.Series([" a", "b"], dtype=pl.Categorical), ["a", "b"]),
        ([b"a", None], ["a", None]),
        ([["a", "b"], []], ['["a", "b"]', None]),
        ([None, None], [None, None]),
    ],
)
def test_labels_of_any_type_become_text(values, texts):
    assert column("label", values) == texts


def test_only_the_fields_given_come_back():
    answers = check(gold=["", "y"], skipped=[True, None], extra=[1, 2]).answers
    assert answers.to_dict(as_series=False) == {
        "task": ["t", "t"],
        "worker": ["w", "w"],
        "label": [None, "x"],
        "gold": [None, "y"],
        "line": [1, 2],
    }


def test_skip_labels_match_in_any_case():
    assert column("label", ["Unsure", "sure"], Spelling(("unsure",))) == [None, "sure"]


def test_bad_rows_are_refused_once_with_their_line():
    answers, rejected = check(
        task=["a", " ", None, "x" * (MAX_FIELD_BYTES + 1), "b", "c"],
        worker=["w", "w", None, "w", "w", "w"],
        skipped=["no", "", "", "", "perhaps", ""],
        time=["5", "5", "5", "5", "5", "soon"],
        line=[10, 20, 30, 40, 50, 60],
    )
    assert answers["line"].to_list() == [10]
    assert rejected.schema == polars_schema("rejected")
    assert rejected.select("line", "reason").rows() == [
        (20, "the task is missing"),
        (30, "the task is missing"),
        (40, "the task is longer than 4096 bytes"),
        (50, "the skipped flag is neither true nor false"),
        (60, "the time 'soon' is not a date or an epoch time"),
    ]
    assert rejected["record"].str.len_chars().max() < 400


def test_a_withdrawal_needs_an_id_or_a_task_and_worker():
    answers, rejected = check(
        task=[None, "t", None, None],
        worker=[None, "w", None, None],
        id=["1", None, None, "4"],
        deleted=["TRUE", "1", "true", None],
    )
    assert answers.select("line", "deleted").rows() == [(1, True), (2, True)]
    assert rejected["line"].to_list() == [3, 4]


@pytest.mark.parametrize(
    ("values", "seconds"),
    [
        ([2.5, 0.0, -1.0, float("inf"), float("nan"), None], [2.5, *[None] * 5]),
        ([" 3", "slow", "12 s", "0:01:23", "1,234.5"], [3, None, 12, 83, 1234.5]),
        (["2,5", "1,234", "1.234,5", "1.234"], [2.5, 1.234, 1234.5, 1234]),
        (["2.5", "1,234"], [2.5, 1234]),
        (["2", "1,234"], [2, None]),
        ([timedelta(seconds=1.5)], [1.5]),
    ],
)
def test_a_duration_never_costs_the_answer(values, seconds):
    assert column("duration_s", values) == seconds


@pytest.mark.parametrize(
    "value",
    [
        "2024-02-19T20:12:05Z",
        "2024-02-19 20:12:05",
        "2024-02-19T22:12:05.000+02:00",
        "2024-02-19 20:12:05 UTC",
        "Mon Feb 19 12:12:05 PST 2024",
        "Mon Feb 19 13:12:05 PDT 2024",
        "Mon, 19 Feb 2024 20:12:05 GMT",
        "2/19/2024 8:12:05 PM",
        "19/02/24 20:12:05",
        "19.02.2024 20:12:05",
        "February 19th, 2024 at 8:12:05 pm",
        "1708373525",
        1708373525,
        1708373525000,
        1708373525000000,
        1708373525000000000,
        1708373525.0,
        datetime(2024, 2, 19, 20, 12, 5),
    ],
)
def test_times_in_any_spelling(value):
    assert column("time", [value, None]) == [datetime(2024, 2, 19, 20, 12, 5, tzinfo=UTC), None]


def test_spellings_may_differ_within_a_column():
    times = column("time", ["1970-01-01T00:00:01Z", "2", "", "1 Jan 1970 00:00:03", "NaT"])
    assert [time and time.second for time in times] == [1, 2, None, 3, None]


@pytest.mark.parametrize(
    "values",
    [["2024-02-30"], ["2024-01-02 03:04 IST"], [1e30], pl.Series([2**62]).cast(pl.Datetime("us"))],
)
def test_impossible_times_are_refused(values):
    assert check(time=values).rejected["line"].to_list() == [1]


def test_an_ambiguous_date_is_settled_by_its_column_or_an_option():
    assert column("time", ["01/02/2024", "13/02/2024"])[0].date() == date(2024, 2, 1)
    assert column("time", ["01/02/2024", "02/13/2024"])[0].date() == date(2024, 1, 2)
    assert column("time", ["01/02/2024"], Spelling(date_order="dmy"))[0].month == 2
    with pytest.raises(InputError, match=r"01/02/2024.*--date-order"):
        check(time=["01/02/2024"])


def test_a_missing_column_is_named_with_those_found():
    with pytest.raises(InputError, match=r"no 'label' column. Found: 'task', 'worker', 'grade'"):
        check_answers(pl.DataFrame({"task": [1], "worker": [1], "grade": [1]}), "here")


def test_columns_are_matched_by_name_alias_or_option():
    frame = pl.DataFrame({" Task ID": [1], "performer": [2], "LABEL": [3], "answer": [4]})
    assert rename_columns(frame).to_dicts() == [{"task": 1, "worker": 2, "label": 3}]
    assert rename_columns(frame, {"label": "answer"})["label"][0] == 4
    with pytest.raises(InputError, match="no column 'nope' for the gold"):
        rename_columns(frame, {"gold": "nope"})
    with pytest.raises(InputError, match="several columns could be the task"):
        rename_columns(frame.with_columns(item=5))


def test_a_column_given_to_one_field_leaves_its_own():
    frame = pl.DataFrame({"question": [1], "worker": [2], "answer": [3]})
    assert rename_columns(frame, {"task": "question"}).columns == ["task", "worker", "label"]


@pytest.mark.parametrize(
    "record",
    [
        '{"project": {"token": "hunter2"}}',
        '{"Password" : "hunter2',
        '{"a": "{\\"api_key\\": \\"hunter2\\"}"}',
        "client_secret=hunter2&x=1",
        "Authorization: Basic hunter2",
        "https://me:hunter2@example.org/",
        {"access_token": ["hunter2"]},
    ],
)
def test_a_refused_record_keeps_no_secret(record):
    assert "hunter2" not in shorten(record)
    assert shorten(record).endswith("[rest hidden]")
