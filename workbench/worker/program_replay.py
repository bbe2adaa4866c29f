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
_TINY_MS = 1e-9  # keeps a scene without calls from dividing by zero


class _GivenPlanTuner(Tuner):
    """The code of tuned.py, told which plan the next session gets."""

    def __init__(self, plans: list[TunedPlan]) -> None:
        self.next = threading.local()
        super().__init__(ort, plans, lambda _: self.next.plan)

    def left_alone(self, name: str, error: Exception) -> None:
        """Raise where tuned.py would go on untuned, unless the plan says to leave it alone."""
        if not (isinstance(error, LeftAloneError) and "left_alone" in self.next.plan.entry):
            raise error


class ProgramReplay:
    """The sessions of one process, each known by its place in the recording.

    `plans` has one plan for each session, or is empty.
    """

    def __init__(self, plans: dict[int, Any], folder: File) -> None:
        self._plans = {place: TunedPlan(entry, Path(folder)) for place, entry in plans.items()}
        self._tuner: _GivenPlanTuner | None = None
        if plans:
            self._tuner = _GivenPlanTuner(list(self._plans.values()))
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
        """Add a session. `inputs` has a file for each shape; `sequences` take a list."""
        self._makers[place] = functools.partial(provider.unchecked_session, model)
        loaded = {file: _read_feeds(file, sequences) for file in set(inputs.values())}
        self._feeds[place] = {shape: loaded[file] for shape, file in inputs.items()}

    def _make(self, place: int) -> Any:
        if self._tuner:
            self._tuner.next.plan = self._plans[place]
        return self._makers[place]()

    def runner(self, place: int) -> OfReplayedSession:
        """Return a runner on the first instance of that session."""
        return OfReplayedSession(self._session(place, 0))

    def _session(self, place: int, slot: int) -> Any:
        if (place, slot) not in self._sessions:
            self._sessions[place, slot] = self._make(place)
        return self._sessions[place, slot]

    def try_out(self, place: int) -> None:
        """Raise if that session cannot be made, or refuses its inputs."""
        distinct = {id(feeds): feeds for feeds in self._feeds[place].values()}
        for feeds in distinct.values():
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
        for place, slot in list(self._sessions):
            if place in places:
                del self._sessions[place, slot]

    def prepare(self, lanes: Sequence[Sequence[Sequence[Any]]], remade: Sequence[int]) -> None:
        """Make the sessions that the program had when this scene began."""
        self._free(remade)
        self._lanes: list[list[ReplayAction]] = []
        for sent_lane in lanes:
            self._lanes.append([ReplayAction(*action) for action in sent_lane])
        self._remade = remade
        for lane in self._lanes:
            seen = set()
            for action in lane:
                key = (action.session, action.slot)
                if key not in seen and action.kind in ("call", "close"):
                    self._session(*key)
                seen.add(key)

    def play(self, keeps_time: bool, busy_share: float) -> Played:
        """Play the prepared scene, with a thread for each lane."""
        players = [_Player(self, lane, keeps_time, busy_share) for lane in self._lanes]
        is_cut_short = self._lanes[0][-1].kind == "wait" and not keeps_time
        others_to_wait_for = players if is_cut_short else []
        began = time.perf_counter()
        cpu_began = time.process_time()
        # One lane runs on the thread that made the sessions, as a plain script does.
        with ThreadPoolExecutor(len(players)) as threads:
            futures = []
            for player in players[1:]:
                futures.append(threads.submit(player.play, began, others_to_wait_for))
            players[0].play(began, others_to_wait_for)
            for future in futures:
                future.result()
        elapsed_ms = timing.ms_since(began)
        process_cpu_ms = (time.process_time() - cpu_began) * 1000

        closer = _Player(self, [], keeps_time, busy_share)
        for place, slot in list(self._sessions):
            if place in self._remade:
                closer.do(ReplayAction("close", place, slot))
        cpu_ms = _cpu_ms_of_actions(process_cpu_ms, players)
        played = Played(ms={}, closes={}, elapsed_ms=elapsed_ms, cpu_ms=cpu_ms)
        for player in (*players, closer):
            player.add_to(played)
        return played

    def step_for(self, action: ReplayAction) -> Callable[[], object]:
        """Return a call that does the action, with nothing left to look up while it is timed."""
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
        """Play the lane. Then keep calling until the `others` are done, as the program did."""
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
        calls = (action for action in self._lane if action.kind == "call")
        for action in itertools.cycle(calls):
            if all(other.is_done for other in others):
                return
            self._pause(action.pause_ms / 1000)
            start = time.perf_counter()
            self._replay.step_for(action)()
            self.filler_ms += timing.ms_since(start)

    def do(self, action: ReplayAction) -> None:
        """Do one action, and note its time."""
        step = self._replay.step_for(action)
        start = time.perf_counter()
        step()
        key = (action.kind, action.session)
        self.spent[key] = self.spent.get(key, 0) + timing.ms_since(start)
        if action.kind == "close":
            self.closes[action.session] += 1

    def add_to(self, played: Played) -> None:
        """Add this thread's times and counts to the scene's."""
        for (kind, place), ms in self.spent.items():
            by_place = played["ms"].setdefault(kind, {})
            by_place[place] = by_place.get(place, 0) + ms
        for place, count in self.closes.items():
            played["closes"][place] = played["closes"].get(place, 0) + count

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


def _cpu_ms_of_actions(process_cpu_ms: float, players: Sequence[_Player]) -> float:
    """Take out what stood for the program's own code, and the share of the filler calls."""
    cpu_ms = process_cpu_ms - sum(player.own_cpu_ms for player in players)
    timed_ms = sum(sum(player.spent.values()) for player in players)
    filler_ms = sum(player.filler_ms for player in players)
    timed_share = timed_ms / max(timed_ms + filler_ms, _TINY_MS)
    return cpu_ms * timed_share


class OfReplayedSession(OnSession):
    """Runs one session of a replay."""

    def __init__(self, session: Any) -> None:
        self.session = session

    def bound(self, feeds: Feeds) -> Callable[[], Any]:
        """Return a call of `session.run` on these inputs."""
        return functools.partial(self.session.run, None, feeds)

    def release(self) -> None:
        """Let go of the session, so that the replay can free it as the program does."""
        self.session = None


def _read_feeds(file: File, sequences: Sequence[str]) -> Feeds:
    """Load inputs just as they were recorded or generated, whatever the model declares."""
    if str(file).endswith(arrays.GENERATED):
        return dict(arrays.load(file))
    with np.load(file) as saved:
        feeds = {name: saved[name] for name in saved.files}
    for name in feeds.keys() & set(sequences):
        feeds[name] = list(feeds[name])
    return feeds
