"""A local live run at a steady rate: its memory, and how soon a window's decisions are on disk."""

import argparse
import signal
import subprocess
import tempfile
import threading
import time
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from benchmarks.inputs import crowd
from benchmarks.processes import CROWDSIFT
from crowdsift.pipeline.feeds.clock import GRACE_US

TICK_S = 0.05


def write_feed(path: Path, rate: int, seconds: float) -> None:
    """One crowd again and again, under new task names, at the present time."""
    answers, per_tick = crowd(1_000_000), int(rate * TICK_S)
    started = time.time()
    with path.open("ab", buffering=0) as file:
        for tick in range(int(seconds / TICK_S)):
            time.sleep(max(0, started + tick * TICK_S - time.time()))
            lap, start = divmod(tick * per_tick, len(answers))
            rows = answers.slice(start, per_tick)
            rows = rows.with_columns(pl.col("task") + f"-{lap}", time=round(time.time(), 3))
            file.write(rows.write_ndjson().encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=10_000)
    parser.add_argument("--minutes", type=float, default=30)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        feed, out = Path(scratch, "feed.jsonl"), Path(scratch, "out")
        options = ["--follow", "--window", "1s", "--overlap", "5", "--retention", "30s"]
        feed.touch()
        run = subprocess.Popen([CROWDSIFT, "run", feed, *options, "--out", out])
        try:
            time.sleep(5)
            writer = threading.Thread(target=write_feed, args=(feed, args.rate, 60 * args.minutes))
            writer.start()
            delays, memory = watch(out / "estimates.csv", psutil.Process(run.pid), writer)
        finally:
            run.send_signal(signal.SIGINT)
            run.wait()
        decisions = pl.scan_csv(out / "decisions.csv", infer_schema_length=1000)
        counted = decisions.group_by("task").agg(pl.last("answers")).collect()["answers"].sum()
        written = pl.scan_ndjson(feed).select(pl.len()).collect().item()
    print(f"{written:,} answers written, {counted:,} in the last decisions")
    median, p99, worst = 1000 * np.percentile(delays, [50, 99, 100])
    print(
        f"{len(delays):,} windows; close to disk: {median:.0f} ms, p99 {p99:.0f}, worst {worst:.0f}"
    )
    sixths = ", ".join(f"{np.median(part):.0f}" for part in np.array_split(memory, 6))
    print(f"MB, median of each sixth of the run: {sixths}; peak {max(memory):.0f}")


def watch(estimates: Path, run: psutil.Process, writer: threading.Thread) -> tuple[list, list]:
    """A window's estimate is written after its decisions have been synced."""
    delays, memory, sampled = [], [], 0.0
    with estimates.open() as lines:
        lines.readline()
        while writer.is_alive() or time.time() < sampled + 4:
            now = time.time()
            if line := lines.readline():
                end = datetime.fromisoformat(line.strip().rpartition(",")[2]).timestamp()
                delays.append(now - end - GRACE_US / 1e6)
                continue
            if writer.is_alive() and now > sampled + 1:
                memory.append(run.memory_info().rss / 2**20)
                sampled = now
            time.sleep(0.005)
    return delays, memory


if __name__ == "__main__":
    main()
