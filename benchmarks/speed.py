"""Every interface beside its peer, as whole processes. Run it on an otherwise idle machine."""

import argparse
import http.client
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import closing
from functools import cache, partial
from pathlib import Path

from benchmarks.processes import CROWDSIFT, Cost, measure, wait_for_answers

PEERS = Path(__file__).with_name("peers.py")
Side = Callable[[], Cost]


class Bench:
    def __init__(self, folder: Path, kafka: str | None) -> None:
        self.folder, self.out, self.broker = folder, folder / "out", kafka

    def input(self, name: str) -> Path:
        # Made in another process: a child starts with its parent's peak memory.
        if not (self.folder / name).exists():
            subprocess.run(
                [sys.executable, "-m", "benchmarks.inputs", self.folder, name], check=True
            )
        return self.folder / name

    def run(self, name: str, *options: object) -> Cost:
        return self._command(self.input(name), *options)

    def peer(self, program: str, variant: str, name: str) -> Cost:
        return measure(
            sys.executable, PEERS, program, variant, self.input(name), self.folder / "peer"
        )

    def follow(self, name: str, answers: int) -> Cost:
        drive = partial(wait_for_answers, self.out, answers)
        return self._command(self.input(name), "--follow", drive=drive)

    def kafka(self, name: str) -> Cost:
        from confluent_kafka import Producer
        from confluent_kafka.admin import AdminClient, NewTopic

        topic, count = f"speed-{uuid.uuid4().hex}", 0
        admin = AdminClient({"bootstrap.servers": self.broker})
        admin.create_topics([NewTopic(topic, 4)])[topic].result()
        producer = Producer({"bootstrap.servers": self.broker, "queue.buffering.max.messages": 0})
        with self.input(name).open("rb") as lines:
            for count, line in enumerate(lines, start=1):
                producer.produce(topic, line)
                if count % 20_000 == 0:
                    producer.flush()
        producer.flush()
        drive = partial(wait_for_answers, self.out, count)
        return self._command(f"kafka://{self.broker}/{topic}", drive=drive)

    def webhook(self, name: str, requests: int, events: int) -> Cost:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        path = self.input(name)

        def post() -> None:
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
            for _ in range(600):
                try:
                    connection.connect()
                    break
                except ConnectionRefusedError:
                    time.sleep(0.05)
            with closing(connection), path.open("rb") as lines:
                for _ in range(requests):
                    connection.request("POST", "/", b"".join(next(lines) for _ in range(events)))
                    assert b"stored" in connection.getresponse().read()
            wait_for_answers(self.out, requests * events)

        return self._command("--listen", port, drive=post)

    def report(self, name: str) -> Cost:
        self.run(name)
        return measure(CROWDSIFT, "report", self.out)

    def _command(self, *options: object, drive: Callable[[], None] | None = None) -> Cost:
        shutil.rmtree(self.out, ignore_errors=True)
        return measure(CROWDSIFT, "run", *options, "--out", self.out, drive=drive)


def cases(bench: Bench) -> dict[str, tuple[Side, str, Side | None]]:
    """Name -> our side, the peer's name, the peer's side."""

    @cache
    def side(method: Callable[..., Cost], *arguments: object) -> Side:
        return partial(method, *arguments)

    def beside(method: str, name: str, *options: str) -> tuple[Side, str, Side]:
        return side(bench.run, name, *options), method, side(bench.peer, "crowd_kit", method, name)

    def both(program: str, peer: str, name: str) -> tuple[Side, str, Side]:
        return (
            side(bench.peer, program, "ours", name),
            peer,
            side(bench.peer, program, "plain", name),
        )

    skene = partial(beside, "DawidSkene")
    plain_beam = "plain Beam", side(bench.peer, "on_beam", "plain", "short_feed.jsonl")
    found: dict[str, tuple[Side, str, Side | None]] = {
        "5M CSV": skene("large.csv"),
        "5M CSV, optimal": beside("MajorityVote", "large.csv", "--rule", "optimal"),
        "5M table": both("in_memory", "DawidSkene", "large.csv"),
        "10K CSV": skene("small.csv"),
        "10K table": both("in_memory", "DawidSkene", "small.csv"),
        "50M CSV": (side(bench.run, "huge.csv"), "our 5M", side(bench.run, "large.csv")),
        "5M followed JSON Lines": (
            side(bench.follow, "feed.jsonl", 5_000_000),
            "plain Beam",
            side(bench.peer, "on_beam", "plain", "feed.jsonl"),
        ),
        "1M dict records on Beam": both("on_beam", "plain Beam", "short_feed.jsonl"),
        "1M CSV": skene("million.csv"),
        "1M gzip CSV": skene("million.csv.gz"),
        "1M MTurk export": skene("mturk.csv"),
    }
    for ending in ("jsonl", "avro", "parquet"):
        found[f"1M {ending}, in and out"] = skene(f"million.{ending}", "--output-format", ending)
    for shape in ("shuffled", "long_ids", "questions"):
        found[f"1M {shape}"] = skene(f"{shape}.csv")
    for shape in ("one_off_workers", "one_huge_task"):
        found[f"1M {shape}"] = skene(f"{shape}.csv")
    found["200K, 50 classes"] = skene("many_classes.csv")
    found["200K in 2,000 windows"] = skene("small_windows.csv", "--window", "1s")
    if bench.broker:
        found["1M Kafka backlog"] = side(bench.kafka, "short_feed.jsonl"), *plain_beam
    found["1M by webhook, 1,000 a request"] = (
        side(bench.webhook, "short_feed.jsonl", 1000, 1000),
        *plain_beam,
    )
    found["5K by webhook, one a request"] = (
        side(bench.webhook, "short_feed.jsonl", 5000, 1),
        "",
        None,
    )
    found["report on 1M tasks"] = side(bench.report, "large.csv"), "", None
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", help="cases whose name has this text")
    parser.add_argument(
        "--repeat", type=int, default=2, help="the quickest run of each side counts"
    )
    parser.add_argument(
        "--kafka", metavar="HOST:PORT", help="a broker, such as that of scripts/services"
    )
    parser.add_argument("--scratch", type=Path, help="keep the inputs in this folder")
    parser.add_argument("--no-peers", action="store_true")
    args = parser.parse_args()

    @cache
    def best(side: Side) -> Cost:
        return min(side() for _ in range(args.repeat))

    print("| Work | Seconds | MB | Beside | Its seconds | Its MB | Times as fast |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, (ours, peer, theirs) in cases(
            Bench(args.scratch or Path(scratch), args.kafka)
        ).items():
            if args.only and not any(text in name for text in args.only):
                continue
            cost, beside = best(ours), " | | | "
            if theirs and not args.no_peers:
                other = best(theirs)
                beside = f"{peer} | {other.seconds:.2f} | {other.megabytes:,.0f} | "
                beside += f"{other.seconds / cost.seconds:.2f}"
            print(f"| {name} | {cost.seconds:.2f} | {cost.megabytes:,.0f} | {beside} |", flush=True)


if __name__ == "__main__":
    main()
