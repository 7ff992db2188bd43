"""The Dataflow job, translated offline. Nothing is submitted."""

import json
import runpy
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
from crowdsift.pipeline.brokers.beam_io import DecodePubSub
from crowdsift.pipeline.brokers.codec import Codec
from crowdsift.transforms import AggregateAnswers
from tests.cluster.broker import as_bytes
from tests.support import ROOT, answers, crowdsift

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
            runpy.run_path(str(TEMPLATE / "launch.py"))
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
    assert {"Read/Files", "Write/Sink0"} <= steps(job).keys()
    assert (
        common_urns.requirements.REQUIRES_STATEFUL_PROCESSING.urn in job.proto_pipeline.requirements
    )
    environments = job.proto_pipeline.components.environments.values()
    assert all(IMAGE.encode() in environment.payload for environment in environments)
    # Updating a running job needs the same step names.
    assert steps(translate(**parameters)).keys() == steps(job).keys()


def test_kafkas_password_is_in_no_option_or_display_data(translate):
    url = "kafka://127.0.0.1:19092/answers"
    job = translate("--kafka-option=sasl.password=hunter2", inputs=url, sink=url)
    assert "Read/Kafka" in steps(job)
    shown = str([job.options.get_all_options(), *(s.display_data for s in steps(job).values())])
    assert "test-project" in shown and "ReadFeeds" in shown and "hunter2" not in shown


def test_each_parameter_of_the_template_is_an_option_of_the_command():
    metadata = json.loads((TEMPLATE / "metadata.json").read_text())
    names = {parameter["name"] for parameter in metadata["parameters"]}
    usage = crowdsift("run", "--help").stdout
    assert {name for name in names if f"--{name} " not in usage} == {
        "inputs",
        "sdk_container_image",
    }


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
