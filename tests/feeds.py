"""Feeds of many windows, and a way to run one in a single process."""

import numpy as np
import polars as pl

from benchmarks import trials
from crowdsift.inference.engine import Engine, Step
from crowdsift.inference.results import Results
from crowdsift.inference.stages.stage import Context
from crowdsift.inference.state.packing import pack, unpack
from crowdsift.inference.tasks.events import END
from crowdsift.pipeline.simulation import lasting_crowd
from crowdsift.schemas.checking import check_answers
from crowdsift.schemas.views import OUTPUTS
from tests.support import answers

MINUTE = trials.MINUTE


def steady_feed(tasks, each_window=100):
    crowd = lasting_crowd(tasks, 20, 5, 3).answers
    minute = pl.int_range(pl.len()) // each_window
    return crowd.with_columns(
        minute=minute,
        time=(minute * MINUTE).cast(pl.Datetime("us", "UTC")),
        id=pl.int_range(pl.len()).cast(pl.String),
    )


def untidy_feed(seed, windows=60):
    """Tasks that are answered near one window, with stragglers, edits, withdrawals and pages."""
    rng = np.random.default_rng(seed)
    shares = {"random": 0.2, "turned": 0.2}
    questions = [1, 3][seed % 2]
    crowd = lasting_crowd(600 // questions, 14, 4, 3, questions, shares=shares, seed=seed).answers
    number = crowd["task"].str.strip_prefix("t").cast(int).to_numpy()
    minute = number * windows // (number.max() + 1) + rng.integers(3, size=len(crowd))
    minute += rng.integers(40, size=len(crowd)) * (rng.random(len(crowd)) < 0.05)
    minute += 9 * (minute > 30)
    crowd = crowd.with_columns(
        minute=minute, id=pl.int_range(pl.len()).cast(pl.String), deleted=False
    )
    if seed % 3 == 0:
        page = pl.format("{}", pl.Series(number // 40))
        crowd = crowd.with_columns(page=page).with_columns(
            pl.first("duration_s").over("page", "worker")
        )
    edits, gone = (crowd.sample(fraction=0.04, seed=seed + n) for n in range(2))
    later = pl.col("minute") + pl.int_range(pl.len()) % 30
    edits = edits.with_columns(label=pl.format("rare{}", pl.col("minute") // 9), minute=later)
    gone = gone.select("id", deleted=True, minute=later)
    last = pl.DataFrame(answers("last:w0:0", id="last", minute=150))
    table = pl.concat([crowd, edits, gone, last], how="diagonal").sort(
        "minute", maintain_order=True
    )
    micros = pl.col("minute") * MINUTE + pl.int_range(pl.len())
    return table.with_columns(time=micros.cast(pl.Datetime("us", "UTC")))


def follow(table, settings, cuts, shards=1, stores=False, watch=None):
    """The outputs, when the windows close at these cuts and at the end."""
    engine, context, parts, done = Engine(), Context(settings, shards=shards), [], -1
    for cut in [*cuts, END]:
        batch = table.filter(pl.col("minute").is_between(done + 1, cut)).drop("minute")
        step, done = Step(closes=cut), cut
        step.add(check_answers(batch, "feed"), "feed", settings)
        parts += engine.take(step, context)
        if stores:
            engine.tidy(context)
            engine = unpack(pack(engine))
        if watch:
            watch(engine, context)
    return in_order(Results.merge(parts).__getitem__)


def in_order(rows_of):
    order = ("window_end", "task", "worker", "revision", "record")
    tables = {name: rows_of(name).drop("line", strict=False) for name in OUTPUTS}
    return {name: x.sort([key for key in order if key in x]) for name, x in tables.items()}


def assert_same(outputs, expected):
    for name in OUTPUTS:
        assert outputs[name].to_dicts() == expected[name].to_dicts(), name
