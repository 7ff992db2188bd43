"""A stage on unbounded input: Beam's state holds it, and the runner's watermark closes windows."""

import struct
import time
import uuid
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam
from apache_beam.coders import BytesCoder
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.userstate import (
    BagStateSpec,
    ReadModifyWriteStateSpec,
    TimerSpec,
    on_timer,
)
from apache_beam.utils.timestamp import Timestamp

from crowdsift.inference.state import journal, migrations
from crowdsift.inference.state.packing import VERSION, pack, stored, unpack, version_of
from crowdsift.inference.tasks.grouping import NEVER
from crowdsift.schemas.errors import InputError
from crowdsift.transforms import metrics
from crowdsift.transforms.stages import Stage

# A bag has no order, so each entry starts with its number, then its kind.
_ENTRY = struct.Struct(">Qc")
_SNAPSHOT, _ADD, _CLOSE, _FINALISE = b"S", b"A", b"C", b"F"
_PIECE_BYTES = 8 * 2**20

# (stage, key) -> (token, state). It spares rebuilding the state from the journal at each window.
_CACHE: dict[tuple[str, str], tuple[str, Any]] = {}


@stored
@dataclass
class Head:
    window: int
    closed: int = NEVER
    entries: int = 0
    # New at each write, so that a cached state from a failed bundle or another job is not used.
    token: str = ""
    replay_cost: journal.ReplayCost = field(default_factory=journal.ReplayCost)


class RunOnTimers(beam.DoFn):
    HEAD = ReadModifyWriteStateSpec("head", BytesCoder())
    INBOX = BagStateSpec("inbox", BytesCoder())
    JOURNAL = BagStateSpec("journal", BytesCoder())
    WINDOW_END = TimerSpec("window_end", TimeDomain.WATERMARK)
    SILENCE = TimerSpec("silence", TimeDomain.WATERMARK)

    def __init__(self, stage: Stage) -> None:
        assert stage.settings.window is not None
        self._stage, self._window = stage, stage.settings.window

    def process(
        self,
        element: tuple[str, bytes],
        head: Any = beam.DoFn.StateParam(HEAD),
        inbox: Any = beam.DoFn.StateParam(INBOX),
        window_end: Any = beam.DoFn.TimerParam(WINDOW_END),
    ) -> None:
        inbox.add(element[1])
        first_open = self._read(head).closed + 1
        for window in {max(w, first_open) for w in self._stage.windows(unpack(element[1]))}:
            window_end.set(self._end_of(window), dynamic_timer_tag=str(window))

    @on_timer(WINDOW_END)
    def close(
        self,
        key: str = beam.DoFn.KeyParam,
        timestamp: Timestamp = beam.DoFn.TimestampParam,
        head: Any = beam.DoFn.StateParam(HEAD),
        inbox: Any = beam.DoFn.StateParam(INBOX),
        log: Any = beam.DoFn.StateParam(JOURNAL),
        silence: Any = beam.DoFn.TimerParam(SILENCE),
    ) -> Iterator[Any]:
        return self._apply(key, _CLOSE, timestamp, head, inbox, log, silence)

    @on_timer(SILENCE)
    def finalise(
        self,
        key: str = beam.DoFn.KeyParam,
        timestamp: Timestamp = beam.DoFn.TimestampParam,
        head: Any = beam.DoFn.StateParam(HEAD),
        inbox: Any = beam.DoFn.StateParam(INBOX),
        log: Any = beam.DoFn.StateParam(JOURNAL),
        silence: Any = beam.DoFn.TimerParam(SILENCE),
    ) -> Iterator[Any]:
        # FnApiRunner fires timers at once, and so does a drain. Neither is a silence.
        if timestamp > Timestamp.now():
            return iter(())
        return self._apply(key, _FINALISE, timestamp, head, inbox, log, silence)

    def _apply(
        self,
        key: str,
        action: bytes,
        timestamp: Timestamp,
        cell: Any,
        inbox: Any,
        log: Any,
        silence: Any,
    ) -> Iterator[Any]:
        started, head = time.monotonic(), self._read(cell)
        entries = [(_ADD, item) for item in inbox.read()]
        entries.append((action, pack(timestamp.micros // self._window)))
        inbox.clear()
        token, cached = _CACHE.pop((self._stage.name, key), (None, None))
        # An earlier release's journal must give way to a snapshot before this one adds to it.
        older = head.entries > 0 and version_of(cell.read()) < VERSION
        state: Any = cached if token == head.token else self._rebuild(key, log, older)
        parts = [part for entry in entries for part in self._play(state, *entry)]

        head.replay_cost.add(sum(len(payload) for _, payload in entries), windows=1)
        if older or head.replay_cost.calls_for_snapshot():
            snapshot = pack(state)
            starts = range(0, len(snapshot), _PIECE_BYTES)
            entries = [(_SNAPSHOT, snapshot[start : start + _PIECE_BYTES]) for start in starts]
            head.replay_cost = journal.ReplayCost(len(snapshot))
            metrics.state_bytes.update(len(snapshot))
            log.clear()
        for kind, payload in entries:
            log.add(_ENTRY.pack(head.entries, kind) + payload)
            head.entries += 1
        head.closed, head.token = state.closed, uuid.uuid4().hex
        cell.write(pack(head))
        _CACHE[self._stage.name, key] = head.token, state
        if (window := self._stage.next_silence(state)) is not None:
            silence.set(self._end_of(window))
        metrics.close_ms.update(round(1000 * (time.monotonic() - started)))
        return self._stage.outputs(state.project, parts)

    def _rebuild(self, key: str, log: Any, older: bool) -> Any:
        entries = [(_ENTRY.unpack_from(e)[1], e[_ENTRY.size :]) for e in sorted(log.read())]
        snapshot = b"".join(payload for kind, payload in entries if kind == _SNAPSHOT)
        state = unpack(snapshot) if snapshot else self._stage.start(key)
        if entries:
            metrics.state_rebuilds.inc()
        with migrations.older_journal(state, self._stage.settings) if older else nullcontext():
            for kind, payload in entries:
                if kind != _SNAPSHOT:
                    self._play(state, kind, payload)
        return state

    def _play(self, state: Any, kind: bytes, payload: bytes) -> list[Any]:
        if kind == _ADD:
            state.add(unpack(payload))
            return []
        step = state.close if kind == _CLOSE else state.finalise
        return list(step(unpack(payload), self._stage.settings))

    def _read(self, cell: Any) -> Head:
        saved = cell.read()
        head = unpack(saved) if saved else Head(self._window)
        if head.window != self._window:
            raise InputError(
                f"the job's state has windows of {head.window / 1e6:g} s,"
                f" and cannot go on with windows of {self._window / 1e6:g} s"
            )
        return head

    def _end_of(self, window: int) -> Timestamp:
        """The window's last millisecond, which is the finest time that runners keep."""
        return Timestamp(micros=(window + 1) * self._window - 1000)
