"""A project that keeps growing: memory, restarts, state, the serial stage, and tiny windows."""

import argparse
import signal
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from benchmarks import trials
from benchmarks.inputs import M, crowd
from benchmarks.processes import CROWDSIFT, facts
from benchmarks.stand_in import Runner
from crowdsift.inference import aggregate, tuning
from crowdsift.inference.settings import Settings
from crowdsift.pipeline.cli import main as command
from crowdsift.pipeline.simulation import lasting_crowd
from crowdsift.transforms.stages import KeyedStage

START = 1_600_000_000 * M


def laps(millions: int, rate: int) -> Iterator[pl.DataFrame]:
    """One crowd's million answers again and again, under new task names, at so many a second."""
    answers = crowd(M)
    for lap in range(millions):
        micros = START + (lap * M + pl.int_range(M, dtype=pl.Int64)) * M // rate
        time_column = micros.cast(pl.Datetime("us", "UTC"))
        yield answers.with_columns(pl.format(f"{lap}-{{}}", "task").alias("task"), time=time_column)


@contextmanager
def following(feed: Path, out: Path) -> Iterator[psutil.Popen]:
    run = psutil.Popen(
        [CROWDSIFT, "run", feed, "--follow", "--out", out], stderr=subprocess.DEVNULL
    )
    try:
        yield run
    finally:
        if run.poll() is None:
            run.kill()
            run.wait()


def wait_until_decided(run: psutil.Popen, out: Path, answers: int) -> list[float]:
    """Until the step that took in so many answers has been run. Returns samples of the memory."""
    memory, step = [], None
    while step is None or facts(out).get("delivered", 0) < step:
        known = facts(out)
        if step is None and known.get("sources", {}).get("answers", 0) >= answers:
            step = known["stored"]
        assert run.poll() is None, "the run has ended"
        memory.append(run.memory_info().rss / 2**20)
        time.sleep(0.02)
    return memory


def local(scratch: Path, millions: int, rate: int) -> None:
    print("| Answers | Answers a second | Most MB | Restart after kill -9 | workers.csv / input |")
    print("|---|---|---|---|---|")
    feed, out, source, done = scratch / "feed.jsonl", scratch / "live", laps(millions, rate), 0
    for restarts, mark in enumerate(sorted({1, min(10, millions), millions})):
        with feed.open("ab") as file:
            for _ in range(mark - done):
                (last := next(source)).write_ndjson(file)
        with following(feed, out) as run:
            started = time.perf_counter()
            memory = wait_until_decided(run, out, mark * M + restarts)
            speed = (mark - done) * M / (time.perf_counter() - started)
        # One more answer, to a task in storage, which the restarted run must decide.
        later = pl.col("time") + pl.duration(seconds=7)
        with feed.open("ab") as file:
            last.tail(1).with_columns(later, task=pl.lit("0-t1")).write_ndjson(file)
        started = time.perf_counter()
        with following(feed, out) as run:
            wait_until_decided(run, out, mark * M + restarts + 1)
            restart = time.perf_counter() - started
        share = (out / "workers.csv").stat().st_size / feed.stat().st_size
        print(f"| {mark}M | {speed:,.0f} | {max(memory):.0f} | {restart:.1f} s | {share:.1%} |")
        done = mark


def runner_state(millions: int) -> None:
    """16 shards and 100,000 answers a window. Every key moves after each five million."""
    runner, late = Runner(Settings.of().for_live_feed()), None
    for lap, answers in enumerate(laps(millions, 20_000), start=1):
        for window in answers.iter_slices(100_000):
            first = window["time"].dt.epoch("us")[0]
            runner.send([window] if late is None else [window, late], first)
            runner.advance(first + 5 * M)
            runner.results.clear()
            late = None
        if lap % 5 == 4:
            runner.move_keys()
            late = answers.head(500).with_columns(worker=pl.lit("late"))
    sizes = ", ".join(f"{name} {size / 2**20:.1f} MB" for name, size in runner.largest.items())
    print(f"{millions}M answers on a stand-in runner. The largest: {sizes}")
    shares(runner.seconds)


def bounded(scratch: Path, millions: int) -> None:
    path, fit_times, run_whole = scratch / "answers.csv", scratch / "fit", KeyedStage.run_whole
    with path.open("wb") as file:
        for lap, answers in enumerate(laps(millions, 1)):
            answers.drop("time").write_csv(file, include_header=not lap)

    def timed(stage: KeyedStage, element: tuple) -> list:
        """The fit runs alone, so the process's time is its own. Beam calls a copy of this."""
        started = time.process_time()
        outputs = list(run_whole(stage, element))
        if stage.name == "fit":
            fit_times.write_text(str(time.process_time() - started))
        return outputs

    KeyedStage.run_whole, started = timed, time.process_time()
    command(["run", str(path), "--out", str(scratch / "bounded")])
    seconds = Counter(fit=float(fit_times.read_text()))
    seconds["the rest"] = time.process_time() - started - seconds["fit"]
    KeyedStage.run_whole = run_whole
    print(f"{millions}M answers in a file")
    shares(seconds)


def shares(seconds: Counter) -> None:
    parts = (f"{name} {value / seconds.total():.1%}" for name, value in seconds.items())
    print(f"{seconds.total():.0f} s of CPU time: {', '.join(parts)}", flush=True)


def accuracy() -> None:
    print("| 5M answers | Window | Sampled | Fitted on everything |\n|---|---|---|---|")
    for workers in (5000, M):
        simulated = lasting_crowd(M, workers, 5, 4)
        table = trials.at_minutes(simulated.answers, np.arange(5 * M) // 100_000)
        for window in (None, "1m"):
            scores = []
            for sample in (tuning.SAMPLE_ANSWERS, 10 * M):
                usual = tuning.SAMPLE_ANSWERS, tuning.SAMPLE_TASKS
                tuning.SAMPLE_ANSWERS, tuning.SAMPLE_TASKS = sample, sample // 3
                rows = aggregate(table, window=window, overlap=5).decisions
                tuning.SAMPLE_ANSWERS, tuning.SAMPLE_TASKS = usual
                scores.append(
                    trials.score(rows.unique("task", keep="last"), simulated.truth).accuracy
                )
            size = "100,000 answers" if window else "none"
            print(
                f"| {workers:,} workers | {size} | {scores[0]:.4f} | {scores[1]:.4f} |", flush=True
            )


def tiny_windows(scratch: Path) -> None:
    answers = crowd(100_000, workers=500)
    feeds = {
        "start-up": answers.head(1).with_columns(time=START),
        "in one window": answers.with_columns(time=START),
        "one a minute": answers.with_columns(time=START + 60 * M * pl.int_range(pl.len())),
    }
    for number, (name, table) in enumerate(feeds.items()):
        feed = scratch / f"tiny-{number}.jsonl"
        # A later answer closes the last window at once.
        later = table.tail(1).with_columns(pl.col("time") + 60 * M, task=pl.lit("later"))
        pl.concat([table, later], how="vertical_relaxed").write_ndjson(feed)
        started = time.perf_counter()
        with following(feed, out := scratch / f"tiny-{number}") as run:
            wait_until_decided(run, out, len(table))
            print(f"{name}: {time.perf_counter() - started:.2f} s")
    with following(feed, out := scratch / "interrupted") as run:
        while not facts(out).get("sources", {}).get("answers"):
            time.sleep(0.02)
        started = time.perf_counter()
        run.send_signal(signal.SIGINT)
        run.wait()
        print(f"Ctrl-C, just after the history was read: {time.perf_counter() - started:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ("local", "state", "bounded", "accuracy", "tiny")
    parser.add_argument("--only", action="append", choices=parts)
    parser.add_argument("--millions", type=int, default=50)
    parser.add_argument("--rate", type=int, default=10_000, help="of the followed feed's own time")
    args = parser.parse_args()
    for part in args.only or parts:
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            {
                "local": lambda scratch=scratch: local(scratch, args.millions, args.rate),
                "state": lambda: runner_state(args.millions),
                "bounded": lambda scratch=scratch: bounded(scratch, args.millions),
                "accuracy": accuracy,
                "tiny": lambda scratch=scratch: tiny_windows(scratch),
            }[part]()


if __name__ == "__main__":
    main()
