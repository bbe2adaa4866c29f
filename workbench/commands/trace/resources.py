"""What a recording says of the device, of memory and of the thread pool."""

import math

import numpy as np

from workbench.traces.analysis import Analysis
from workbench.traces.events import CONTROL_FLOW, Events, Kind, Label
from workbench.traces.intervals import covered
from workbench.traces.records import Activity, DeviceUse, Memory, Pool, microseconds
from workbench.traces.tallies import Numbering, PoolUse
from workbench.worker.arrays import Array

# In the order of their rows.
_ACTIVITIES = {Kind.COPY: "copy", Kind.KERNEL: "kernel", Kind.WAIT: "wait", Kind.CALL: "call"}
# These trade how much a result can show against the size of its file.
_MOST_SLICES = 500
_MOST_PEAK_NODES = 5
# Each costs a pass over all events, and a damaged file may name any number.
_MOST_PROVIDERS = 16


def activities(events: Events) -> tuple[Activity, ...]:
    """Sum up copies, kernels, waits and driver calls by name, the costliest of each kind first."""
    numbers = Numbering()
    group_of_label = []
    for label in events.labels:
        if label.kind != Kind.COPY:
            label = Label(label.kind, label.name)  # A kernel has one row, whoever launched it.
        group_of_label.append(numbers[label])
    labels: list[Label] = list(numbers)

    rows = events.rows_of(*_ACTIVITIES)
    group = np.array(group_of_label, np.intp)[events.label[rows]]
    amount = events.amount[rows]
    counts = np.bincount(group)
    times = np.bincount(group, weights=events.duration[rows])
    with_amount = np.bincount(group, weights=amount >= 0)
    amounts = np.bincount(group, weights=np.maximum(amount, 0))

    kinds = list(_ACTIVITIES)
    present = np.flatnonzero(counts).tolist()
    present.sort(key=lambda number: (kinds.index(labels[number].kind), -times[number]))
    result = []
    for number in present:
        label = labels[number]
        total_bytes = None
        if label.kind == Kind.COPY and with_amount[number]:
            total_bytes = int(amounts[number])
        result.append(
            Activity(
                kind=_ACTIVITIES[label.kind],
                name=label.name,
                direction=label.operator or None,
                memory=label.detail or None,
                events=int(counts[number]),
                total_us=microseconds(times[number]),
                total_bytes=total_bytes,
            )
        )
    return tuple(result)


def device_use(analysis: Analysis) -> DeviceUse | None:
    """Return how long the GPUs were busy, for a recording of Nsight Systems.

    Streams work at the same time, so their sums can be longer than the recording.
    """
    events = analysis.events
    if events.recorder != "nsys":
        return None
    streams = np.unique(events.thread[analysis.rows])
    gpus = {events.threads[number].partition(",")[0] for number in streams}  # "GPU 0, stream 7"
    kernels, copies = covered(analysis.start, analysis.duration, analysis.is_memcpy.astype(int), 2)
    return DeviceUse(
        gpus=len(gpus),
        streams=len(streams),
        kernels_us=microseconds(kernels),
        copies_us=microseconds(copies),
    )


def device_time_by_node(analysis: Analysis) -> dict[str, float]:
    """Sum the time of the kernels that each node launched after warm-up."""
    events = analysis.events
    rows = analysis.after_warm_up(events.rows_of(Kind.KERNEL))
    times = np.bincount(events.label[rows], weights=events.duration[rows])
    by_node: dict[str, float] = {}
    for number in np.unique(events.label[rows]):
        node = events.labels[number].detail
        by_node[node] = microseconds(by_node.get(node, 0) + times.item(number))
    return by_node


def memory(analysis: Analysis) -> tuple[Memory, ...]:
    """Follow each provider's allocator. A node reports on its own provider's, when it ends."""
    has_amount = analysis.events.amount[analysis.rows] >= 0
    if not analysis.on_host or not has_amount.any():
        return ()
    providers, provider_of_node = np.unique(
        [node.provider for node in analysis.nodes], return_inverse=True
    )
    allocators = []
    for number, name in enumerate(providers[:_MOST_PROVIDERS]):
        chosen = np.flatnonzero(has_amount & (provider_of_node[analysis.node] == number))
        if allocator := _allocator(analysis, str(name), chosen):
            allocators.append(allocator)
    return tuple(allocators)


def _allocator(analysis: Analysis, provider: str, chosen: Array) -> Memory | None:
    """Follow one allocator through the chosen events of work, unless it was never used."""
    events = analysis.events
    ends = analysis.start[chosen] + analysis.duration[chosen]
    order = np.argsort(ends, kind="stable")
    chosen = chosen[order]
    ends = ends[order]
    rows = analysis.rows[chosen]
    in_use = events.amount[rows]
    if not in_use.any():
        return None

    peak_so_far = np.maximum.accumulate(np.maximum(in_use, events.high_water[rows]))
    peak_run = int(analysis.run[chosen[peak_so_far.argmax()]])
    rise_in_that_run = np.diff(peak_so_far, prepend=0) * (analysis.run[chosen] == peak_run)
    rise_by_node = np.bincount(analysis.node[chosen], weights=rise_in_that_run)
    peak_nodes = {}
    for number in np.argsort(-rise_by_node, kind="stable")[:_MOST_PEAK_NODES]:
        if rise_by_node[number]:
            peak_nodes[analysis.nodes[number].name] = int(rise_by_node[number])

    drawn = _extremes(in_use)
    return Memory(
        provider=provider,
        peak_bytes=int(peak_so_far[-1]),
        peak_run=peak_run if peak_run >= 0 else None,
        peak_nodes=peak_nodes,
        times_us=tuple(map(microseconds, ends[drawn] - events.start.min())),
        in_use=tuple(in_use[drawn].tolist()),
    )


def _extremes(values: Array) -> Array:
    """Return the places of the lowest and the highest value in each slice, so no peak is lost."""
    stride = math.ceil(len(values) / _MOST_SLICES)
    missing = -len(values) % stride
    slices = np.pad(values, (0, missing), "edge").reshape(-1, stride)
    firsts = np.arange(len(slices)) * stride
    return np.unique([firsts + slices.argmin(axis=1), firsts + slices.argmax(axis=1)])


def pool(events: Events) -> Pool | None:
    """Return how the nodes on the CPU used the thread pool, if that was recorded."""
    total = PoolUse()
    for number, use in events.pool.items():
        label = events.labels[number]
        # The time of an If or a Loop is counted in the nodes of its body.
        if label.provider == "cpu" and label.operator not in CONTROL_FLOW:
            total.add(use)
    if not total.seen_us:
        return None
    return Pool(
        threads=total.threads,
        parallel_share=total.parallel_us / total.seen_us,
        waiting_share=total.waiting_us / total.seen_us,
    )


def pool_share_by_node(events: Events) -> dict[Label, float]:
    """Return for each node the share of its time in calls that used the thread pool."""
    shares = {}
    for number, use in events.pool.items():
        if use.seen_us:
            shares[events.labels[number]] = use.parallel_us / use.seen_us
    return shares
