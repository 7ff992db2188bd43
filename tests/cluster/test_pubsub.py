"""The local live run on Google's Pub/Sub emulator."""

import json

import pytest

from crowdsift.inference.settings import Settings
from crowdsift.pipeline.brokers import open_feed
from crowdsift.pipeline.job import Job
from crowdsift.schemas.views import OUTPUTS
from tests.cluster.crowds import counted, crowd, sent
from tests.support import answers, crowdsift, csv_rows, running, stop, wait_until


@pytest.mark.filterwarnings("ignore:The return_immediately flag")
def test_a_backlog_a_burst_and_a_kill_lose_nothing(pubsub, tmp_path):
    events, decisions = crowd(tasks=2000), tmp_path / "decisions.csv"
    command = ["run", pubsub.url, "--sink", pubsub.url, "--window", "1s", "--out", tmp_path]
    pubsub.send(events[:7000])
    with running(*command):
        wait_until(lambda: csv_rows(decisions))
    with running(*command) as run:
        pubsub.send([*events[7000:], b"\xff broken"])
        wait_until(lambda: counted(csv_rows(decisions)) == sent(events), 180)
        wait_until(lambda: csv_rows(tmp_path / "rejected.csv"))
        stop(run)

    assert counted(sorted(pubsub.rows("decisions"), key=lambda row: row["revision"])) == sent(
        events
    )
    for output in OUTPUTS:
        distinct = {message.attributes["id"] for message in pubsub.messages(output)}
        assert len(distinct) == len(csv_rows(tmp_path / f"{output}.csv")) > 0
    message = pubsub.messages("decisions")[0]
    assert json.loads(message.attributes["key"])["task"] == json.loads(message.data)["task"]


def test_only_what_was_not_acknowledged_comes_again(pubsub):
    def read_up_to(task, acknowledge):
        feed, seen = open_feed(pubsub.url, Job(Settings.of(), out=None)), {}
        feed.open(None)

        def arrived():
            for _, checked in feed.poll().batches:
                seen.update(checked.answers.select("task", "time").rows())
            return task in seen

        # The emulator gives a message to each of a closed feed's pulls in turn, for 10 s each.
        wait_until(arrived, 240)
        if acknowledge:
            feed.acknowledge()
        feed.close()
        return seen

    pubsub.send(answers("safe:a:x"))
    read_up_to("safe", acknowledge=True)
    pubsub.send(answers("unsafe:a:x"))
    first = read_up_to("unsafe", acknowledge=False)
    assert list(first) == ["unsafe"] and first["unsafe"] is not None
    # The same time too, which is what makes a redelivery change nothing.
    assert read_up_to("unsafe", acknowledge=True) == first


def test_a_missing_subscription_or_topic_is_named(pubsub, tmp_path):
    done = crowdsift("run", f"{pubsub.url}-typo", "--out", tmp_path, status=2)
    assert f"Pub/Sub has no {pubsub.subscription(pubsub.name)}-typo" in done.stderr
    done = crowdsift("run", pubsub.url, "--sink", f"{pubsub.url}-typo", "--out", tmp_path, status=2)
    assert f"topics/{pubsub.name}-typo.decisions" in done.stderr
