"""A recording as a workload: how its work arrived, and what each part of it cost the program."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.commands.watch.journals import are_calls, covered_ms, ends_ns
from workbench.commands.watch.result import Watch
from workbench.recorder import journal
from workbench.worker.arrays import Array
from workbench.worker.protocol import ActionKind

# If the program's own threads took less than this share of one core in its pauses, it was waiting.
_WAITING_SHARE = 0.3
_LEAST_WAIT_NS = 10**6  # A shorter pause may be just the Python between two calls.
_LEAST_WAITS = 10  # to tell a rhythm
# A thread that is silent for this share of the whole run is waiting for others, not working.
_SILENT_SHARE = 0.1
_EXIT_CPU_MS = 100  # about what Python takes to shut down, after the last call


class WorkPart(NamedTuple):
    """One part of the work. A session's first instances are its `start`, further ones `create`."""

    kind: ActionKind
    session: int


@dataclass(frozen=True)
class Arrival:
    """The events of the sessions that are replayed, and their share of the program's time."""

    work: Array  # the calls and the repeated creations, in order
    starts: Array  # the other creations
    closes: Array
    wall_ms: float  # without the recorder's own work
    wall_share_ms: dict[WorkPart, float]  # how much later each part made the program end
    spent_ms: dict[WorkPart, float]  # the sum of its durations, which may overlap
    cpu_ms: float
    own_cpu_ms: float  # of that, outside ONNX Runtime
    busy_share: float  # of a pause, in which the program's own code ran
    keeps_time: bool  # Its calls came by the clock or from outside, however long they took.

    @property
    def remade(self) -> list[int]:
        """The places of the sessions that the program makes again and again."""
        is_creation = self.work["kind"] == journal.CREATE
        return list(np.unique(self.work["session"][is_creation]).tolist())

    @property
    def span_ms(self) -> float:
        """The time from the start of the work to its end."""
        if not len(self.work):
            return 0
        return float(ends_ns(self.work).max() - self.work["start_ns"][0]) / 1e6


def idle_ns(work: Array) -> Array:
    """Return how long nothing ran before each event but the first. An overlap is negative."""
    reach = np.maximum.accumulate(ends_ns(work))
    idle: Array = work["start_ns"][1:] - reach[:-1]
    return idle


def is_server(recording: Watch) -> bool:
    """Say whether it would have gone on, so that its recording's length says nothing of speed."""
    return recording.exit_status is None or recording.exit_status < 0


def read_arrival(recording: Watch, events: Array, places: Collection[int]) -> Arrival:
    """Read the work of the sessions at `places`. The others count as the program's own code."""
    session_events = events[np.isin(events["session"], list(places))]
    timed = session_events[are_calls(session_events) | (session_events["kind"] == journal.CREATE)]
    if any(finding.id == "threads-oversubscribed" for finding in recording.findings):
        timed = _with_waits_for_a_core(timed)
    is_start = _are_starts(timed, recording)
    shares_ns = _shares_of_wall(timed, recording.wall_ms * 1e6)
    wall_share_ms = {}
    spent_ms = {}
    for part, is_in_part in _parts(timed, is_start, places).items():
        wall_share_ms[part] = float(shares_ns[is_in_part].sum()) / 1e6
        spent_ms[part] = float(timed["ns"][is_in_part].sum()) / 1e6

    recorder = events[events["kind"] == journal.RECORDER]
    # Its work in several processes at once delays the end only once.
    recorder_ms = covered_ms(recorder)
    recorder_cpu_ms = float(recorder["ns"].sum()) / 1e6
    wall_ms = max(recording.wall_ms - recorder_ms, sum(wall_share_ms.values()))
    busy_share = _busy_share(events, recording)
    work = timed[~is_start]
    return Arrival(
        work=work,
        starts=timed[is_start],
        closes=session_events[session_events["kind"] == journal.CLOSE],
        wall_ms=wall_ms,
        wall_share_ms=wall_share_ms,
        spent_ms=spent_ms,
        cpu_ms=max((recording.cpu_ms or wall_ms) - recorder_cpu_ms, 1),
        own_cpu_ms=max(_own_cpu_ms(timed, busy_share, recording.wall_ms) - recorder_cpu_ms, 0),
        busy_share=busy_share,
        keeps_time=is_server(recording) or (busy_share < _WAITING_SHARE and _has_rhythm(work)),
    )


def _parts(timed: Array, is_start: Array, places: Collection[int]) -> dict[WorkPart, Array]:
    """Return which events belong to each part that has any."""
    kinds: dict[ActionKind, Array] = {
        "start": is_start,
        "create": (timed["kind"] == journal.CREATE) & ~is_start,
        "call": are_calls(timed),
    }
    parts = {}
    for place in places:
        for kind, is_of_kind in kinds.items():
            is_in_part = is_of_kind & (timed["session"] == place)
            if is_in_part.any():
                parts[WorkPart(kind, place)] = is_in_part
    return parts


def _order_by_thread(events: Array) -> Array:
    """Return the indices that sort the events by process, thread and time."""
    order: Array = np.lexsort((events["start_ns"], events["thread"], events["process"]))
    return order


def _with_waits_for_a_core(timed: Array) -> Array:
    """Lengthen the calls by the time that their thread then waited for a core.

    Among too many threads, the program's own also waits between two calls, and that time goes with
    the crowd. So where a pause is longer than the usual one, by no more than a call takes, the
    difference is added to the call before it.
    """
    order = _order_by_thread(timed)
    earlier = timed[order[:-1]]
    later = timed[order[1:]]
    in_one_process = earlier["process"] == later["process"]
    in_one_thread = in_one_process & (earlier["thread"] == later["thread"])
    are_two_calls = in_one_thread & are_calls(earlier) & are_calls(later)
    if not are_two_calls.any():
        return timed
    pauses = later["start_ns"] - ends_ns(earlier)
    excess = pauses - int(np.median(pauses[are_two_calls]))
    is_wait = are_two_calls & (excess > 0) & (excess < np.maximum(earlier["ns"], later["ns"]))
    changed = timed.copy()
    changed["ns"][order[:-1][is_wait]] += excess[is_wait]
    return changed


def _are_starts(timed: Array, recording: Watch) -> Array:
    """Mark the creations that each process needs. The later ones only replaced those."""
    is_start: Array = timed["kind"] == journal.CREATE
    for place, session in enumerate(recording.sessions):
        if not session.recreated:
            continue
        creations = np.flatnonzero(is_start & (timed["session"] == place))
        processes = np.unique(timed["process"][creations])
        needed_in_all = session.instances - session.recreated
        needed = max(round(needed_in_all / max(len(processes), 1)), 1)
        for process in processes:
            in_process = creations[timed["process"][creations] == process]
            is_start[in_process[needed:]] = False
    return is_start


def _shares_of_wall(timed: Array, wall_ns: float) -> Array:
    """Return each event's duration, divided among the threads that were at work then.

    If four threads each take a quarter of the calls, a call delays the end by a quarter of itself.
    """
    if not len(timed):
        return np.zeros(0)
    # A stint is a stretch of one thread's events with no long silence in it.
    by_thread = timed[_order_by_thread(timed)]
    starts = by_thread["start_ns"]
    ends = ends_ns(by_thread)
    is_other_thread = (np.diff(by_thread["thread"]) != 0) | (np.diff(by_thread["process"]) != 0)
    is_after_silence = starts[1:] - ends[:-1] > _SILENT_SHARE * wall_ns
    firsts = np.flatnonzero(np.concatenate([[True], is_other_thread | is_after_silence]))
    stint_starts = np.sort(starts[firsts])
    stint_ends = np.sort(np.maximum.reduceat(ends, firsts))

    middles = timed["start_ns"] + timed["ns"] // 2
    begun = np.searchsorted(stint_starts, middles, "right")
    ended = np.searchsorted(stint_ends, middles, "left")
    shares: Array = timed["ns"] / np.maximum(begun - ended, 1)
    # Calls that one thread began without waiting for them overlap too.
    return shares * min(covered_ms(timed) * 1e6 / max(shares.sum(), 1), 1)


def _busy_share(events: Array, recording: Watch) -> float:
    """Return the share of its pauses in which the program's own code ran."""
    pauses = events[events["kind"] == journal.PAUSE]
    if not len(pauses):  # Format 1 has only the number of pauses in which the program waited.
        return 0 if recording.threads.waits >= _LEAST_WAITS else 1
    program_ns = (pauses["cpu_ns"] - pauses["pool_cpu_ns"]).sum()
    return float(np.clip(program_ns / max(pauses["ns"].sum(), 1), 0, 1))


def _own_cpu_ms(timed: Array, busy_share: float, wall_ms: float) -> float:
    """Return the program's CPU time before its first sessions, between calls, and at the end."""
    total_ms = 0.0
    for process in np.unique(timed["process"]):
        process_events = timed[timed["process"] == process]
        first = process_events[0]
        if first["kind"] == journal.CREATE:
            total_ms += float(first["cpu_ns"] or first["start_ns"]) / 1e6
        span_ms = float(ends_ns(process_events).max() - first["start_ns"]) / 1e6
        total_ms += busy_share * (span_ms - covered_ms(process_events))
    tail_ms = wall_ms - float(ends_ns(timed).max(initial=0)) / 1e6
    return total_ms + max(min(tail_ms, _EXIT_CPU_MS), busy_share * tail_ms)


def _has_rhythm(work: Array) -> bool:
    """Say whether it sleeps until its next frame. Then its periods are steadier than its pauses."""
    idle = idle_ns(work)
    is_wait = idle > _LEAST_WAIT_NS
    if is_wait.sum() < _LEAST_WAITS:
        return False
    periods = np.diff(work["start_ns"][1:][is_wait])
    return _median_deviation(periods) < _median_deviation(idle[is_wait])


def _median_deviation(values: Array) -> float:
    return float(np.median(np.abs(values - np.median(values))))
