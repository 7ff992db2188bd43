"""As much of a streaming runner as the stages need. It counts their bytes and their CPU time."""

import json
import random
import time
from collections import Counter, defaultdict
from pathlib import Path

import polars as pl
from apache_beam.pvalue import TaggedOutput
from apache_beam.utils.timestamp import Timestamp

from crowdsift.inference.results import Results
from crowdsift.inference.settings import Settings
from crowdsift.inference.stages.kinds import STAGES
from crowdsift.inference.stages.stage import FIT, GROUP
from crowdsift.inference.state.packing import unpack
from crowdsift.transforms.cache import StateCache
from crowdsift.transforms.parsing import RESULTS, Decoding, ParseLiveAnswers
from crowdsift.transforms.stages import KeyedStage
from crowdsift.transforms.storage import PAGE_BAGS
from crowdsift.transforms.timers import RunOnTimers
from crowdsift.transforms.transport import Transport


class Bag:
    def __init__(self, meter: Counter) -> None:
        self.items: list[bytes] = []
        self._meter = meter

    def add(self, item: bytes) -> None:
        self.items.append(item)
        self._meter["written"] += len(item)
        self._meter["value"] = max(self._meter["value"], len(item))

    def read(self) -> list[bytes]:
        """A bag has no order."""
        self._meter["read"] += sum(map(len, self.items))
        return random.Random(len(self.items)).sample(self.items, len(self.items))

    def clear(self) -> None:
        self.items = []


class Value(Bag):
    def read(self) -> bytes | None:
        return self.items[0] if self.items else None

    def write(self, value: bytes) -> None:
        self.clear()
        self.add(value)


class Timer(dict):
    """Microseconds, by tag."""

    def set(self, timestamp: Timestamp, dynamic_timer_tag: str = "") -> None:
        self[dynamic_timer_tag] = timestamp.micros


class Cells:
    def __init__(self, meter: Counter) -> None:
        self.head, self.inbox, self.journal = Value(meter), Bag(meter), Bag(meter)
        self.pages = {f"pages_{number}": Bag(meter) for number in range(PAGE_BAGS)}
        self.timers = {"window_end": Timer(), "silence": Timer()}


class Runner:
    """With a `seed`, keys fire in a random order and messages arrive in one, as a cluster's may."""

    def __init__(self, settings: Settings, shards: int = 16, seed: int | None = None) -> None:
        self._settings, self._random = settings, None if seed is None else random.Random(seed)
        self._parse = ParseLiveAnswers(settings, Decoding(), shards, Transport())
        self._stages = {name: KeyedStage(name, settings, shards) for name in STAGES}
        self._steps = {name: RunOnTimers(stage) for name, stage in self._stages.items()}
        self._meter: Counter = Counter()
        self._state = {name: defaultdict(lambda: Cells(self._meter)) for name in STAGES}
        self._in_flight: dict[str, list] = {name: [] for name in STAGES}
        self.move_keys()
        self.results: list[Results] = []
        self.largest: Counter = Counter()  # bytes in a `value`, a `commit` and a `read`
        self.seconds: Counter = Counter()
        self.firings: Counter = Counter()

    def move_keys(self) -> None:
        """Every key goes to a process that has never seen it."""
        for step in self._steps.values():
            step.cache = StateCache()

    def send(self, elements: list, micros: int) -> None:
        started = time.process_time()
        self._parse.start_bundle()
        outputs = [
            x for item in elements for x in self._parse.process(item, Timestamp(micros=micros))
        ]
        for output in self._parse.finish_bundle():
            is_tagged = isinstance(output, TaggedOutput)
            outputs.append(
                TaggedOutput(output.tag, output.value.value) if is_tagged else output.value
            )
        self.seconds["parse"] += time.process_time() - started
        self._route(outputs, "parse", micros)

    def advance(self, micros: int) -> None:
        """Move the source's watermark. Each stage's follows the one before, once that is done."""
        for name in STAGES:
            self._arrive(name, self._in_flight[name])
            while due := [timer for timer in self._timers(name) if timer[0] < micros]:
                self._fire(name, *self._next(due))
                self._hurry(name)

    def rows(self, name: str) -> pl.DataFrame:
        return Results.merge(self.results)[name]

    def load(self, folder: Path) -> None:
        """A fixture of release 0.1's state."""
        for old, keys in json.loads((folder / "state.json").read_text()).items():
            for key, saved in keys.items():
                cells = self._state[{"grouping": GROUP, "model": FIT}[old]][key]
                cells.head.write((folder / saved["head"]).read_bytes())
                for name in ("inbox", "journal"):
                    getattr(cells, name).items = [(folder / x).read_bytes() for x in saved[name]]
                cells.timers = {family: Timer(tags) for family, tags in saved["timers"].items()}

    def _next(self, due: list[tuple]) -> tuple:
        key = self._random.choice(due)[1] if self._random else min(due)[1]
        return min(timer for timer in due if timer[1] == key)

    def _hurry(self, name: str) -> None:
        """Later stages run as far as this one's watermark allows, while it is still at work."""
        names = list(STAGES)
        if self._random is None or name == names[-1] or self._random.random() < 0.5:
            return
        watermark = min((timer[0] for timer in self._timers(name)), default=0)
        for later in names[names.index(name) + 1 :]:
            messages = self._in_flight[later]
            self._arrive(
                later, [x for x in messages if x[1] < watermark or self._random.random() < 0.5]
            )
            while due := [timer for timer in self._timers(later) if timer[0] < watermark]:
                self._fire(later, *self._next(due))

    def _timers(self, name: str) -> list[tuple]:
        return [
            (at, key, family, tag)
            for key, cells in self._state[name].items()
            for family, timer in cells.timers.items()
            for tag, at in timer.items()
        ]

    def _arrive(self, name: str, messages: list) -> None:
        arrived, started = set(map(id, messages)), time.process_time()
        self._in_flight[name] = [x for x in self._in_flight[name] if id(x) not in arrived]
        for element, micros in messages:
            cells = self._state[name][element[0]]
            state = cells.head, cells.inbox, cells.timers["window_end"]
            self._steps[name].process(element, Timestamp(micros=micros), *state)
        self.seconds[name] += time.process_time() - started

    def _fire(self, name: str, micros: int, key: str, family: str, tag: str) -> None:
        cells, step, started = self._state[name][key], self._steps[name], time.process_time()
        del cells.timers[family][tag]
        self._meter["written"] = self._meter["read"] = 0
        state = cells.head, cells.inbox, cells.journal, cells.timers["silence"]
        if family == "silence":
            outputs = step.wake(key, Timestamp(micros=micros), *state)
        else:
            outputs = step.close(key, Timestamp(micros=micros), *state, **cells.pages)
        self.seconds[name] += time.process_time() - started
        self.firings[name] += 1
        values = (x.value if isinstance(x, TaggedOutput) else x for x in outputs)
        sent = sum(len(value if isinstance(value, bytes) else value[1]) for value in values)
        sizes = {"commit": self._meter["written"] + sent, "read": self._meter["read"]}
        self.largest |= Counter(sizes, value=self._meter["value"])
        self._route(outputs, name, micros)

    def _route(self, outputs: list, source: str, micros: int) -> None:
        started = time.process_time()
        for output in outputs:
            if isinstance(output, TaggedOutput) and output.tag == RESULTS:
                self.results.append(unpack(output.value))
            elif isinstance(output, TaggedOutput):
                self._in_flight[output.tag].append((output.value, micros))
            else:
                self._in_flight[FIT if source == GROUP else GROUP].append((output, micros))
        self.seconds["results"] += time.process_time() - started
