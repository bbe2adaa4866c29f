"""A recording as a workload: how its work arrived, and what each part of it cost the program."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.commands.watch.journals import are_calls, covered_ms
from workbench.commands.watch.result import Watch
from workbench.recorder import journal
from workbench.worker.arrays import Array
from workbench.worker.protocol import ActionKind

_WAITING = 0.3  # In its pauses, the program's own threads took less than this share of one core.
_LEAST_WAIT_NS = 10**6
_LEAST_WAITS = 10  # to tell a rhythm
# A thread that is silent for this share of the whole run is waiting for others, not working.
_SILENT_SHARE = 0.1
_EXIT_CPU_MS = 100  # about what Python takes to shut down, after the last call


class WorkPart(NamedTuple):
    """Of the work. A session's first instances are its `start`, and further ones `create`."""

    kind: ActionKind
    session: int


@dataclass(frozen=True)
class Arrival:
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
        is_creation = self.work["kind"] == journal.CREATE
        return list(np.unique(self.work["session"][is_creation]).tolist())

    @property
    def span_ms(self) -> float:
        if not len(self.work):
            return 0
        return (
            float((self.work["start_ns"] + self.work["ns"]).max() - self.work["start_ns"][0]) / 1e6
        )


def read_arrival(recording: Watch, events: Array, places: Collection[int]) -> Arrival:
    """Sessions that are not among `places` count as the program's own code."""
    session_events = events[np.isin(events["session"], list(places))]
    timed = session_events[are_calls(session_events) | (session_events["kind"] == journal.CREATE)]
    if any(finding.id == "threads-oversubscribed" for finding in recording.findings):
        timed = _with_waits_for_a_core(timed)
    is_start = _are_starts(timed, recording)
    shares_ns = _shares_of_wall(timed, recording.wall_ms * 1e6)
    wall_share_ms = {}
    spent_ms = {}
    for place in places:
        of_session = timed["session"] == place
        kinds = {
            WorkPart("start", place): is_start,
            WorkPart("create", place): (timed["kind"] == journal.CREATE) & ~is_start,
            WorkPart("call", place): are_calls(timed),
        }
        for part, of_kind in kinds.items():
            if (chosen := of_session & of_kind).any():
                wall_share_ms[part] = float(shares_ns[chosen].sum()) / 1e6
                spent_ms[part] = float(timed["ns"][chosen].sum()) / 1e6

    recorder = events[events["kind"] == journal.RECORDER]
    # Its work in several processes at once delays the end only once.
    recorder_ms = covered_ms(recorder)
    wall_ms = max(recording.wall_ms - recorder_ms, sum(wall_share_ms.values()))
    recorder_cpu_ms = float(recorder["ns"].sum()) / 1e6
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
        keeps_time=is_server(recording) or (busy_share < _WAITING and _has_rhythm(work)),
    )


def is_server(recording: Watch) -> bool:
    """It would have gone on, so the length of its recording says nothing of its speed."""
    return recording.exit_status is None or recording.exit_status < 0


def _with_waits_for_a_core(timed: Array) -> Array:
    """Among too many threads, the program's own also waits for a core, between two calls.

    That time goes with the crowd. So where a pause is longer than the usual one, by no more than
    a call takes, the difference is added to the call before it.
    """
    order = np.lexsort((timed["start_ns"], timed["thread"], timed["process"]))
    earlier = timed[order[:-1]]
    later = timed[order[1:]]
    in_one_thread = (earlier["thread"] == later["thread"]) & (
        earlier["process"] == later["process"]
    )
    are_two_calls = in_one_thread & are_calls(earlier) & are_calls(later)
    if not are_two_calls.any():
        return timed
    pauses = later["start_ns"] - earlier["start_ns"] - earlier["ns"]
    excess = pauses - int(np.median(pauses[are_two_calls]))
    is_wait = are_two_calls & (excess > 0) & (excess < np.maximum(earlier["ns"], later["ns"]))
    changed = timed.copy()
    changed["ns"][order[:-1][is_wait]] += excess[is_wait]
    return changed


def _are_starts(timed: Array, recording: Watch) -> Array:
    """The creations that each process needs. The later ones only replaced those."""
    is_start: Array = timed["kind"] == journal.CREATE
    for place, session in enumerate(recording.sessions):
        if not session.recreated:
            continue
        made = np.flatnonzero(is_start & (timed["session"] == place))
        processes = np.unique(timed["process"][made])
        needed = max(round((session.instances - session.recreated) / max(len(processes), 1)), 1)
        for process in processes:
            is_start[made[timed["process"][made] == process][needed:]] = False
    return is_start


def _shares_of_wall(timed: Array, wall_ns: float) -> Array:
    """Each event's duration, divided among the threads that were at work then.

    If four threads each take a quarter of the calls, a call delays the end by a quarter of itself.
    """
    if not len(timed):
        return np.zeros(0)
    order = np.lexsort((timed["start_ns"], timed["thread"], timed["process"]))
    by_thread = timed[order]
    starts = by_thread["start_ns"]
    ends = starts + by_thread["ns"]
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
    pauses = events[events["kind"] == journal.PAUSE]
    if not len(pauses):  # Format 1 has only the number of pauses in which the program waited.
        return 0 if recording.threads.waits >= _LEAST_WAITS else 1
    own_ns = (pauses["cpu_ns"] - pauses["pool_cpu_ns"]).sum()
    return float(np.clip(own_ns / max(pauses["ns"].sum(), 1), 0, 1))


def _own_cpu_ms(timed: Array, busy_share: float, wall_ms: float) -> float:
    """Before each process made its first session, between its calls, and at the end."""
    total_ms = 0.0
    for process in np.unique(timed["process"]):
        process_events = timed[timed["process"] == process]
        first = process_events[0]
        if first["kind"] == journal.CREATE:
            total_ms += float(first["cpu_ns"] or first["start_ns"]) / 1e6
        end_ns = (process_events["start_ns"] + process_events["ns"]).max()
        span_ms = float(end_ns - first["start_ns"]) / 1e6
        total_ms += busy_share * (span_ms - covered_ms(process_events))
    tail_ms = wall_ms - float((timed["start_ns"] + timed["ns"]).max(initial=0)) / 1e6
    return total_ms + max(min(tail_ms, _EXIT_CPU_MS), busy_share * tail_ms)


def _has_rhythm(work: Array) -> bool:
    """A program that sleeps until its next frame has steadier periods than pauses."""
    reach = np.maximum.accumulate(work["start_ns"] + work["ns"])
    idle = work["start_ns"][1:] - reach[:-1]
    is_wait = idle > _LEAST_WAIT_NS
    if is_wait.sum() < _LEAST_WAITS:
        return False
    periods = np.diff(work["start_ns"][1:][is_wait])
    return _spread(periods) < _spread(idle[is_wait])


def _spread(values: Array) -> float:
    return float(np.median(np.abs(values - np.median(values))))
