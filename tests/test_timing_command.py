import numpy as np
import polars as pl
import pytest

from crowdsift.inference.selections import SELECTIONS
from crowdsift.pipeline.simulation import lasting_crowd
from tests.support import crowdsift


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("timing")
    answers = lasting_crowd(60, 8, 8).answers.with_columns(pl.col("worker").replace("w1", "worker"))
    projects = [answers.with_columns(project=pl.lit(name)) for name in "ab"]
    pl.concat([projects[0], projects[1].head(40)]).write_csv(folder / "in.csv")
    crowdsift("run", "in.csv", "--out", "out", cwd=folder)
    return folder


def timing(folder, *options, status=0):
    return crowdsift("timing", "out", *options, cwd=folder, status=status)


def test_every_selection_is_summarised(folder):
    rows = [line.split() for line in timing(folder, "--project", "a").stdout.splitlines()[1:]]
    assert [row[0] for row in rows] == list(SELECTIONS)
    assert [row[1] for row in rows] == ["60", "10", "10", "4", "4"]


def test_one_classes_matrix_in_order_of_informativeness(folder):
    timing(folder, "--project", "a", "--class", "2", "--out", "matrix.csv")
    matrix = pl.read_csv(folder / "matrix.csv", has_header=False, skip_rows=1)
    names = matrix.to_series().to_list()
    assert (folder / "matrix.csv").read_text().splitlines()[0].split(",") == ["worker", *names]
    workers = pl.read_csv(folder / "out/workers.csv").filter(project="a")
    assert names == workers.sort(-pl.col("raykar_yu"), "worker")["worker"].to_list()

    tasks = pl.read_csv(folder / "out/decisions.csv").filter(project="a", label=2)
    answers = pl.read_csv(folder / "in.csv").join(tasks, on=["project", "task"], how="semi")
    times = answers.pivot("worker", index="task", values="duration_s")[names]
    np.testing.assert_allclose(
        matrix[:, 1:].fill_null(1), np.corrcoef(times.to_numpy().T), atol=1e-4
    )


@pytest.mark.parametrize(
    ("options", "named"),
    [("", "'a', 'b'"), ("--project a --class 9", "'0'"), ("--project a --select x", "variance")],
)
def test_a_bad_choice_lists_the_good_ones(folder, options, named):
    assert named in timing(folder, *options.split(), status=2).stderr
