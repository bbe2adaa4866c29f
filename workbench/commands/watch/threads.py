"""How the sessions' threads used the cores: during calls, and between them."""

from collections.abc import Sequence

import numpy as np

from workbench.commands.doctor.cpu_limits import cpu_limits
from workbench.commands.watch.journals import ProcessJournal, are_calls, covered_ms, ends_ns, levels
from workbench.commands.watch.result import ThreadUse, WatchedSession
from workbench.recorder import journal
from workbench.worker.arrays import Array

_CROWDED = 1.5  # threads for each core. A few more threads than cores are not worth a warning.
# In a pause, the program was waiting if its own threads took less than this share of one core.
_WAITING = 0.3
_LEAST_WAIT_NS = 10**6  # In a shorter pause, spinning does what it is meant for.


def thread_use(
    sessions: Sequence[WatchedSession], events: Array, journals: Sequence[ProcessJournal]
) -> ThreadUse:
    """Return how crowded the cores were during calls, and how long threads spun between them."""
    cores = _usable_cores(journals)
    starts, ends, span_sessions = _busy_spans(events[are_calls(events)])
    threads, lasting_ns = levels(starts, ends, _cpu_threads(sessions)[span_sessions])
    callers, _ = levels(starts, ends)
    # Where each session has one thread, no option of ONNX Runtime can help.
    is_crowded = (threads >= _CROWDED * max(cores, 1)) & (threads > callers)

    spin_cpu_ms = 0.0
    waits = 0
    for process in range(len(journals)):
        process_spin_cpu_ms, process_waits = _spinning(events[events["process"] == process])
        spin_cpu_ms += process_spin_cpu_ms
        waits += process_waits
    return ThreadUse(
        cores=cores,
        most_threads=int(threads.max(initial=0)),
        most_sessions=int(callers.max(initial=0)),
        crowded_ms=float(lasting_ns[is_crowded].sum() / 1e6),
        spin_cpu_ms=spin_cpu_ms,
        waits=waits,
    )


def _usable_cores(journals: Sequence[ProcessJournal]) -> float:
    limits = cpu_limits()
    # Processes that are each pinned to cores of their own do not compete.
    allowed: set[int] = set()
    for process in journals:
        allowed.update(process.about["cores"] or ())
    cores = len(allowed) or limits.affinity
    if limits.quota:
        return float(min(cores, limits.quota))
    return float(cores)


def _cpu_threads(sessions: Sequence[WatchedSession]) -> Array:
    """Return the threads that each session keeps busy. A last 0 is for the place -1."""
    threads = np.zeros(len(sessions) + 1, int)
    for place, session in enumerate(sessions):
        if session.provider == "cpu":
            threads[place] = session.threads
    return threads


def _busy_spans(calls: Array) -> tuple[Array, Array, Array]:
    """Return the start, end and session of each span in which a session instance was running.

    Calls that overlap on one instance share its threads, and so make one span.
    """
    calls = calls[np.lexsort((calls["start_ns"], calls["instance"], calls["process"]))]
    starts = calls["start_ns"]
    ends = ends_ns(calls)
    if not len(calls):
        return starts, ends, calls["session"]

    instance_changes = (np.diff(calls["instance"]) != 0) | (np.diff(calls["process"]) != 0)
    ends_by_instance = np.split(ends, np.flatnonzero(instance_changes) + 1)
    latest_ends = np.concatenate([np.maximum.accumulate(part) for part in ends_by_instance])
    begins_span = np.concatenate([[True], instance_changes | (starts[1:] > latest_ends[:-1])])
    firsts = np.flatnonzero(begins_span)
    lasts = np.append(firsts[1:], len(calls)) - 1
    return starts[firsts], latest_ends[lasts], calls["session"][firsts]


def _spinning(events: Array) -> tuple[float, int]:
    """Return the pools' CPU time while one process waited, and how many waits were sampled.

    The sampled pauses stand for all the time between the process's calls.
    """
    pauses = events[events["kind"] == journal.PAUSE]
    if not len(pauses):
        return 0, 0
    program_cpu_ns = pauses["cpu_ns"] - pauses["pool_cpu_ns"]
    is_wait = (pauses["ns"] >= _LEAST_WAIT_NS) & (program_cpu_ns < _WAITING * pauses["ns"])
    waits = pauses[is_wait]
    sampled_ms = pauses["ns"].sum() / 1e6
    scale = max(_ms_between_calls(events) / sampled_ms, 1)
    return float(waits["pool_cpu_ns"].sum() / 1e6 * scale), len(waits)


def _ms_between_calls(events: Array) -> float:
    """Return the time, from the first call on, in which no session was being run or made."""
    is_call = are_calls(events)
    if not is_call.any():
        return 0
    first_call_ns = events["start_ns"][is_call].min()
    is_busy = is_call | (events["kind"] == journal.CREATE)
    busy = events[is_busy & (events["start_ns"] >= first_call_ns)]
    span_ms = np.ptp(ends_ns(busy)) / 1e6 + busy["ns"][0] / 1e6
    return float(span_ms - covered_ms(busy))
