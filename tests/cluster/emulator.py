"""The Pub/Sub emulator that scripts/services runs, as a publisher and a subscriber see it."""

import json
import uuid

from google.cloud.pubsub_v1 import PublisherClient, SubscriberClient
from google.cloud.pubsub_v1.types import BatchSettings

from crowdsift.schemas.views import OUTPUTS
from tests.cluster.broker import as_bytes

PUBSUB = "127.0.0.1:18085"
PROJECT = "test-project"


class PubSub:
    """A new subscription to answers, and the four output topics with a subscription each."""

    def __init__(self):
        self.name = f"answers-{uuid.uuid4().hex[:8]}"
        self.url = f"pubsub://{PROJECT}/{self.name}"
        self.publisher = PublisherClient(BatchSettings(max_messages=1000))
        self.subscriber = SubscriberClient()
        self.received = {output: [] for output in OUTPUTS}
        for name in [self.name, *(f"{self.name}.{output}" for output in OUTPUTS)]:
            topic = self.publisher.create_topic(name=f"projects/{PROJECT}/topics/{name}").name
            self.subscriber.create_subscription(name=self.subscription(name), topic=topic)

    def subscription(self, name):
        return f"projects/{PROJECT}/subscriptions/{name}"

    def send(self, events):
        topic = f"projects/{PROJECT}/topics/{self.name}"
        for sent in [self.publisher.publish(topic, as_bytes(event)) for event in events]:
            sent.result(90)

    def messages(self, output):
        subscription = self.subscription(f"{self.name}.{output}")
        request = {"subscription": subscription, "max_messages": 1000, "return_immediately": True}
        while pulled := self.subscriber.pull(request).received_messages:
            self.received[output] += [received.message for received in pulled]
            ack_ids = [received.ack_id for received in pulled]
            self.subscriber.acknowledge(subscription=subscription, ack_ids=ack_ids)
        return self.received[output]

    def rows(self, output):
        return [json.loads(message.data) for message in self.messages(output)]
