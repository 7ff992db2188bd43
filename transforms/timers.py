"""A stage on unbounded input: Beam's state holds it, and the runner's watermark closes windows."""

import inspect
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.coders import BytesCoder
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.userstate import (
    BagStateSpec,
    ReadModifyWriteStateSpec,
    TimerSpec,
    on_timer,
)
from apache_beam.utils.shared import Shared
from apache_beam.utils.timestamp import Timestamp

from crowdsift.inference.stages.stage import FIT, GROUP, Context
from crowdsift.inference.state import migrations
from crowdsift.inference.state.packing import VERSION, pack, unpack, version_of
from crowdsift.inference.tasks.events import CLOCK_SKEW_US
from crowdsift.schemas.errors import InputError
from crowdsift.transforms import metrics, transport
from crowdsift.transforms.cache import StateCache
from crowdsift.transforms.stages import KeyedStage
from crowdsift.transforms.storage import ADD, CLOSE, PAGE_BAGS, BagStorage, Head

_HEAD = ReadModifyWriteStateSpec("head", BytesCoder())
_INBOX = BagStateSpec("inbox", BytesCoder())
_JOURNAL = BagStateSpec("journal", BytesCoder())
_WINDOW_END = TimerSpec("window_end", TimeDomain.WATERMARK)
_SILENCE = TimerSpec("silence", TimeDomain.WATERMARK)
# A batch of history sets timers for its first window and its last few. The windows between close
# together with those.
_LAST_WINDOWS = 3


def _with_page_bags(callback: Callable[..., Any]) -> Callable[..., Any]:
    """Beam hands a callback the state that its signature names. These arrive in `**page_bags`."""
    signature = inspect.signature(callback)
    bags = [
        inspect.Parameter(
            f"pages_{number}",
            inspect.Parameter.POSITIONAL_OR_KEYWORD,
            default=beam.DoFn.StateParam(BagStateSpec(f"pages_{number}", BytesCoder())),
        )
        for number in range(PAGE_BAGS)
    ]
    named = list(signature.parameters.values())[:-1]
    callback.__signature__ = signature.replace(parameters=named + bags)  # type: ignore[attr-defined]
    return callback


class RunOnTimers(beam.DoFn):
    """Flink finds a job's saved state by names that include this class's."""

    # One handle for all steps: Beam keeps only the last one used alive between DoFn instances.
    _shared = Shared()

    def __init__(self, stage: KeyedStage) -> None:
        assert stage.settings.window is not None
        self._stage, self._window = stage, stage.settings.window

    def setup(self) -> None:
        self.cache = self._shared.acquire(StateCache)

    def process(
        self,
        element: tuple[str, bytes],
        timestamp: Timestamp = beam.DoFn.TimestampParam,
        head: Any = beam.DoFn.StateParam(_HEAD),
        inbox: Any = beam.DoFn.StateParam(_INBOX),
        window_end: Any = beam.DoFn.TimerParam(_WINDOW_END),
    ) -> None:
        for piece in transport.split(element[1]):
            inbox.add(piece)
        windows = np.array([timestamp.micros // self._window])
        if self._stage.name == GROUP:
            windows = unpack(element[1])["window"]
        if self._stage.name in (GROUP, FIT):
            windows = np.unique(windows.clip(self._read(head).closed + 1))
        for window in {int(windows[0]), *windows[-_LAST_WINDOWS:].tolist()}:
            window_end.set(self._end_of(window), dynamic_timer_tag=str(window))

    @on_timer(_WINDOW_END)
    @_with_page_bags
    def close(
        self,
        key: str = beam.DoFn.KeyParam,
        timestamp: Timestamp = beam.DoFn.TimestampParam,
        head: Any = beam.DoFn.StateParam(_HEAD),
        inbox: Any = beam.DoFn.StateParam(_INBOX),
        log: Any = beam.DoFn.StateParam(_JOURNAL),
        silence: Any = beam.DoFn.TimerParam(_SILENCE),
        **page_bags: Any,
    ) -> list[Any]:
        bags = [page_bags[f"pages_{number}"] for number in range(PAGE_BAGS)]
        return self._apply(key, timestamp, head, inbox, log, silence, bags)

    @on_timer(_SILENCE)
    def wake(
        self,
        key: str = beam.DoFn.KeyParam,
        timestamp: Timestamp = beam.DoFn.TimestampParam,
        head: Any = beam.DoFn.StateParam(_HEAD),
        inbox: Any = beam.DoFn.StateParam(_INBOX),
        log: Any = beam.DoFn.StateParam(_JOURNAL),
        silence: Any = beam.DoFn.TimerParam(_SILENCE),
    ) -> list[Any]:
        """Only the fit sets this timer, and it has no pages."""
        # FnApiRunner fires timers at once, and so does a drain. Neither is a silence.
        if timestamp.micros > Timestamp.now().micros + CLOCK_SKEW_US:
            return []
        return self._apply(key, timestamp, head, inbox, log, silence, [], woken=True)

    def _apply(
        self,
        key: str,
        timestamp: Timestamp,
        cell: Any,
        inbox: Any,
        log: Any,
        silence: Any,
        page_bags: list[Any],
        woken: bool = False,
    ) -> list[Any]:
        started, head, stage = time.monotonic(), self._read(cell), self._stage
        storage = BagStorage(head, log, page_bags)
        context, until = stage.context(key, storage), timestamp.micros // self._window
        messages, unfinished = transport.join(inbox.read())
        inbox.clear()
        for piece in unfinished:
            inbox.add(piece)

        elements: list[Any] = []
        older = [x for x in messages if stage.name == FIT and version_of(x) < VERSION]
        is_older = bool(older) or (head.entries > 0 and version_of(cell.read()) < VERSION)
        if is_older:
            messages = [message for message in messages if message not in older]
            state, outputs = self._upgrade(head, storage, older, context)
            elements += stage.elements(outputs, context)
        elif (state := self.cache.take(head.token)) is None:
            state = self._recover(head, storage, context)
        for message in messages:
            state = stage.receive(state, message)
        elements += stage.elements(state.close(until, context), context)

        head.journal.note(sum(map(len, messages)), windows=1)
        if is_older or head.journal.is_due(state, context):
            head.journal.take_snapshot(storage, state, context)
            metrics.state_bytes.update(head.journal.snapshot_bytes)
        else:
            for message in messages:
                storage.add_entry(ADD, message)
            storage.add_entry(CLOSE, pack(until))
        if (window := state.wakes_at(stage.settings)) is not None:
            silence.set(self._end_of(self._paced(head, max(window, until + 1), woken)))
        head.closed, head.token = getattr(state, "closed", until), uuid.uuid4().hex
        cell.write(pack(replace(head, shards=stage.shards)))
        self.cache.put(head.token, state, head.journal)
        metrics.close_ms.update(round(1000 * (time.monotonic() - started)))
        return elements

    def _recover(self, head: Head, storage: BagStorage, context: Context) -> Any:
        def play(state: Any, entry: tuple[bytes, bytes]) -> Any:
            if entry[0] == ADD:
                return self._stage.receive(state, entry[1])
            _drain(state.close(unpack(entry[1]), context))
            return state

        if not head.entries:
            return self._stage.start()
        metrics.state_rebuilds.inc()
        return head.journal.recover(storage, self._stage.start, play)

    def _upgrade(
        self, head: Head, storage: BagStorage, messages: list[bytes], context: Context
    ) -> tuple[Any, list[Any]]:
        upgrade = migrations.KeyUpgrade(self._stage.name, context)
        state = head.journal.recover(storage, upgrade.start, upgrade.play)
        return upgrade.finish(state, list(map(unpack, messages)))

    def _paced(self, head: Head, window: int, woken: bool) -> int:
        """After a leap of the watermark, waking for each window in turn would take hours."""
        now = time.time()
        in_a_hurry = woken and now - head.woke_at < min(self._window / 4e6, 1)
        head.stride, head.woke_at = 4 * head.stride if in_a_hurry else 1, now
        return max(window, min(window + head.stride - 1, int(now * 1e6) // self._window - 1))

    def _read(self, cell: Any) -> Head:
        saved = cell.read()
        head = unpack(saved) if saved else Head(self._window)
        if head.window != self._window:
            raise InputError(
                f"the job's state has windows of {head.window / 1e6:g} s,"
                f" and cannot go on with windows of {self._window / 1e6:g} s"
            )
        if head.shards not in (0, self._stage.shards):
            raise InputError(
                f"the job's state has {head.shards} shards,"
                f" and cannot go on with {self._stage.shards}"
            )
        return head

    def _end_of(self, window: int) -> Timestamp:
        """The window's last millisecond, which is the finest time that runners keep."""
        return Timestamp(micros=(window + 1) * self._window - 1000)


def _drain(outputs: Iterator[Any]) -> None:
    for _ in outputs:
        pass
