"""Several feeds under one clock: what a local run and a cluster's source both poll."""

import time
from dataclasses import asdict
from typing import Any

from crowdsift.pipeline.feeds.clock import Clock
from crowdsift.pipeline.feeds.protocol import Feed, Polled
from crowdsift.schemas.checking import Checked


class Intake:
    """Opens the feeds at a `bookmark()` from before, or at their beginning for None."""

    def __init__(self, feeds: list[Feed], window: int, bookmark: dict[str, Any] | None) -> None:
        bookmark = bookmark or {"clock": {"window": window}, "answers": 0, "feeds": {}}
        self.clock, self.answers = Clock(**bookmark["clock"]), bookmark["answers"]
        self._feeds: list[Feed] = []
        self._quiet_since: float | None = None
        try:
            for feed in feeds:
                feed.open(bookmark["feeds"].get(feed.name))
                self._feeds.append(feed)
        except BaseException:
            self.close()
            raise

    def poll(self) -> Polled:
        """All feeds' answers, each with the column `due`. The clock closes what it can."""
        polls = [feed.poll() for feed in self._feeds]
        now, moment = time.time_ns() // 1000, time.monotonic()
        behind = [polled for polled in polls if polled.behind]
        # The feed's time stands still while a backlog is read.
        if not behind and self._quiet_since is not None:
            self.clock.run_on(round(1e6 * (moment - self._quiet_since)), now)
        self._quiet_since = None if behind else moment
        batches = []
        for source, (answers, rejected) in (batch for polled in polls for batch in polled.batches):
            answers = self.clock.admit(answers, now) if len(answers) else answers
            batches.append((source, Checked(answers, rejected)))
            self.answers += len(answers)
        holds = [polled.hold for polled in behind if polled.hold is not None]
        self.clock.close_windows(now, min(holds, default=None))
        return Polled(batches, bool(behind), ended=all(polled.ended for polled in polls))

    def bookmark(self) -> dict[str, Any]:
        """Where to go on after all that `poll` has returned, as JSON values."""
        feeds = {feed.name: feed.position() for feed in self._feeds}
        return {"clock": asdict(self.clock), "answers": self.answers, "feeds": feeds}

    def acknowledge(self) -> None:
        for feed in self._feeds:
            feed.acknowledge()

    def close(self) -> None:
        while self._feeds:
            self._feeds.pop().close()
