"""Choose the parts of a recording that a replay plays, and lay them out by process and thread."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.commands.tune.program.arrival import idle_ns
from workbench.recorder import journal
from workbench.worker.arrays import Array
from workbench.worker.protocol import ReplayAction

ThreadActions = list[ReplayAction]  # of one thread
Scene = list[list[ThreadActions]]  # by process

# A pool's threads stop spinning well before this, so a longer pause changes nothing more.
LONGEST_PAUSE_NS = 100 * 10**6
# A recording of up to this many turns is played whole, since a sample would save little.
_LONGEST_WHOLE_TURNS = 1.5
# The middle first: a short turn may have room for only one scene.
_POSITIONS = (0.5, 0.1, 0.9, 0.3, 0.7)
_MOST_EVENTS = 500  # of a scene; more would only slow the message that carries it
# A scene begins with cold caches, and its threads end one by one. With this many calls in each
# thread those edges count for little.
_LEAST_CALLS = 16
_LONGEST_SCENE_TURNS = 0.5  # so that a turn has room for a second one
_LONGEST_CROWDED_SCENE_TURNS = 3  # Threads that compete take that long to settle.
# Beyond these, a replay would cost more memory and start-up time than it gains in truth.
_MOST_PROCESSES = 16
_MOST_THREADS = 64
_MOST_SLOTS = 16  # sessions of one model that a worker keeps at once


@dataclass(frozen=True)
class Script:
    """What one turn of a replay plays."""

    scenes: list[Scene]
    coverage: float  # the share of the recording's work that they hold

    @property
    def processes(self) -> int:
        """How many workers it needs."""
        return max(map(len, self.scenes), default=1)

    def calls(self, session: int) -> list[ReplayAction]:
        """Return the calls of that session, in all scenes."""
        calls = []
        for action in self._actions():
            if action.kind == "call" and action.session == session:
                calls.append(action)
        return calls

    def scenes_of(self, session: int) -> list[Scene]:
        """Return the scenes with only that session's calls, and nothing that is left empty."""

        def own(threads: list[ThreadActions]) -> list[ThreadActions]:
            lanes = []
            for actions in threads:
                lanes.append(
                    [
                        action
                        for action in actions
                        if action.kind == "wait" or action.session == session
                    ]
                )
            return [lane for lane in lanes if any(action.kind == "call" for action in lane)]

        scenes = [list(filter(None, map(own, scene))) for scene in self.scenes]
        return list(filter(None, scenes))

    def slots(self, session: int) -> int:
        """Return how many instances of that session one process calls."""
        return max((call.slot for call in self.calls(session)), default=0) + 1

    def _actions(self) -> Iterator[ReplayAction]:
        for scene in self.scenes:
            for threads in scene:
                for actions in threads:
                    yield from actions


class _Span(NamedTuple):
    """The events of one scene, by their places in the work."""

    first: int
    after: int


class _Instance(NamedTuple):
    """One of the sessions that a process made of a model."""

    process: int
    session: int
    number: int


def write_script(work: Array, closes: Array, remade: Collection[int], turn_ms: float) -> Script:
    """Return a script that takes about `turn_ms` to play.

    `work` are the calls and the repeated creations, in order. `remade` sessions have those.
    """
    if not len(work):
        return Script([], 1)
    starts = _with_short_pauses(work)
    whole_ns = (starts + work["ns"]).max() - starts[0]
    is_short = whole_ns <= _LONGEST_WHOLE_TURNS * turn_ms * 1e6
    if is_short and len(work) <= len(_POSITIONS) * _MOST_EVENTS:
        spans = [_Span(0, len(work))]
    else:
        spans = _sample(work, starts, turn_ms * 1e6)
    closed_ns = {_instance(event): int(event["start_ns"]) for event in closes}
    scenes = [_scene(work, starts, span, closed_ns, remade) for span in spans]
    played_ns = sum(int(work["ns"][span.first : span.after].sum()) for span in spans)
    return Script(scenes, played_ns / max(int(work["ns"].sum()), 1))


def _with_short_pauses(work: Array) -> Array:
    """Return the starts, on a clock that skips the rest of each long pause."""
    too_long = np.maximum(idle_ns(work) - LONGEST_PAUSE_NS, 0)
    starts: Array = work["start_ns"] - np.concatenate([[0], np.cumsum(too_long)])
    return starts


def _sample(work: Array, starts: Array, turn_ns: float) -> list[_Span]:
    """Return stretches from all over the recording, and one for each kind of work they miss."""
    ends = starts + work["ns"]
    is_crowded = bool((starts[1:] < ends[:-1]).any())
    spans: list[_Span] = []

    def is_played(places: Array) -> bool:
        return any(((places >= span.first) & (places < span.after)).any() for span in spans)

    for position in _POSITIONS:
        played_ns = sum(ends[span.after - 1] - starts[span.first] for span in spans)
        moment = starts[0] + position * (starts[-1] - starts[0])
        first = int(np.searchsorted(starts, moment, "right")) - 1
        if played_ns < turn_ns and not is_played(np.array([first])):
            spans.append(_span_from(first, work, starts, turn_ns, is_crowded=is_crowded))

    is_creation = work["kind"] == journal.CREATE
    for session in np.unique(work["session"]):
        for is_of_kind in (is_creation, ~is_creation):
            places = np.flatnonzero(is_of_kind & (work["session"] == session))
            if len(places) and not is_played(places):
                middle = int(places[len(places) // 2])
                spans.append(_span_from(middle, work, starts, turn_ns, is_crowded=is_crowded))
    return sorted(spans)


def _span_from(
    first: int, work: Array, starts: Array, turn_ns: float, *, is_crowded: bool
) -> _Span:
    """Return the scene that begins with that event. In a crowded recording, calls overlap."""
    events = work[first : first + _MOST_EVENTS]
    in_process = events["process"] == events["process"][0]
    in_thread = in_process & (events["thread"] == events["thread"][0])
    next_ones = np.flatnonzero(in_thread)[: _LEAST_CALLS + 1]
    needed_ns = starts[first + next_ones[-1]] - starts[first]
    shortest_ns = turn_ns / len(_POSITIONS)
    if is_crowded:
        length_ns = np.clip(needed_ns, shortest_ns, _LONGEST_CROWDED_SCENE_TURNS * turn_ns)
        # However slow the calls are, those that overlapped must do so again.
        length_ns = max(length_ns, 2 * events["ns"][0])
    else:
        length_ns = np.clip(needed_ns, shortest_ns, _LONGEST_SCENE_TURNS * turn_ns)
    after = int(np.searchsorted(starts, starts[first] + length_ns))
    after = min(max(after, first + 1), first + _MOST_EVENTS)

    # A new session's first call is its slowest, so the two stay together.
    if first and work["kind"][first - 1] == journal.CREATE:
        first -= 1
    if after < len(work) and work["kind"][after - 1] == journal.CREATE:
        after += 1
    return _Span(first, after)


def _instance(event: Array) -> _Instance:
    return _Instance(int(event["process"]), int(event["session"]), int(event["instance"]))


class _ThreadWriter:
    """Writes one thread's actions. It frees a session that it made again when the program did."""

    def __init__(self, number: int, closed_ns: dict[_Instance, int], free_from_ns: int) -> None:
        self.actions: ThreadActions = []
        self._free_from_ns = free_from_ns
        self._own_slots = range(number * _MOST_SLOTS, (number + 1) * _MOST_SLOTS)
        self._closed_ns = closed_ns
        self._slots: dict[_Instance, int] = {}

    def own_slot(self, event: Array) -> int:
        """Free the sessions that were closed by now, and return a slot for the event's own."""
        for instance, slot in list(self._slots.items()):
            if self._closed_ns.get(instance, np.inf) <= event["start_ns"]:
                self.actions.append(ReplayAction("close", instance.session, slot))
                del self._slots[instance]
        instance = _instance(event)
        if instance not in self._slots:
            self._slots[instance] = self._free_slot(instance.session)
        return self._slots[instance]

    def _free_slot(self, session: int) -> int:
        taken = {slot for instance, slot in self._slots.items() if instance.session == session}
        for slot in self._own_slots:
            if slot not in taken:
                return slot
        return self._own_slots[-1]

    def add(self, event: Array, slot: int, start_ns: int, scene_start_ns: int) -> None:
        """Add a creation or a call, with the pause before it."""
        action = ReplayAction(
            kind="create" if event["kind"] == journal.CREATE else "call",
            session=int(event["session"]),
            slot=slot,
            shape=int(event["shape"]),
            at_ms=(start_ns - scene_start_ns) / 1e6,
            pause_ms=max(start_ns - self._free_from_ns, 0) / 1e6,
        )
        self.actions.append(action)
        self._free_from_ns = start_ns + int(event["ns"])


def _scene(
    work: Array,
    starts: Array,
    span: _Span,
    closed_ns: dict[_Instance, int],
    remade: Collection[int],
) -> Scene:
    """Lay out the events of a span by process and thread."""
    first, after = span
    ends = starts + work["ns"]
    began_ns = int(starts[first])
    # Threads that were busy as the scene began are ready at once.
    still_running = work[:first][ends[:first] > began_ns]
    busy_threads = {(int(event["process"]), int(event["thread"])) for event in still_running}

    writers: dict[int, dict[int, _ThreadWriter]] = {}  # by process and thread
    shared_slots: dict[tuple[int, int], dict[int, int]] = {}  # by process and session
    for event, start_ns in zip(work[first:after], starts[first:after].tolist(), strict=True):
        process, session, number = _instance(event)
        thread = int(event["thread"])
        if process not in writers and len(writers) >= _MOST_PROCESSES:
            continue
        threads = writers.setdefault(process, {})
        if thread not in threads:
            if len(threads) >= _MOST_THREADS:
                continue
            free_from_ns = start_ns if (process, thread) in busy_threads else began_ns
            threads[thread] = _ThreadWriter(len(threads), closed_ns, free_from_ns)

        if session in remade:
            slot = threads[thread].own_slot(event)
        else:
            slots = shared_slots.setdefault((process, session), {})
            slot = slots.setdefault(number, len(slots) % _MOST_SLOTS)
        threads[thread].add(event, slot, start_ns, began_ns)

    scene = []
    for threads in writers.values():
        scene.append([writer.actions for writer in threads.values()])
    if after < len(work):  # Threads spin in the pause after the last call, as in the others.
        end_ns = int(starts[after])
        pause_ns = max(end_ns - int(ends[first:after].max()), 0)
        wait = ReplayAction("wait", at_ms=(end_ns - began_ns) / 1e6, pause_ms=pause_ns / 1e6)
        for first_thread, *_ in scene:
            first_thread.append(wait)
    return scene
