"""Play one process of a recorded program: make its sessions, and call them as it did."""

from __future__ import annotations

import functools
import hashlib
import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from ..recorder.applying import Tuner
from ..recorder.plans import LeftAloneError, TunedPlan
from . import arrays, timing
from .protocol import ActionKind, Feeds, File, Played, ReplayAction
from .runners import OnSession
from .sessions import LoadedProvider

_WORK = bytes(4096)  # Hashing over 2 kB releases the interpreter lock, as numpy does.
_SHORTEST_SLEEP_SECONDS = 0.0005  # A shorter one would overshoot by too much of itself.


class _GivenPlanTuner(Tuner):
    """The code of tuned.py, told which plan the next session gets."""

    def __init__(self, plans: list[TunedPlan]) -> None:
        self.next = threading.local()
        super().__init__(ort, plans, lambda _: self.next.plan)

    def left_alone(self, name: str, error: Exception) -> None:
        if not (isinstance(error, LeftAloneError) and "left_alone" in self.next.plan.entry):
            raise error


class ProgramReplay:
    """A session is known by its place in the recording. `plans` has one for each, or is empty."""

    def __init__(self, plans: dict[int, Any], folder: File) -> None:
        self._plans = {place: TunedPlan(entry, Path(folder)) for place, entry in plans.items()}
        self._tuner = _GivenPlanTuner(list(self._plans.values())) if plans else None
        self._makers: dict[int, Callable[[], Any]] = {}
        self._feeds: dict[int, dict[int, Feeds]] = {}
        self._sessions: dict[tuple[int, int], Any] = {}  # by place and slot

    def add(
        self,
        place: int,
        provider: LoadedProvider,
        model: File,
        inputs: dict[int, File],
        sequences: Sequence[str],
    ) -> None:
        """`inputs` has a file for each shape. `sequences` are inputs that take a list."""
        self._makers[place] = functools.partial(provider.unchecked_session, model)
        loaded = {file: _read_feeds(file, sequences) for file in set(inputs.values())}
        self._feeds[place] = {shape: loaded[file] for shape, file in inputs.items()}

    def _make(self, place: int) -> Any:
        if self._tuner:
            self._tuner.next.plan = self._plans[place]
        return self._makers[place]()

    def runner(self, place: int) -> OfReplayedSession:
        return OfReplayedSession(self._session(place, 0))

    def _session(self, place: int, slot: int) -> Any:
        if (place, slot) not in self._sessions:
            self._sessions[place, slot] = self._make(place)
        return self._sessions[place, slot]

    def try_out(self, place: int) -> None:
        """Raises if that session cannot be made, or refuses its inputs."""
        for feeds in {id(feeds): feeds for feeds in self._feeds[place].values()}.values():
            self._session(place, 0).run(None, feeds)

    def start(self, instances: dict[int, int], remade: Sequence[int]) -> Played:
        """Begin anew, and make that many sessions of each. The program frees the `remade`."""
        self._sessions.clear()
        if self._tuner:
            self._tuner.pool.clear()
        timing.wait_until_quiet()
        spent = {}
        began = time.perf_counter()
        cpu_began = time.process_time()
        for place, count in instances.items():
            start = time.perf_counter()
            for slot in range(count):
                self._session(place, slot)
            spent[place] = timing.ms_since(start)
        cpu_ms = (time.process_time() - cpu_began) * 1000
        elapsed_ms = timing.ms_since(began)
        self._free(remade)
        return Played(ms={"start": spent}, closes={}, elapsed_ms=elapsed_ms, cpu_ms=cpu_ms)

    def _free(self, places: Sequence[int]) -> None:
        for key in [key for key in self._sessions if key[0] in places]:
            del self._sessions[key]

    def prepare(self, lanes: Sequence[Sequence[Sequence[Any]]], remade: Sequence[int]) -> None:
        """Make the sessions that the program had when this scene began."""
        self._free(remade)
        self._lanes = [[ReplayAction(*action) for action in lane] for lane in lanes]
        self._remade = remade
        for lane in self._lanes:
            seen = set()
            for action in lane:
                key = (action.session, action.slot)
                if key not in seen and action.kind in ("call", "close"):
                    self._session(*key)
                seen.add(key)

    def play(self, keeps_time: bool, busy_share: float) -> Played:
        """The prepared scene, with a thread for each lane."""
        players = [_Player(self, lane, keeps_time, busy_share) for lane in self._lanes]
        is_cut_short = self._lanes[0][-1].kind == "wait" and not keeps_time
        others_to_wait_for = players if is_cut_short else []
        began = time.perf_counter()
        cpu_began = time.process_time()
        # One lane runs on the thread that made the sessions, as a plain script does.
        with ThreadPoolExecutor(len(players)) as threads:
            others = [threads.submit(p.play, began, others_to_wait_for) for p in players[1:]]
            players[0].play(began, others_to_wait_for)
            for future in others:
                future.result()
        elapsed_ms = timing.ms_since(began)
        cpu_ms = (time.process_time() - cpu_began) * 1000
        cpu_ms -= sum(player.own_cpu_ms for player in players)
        timed_ms = sum(ms for player in players for ms in player.spent.values())
        cpu_ms *= timed_ms / max(timed_ms + sum(player.filler_ms for player in players), 1e-9)

        last = _Player(self, [], keeps_time, busy_share)
        for place, slot in [key for key in self._sessions if key[0] in self._remade]:
            last.do(ReplayAction("close", place, slot))
        played = Played(ms={}, closes={}, elapsed_ms=elapsed_ms, cpu_ms=cpu_ms)
        for player in (*players, last):
            for (kind, place), ms in player.spent.items():
                by_place = played["ms"].setdefault(kind, {})
                by_place[place] = by_place.get(place, 0) + ms
            for place, count in player.closes.items():
                played["closes"][place] = played["closes"].get(place, 0) + count
        return played

    def step_for(self, action: ReplayAction) -> Callable[[], object]:
        key = (action.session, action.slot)
        if action.kind == "create":
            return lambda: self._sessions.update({key: self._make(action.session)})
        if action.kind == "close":
            return lambda: self._sessions.pop(key, None) is None
        feeds = self._feeds[action.session][action.shape]
        return functools.partial(self._session(*key).run, None, feeds)


class _Player:
    """One thread of the program."""

    def __init__(
        self, replay: ProgramReplay, lane: list[ReplayAction], keeps_time: bool, busy_share: float
    ) -> None:
        self._replay = replay
        self._lane = lane
        self._keeps_time = keeps_time
        self._busy_share = busy_share
        self.spent: dict[tuple[ActionKind, int], float] = {}
        self.closes: Counter[int] = Counter()
        self.own_cpu_ms = 0.0  # that stands for the program's code
        self.filler_ms = 0.0  # of calls that only kept it busy
        self.is_done = False

    def play(self, began: float, others: Sequence[_Player]) -> None:
        """Then it keeps calling until the `others` are done, as the program's thread went on."""
        try:
            for action in self._lane:
                if self._keeps_time:
                    self._pause(began + action.at_ms / 1000 - time.perf_counter())
                else:
                    self._pause(action.pause_ms / 1000)
                if action.kind != "wait":
                    self.do(action)
        finally:
            self.is_done = True
        for action in itertools.cycle(action for action in self._lane if action.kind == "call"):
            if all(other.is_done for other in others):
                return
            self._pause(action.pause_ms / 1000)
            start = time.perf_counter()
            self._replay.step_for(action)()
            self.filler_ms += timing.ms_since(start)

    def do(self, action: ReplayAction) -> None:
        step = self._replay.step_for(action)
        start = time.perf_counter()
        step()
        key = (action.kind, action.session)
        self.spent[key] = self.spent.get(key, 0) + timing.ms_since(start)
        if action.kind == "close":
            self.closes[action.session] += 1

    def _pause(self, seconds: float) -> None:
        """Work for the share of it in which the program did, and sleep for the rest."""
        if seconds <= 0:
            return
        start = time.perf_counter()
        cpu_start = time.thread_time()
        asleep = seconds * (1 - self._busy_share)
        if asleep < _SHORTEST_SLEEP_SECONDS:
            asleep = 0
        while time.perf_counter() - start < seconds - asleep:
            hashlib.sha256(_WORK)
        self.own_cpu_ms += (time.thread_time() - cpu_start) * 1000
        if asleep:
            time.sleep(asleep)


class OfReplayedSession(OnSession):
    """It keeps no session alive after `release`, so the replay can free it as the program does."""

    def __init__(self, session: Any) -> None:
        self.session = session

    def bound(self, feeds: Feeds) -> Callable[[], Any]:
        return functools.partial(self.session.run, None, feeds)

    def release(self) -> None:
        self.session = None


def _read_feeds(file: File, sequences: Sequence[str]) -> Feeds:
    """Just as they were recorded, whatever the model declares; or else as they were generated."""
    if str(file).endswith(arrays.GENERATED):
        return dict(arrays.load(file))
    with np.load(file) as saved:
        feeds = {name: saved[name] for name in saved.files}
    for name in feeds.keys() & set(sequences):
        feeds[name] = list(feeds[name])
    return feeds
