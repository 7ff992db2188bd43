"""The cost of one window: beside the state behind it, and for one project's serial stage."""

import time

import numpy as np
import polars as pl

from benchmarks.inputs import crowd
from crowdsift.inference.project import Project
from crowdsift.inference.settings import Settings
from crowdsift.inference.tasks import events
from crowdsift.inference.tasks.grouping import Grouper
from crowdsift.schemas.checking import check_answers

SETTINGS = Settings.of(window="1s").for_live_feed()


def close(
    grouper: Grouper, model: Project, table: pl.DataFrame, window: int
) -> tuple[float, float]:
    """Seconds for both stages, and for the serial one."""
    answers = check_answers(table, "bench").answers.with_columns(due=window * 1_000_000)
    started = time.perf_counter()
    for _, rows in events.encode(answers, "bench", SETTINGS, in_order=True):
        grouper.add(rows)
    for grouped in grouper.close(window, SETTINGS):
        model.add(grouped)
    grouped_at = time.perf_counter()
    list(model.close(window, SETTINGS))
    return time.perf_counter() - started, time.perf_counter() - grouped_at


def small_window(tasks: int, workers: int) -> float:
    """Median seconds for 200 answers to open tasks, from workers who are known."""
    table, grouper, model = crowd(5 * tasks, workers), Grouper(""), Project.named("")
    held = pl.int_range(pl.len()) % 5 == 0
    close(grouper, model, table.filter(~held), 0)
    later = table.filter(held).sample(10_000, seed=0, shuffle=True).iter_slices(200)
    return np.median([close(grouper, model, part, n)[0] for n, part in enumerate(later, start=1)])


def main() -> None:
    little, much = small_window(10_000, 1000), small_window(1_000_000, 100_000)
    print(f"200 answers, 10,000 open tasks and 1,000 workers behind them: {1000 * little:.1f} ms")
    print(
        f"with 100 times as many of both: {1000 * much:.1f} ms, {much / little:.2f} times as long"
    )
    for size in (10_000, 100_000):
        grouper, model = Grouper(""), Project.named("")
        parts = enumerate(crowd(30 * size).iter_slices(size))
        serial = [close(grouper, model, part, window)[1] for window, part in parts]
        print(
            f"serial stage, {size:,} a window: {size / np.mean(serial[20:]):,.0f} answers a second"
        )


if __name__ == "__main__":
    main()
