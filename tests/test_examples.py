"""Every file in examples/ runs and does what it says."""

import io
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.request import Request, urlopen

import polars as pl
import pytest

from crowdsift.pipeline.simulation import lasting_crowd
from tests.support import ROOT, csv_rows, running, stop


@pytest.fixture(scope="module")
def crowd():
    return lasting_crowd(500, 20, 7, 4)


def example(name, *args, **options):
    command = [sys.executable, ROOT / "examples" / name, *args]
    return subprocess.run(command, capture_output=True, text=True, check=True, **options)


def test_own_pipeline(tmp_path, crowd):
    crowd.answers.write_ndjson(tmp_path / "answers.jsonl")
    # The default runner would try to download Prism.
    runner = "--runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner"
    done = example("own_pipeline.py", tmp_path / "answers.jsonl", tmp_path / "labels", runner)
    labels = pl.read_ndjson(tmp_path / "labels.jsonl").join(
        crowd.truth, left_on="id", right_on="task"
    )
    assert len(labels) > 300 and (labels["label"] == labels["label_right"]).mean() > 0.96
    named = {line.split()[0] for line in done.stdout.splitlines()}
    assert named == set(crowd.workers.filter(pl.col("kind") == "random")["worker"])
    assert "crowdsift" not in done.stderr


def test_from_crowd_kit(tmp_path, crowd):
    crowd.answers.write_csv(tmp_path / "answers.csv")
    printed = example("from_crowd_kit.py", tmp_path / "answers.csv").stdout
    labels = pl.read_csv(io.StringIO(printed), infer_schema=False).join(crowd.truth, on="task")
    assert len(labels) == 500 and (labels["label"] == labels["label_right"]).mean() > 0.9


def test_label_studio(tmp_path):
    """A stand-in takes the webhook's settings, and sends a real server's payloads by them."""
    registered = {}

    class Settings(BaseHTTPRequestHandler):
        def do_POST(self):
            registered.update(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(201 if self.headers["Authorization"] == "Token key" else 401)
            self.end_headers()
            self.wfile.write(b'{"id": 1}')

    env = os.environ | {"CROWDSIFT_TOKEN": "sesame", "LABEL_STUDIO_API_KEY": "key"}
    with (
        HTTPServer(("127.0.0.1", 0), Settings) as server,
        running("run", "--listen", 0, "--out", tmp_path, env=env) as run,
    ):
        threading.Thread(target=server.handle_request, daemon=True).start()
        address = run.stderr.readline().split()[-1]
        example("label_studio.py", f"http://127.0.0.1:{server.server_port}", "1", address, env=env)
        for path in sorted((ROOT / "tests" / "fixtures" / "label_studio").glob("*.json")):
            assert json.loads(path.read_bytes())["action"] in registered["actions"]
            urlopen(Request(registered["url"], path.read_bytes(), registered["headers"])).close()
        stop(run)
    assert csv_rows(tmp_path / "decisions.csv")[-1]["label"] == "cat"
