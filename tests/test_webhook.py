"""The real command with --listen, on loopback."""

import http.client
import json
import os
import re
from contextlib import closing, contextmanager

from crowdsift.schemas.limits import MAX_RECORD_BYTES
from tests.support import (
    ROOT,
    answers,
    crowdsift,
    csv_rows,
    json_lines,
    last_rows,
    running,
    stop,
    wait_until,
)

PAYLOADS = ROOT / "tests" / "fixtures" / "label_studio"


@contextmanager
def listening(out, **options):
    with running("run", "--listen", 0, "--window", "200ms", "--out", out, **options) as run:
        port = int(re.search(r"127\.0\.0\.1:(\d+)", run.stderr.readline())[1])

        def post(body, **headers):
            with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
                connection.request(
                    "POST", "/", body if isinstance(body, str) else json.dumps(body), headers
                )
                return connection.getresponse().status

        yield run, post


def counts(out):
    return {t: int(row["answers"]) for t, row in last_rows(csv_rows(out / "decisions.csv")).items()}


def test_an_answered_request_survives_a_kill(tmp_path):
    for number in range(3):
        with listening(tmp_path) as (_, post):
            assert post(json.dumps(answers(f"one:w{number}:x")[0], indent=2)) == 200
            assert post(answers(f"list:a{number}:x list:b{number}:y")) == 200
            assert post(json_lines(answers(f"lines:a{number}:x lines:b{number}:y"))) == 200
    with listening(tmp_path) as (run, _):
        wait_until(lambda: counts(tmp_path) == {"one": 3, "list": 6, "lines": 6})
        stop(run)
    assert csv_rows(tmp_path / "rejected.csv") == []


def test_bad_requests_are_refused_and_the_run_goes_on(tmp_path):
    with listening(tmp_path) as (run, post):
        assert post('{"task": "t", "password": "hunter2", ') == 400
        assert post("[" * 5000 + "]" * 5000) == 400
        assert post(" " * (MAX_RECORD_BYTES + 1)) == 413
        assert post(answers("page:a:x"), Origin="https://example.com") == 403
        assert post([{"task": "t"}, *answers("t:a:x")]) == 200
        wait_until(lambda: counts(tmp_path) == {"t": 1})
        stop(run)
    assert len(csv_rows(tmp_path / "rejected.csv")) == 3
    assert not any(
        b"hunter2" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()
    )


def test_a_token_is_checked_and_is_needed_beyond_loopback(tmp_path):
    with listening(tmp_path / "a", env=os.environ | {"CROWDSIFT_TOKEN": "sesame"}) as (_, post):
        assert post(answers("t:a:x")) == 401
        assert post(answers("t:a:x"), Authorization="Bearer sesamé") == 401
        assert post(answers("t:a:x"), Authorization="Bearer sesame") == 200
    without = os.environ | {"CROWDSIFT_TOKEN": ""}
    done = crowdsift(
        "run", "--listen", "example.invalid:0", "--out", tmp_path / "b", status=2, env=without
    )
    assert "needs a token" in done.stderr


def test_the_payloads_of_a_real_label_studio(tmp_path):
    """Two people answer, one changes dog to cat, a third skips, and the first answer is deleted."""
    with listening(tmp_path) as (run, post):
        for path in sorted(PAYLOADS.glob("*.json")):
            payload = json.loads(path.read_text(encoding="utf-8"))
            payload["project"]["token"] = "hunter2"
            assert post(payload) == 200
        assert not any(b"hunter2" in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())
        stop(run)
    row = csv_rows(tmp_path / "decisions.csv")[-1]
    assert (row["label"], row["answers"], row["skips"], row["project"]) == ("cat", "1", "1", "1")
