"""Feeds on a cluster: a splittable DoFn whose restriction is where the feeds and the clock stand.

The runner checkpoints the restriction with the job's state. One reader sees every partition, so
windows close by the same clock as in a local run.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.io.iobase import RestrictionProgress, RestrictionTracker
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import MIN_TIMESTAMP, Duration, Timestamp

from crowdsift.inference.tasks.events import NEVER
from crowdsift.pipeline.brokers.elements import as_elements
from crowdsift.pipeline.feeds.intake import Intake
from crowdsift.pipeline.feeds.protocol import Feed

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
        self._intake: Intake | None = None
        self._open_at: str | None = None

    def initial_restriction(self, element: bytes) -> str:
        return "{}"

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
        if self._intake is None or stood_at != bookmark:
            self.teardown()
            self._intake = Intake(self._make_feeds(), self._window, json.loads(bookmark))
        intake = self._intake
        position, polled = intake.answers, intake.poll()
        self._open_at = json.dumps(intake.bookmark())
        if not tracker.try_claim(self._open_at):
            return
        timestamp = watermark.current_watermark() or MIN_TIMESTAMP
        for source, checked in polled.batches:
            for batch in as_elements(checked, source, position):
                yield TimestampedValue(batch, timestamp)
            position += len(checked.answers)
        if intake.clock.closed != NEVER:
            watermark.set_watermark(Timestamp(micros=(intake.clock.closed + 1) * self._window))
        # Flink never interrupts a call, and takes checkpoints only between them.
        tracker.defer_remainder(None if polled.behind else Duration(_REST_S))

    def teardown(self) -> None:
        if self._intake is not None:
            self._intake.close()
            self._intake = None
