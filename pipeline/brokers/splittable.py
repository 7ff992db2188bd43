"""Feeds on a cluster: a splittable DoFn whose restriction is where the feeds and the clock stand.

The runner checkpoints the restriction with the job's state. One reader sees every partition, so
windows close by the same clock as in a local run.
"""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

import apache_beam as beam
from apache_beam.io.iobase import RestrictionProgress, RestrictionTracker
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import MIN_TIMESTAMP, Duration, Timestamp

from crowdsift.inference.grouping import NEVER
from crowdsift.pipeline.brokers.elements import as_elements
from crowdsift.pipeline.feeds.clock import Clock
from crowdsift.pipeline.feeds.protocol import Feed
from crowdsift.schemas.checking import Checked

_REST_S = 0.1
_NOTHING_LEFT = "null"
_TRACKER = beam.DoFn.RestrictionParam()
_WATERMARK = beam.DoFn.WatermarkEstimatorParam(ManualWatermarkEstimator.default_provider())


class _Tracker(RestrictionTracker):
    """A claim moves the bookmark on. The only split hands everything after it to a later call."""

    def __init__(self, bookmark: str) -> None:
        self._bookmark = bookmark

    def current_restriction(self) -> str:
        return self._bookmark

    def try_claim(self, bookmark: str) -> bool:
        if self._bookmark == _NOTHING_LEFT:
            return False
        self._bookmark = bookmark
        return True

    def try_split(self, fraction_of_remainder: float) -> tuple[str, str] | None:
        if fraction_of_remainder or self._bookmark == _NOTHING_LEFT:
            return None
        rest, self._bookmark = self._bookmark, _NOTHING_LEFT
        return _NOTHING_LEFT, rest

    def current_progress(self) -> RestrictionProgress:
        return RestrictionProgress(completed=0, remaining=1)

    def check_done(self) -> None:
        if self._bookmark != _NOTHING_LEFT:
            raise ValueError("a feed has no end, so its reader must defer the rest")

    def is_bounded(self) -> bool:
        return False


class ReadFeeds(beam.DoFn, beam.RestrictionProvider):
    """Takes one element, and emits `Checked` batches for ever."""

    def __init__(self, make_feeds: Callable[[], list[Feed]], window: int) -> None:
        self._make_feeds, self._window = make_feeds, window
        self._feeds: list[Feed] = []
        self._open_at: str | None = None

    def initial_restriction(self, element: bytes) -> str:
        return json.dumps({"clock": {"window": self._window}, "position": 0, "feeds": {}})

    def create_tracker(self, restriction: str) -> _Tracker:
        return _Tracker(restriction)

    def restriction_size(self, element: bytes, restriction: str) -> int:
        return 1

    def restriction_coder(self) -> beam.coders.Coder:
        return beam.coders.StrUtf8Coder()

    @beam.DoFn.unbounded_per_element()
    def process(
        self, element: bytes, tracker: Any = _TRACKER, watermark: Any = _WATERMARK
    ) -> Iterator[TimestampedValue]:
        bookmark = tracker.current_restriction()
        if bookmark == _NOTHING_LEFT:
            return
        stood_at, self._open_at = self._open_at, None  # unknown, should the poll fail
        if stood_at != bookmark:
            self._open(json.loads(bookmark))
        batches, behind = self._poll()
        self._open_at = self._bookmark()
        if not tracker.try_claim(self._open_at):
            return
        timestamp = watermark.current_watermark() or MIN_TIMESTAMP
        for batch in batches:
            yield TimestampedValue(batch, timestamp)
        if self._clock.closed != NEVER:
            watermark.set_watermark(Timestamp(micros=(self._clock.closed + 1) * self._window))
        # Flink never interrupts a call, and takes checkpoints only between them.
        tracker.defer_remainder(None if behind else Duration(_REST_S))

    def teardown(self) -> None:
        while self._feeds:
            self._feeds.pop().close()

    def _open(self, bookmark: dict[str, Any]) -> None:
        self.teardown()
        for feed in self._make_feeds():
            feed.open(bookmark["feeds"].get(feed.name))
            self._feeds.append(feed)
        self._clock, self._position = Clock(**bookmark["clock"]), bookmark["position"]
        self._quiet_since: float | None = None

    def _poll(self) -> tuple[list[Checked], bool]:
        polls = [feed.poll() for feed in self._feeds]
        now, moment = time.time_ns() // 1000, time.monotonic()
        behind = [polled for polled in polls if polled.behind]
        if not behind and self._quiet_since is not None:
            self._clock.run_on(round(1e6 * (moment - self._quiet_since)), now)
        self._quiet_since = None if behind else moment
        batches: list[Checked] = []
        for source, (answers, rejected) in (batch for polled in polls for batch in polled.batches):
            if len(answers):
                answers = self._clock.admit(answers, now)
            batches += as_elements(Checked(answers, rejected), source, self._position)
            self._position += len(answers)
        holds = [polled.hold for polled in behind if polled.hold is not None]
        self._clock.close_windows(now, min(holds, default=None))
        return batches, bool(behind)

    def _bookmark(self) -> str:
        feeds = {feed.name: feed.position() for feed in self._feeds}
        return json.dumps(
            {"clock": asdict(self._clock), "position": self._position, "feeds": feeds}
        )
