"""Choose the parts of a recording that a replay plays, and lay them out by process and thread."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from workbench.recorder import journal
from workbench.worker.arrays import Array
from workbench.worker.protocol import ReplayAction

ThreadActions = list[ReplayAction]  # of one thread
Scene = list[list[ThreadActions]]  # by process

# A pool's threads stop spinning well before this, so a longer pause changes nothing more.
LONGEST_PAUSE_NS = 100 * 10**6
# The middle first: a short turn may have room for only one scene.
_POSITIONS = (0.5, 0.1, 0.9, 0.3, 0.7)
_MOST_EVENTS = 500  # of a scene; more would only slow the message that carries it
# A scene begins with cold caches, and its threads end one by one. With this many calls in each
# thread those edges count for little.
_LEAST_CALLS = 16
_LONGEST_CROWDED_SCENE = 3  # turns; threads that compete take that long to settle
_MOST_PROCESSES = 16
_MOST_LANES = 64
_MOST_SLOTS = 16  # sessions of one model that a worker keeps at once


@dataclass(frozen=True)
class Script:
    scenes: list[Scene]
    coverage: float  # the share of the recording's work that they hold

    @property
    def processes(self) -> int:
        return max(map(len, self.scenes), default=1)

    def calls(self, session: int) -> list[ReplayAction]:
        return [a for a in self._actions() if a.kind == "call" and a.session == session]

    def slots(self, session: int) -> int:
        """How many instances of it one process calls."""
        return max((call.slot for call in self.calls(session)), default=0) + 1

    def _actions(self) -> Iterator[ReplayAction]:
        for scene in self.scenes:
            for lanes in scene:
                for lane in lanes:
                    yield from lane


def write_script(work: Array, closes: Array, remade: Collection[int], turn_ms: float) -> Script:
    """`work` are the calls and the repeated creations, in order. `remade` sessions have those."""
    if not len(work):
        return Script([], 1)
    starts = _with_short_pauses(work)
    ends = starts + work["ns"]
    whole_ns = ends.max() - starts[0]
    if whole_ns <= 1.5 * turn_ms * 1e6 and len(work) <= len(_POSITIONS) * _MOST_EVENTS:
        spans = [(0, len(work))]
    else:
        spans = _sample(work, starts, turn_ms * 1e6)
    closed_ns = {_instance(event): int(event["start_ns"]) for event in closes}
    scenes = [_scene(work, starts, span, closed_ns, remade) for span in spans]
    played_ns = sum(int(work["ns"][first:after].sum()) for first, after in spans)
    return Script(scenes, played_ns / max(int(work["ns"].sum()), 1))


def _with_short_pauses(work: Array) -> Array:
    """The starts, on a clock that skips the rest of each long pause."""
    reach = np.maximum.accumulate(work["start_ns"] + work["ns"])
    idle = work["start_ns"][1:] - reach[:-1]
    skipped = np.concatenate([[0], np.cumsum(np.maximum(idle - LONGEST_PAUSE_NS, 0))])
    starts: Array = work["start_ns"] - skipped
    return starts


def _sample(work: Array, starts: Array, turn_ns: float) -> list[tuple[int, int]]:
    """Stretches from all over the recording, and one for each kind of work that they miss."""
    overlaps = (starts[1:] < (starts + work["ns"])[:-1]).any()
    spans: list[tuple[int, int]] = []

    def add(first: int) -> None:
        scene_events = work[first : first + _MOST_EVENTS]
        of_process = scene_events["process"] == scene_events["process"][0]
        of_thread = of_process & (scene_events["thread"] == scene_events["thread"][0])
        next_ones = np.flatnonzero(of_thread)[: _LEAST_CALLS + 1]
        needed_ns = starts[first + next_ones[-1]] - starts[first]
        longest_ns = _LONGEST_CROWDED_SCENE * turn_ns if overlaps else turn_ns / 2
        length_ns = np.clip(needed_ns, turn_ns / len(_POSITIONS), longest_ns)
        if overlaps:  # However slow the calls are, those that overlapped must do so again.
            length_ns = max(length_ns, 2 * scene_events["ns"][0])
        after = int(np.searchsorted(starts, starts[first] + length_ns))
        after = min(max(after, first + 1), first + _MOST_EVENTS)
        # A new session's first call is its slowest, so the two stay together.
        if first and work["kind"][first - 1] == journal.CREATE:
            first -= 1
        if after < len(work) and work["kind"][after - 1] == journal.CREATE:
            after += 1
        spans.append((first, after))

    def is_played(places: Array) -> bool:
        return any(((places >= first) & (places < after)).any() for first, after in spans)

    for position in _POSITIONS:
        played_ns = sum(starts[b - 1] + work["ns"][b - 1] - starts[a] for a, b in spans)
        moment = starts[0] + position * (starts[-1] - starts[0])
        first = int(np.searchsorted(starts, moment, "right")) - 1
        if played_ns < turn_ns and not is_played(np.array([first])):
            add(first)
    is_creation = work["kind"] == journal.CREATE
    for session in np.unique(work["session"]):
        for kind in (is_creation, ~is_creation):
            places = np.flatnonzero(kind & (work["session"] == session))
            if len(places) and not is_played(places):
                add(int(places[len(places) // 2]))
    return sorted(spans)


def _instance(event: Array) -> tuple[int, int, int]:
    return int(event["process"]), int(event["session"]), int(event["instance"])


class _ThreadWriter:
    """One thread. It frees a session that it made again when the program did."""

    def __init__(self, number: int, closed_ns: dict[tuple[int, int, int], int]) -> None:
        self.actions: ThreadActions = []
        self.free_from_ns = 0
        self._first_slot = number * _MOST_SLOTS
        self._closed_ns = closed_ns
        self._slots: dict[tuple[int, int, int], int] = {}  # by instance

    def own_slot(self, event: Array) -> int:
        for instance, slot in list(self._slots.items()):
            if self._closed_ns.get(instance, np.inf) <= event["start_ns"]:
                self.actions.append(ReplayAction("close", instance[1], slot))
                del self._slots[instance]
        instance = _instance(event)
        if instance not in self._slots:
            taken = {slot for other, slot in self._slots.items() if other[1] == instance[1]}
            slots = range(self._first_slot, self._first_slot + _MOST_SLOTS)
            self._slots[instance] = next((slot for slot in slots if slot not in taken), slots[-1])
        return self._slots[instance]


def _scene(
    work: Array,
    starts: Array,
    span: tuple[int, int],
    closed_ns: dict[tuple[int, int, int], int],
    remade: Collection[int],
) -> Scene:
    first, after = span
    began_ns = int(starts[first])
    # Threads and processes that were busy as the scene began are ready at once.
    was_busy = starts[:first] + work["ns"][:first] > began_ns
    busy = {(int(event["process"]), int(event["thread"])) for event in work[:first][was_busy]}
    processes: dict[int, int] = {}
    writers: dict[int, dict[int, _ThreadWriter]] = {}  # by worker and thread
    shared_slots: dict[tuple[int, int], dict[int, int]] = {}  # by process and session
    for event, start_ns in zip(work[first:after], starts[first:after].tolist(), strict=True):
        process, session, instance = _instance(event)
        worker = processes.setdefault(process, len(processes))
        threads = writers.setdefault(worker, {}) if worker < _MOST_PROCESSES else {}
        thread = int(event["thread"])
        if worker >= _MOST_PROCESSES or (thread not in threads and len(threads) >= _MOST_LANES):
            continue
        if thread not in threads:
            threads[thread] = _ThreadWriter(len(threads), closed_ns)
            threads[thread].free_from_ns = start_ns if (process, thread) in busy else began_ns
        writer = threads[thread]

        if session in remade:
            slot = writer.own_slot(event)
        else:
            slots = shared_slots.setdefault((process, session), {})
            slot = slots.setdefault(instance, len(slots) % _MOST_SLOTS)
        action = ReplayAction(
            kind="create" if event["kind"] == journal.CREATE else "call",
            session=session,
            slot=slot,
            shape=int(event["shape"]),
            at_ms=(start_ns - began_ns) / 1e6,
            pause_ms=max(start_ns - writer.free_from_ns, 0) / 1e6,
        )
        writer.actions.append(action)
        writer.free_from_ns = start_ns + int(event["ns"])
    scene = [[writer.actions for writer in threads.values()] for threads in writers.values()]
    if after < len(work):  # Threads spin in the pause after the last call, as in the others.
        end_ns = int(starts[after])
        pause_ns = max(end_ns - int((starts[first:after] + work["ns"][first:after]).max()), 0)
        wait = ReplayAction("wait", at_ms=(end_ns - began_ns) / 1e6, pause_ms=pause_ns / 1e6)
        for lanes in scene:
            lanes[0].append(wait)
    return scene
