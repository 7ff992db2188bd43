"""Kafka's secrets reach the broker from the workers, and are in nothing that is submitted."""

from types import SimpleNamespace

import pytest
from apache_beam.runners.portability.portable_runner import JobServiceHandle
from google.cloud import secretmanager

from crowdsift.inference.settings import Settings
from crowdsift.pipeline.cli import main
from crowdsift.pipeline.cluster.submit import build_pipeline
from crowdsift.pipeline.job import Job
from crowdsift.schemas.errors import InputError
from tests.cluster.broker import KAFKA, KAFKA_SASL, SERVICES
from tests.cluster.crowds import counted
from tests.cluster.flink import BOOT, CLUSTER, FLINK, LOOPBACK, submitted, worker_processes
from tests.cluster.graphs import revealed
from tests.support import answers, crowdsift

PASSWORD = "test-password"
SASL = {
    "security.protocol": "SASL_SSL",
    "sasl.mechanism": "PLAIN",
    "sasl.username": "tester",
    "ssl.ca.location": f"{SERVICES}/data/kafka/certificate.pem",
}
SASL_OPTIONS = [f"--kafka-option={key}={value}" for key, value in SASL.items()]
VERSION = "projects/p/secrets/kafka/versions/1"
URL = f"kafka://{KAFKA_SASL}/answers"


class Submitted(Exception):
    pass


@pytest.fixture
def secure_url(kafka):
    return kafka.url.replace(KAFKA, KAFKA_SASL)


@pytest.fixture
def places(tmp_path, monkeypatch):
    """The password, everywhere that it may be. Google's Secret Manager is a stand-in."""

    def access_secret_version(request):
        data = {VERSION: PASSWORD.encode()}[request["name"]]
        return SimpleNamespace(payload=SimpleNamespace(data=data))

    client = SimpleNamespace(access_secret_version=access_secret_version)
    monkeypatch.setattr(secretmanager, "SecretManagerServiceClient", lambda: client)
    monkeypatch.setenv("KAFKA_PASSWORD", PASSWORD)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "password").write_text(f"{PASSWORD}\n")
    (tmp_path / "literal.conf").write_text(f"sasl.password={PASSWORD}\n")
    (tmp_path / "reference.conf").write_text("sasl.password=${env:KAFKA_PASSWORD}\n")


@pytest.mark.parametrize(
    "option, trace",
    [
        ("--kafka-option=sasl.password=${env:KAFKA_PASSWORD}", "KAFKA_PASSWORD"),
        ("--kafka-option=sasl.password=${file:password}", "{folder}/password"),
        (
            f"--kafka-option=sasl.password=${{secret:type:GcpSecret;version_name:{VERSION}}}",
            VERSION,
        ),
        ("--kafka-config=literal.conf", "{folder}/literal.conf"),
        ("--kafka-config=reference.conf", "{folder}/reference.conf"),
    ],
)
def test_the_job_server_is_sent_where_the_password_is_and_not_the_password(
    secure_url, places, tmp_path, monkeypatch, option, trace
):
    def intercept(handle, graph):
        raise Submitted(graph, handle.get_pipeline_options())

    monkeypatch.setattr(JobServiceHandle, "submit", intercept)
    # With LOOPBACK, the command gets this far only if the broker has accepted the password.
    arguments = ["run", secure_url, "--sink", secure_url, *SASL_OPTIONS, option]
    with pytest.raises(Submitted) as caught:
        main([*arguments, *CLUSTER, *LOOPBACK])
    graph, options = caught.value.args
    assert trace.format(folder=tmp_path).encode() in revealed(graph)
    # The other settings show only once the source's and the sink's pickles are decoded.
    assert b"SASL_SSL" not in graph.SerializeToString() and revealed(graph).count(b"SASL_SSL") >= 2
    assert PASSWORD.encode() not in revealed(graph) + revealed(options)


def test_flinks_workers_read_a_password_that_the_command_does_not_have(kafka, secure_url, tmp_path):
    boot = tmp_path / "boot"
    boot.write_text(f'#!/bin/sh\nONLY_ON_WORKERS={PASSWORD} exec "{BOOT}" "$@"\n')
    boot.chmod(0o700)
    config = tmp_path / "kafka.conf"
    settings = SASL | {"sasl.password": "${env:ONLY_ON_WORKERS}"}
    config.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    kafka.send(answers("t:a:x"))
    arguments = [secure_url, "--sink", secure_url, "--window", "1s", "--kafka-config", config]
    with submitted(*arguments, *CLUSTER, *worker_processes(boot=boot)) as run:
        run.wait_for(lambda: counted(kafka.rows("decisions")) == {"t": 1})
        assert "Brokers are not checked" in run.printed()


@pytest.mark.parametrize(
    "key",
    [
        "sasl.password",
        "sasl.pasword",
        "SASL_PASSWORD",
        "sasl.jaas.config",
        "sasl.kerberos.kinit.cmd",
        "sasl.oauthbearer.config",
        "sasl.oauthbearer.client.secret",
        "sasl.oauthbearer.assertion.private.key.pem",
        "ssl.key.pem",
        "ssl.key.password",
        "ssl.keystore.password",
        "basic.auth.user.info",
    ],
)
def test_no_graph_is_built_around_a_secret(key):
    options = SASL | {key: "hunter2"}
    job = Job(Settings.of(), None, sinks=(URL,), kafka_options=options, runner="PortableRunner")
    with pytest.raises(InputError, match=f"value of {key} would be stored") as caught:
        build_pipeline(job)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "option, advice",
    [
        ("--kafka-option=sasl.password=hunter2", "'sasl.password=${env:NAME}'"),
        ("--kafka-config=/dev/stdin", "'sasl.password=${env:NAME}'"),
        ("--kafka_option=sasl.password=hunter2", "--kafka-option KEY=VALUE"),
        ("--kafka-option=sasl.password:hunter2==", "KEY=VALUE"),
        ("--kafka-option=sasl.password=${secret:hunter2}", "type:GcpSecret"),
        ("--kafka-option=sasl.password=${env:NO_SUCH}", "NO_SUCH, which is not set"),
        ("--kafka-config=no-such.conf", "no-such.conf: cannot be read"),
    ],
)
def test_the_command_says_what_to_write_and_quotes_no_secret(option, advice):
    arguments = [URL, "--sink", URL, option, *CLUSTER, *LOOPBACK]
    printed = crowdsift("run", *arguments, status=2, input="sasl.password=hunter2").stderr
    assert advice in printed and "hunter2" not in printed


@pytest.mark.parametrize("line", ["sasl.password=${secret:hunter2}", "sasl.password hunter2"])
def test_a_file_that_no_worker_could_use_is_refused(tmp_path, line):
    (config := tmp_path / "kafka.conf").write_text(line)
    done = crowdsift("run", URL, "--sink", URL, "--kafka-config", config, *FLINK, status=2)
    assert "must" in done.stderr and "hunter2" not in done.stderr


@pytest.mark.parametrize("piped", [False, True])
def test_a_local_run_takes_the_password_itself(kafka, secure_url, tmp_path, piped):
    (tmp_path / "in.csv").write_text("task,worker,label\nt,a,x\n")
    setting = f"sasl.password={PASSWORD}"
    option = "--kafka-config=/dev/stdin" if piped else f"--kafka-option={setting}"
    arguments = ["in.csv", "--out", "out", "--sink", secure_url, *SASL_OPTIONS, option]
    crowdsift("run", *arguments, cwd=tmp_path, input=setting)
    assert counted(kafka.rows("decisions")) == {"t": 1}
