"""Turn answers into a decision for each task and a verdict on each worker.

examples:
  crowdsift run answers.csv --out out/
  crowdsift run Batch_results.csv --out out/ --confidence 0.9 --report
  crowdsift run feed.jsonl --follow --window 1s --overlap 3 --out live/
  crowdsift run kafka://localhost:9092/answers --out live/
  crowdsift run --listen 8080 --out live/

A file needs the columns task, worker and label, or to be a platform's export. A live run
resumes when it is started again with the same --out. Other options are passed to Beam.
"""

import argparse
import gc
import re
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crowdsift.pipeline.commands.read_options import add_read_arguments, read_options
from crowdsift.schemas.errors import InputError

if TYPE_CHECKING:
    from crowdsift.pipeline.job import Job

_SETTINGS = ("rule", "window", "overlap", "confidence", "silence", "retention")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(beam_args=[])
    add = parser.add_argument
    add(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="a file, a glob, - for standard input, kafka://HOST:PORT/TOPIC"
        " or pubsub://PROJECT/SUBSCRIPTION",
    )
    add("--out", metavar="DIR", help="the folder for the results")
    add("--output-format", choices=("csv", "jsonl", "avro", "parquet"), default="csv")
    add("--overwrite", action="store_true", help="replace another run's results in DIR")
    add("--report", action="store_true", help="also write DIR/report.html and the action files")
    add("--runner", default="DirectRunner", help="a Beam runner (default: %(default)s)")

    add = parser.add_argument_group("deciding").add_argument
    add(
        "--rule",
        choices=("adaptive", "optimal", "honest", "majority"),
        help="adaptive (the default) learns each worker; optimal is Li and Varshney's eq. 2",
    )
    add("--overlap", type=int, metavar="N", help="a task is final at N answers")
    add("--confidence", type=float, metavar="P", help="a task is final once it is this sure")
    add("--gold", metavar="FILE", help="known answers, as task,[question,]label")
    add("--codebook", metavar="FILE", help="each class, then its answer to each question")
    add("--earlier-workers", metavar="PATH", help="an earlier run's folder or workers file")

    add = parser.add_argument_group("live feeds").add_argument
    add("--follow", action="store_true", help="keep reading the files as they grow")
    add(
        "--listen",
        type=_address,
        metavar="[HOST:]PORT",
        help="take events and Label Studio's webhooks over HTTP; a HOST other than loopback"
        " needs a token in CROWDSIFT_TOKEN",
    )
    add("--window", metavar="TIME", help="such as 1m (default: 5s if live, else one window)")
    add("--silence", metavar="TIME", help="a task is final after this long (default: 1d)")
    add(
        "--retention",
        metavar="TIME",
        help="a silent task is forgotten after this (default: never)",
    )
    add(
        "--sink",
        action="append",
        default=[],
        metavar="URL",
        help="also send the results to kafka://HOST:PORT/PREFIX or pubsub://PROJECT/PREFIX",
    )
    add(
        "--message-format",
        choices=("json", "avro", "avro-single", "avro-confluent"),
        default="json",
        help="of Kafka and Pub/Sub messages (default: %(default)s)",
    )
    add(
        "--kafka-option",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a client setting; write a secret as ${env:NAME}, ${file:PATH} or ${secret:SPEC}",
    )
    add("--kafka-config", metavar="FILE", help="client settings, one a line; workers read it too")
    add_read_arguments(parser)


def main(args: argparse.Namespace) -> None:
    gc.disable()
    from crowdsift.pipeline.job import LOCAL_RUNNER

    # Polars installs a handler of its own, under which one Ctrl-C can be raised twice.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    job = _job(args)
    # A cluster's job server has options that only it knows.
    if job.beam_args and job.runner == LOCAL_RUNNER:
        from crowdsift.pipeline.direct import check_beam_args

        check_beam_args(job.beam_args)
    if job.runner == LOCAL_RUNNER:
        _run_locally(job)
    else:
        from crowdsift.pipeline.cluster.submit import run_on_cluster

        gc.enable()
        run_on_cluster(job)
    if args.report:
        from crowdsift.pipeline.report import write_report

        print(f"{'Report':9}{write_report(args.out)}", file=sys.stderr)


def _run_locally(job: "Job") -> None:
    from crowdsift.pipeline.console import Console
    from crowdsift.pipeline.folder import claim
    from crowdsift.pipeline.startup import import_direct

    with claim(job) as folder, Console() as console:
        direct = import_direct(job.reads_only_local_files)
        run = direct.run_live if job.settings.live else direct.run_on_files
        summary = run(job, folder, console)
    print(summary, file=sys.stderr)


def _job(args: argparse.Namespace) -> "Job":
    from crowdsift.inference.settings import Settings
    from crowdsift.pipeline.job import BROKER_SCHEMES, LOCAL_RUNNER, Job
    from crowdsift.pipeline.readers import expand_inputs

    is_local = args.runner.lower() in ("direct", "directrunner")
    if not args.inputs and not args.listen:
        raise InputError("give an INPUT, or --listen PORT. See crowdsift run --help")
    if not args.out and (is_local or args.report or not args.sink):
        raise InputError("give a folder for the results with --out DIR")
    brokers = tuple(url for url in args.inputs if url.startswith(BROKER_SCHEMES))
    files = [path for path in args.inputs if path not in brokers]
    given = {name: getattr(args, name) for name in _SETTINGS if getattr(args, name) is not None}
    settings = Settings.of(**given, **_side_tables(args))
    return Job(
        settings=settings.for_live_feed() if args.follow or brokers or args.listen else settings,
        out=args.out,
        files=tuple(files if args.follow else expand_inputs(files)),
        follow=args.follow,
        brokers=brokers,
        listen=args.listen,
        sinks=tuple(args.sink),
        reading=read_options(args),
        output_format=args.output_format,
        message_format=args.message_format,
        **_kafka_options(args, is_local),
        beam_args=tuple(args.beam_args),
        runner=LOCAL_RUNNER if is_local else args.runner,
        overwrite=args.overwrite,
    )


def _side_tables(args: argparse.Namespace) -> dict[str, Any]:
    from crowdsift.pipeline.outputs import read_output
    from crowdsift.pipeline.readers import ReadOptions, read_table

    tables: dict[str, Any] = {}
    for name in ("gold", "codebook", "earlier_workers"):
        if (path := getattr(args, name)) is None:
            continue
        if name == "earlier_workers" and Path(path).is_dir():
            tables[name] = read_output(path, "workers")
        else:
            tables[name] = read_table(path, ReadOptions(encoding=args.encoding))
    return tables


def _kafka_options(args: argparse.Namespace, is_local: bool) -> dict[str, Any]:
    from crowdsift.pipeline.brokers.kafka_settings import KafkaSettings

    # A misspelt option would go to Beam, which logs the values of those that it does not know.
    if any(re.match(r"-*(kafka(?!_streams)|sasl\.|ssl\.)", word) for word in args.beam_args):
        raise InputError("Kafka's settings go in --kafka-option KEY=VALUE or --kafka-config")
    settings = KafkaSettings.of(args.kafka_config, args.kafka_option)
    if is_local:
        settings.resolve()  # a mistake must show before the folder is touched
    return {"kafka_config": settings.file, "kafka_options": settings.options}


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise argparse.ArgumentTypeError(f"expected PORT or HOST:PORT, not {text!r}")
    return host.strip("[]") or "127.0.0.1", int(port)
