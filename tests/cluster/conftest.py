"""These tests need `scripts/services start`. Without it they fail; none is skipped."""

import pytest

from tests.cluster.broker import Kafka
from tests.cluster.emulator import PUBSUB, PubSub


@pytest.fixture(autouse=True)
def no_google_cloud(monkeypatch):
    """Google's clients would otherwise look for a metadata server, and for the real Pub/Sub."""
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("PUBSUB_EMULATOR_HOST", PUBSUB)


@pytest.fixture
def kafka():
    return Kafka()


@pytest.fixture
def pubsub(no_google_cloud):
    return PubSub()
