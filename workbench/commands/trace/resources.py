"""What a recording says of the device, of memory and of the thread pool."""

import numpy as np

from workbench.traces.analysis import Analysis
from workbench.traces.events import CONTROL_FLOW, Events, Kind, Label
from workbench.traces.formats.source import Numbering
from workbench.traces.intervals import covered
from workbench.traces.records import Activity, DeviceUse, Memory, Pool
from workbench.traces.records import microseconds as us
from workbench.worker.arrays import Array

_ACTIVITIES = {Kind.COPY: "copy", Kind.KERNEL: "kernel", Kind.WAIT: "wait", Kind.CALL: "call"}
_MOST_SLICES, _MOST_PEAK_NODES = 500, 5


def activities(events: Events) -> tuple[Activity, ...]:
    numbers = Numbering()  # A kernel has one row, whichever nodes launched it.
    keys = (e if e.kind == Kind.COPY else Label(e.kind, e.name) for e in events.labels)
    rows = events.rows_of(*_ACTIVITIES)
    group = np.array([numbers[key] for key in keys], np.intp)[events.label[rows]]
    amount, labels, kinds = events.amount[rows], list(numbers), list(_ACTIVITIES)
    counts, times, sized, moved = (
        np.bincount(group, weights)
        for weights in (None, events.duration[rows], amount >= 0, np.maximum(amount, 0))
    )
    order = sorted(np.flatnonzero(counts), key=lambda n: (kinds.index(labels[n].kind), -times[n]))
    return tuple(
        Activity(
            kind=_ACTIVITIES[labels[n].kind],
            name=labels[n].name,
            direction=labels[n].operator or None,
            memory=labels[n].detail or None,
            events=int(counts[n]),
            total_us=us(times[n]),
            total_bytes=int(moved[n]) if sized[n] and labels[n].kind == Kind.COPY else None,
        )
        for n in order
    )


def device_use(analysis: Analysis) -> DeviceUse | None:
    """Streams work at the same time, so their sums can be longer than the recording."""
    if analysis.events.recorder != "nsys":
        return None
    threads = np.unique(analysis.events.thread[analysis.rows])
    gpus = {analysis.events.threads[each].partition(",")[0] for each in threads}
    kernels, copies = covered(analysis.start, analysis.duration, analysis.is_memcpy.astype(int), 2)
    return DeviceUse(len(gpus), len(threads), us(kernels), us(copies))


def device_time_by_node(analysis: Analysis) -> dict[str, float]:
    events, totals = analysis.events, dict[str, float]()
    rows = analysis.after_warm_up(events.rows_of(Kind.KERNEL))
    times = np.bincount(events.label[rows], events.duration[rows])
    for number in np.unique(events.label[rows]):
        node = events.labels[number].detail
        totals[node] = us(totals.get(node, 0) + times.item(number))
    return totals


def memory(analysis: Analysis) -> tuple[Memory, ...]:
    """A node reports on the allocator of its own provider, when it ends."""
    events, found = analysis.events, []
    known = events.amount[analysis.rows] >= 0
    if not analysis.on_host or not known.any():
        return ()
    providers, provider = np.unique([each.provider for each in analysis.nodes], return_inverse=True)
    for number, name in enumerate(providers[:16]):
        chosen = np.flatnonzero(known & (provider[analysis.node] == number))
        ends = analysis.start[chosen] + analysis.duration[chosen]
        order = np.argsort(ends, kind="stable")
        chosen, ends = chosen[order], ends[order]
        in_use = events.amount[analysis.rows[chosen]]
        if not in_use.any():
            continue
        high = np.maximum.accumulate(np.maximum(in_use, events.high_water[analysis.rows[chosen]]))
        run = int(analysis.run[chosen[high.argmax()]])
        rise = np.diff(high, prepend=0) * (analysis.run[chosen] == run)
        by_node = np.bincount(analysis.node[chosen], rise)
        risers = np.argsort(-by_node, kind="stable")[:_MOST_PEAK_NODES]
        drawn = _extremes(in_use)
        found.append(
            Memory(
                provider=str(name),
                peak_bytes=int(high[-1]),
                peak_run=run if run >= 0 else None,
                peak_nodes={analysis.nodes[n].name: int(by_node[n]) for n in risers if by_node[n]},
                times_us=tuple(map(us, ends[drawn] - events.start.min())),
                in_use=tuple(in_use[drawn].tolist()),
            )
        )
    return tuple(found)


def _extremes(values: Array) -> Array:
    """The places of the lowest and the highest value in each slice, so that no peak is lost."""
    stride = -(-len(values) // _MOST_SLICES)
    padded = np.pad(values, (0, -len(values) % stride), "edge").reshape(-1, stride)
    firsts = np.arange(len(padded)) * stride
    return np.unique([firsts + padded.argmin(1), firsts + padded.argmax(1)])


def pool(events: Events) -> Pool | None:
    sums = [
        each
        for number, each in events.pool.items()
        if events.labels[number].provider == "cpu"
        and events.labels[number].operator not in CONTROL_FLOW
    ]
    seen, parallel, waiting = (sum(each[place] for each in sums) for place in range(3))
    return Pool(max(each[3] for each in sums), parallel / seen, waiting / seen) if seen else None
