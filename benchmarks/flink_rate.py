"""The highest rate of answers that a Kafka-to-Kafka job on Flink keeps up with.

    scripts/services start
    python -m benchmarks.flink_rate [--command OTHER_VENV/bin/crowdsift]

The job runs on two task managers, each with a Python worker in a process of its own.
Each rate is offered to one job for a while. A window's delay runs from its end to the moment
when its estimate is sent. The job keeps up if the delay does not grow and nothing restarts.
"""

import argparse
import json
import os
import shutil
import statistics
import time
from datetime import datetime

import polars as pl

from crowdsift.pipeline.simulation import lasting_crowd
from tests.cluster.broker import Kafka
from tests.cluster.flink import checkpoints, streaming_job
from tests.support import COMMAND, wait_until

OVERLAP = 5
WINDOW_S = 5
TICK_S = 0.1
ALLOWED_GROWTH_S = 1.0


def offer(kafka: Kafka, rate: int, seconds: int) -> tuple[float, float]:
    """Send answers at a steady rate, and return when that began and ended."""
    crowd = lasting_crowd(tasks=rate * seconds // OVERLAP, workers=5000, overlap=OVERLAP, classes=4)
    answers = crowd.answers.drop("time", strict=False).sort("task")
    answers = answers.with_columns(task=f"{rate}-" + pl.col("task"))
    began = time.time()
    for tick, part in enumerate(answers.iter_slices(round(rate * TICK_S))):
        time.sleep(max(0, began + tick * TICK_S - time.time()))
        for line in part.write_ndjson().encode().splitlines():
            kafka.producer.produce(kafka.topic, line, partition=tick % 4)
        kafka.producer.poll(0)
    kafka.producer.flush()
    return began, time.time()


def delays(kafka: Kafka, began: float, ended: float) -> list[float]:
    """Of each whole window between the two moments. Empty until the last of them is out."""
    found = {}
    for message in kafka.messages("estimates"):
        end = datetime.fromisoformat(json.loads(message.value())["window_end"]).timestamp()
        found[end] = message.timestamp()[1] / 1000 - end
    if max(found, default=0) <= ended - WINDOW_S:
        time.sleep(1)
        return []
    return [found[end] for end in sorted(found) if began + WINDOW_S <= end <= ended]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rates", nargs="*", type=int, default=[5_000, 20_000, 40_000, 60_000])
    parser.add_argument("--seconds", type=int, default=60, help="at each rate")
    parser.add_argument(
        "--command",
        default=COMMAND,
        help="the crowdsift command to measure; the workers run the python beside it",
    )
    args = parser.parse_args()
    if not (command := shutil.which(args.command)):
        parser.error(f"no such command: {args.command}")
    command = os.path.abspath(command)
    if not shutil.which("python", path=os.path.dirname(command)):
        parser.error(f"there is no python beside {command}")

    kafka = Kafka()
    options = ["--window", f"{WINDOW_S}s", "--overlap", OVERLAP, "--retention", "1m"]
    print("| Answers a second | Median delay | Worst | Growth | Keeps up | Load average |")
    print("|---|---|---|---|---|---|")
    with streaming_job(kafka.url, "--sink", kafka.url, *options, command=command) as job:
        for rate in args.rates:
            span = offer(kafka, rate, args.seconds)
            load = os.getloadavg()[0]
            seen = wait_until(lambda span=span: delays(kafka, *span), 600)
            third = max(1, len(seen) // 3)
            growth = statistics.median(seen[-third:]) - statistics.median(seen[:third])
            keeps_up = growth < ALLOWED_GROWTH_S and not checkpoints(job)["restored"]
            print(
                f"| {rate * args.seconds / (span[1] - span[0]):,.0f}"
                f" | {statistics.median(seen):.1f} s | {max(seen):.1f} s | {growth:+.1f} s"
                f" | {'yes' if keeps_up else 'no'} | {load:.1f} |",
                flush=True,
            )
            if not keeps_up:
                break


if __name__ == "__main__":
    main()
