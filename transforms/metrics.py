"""The job's Beam metrics, all in the namespace `crowdsift`."""

from apache_beam.metrics import Metrics

from crowdsift.inference.results import Results

NAMESPACE = "crowdsift"

answers = Metrics.counter(NAMESPACE, "answers")
state_rebuilds = Metrics.counter(NAMESPACE, "state_rebuilds")
state_bytes = Metrics.distribution(NAMESPACE, "state_bytes")
close_ms = Metrics.distribution(NAMESPACE, "close_ms")
_ROWS = {
    "decisions": Metrics.counter(NAMESPACE, "decisions"),
    "workers": Metrics.counter(NAMESPACE, "worker_scores"),
    "estimates": Metrics.counter(NAMESPACE, "windows"),
    "rejected": Metrics.counter(NAMESPACE, "rejected"),
}
_suspected = Metrics.distribution(NAMESPACE, "suspected_workers")


def count_outputs(results: Results) -> None:
    for name, counter in _ROWS.items():
        if rows := len(results[name]):
            counter.inc(rows)
    for suspected in results["estimates"]["suspected_workers"]:
        _suspected.update(suspected)
