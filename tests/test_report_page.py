"""The page in a real browser."""

import shutil

import polars as pl
import pytest

from crowdsift.pipeline.report import sections, write_report
from crowdsift.pipeline.simulation import lasting_crowd
from crowdsift.schemas.views import OUTPUTS, empty_frame
from tests.support import crowdsift

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="the page's tests need chromium on PATH")

MARKUP = "</script><b>bold</b> &amp; <a href='x'>{{ 1 }}"
CHARTS = ["rates", "spammers", "suspects", "confidence", "scatter", "worker-times", "heat"]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])


@pytest.fixture
def show(browser):
    """Opens a report offline, and afterwards checks that it fetched nothing and logged no error."""
    context = browser.new_context(offline=True)
    faults = []

    def open_page(path, width=1280):
        def on_request(request):
            if request.url != path.as_uri() and not request.url.startswith(("data:", "blob:")):
                faults.append(request.url)

        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("request", on_request)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.goto(path.as_uri())
        page.wait_for_selector("body[aria-busy=false]")
        return page

    yield open_page
    context.close()
    assert faults == []


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A large project with times, and a small one without, whose names are all markup."""
    folder = tmp_path_factory.mktemp("report")
    shares = {"weak": 0.2, "constant": 0.2}
    birds = lasting_crowd(600, 25, 7, shares=shares).answers.with_columns(
        pl.col("worker").replace("w1", MARKUP), project=pl.lit("birds")
    )
    small = pl.DataFrame(
        {"task": MARKUP, "worker": ["w2", "w3"], "label": MARKUP, "project": MARKUP}
    )
    answers = pl.concat([birds, small], how="diagonal")
    answers.with_columns(time=1_700_000_000 + pl.int_range(pl.len())).write_csv(folder / "in.csv")
    crowdsift("run", "in.csv", "--window", "10m", "--out", "out", cwd=folder)
    crowdsift("report", "out", cwd=folder)
    return folder / "out"


def current(run, name, key):
    rows = pl.read_csv(run / f"{name}.csv", infer_schema_length=None).filter(project="birds")
    return rows.unique(key, keep="last", maintain_order=True)


def column(page, table, number):
    return page.locator(f"#{table}-table td:nth-child({number})").all_text_contents()


def traces(page, chart):
    return page.evaluate("id => document.getElementById(id).data", chart)


def test_the_page_tells_the_runs_story(run, show):
    page = show(run / "report.html")
    workers, tasks = current(run, "workers", "worker"), current(run, "decisions", "task")
    unsure = tasks.filter((pl.col("confidence") < 0.8) | (pl.col("status") != "decided"))
    assert page.locator(".steps:visible h3").all_text_contents()[:3] == [
        f"Use {600 - unsure.height} labels",
        f"Get more answers for {unsure.height} tasks",
        f"Review {workers.filter(verdict='spammer').height} likely spammers",
    ]
    for link in page.locator(".steps:visible a").all():
        assert (run / link.get_attribute("href")).is_file()
    for chart in CHARTS:
        assert page.locator(f"#{chart} .cartesianlayer").is_visible()

    assert (
        column(page, "task", 1)[0]
        in tasks.filter(pl.col("confidence") == pl.min("confidence"))["task"]
    )
    assert sum(traces(page, "confidence")[0]["y"]) == 600
    assert traces(page, "rates")[0]["y"] == pytest.approx(
        current(run, "estimates", "window_end")["mu"].to_list(), abs=1e-4
    )
    for trace in traces(page, "scatter"):
        own = workers.filter(verdict=trace["name"].replace(" ", "_"))
        assert sorted(trace["y"]) == pytest.approx(sorted(own["timing_score"]), abs=1e-4)


def test_the_worker_table_sorts_searches_and_pages(run, show):
    page = show(run / "report.html")
    workers = current(run, "workers", "worker")
    table = page.locator("#worker-table")
    assert column(page, "worker", 2)[0] == "spammer"
    for descending in (False, True):
        table.get_by_role("button", name="Answers").click()
        expected = workers["answers"].sort(descending=descending).cast(str).to_list()
        assert column(page, "worker", 3) == expected[:10]
    table.get_by_label("Next page").click()
    assert column(page, "worker", 3) == expected[10:20]
    table.get_by_role("searchbox").fill("W17")
    assert column(page, "worker", 1) == ["w17"]


def test_choosing_a_worker_plots_their_times_against_the_others(run, show):
    page = show(run / "report.html")
    page.locator("#worker-table").get_by_role("searchbox").fill("w17")
    page.get_by_role("button", name="w17").click()
    assert page.locator("#worker-choice").input_value() == "w17"
    points = traces(page, "worker-times")[0]
    answers = pl.read_csv(run.parent / "in.csv", infer_schema_length=None).filter(
        task=points["text"][0]
    )
    own, others = (
        answers.filter(side)["duration_s"]
        for side in (pl.col("worker") == "w17", pl.col("worker") != "w17")
    )
    assert points["y"][0] == pytest.approx(own.item(), rel=0.01)
    assert points["x"][0] == pytest.approx(others.product() ** (1 / 6), rel=0.01)

    every_task = traces(page, "heat")[0]["z"]
    page.select_option("#selection", "mean time for each decided class")
    assert len(every_task) == 25
    assert traces(page, "heat")[0]["z"] != every_task


def test_projects_stay_apart_and_markup_stays_text(run, show):
    page = show(run / "report.html")
    page.locator("#scatter").scroll_into_view_if_needed()
    page.evaluate("""() => {
        const {data} = document.getElementById("scatter");
        const marked = (text) => text.includes("bold");
        const curveNumber = data.findIndex((trace) => trace.text.some(marked));
        const pointNumber = data[curveNumber].text.findIndex(marked);
        Plotly.Fx.hover("scatter", [{curveNumber, pointNumber}]);
    }""")
    assert MARKUP in page.locator("#scatter .hovertext").text_content()

    page.select_option("#project", label=MARKUP)
    page.wait_for_selector("body[aria-busy=false]")
    assert column(page, "task", 1) == column(page, "task", 2) == [MARKUP]
    assert column(page, "worker", 3) == ["1", "1"]
    assert page.locator("main b").count() == 0
    assert "completion times" in page.locator("#times .empty").text_content()
    assert not any(page.locator(f"#{chart}").is_visible() for chart in CHARTS[-3:])


def test_nothing_overflows_a_phone(run, show):
    page = show(run / "report.html", width=360)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_cut_table_says_so(run, show, tmp_path, monkeypatch):
    monkeypatch.setattr(sections, "MAX_TASK_ROWS", 15)
    page = show(write_report(shutil.copytree(run, tmp_path / "copy")))
    assert "15 of 600 tasks" in page.locator("#task-table").text_content()


def test_an_empty_run(tmp_path, show):
    for name, schema in OUTPUTS.items():
        empty_frame(schema).write_parquet(tmp_path / f"{name}.parquet")
    page = show(write_report(tmp_path))
    assert page.locator(".steps h3").all_text_contents() == ["No decisions yet"]
    assert page.locator(".content:visible").count() == 0
    assert page.locator(".empty:visible").count() == 6
