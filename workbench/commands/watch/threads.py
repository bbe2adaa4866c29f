"""How the sessions' threads used the cores: during calls, and between them."""

from collections.abc import Sequence

import numpy as np

from workbench.commands.doctor.cpu_limits import cpu_limits
from workbench.commands.watch.journals import ProcessJournal, are_calls, covered_ms, levels
from workbench.commands.watch.result import ThreadUse, WatchedSession
from workbench.recorder import journal
from workbench.worker.arrays import Array

_CROWDED = 1.5  # threads for each core
_WAITING = 0.3  # In a pause, the program's own threads took less than this share of one core.
_LEAST_WAIT_NS = 10**6


def thread_use(
    sessions: Sequence[WatchedSession], events: Array, journals: Sequence[ProcessJournal]
) -> ThreadUse:
    limits = cpu_limits()
    # Processes that are each pinned to cores of their own do not compete.
    allowed = {core for each in journals for core in each.about["cores"] or ()}
    cores = min(len(allowed) or limits.affinity, limits.quota or np.inf)
    pools = np.array([each.threads if each.provider == "cpu" else 0 for each in sessions] + [0])
    starts, ends, owners = _busy_spans(events[are_calls(events)])
    threads, lasting = levels(starts, ends, pools[owners])
    callers = levels(starts, ends)[0]
    # Where each session has one thread, no option of ONNX Runtime can help.
    is_crowded = (threads >= _CROWDED * max(cores, 1)) & (threads > callers)
    spin_cpu_ms, waits = 0.0, 0
    for process in range(len(journals)):
        more_ms, more_waits = _spinning(events[events["process"] == process])
        spin_cpu_ms, waits = spin_cpu_ms + more_ms, waits + more_waits
    return ThreadUse(
        cores=float(cores),
        most_threads=int(threads.max(initial=0)),
        most_sessions=int(callers.max(initial=0)),
        crowded_ms=float(lasting[is_crowded].sum() / 1e6),
        spin_cpu_ms=spin_cpu_ms,
        waits=waits,
    )


def _busy_spans(calls: Array) -> tuple[Array, Array, Array]:
    """When each session instance was running. Calls that overlap on one share its threads."""
    calls = calls[np.lexsort((calls["start_ns"], calls["instance"], calls["process"]))]
    starts, ends = calls["start_ns"], calls["start_ns"] + calls["ns"]
    is_other = (np.diff(calls["instance"]) != 0) | (np.diff(calls["process"]) != 0)
    reach = np.concatenate(
        [np.maximum.accumulate(each) for each in np.split(ends, np.flatnonzero(is_other) + 1)]
    )
    firsts = np.flatnonzero(np.concatenate([[True], is_other | (starts[1:] > reach[:-1])]))
    if not len(calls):
        return starts, ends, calls["session"]
    return starts[firsts], reach[np.append(firsts[1:], len(calls)) - 1], calls["session"][firsts]


def _spinning(events: Array) -> tuple[float, int]:
    """The sampled pauses stand for all the time between this process's calls."""
    pauses, calls = events[events["kind"] == journal.PAUSE], events[are_calls(events)]
    if not len(pauses):
        return 0, 0
    own_ns = pauses["cpu_ns"] - pauses["pool_cpu_ns"]
    waits = pauses[(pauses["ns"] >= _LEAST_WAIT_NS) & (own_ns < _WAITING * pauses["ns"])]
    busy = events[are_calls(events) | (events["kind"] == journal.CREATE)]
    busy = busy[busy["start_ns"] >= calls["start_ns"].min(initial=2**62)]
    span_ms = np.ptp(busy["start_ns"] + busy["ns"]) / 1e6 + busy["ns"][0] / 1e6 if len(busy) else 0
    scale = max((span_ms - covered_ms(busy)) / (pauses["ns"].sum() / 1e6), 1)
    return float(waits["pool_cpu_ns"].sum() / 1e6 * scale), len(waits)
