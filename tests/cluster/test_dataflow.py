"""The Dataflow job, translated offline. Nothing is submitted."""

import argparse
import json
import re
import runpy
import shlex
import sys
from datetime import UTC, datetime

import apache_beam as beam
import pytest
from apache_beam.io.gcp.pubsub import PubsubMessage
from apache_beam.portability import common_urns
from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to

from crowdsift.pipeline.brokers.address import Address
from crowdsift.pipeline.brokers.codec import Codec
from crowdsift.pipeline.commands.run import add_arguments
from crowdsift.pipeline.graph.reading import DecodePubSub
from crowdsift.transforms import AggregateAnswers
from tests.cluster.broker import as_bytes
from tests.cluster.graphs import revealed
from tests.support import ROOT, answers

TEMPLATE = ROOT / "deploy" / "dataflow"
IMAGE = "example.com/crowdsift:1"
# What Dataflow's launcher adds, and the two options that keep Beam from calling Google.
LAUNCHER = [
    "--runner=DataflowRunner",
    "--project=test-project",
    "--region=us-central1",
    "--job_name=crowdsift",
    "--temp_location=gs://test-project/temp",
    "--dry_run=True",
    "--no_auth",
]
NOT_ON_DATAFLOW = {
    "help",
    "runner",  # the launcher gives it
    "follow",  # these two are for a local run
    "listen",
    "report",  # the launcher does not wait for the results
}
add_arguments(PARSER := argparse.ArgumentParser(allow_abbrev=False))
OPTIONS = {option.dest: option for option in PARSER._actions}
METADATA = json.loads((TEMPLATE / "metadata.json").read_text())
PARAMETERS = {parameter["name"]: parameter for parameter in METADATA["parameters"]}
command_line = runpy.run_path(str(TEMPLATE / "launch.py"))["command_line"]


@pytest.fixture
def translate(monkeypatch):
    """Run the template's entry with these parameters, and return the job that Beam made."""
    jobs, run_pipeline = [], DataflowRunner.run_pipeline

    def recording(runner, *args):
        result = run_pipeline(runner, *args)
        jobs.append(result.job)
        return result

    def translate(*more, **parameters):
        given = [f"--{name}={value}" for name, value in parameters.items()]
        arguments = [*given, *more, f"--sdk_container_image={IMAGE}", *LAUNCHER]
        monkeypatch.setattr(sys, "argv", ["launch.py", *arguments])
        with pytest.raises(SystemExit, match=r"^0$"):
            runpy.run_path(str(TEMPLATE / "launch.py"), run_name="__main__")
        return jobs.pop()

    monkeypatch.setattr(DataflowRunner, "run_pipeline", recording)
    return translate


def steps(job):
    return {step.unique_name: step for step in job.proto_pipeline.components.transforms.values()}


def test_a_backfill_and_pubsub_translate_to_one_streaming_job(translate, tmp_path):
    (tmp_path / "old.csv").write_text("task,worker,label\nt,a,x\n")
    parameters = {
        "inputs": f"{tmp_path / 'old.csv'} pubsub://test-project/answers",
        "sink": "pubsub://test-project/results",
        "window": "1m",
    }
    job = translate(**parameters)
    assert "STREAMING" in job.proto.type_.name
    [read] = [
        s for s in steps(job).values() if s.spec.urn == common_urns.composites.PUBSUB_READ.urn
    ]
    assert b"projects/test-project/subscriptions/answers" in read.spec.payload
    assert {"Read/Files", "Write/Tables"} <= steps(job).keys()
    assert (
        common_urns.requirements.REQUIRES_STATEFUL_PROCESSING.urn in job.proto_pipeline.requirements
    )
    environments = job.proto_pipeline.components.environments.values()
    assert all(IMAGE.encode() in environment.payload for environment in environments)
    # Updating a running job needs the same step names.
    assert steps(translate(**parameters)).keys() == steps(job).keys()


def test_a_kafka_job_has_its_settings_and_no_password(translate, tmp_path, monkeypatch):
    monkeypatch.setenv("KAFKA_PASSWORD", "hunter2")
    (tmp_path / "kafka.conf").write_text("ssl.key.password=hunter3\n")
    url = "kafka://127.0.0.1:19092/answers"
    job = translate(
        inputs=url,
        sink=f"{url} pubsub://test-project/results",
        kafka_option="sasl.username=alice-7 sasl.password=${env:KAFKA_PASSWORD}",
        kafka_config=tmp_path / "kafka.conf",
        message_format="avro-single",
        column="task=item 'worker=Worker ID'",
    )
    assert {"Read/Kafka", "Write/Tables"} <= steps(job).keys()
    sent = revealed(job.proto_pipeline) + repr([job.proto, job.options.get_all_options()]).encode()
    assert all(text in sent for text in (b"alice-7", b"avro-single", b"Worker ID", b"kafka.conf"))
    assert b"hunter" not in sent


def test_the_template_declares_each_option_of_the_command():
    assert PARAMETERS.keys() - {"sdk_container_image"} == OPTIONS.keys() - NOT_ON_DATAFLOW


@pytest.mark.parametrize("name", sorted(OPTIONS.keys() - NOT_ON_DATAFLOW))
def test_a_parameter_reaches_its_option(name):
    option, parameter = OPTIONS[name], PARAMETERS[name]
    if option.nargs == 0:
        cases = {"true": True, "false": False}
    elif option.choices:
        cases = {choice: choice for choice in option.choices}
    elif option.nargs == "*" or isinstance(option.default, list):
        assert "Separated by spaces" in parameter["helpText"]
        values = ["kafka://h/a=b", "kafka://h/c=d e"]
        cases = {shlex.join(values): list(map(option.type or str, values))}
    else:
        text = "3" if option.type else "gs://a b"
        cases = {text: (option.type or str)(text)}
    for text, expected in cases.items():
        assert all(re.fullmatch(pattern, text) for pattern in parameter.get("regexes", []))
        _, *arguments = command_line([f"--{name}={text}"])
        args, for_beam = PARSER.parse_known_args(arguments)
        assert (getattr(args, name), for_beam) == (expected, ["--no_wait_until_finish"])


@pytest.mark.parametrize("parameter", ["--wide=yes", "--skip_label=don't"])
def test_a_malformed_parameter_is_named(parameter, capsys):
    with pytest.raises(SystemExit, match=r"^2$"):
        command_line([parameter])
    assert parameter[2:].partition("=")[0] in capsys.readouterr().err.splitlines()[-1]


def test_beams_pubsub_messages_become_answers_at_their_publish_time():
    published = datetime(2024, 1, 1, tzinfo=UTC)
    messages = [
        PubsubMessage(as_bytes(event), {}, str(number), published)._to_proto_str()
        for number, event in enumerate([*answers("t:a:x t:b:x"), b"broken"], start=11)
    ]
    with beam.Pipeline(FnApiRunner()) as pipeline:
        outputs = (
            pipeline
            | beam.Create(messages)
            | beam.Map(PubsubMessage._from_proto_str)
            | beam.ParDo(DecodePubSub(Address.of("pubsub://test-project/answers"), Codec()))
            | AggregateAnswers(window="1m")
        )
        decided = outputs.decisions | beam.Map(lambda row: (row["answers"], row["window_start"]))
        assert_that(decided, equal_to([(2, published)]), label="Decided")
        refused = outputs.rejected | beam.Map(lambda row: row["line"])
        assert_that(refused, equal_to([13]), label="Refused")
