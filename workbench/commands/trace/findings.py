"""What a recording means for the user. Every finding gives its cost."""

from collections.abc import Iterator

import numpy as np

from workbench.commands.trace.costing import MUCH, Costing, duration_us
from workbench.commands.trace.result import Trace
from workbench.commands.trace.summary import extra_times
from workbench.eps import describe_provider
from workbench.results.records import Finding
from workbench.results.text import counted, number, size
from workbench.traces.analysis import GAPS, Analysis
from workbench.traces.events import Events, Kind
from workbench.traces.intervals import covered
from workbench.worker.arrays import Array

EVENT_CAP = 1_000_000  # ONNX Runtime stops recording there, and leaves no mark.

# The rest are judgements. Each trades a finding that is missed against one that leads nowhere.
# Every run spends some time outside its nodes, so only a larger share is reported.
_MUCH_UNEXPLAINED = 0.25
# Nearly every first run is slower than the later ones, so it must be this many times as long.
_SLOW_FIRST_RUN = 3
# With fewer launches in a run, capturing a graph has little to save.
_MANY_LAUNCHES = 20
# A kernel or a node that takes longer does more than be launched.
_SHORT_US = 50
# A longer gap between two kernels is no launch.
_LONGEST_LAUNCH_US = 10 * _SHORT_US
# If launching takes this share of a run, the host hardly waits for the device afterwards.
_MOSTLY_LAUNCHING = 0.7
# Recording a node costs about this much.
_TINY_US = 10
# The thread pool matters only where the CPU's nodes take most of a run.
_MOSTLY_ON_CPU = 0.5
# Threads are poorly used if they wait for more than this share, or work in less than that one.
_MUCH_WAITING = 0.1
_LITTLE_PARALLEL = 0.5


def costing(trace: Trace) -> Costing:
    """Hold costs against a run or, in a recording without runs, against all of it."""
    if trace.runs:
        return Costing(trace.typical_us, "a traced run")
    return Costing(trace.overview.end_us, "the recording")


def file_findings(events: Events) -> Iterator[Finding]:
    """Yield what is missing from a recording."""
    if events.cut_off:
        message = (
            f"The file is cut off. Only its {counted(events.recorded, 'complete event')} were read."
        )
        remedy = "Copy the file again, or record again."
        yield Finding("trace-cut-off", "warning", message, remedy, data={"events": events.recorded})
    if events.unreadable:
        message = f"{counted(events.unreadable, 'event')} could not be read, and are left out."
        remedy = "Totals may be too low. Record again."
        data = {"events": events.unreadable}
        yield Finding("events-unreadable", "warning", message, remedy, data=data)
    from_devices = len(events.rows_of(Kind.KERNEL, Kind.COPY, Kind.CALL))  # added past the cap
    if events.recorder == "ort" and events.recorded + events.unreadable - from_devices >= EVENT_CAP:
        message = f"ONNX Runtime stopped recording at its limit of {EVENT_CAP:,} events."
        remedy = "Record fewer runs."
        yield Finding("event-cap-reached", "warning", message, remedy, data={"events": EVENT_CAP})


def trace_findings(trace: Trace, analysis: Analysis, cost: Costing) -> Iterator[Finding]:
    """Yield what the sums of a recording show."""
    if analysis.on_host and not trace.runs:
        message = "The trace holds no finished run. It covers only the loading of the session."
        remedy = "Call `session.run` before `session.end_profiling()`."
        yield Finding("no-runs", "warning", message, remedy)
        return
    launching = _launching_providers(trace, analysis)
    yield from _costliest_operator(trace, launching)
    yield from _launch_bound(trace, analysis, launching, cost)
    yield from _pageable(trace, analysis, cost)
    if analysis.on_host:
        yield from _unexplained(analysis, launching, cost)
        yield from _warm_up(trace, analysis)
        yield from _pool(trace, cost)
    if launching:
        yield _host_side_times(trace, launching)


def _launching_providers(trace: Trace, analysis: Analysis) -> list[str]:
    """Return the providers whose nodes were timed only until their work was sent to the device."""
    if not analysis.on_host:
        return []
    providers = sorted({node.provider for node in trace.nodes})
    return [name for name in providers if describe_provider(name).memory]


def _costliest_operator(trace: Trace, launching: list[str]) -> Iterator[Finding]:
    rows = trace.rows()
    if not rows or trace.recorder == "trtexec-times":  # That knows only the whole engine.
        return
    operator = str(rows[0]["operator"])
    provider = rows[0]["provider"]
    spent = float(rows[0][trace.self_time_column] or 0)
    percent = float(rows[0]["% of node time"] or 0)
    if not spent:
        return
    message = (
        f"{operator} on {provider} takes the most time: "
        f"{duration_us(spent)} {trace.per}, {percent:.0f}% of all node time."
    )
    if launching:
        remedy = "Confirm it with device times before you act on it."
    else:
        remedy = "That alone is no fault: it may also have the most work to do."
    data = {"provider": provider, "time_us": spent, "node_time_share": percent / 100}
    yield Finding("costliest-operator", "info", message, remedy, subject=operator, data=data)


def _host_side_times(trace: Trace, launching: list[str]) -> Finding:
    providers = " and ".join(launching)
    message = (
        f"On {providers} a node's time covers only its launch. The device does "
        "the work later, and that time is counted in the next call that waits for the device."
    )
    if trace.totals.kernel_events:
        remedy = "Rank these nodes by their device time."
    else:
        remedy = "To rank these nodes, use a device profiler such as Nsight Systems."
    data = {"providers": launching}
    return Finding("host-side-times", "warning", message, remedy, subject=providers, data=data)


def _launch_bound(
    trace: Trace, analysis: Analysis, launching: list[str], cost: Costing
) -> Iterator[Finding]:
    """Look for many short pieces of work, and a device that waits for the host to send the next."""
    events = analysis.events
    kind = Kind.NODE if events.recorder == "nsys" else Kind.KERNEL
    kernels = analysis.after_warm_up(events.rows_of(kind))
    if len(kernels) >= _MANY_LAUNCHES * analysis.steady_count:
        yield from _idle_between_kernels(analysis, kernels, cost)
    else:
        yield from _only_launching(trace, analysis, launching, cost)


def _idle_between_kernels(analysis: Analysis, kernels: Array, cost: Costing) -> Iterator[Finding]:
    runs = analysis.steady_count
    start = analysis.events.start[kernels]
    took = analysis.events.duration[kernels]
    busy = covered(start, took, group=np.zeros(len(kernels), int), groups=1)[0] / runs
    order = np.argsort(start)
    gaps = np.diff(start[order]) - took[order][:-1]
    idle = gaps[(gaps > 0) & (gaps < _LONGEST_LAUNCH_US)].sum() / runs
    median = np.median(took)
    if median > _SHORT_US or idle < busy:
        return
    message = (
        f"The device works for {duration_us(busy)} and is idle for {cost.text(idle)} in short gaps "
        f"between kernels. The median kernel takes {duration_us(median)}."
    )
    data = cost.data(idle) | {"busy_us": busy, "median_kernel_us": median}
    yield _launch_bound_finding(message, data)


def _only_launching(
    trace: Trace, analysis: Analysis, launching: list[str], cost: Costing
) -> Iterator[Finding]:
    """Without the device's times, judge by what the host does."""
    runs = analysis.steady_count
    launches = [
        node for node in trace.nodes if node.provider in launching and "Memcpy" not in node.operator
    ]
    count = sum(node.events for node in launches) / runs
    if count < _MANY_LAUNCHES or trace.runs == 1:  # A first run compiles as it launches.
        return
    spent = sum(node.self_us for node in launches) / runs
    spent += analysis.parts[analysis.warm_up :, GAPS].mean()
    if cost.share(spent) < _MOSTLY_LAUNCHING or spent / count > _SHORT_US:
        return
    message = (
        f"Launching {number(count)} nodes takes {cost.text(spent)}, and the host hardly waits "
        "afterwards. The device is probably idle most of the time."
    )
    yield _launch_bound_finding(message, cost.data(spent) | {"nodes": count})


def _launch_bound_finding(message: str, data: dict[str, float]) -> Finding:
    remedy = "Capture the graph (`workbench copies` tries it), fuse nodes, or use a larger batch."
    return Finding("launch-bound", "warning", message, remedy, data=data)


def _pageable(trace: Trace, analysis: Analysis, cost: Costing) -> Iterator[Finding]:
    copies = [activity for activity in trace.activities if activity.memory == "pageable"]
    if not copies:
        return
    count = sum(activity.events for activity in copies)
    total_bytes = sum(activity.total_bytes or 0 for activity in copies)
    # Not their sum: on several GPUs that can be longer than the recording.
    is_pageable = np.array([node.detail == "pageable" for node in analysis.nodes])[analysis.node]
    group = np.where(is_pageable, 0, -1)
    spent = covered(analysis.start, analysis.duration, group, groups=1)[0]
    message = (
        f"Pageable host memory is used for {count:,} of the copies, {size(total_bytes)} in total. "
        f"That takes {cost.text(spent)}."
    )
    remedy = "Use pinned memory for large copies: it is faster, and the host need not wait."
    data = cost.data(spent) | {"copies": count, "total_bytes": total_bytes}
    yield Finding("pageable-copies", cost.severity(spent), message, remedy, data=data)


def _unexplained(analysis: Analysis, launching: list[str], cost: Costing) -> Iterator[Finding]:
    nodes, memcpy, gaps, outside = analysis.parts[analysis.warm_up :].mean(axis=0)
    share = (gaps + outside) / ((nodes + memcpy + gaps + outside) or 1)
    if share > _MUCH_UNEXPLAINED:
        message = (
            f"{share:.0%} of a run is not spent in any node: {duration_us(gaps)} between nodes, "
            f"and {duration_us(outside)} before and after them."
        )
        if outside > gaps:
            remedy = (
                "That is when inputs and outputs are copied, and the host waits for the device. "
                "`workbench copies` measures the copies."
            )
        else:
            remedy = "Compare with a run without the profiler, which adds time between small nodes."
        data = {"share": share, "gaps_us": gaps, "outside_us": outside}
        yield Finding("unexplained-time", "info", message, remedy, data=data)

    node_times = analysis.self_time[analysis.steady]
    if launching or not len(node_times):
        return
    if np.median(node_times) < _TINY_US and cost.share(gaps) > MUCH:
        message = (
            f"Half the nodes take under {_TINY_US} µs, which is about the cost of recording one. "
            f"Estimated from the time between nodes, the profiler adds {cost.text(gaps)}."
        )
        remedy = "Rely on the shares, not the times. `workbench profile` measures the overhead."
        yield Finding("profiler-distortion", "warning", message, remedy, data=cost.data(gaps))


def _warm_up(trace: Trace, analysis: Analysis) -> Iterator[Finding]:
    if trace.runs == 1:
        message = "The trace holds one run, and a first run includes one-time set-up."
        yield Finding("only-first-run", "warning", message, "Record ten runs or more.")
        return
    first = trace.run_times[0].duration_us
    later = analysis.usual_duration[0]
    if later > 0 and first > _SLOW_FIRST_RUN * later:
        extra = extra_times(analysis, run=0)
        listed = ", ".join(f"{name} (+{duration_us(time)})" for name, time in extra.items())
        message = (
            f"The first run took {duration_us(first)}, {number(first / later)}× as long as a "
            f"later one. Most of the extra time is in {listed}."
        )
        remedy = "Run the model once at start-up, before the first real request."
        data = {"first_run_us": first, "ratio": first / later, "extra_us": extra}
        yield Finding("slow-first-run", "info", message, remedy, data=data)


def _pool(trace: Trace, cost: Costing) -> Iterator[Finding]:
    pool = trace.pool
    if not pool or pool.threads <= 1:
        return
    on_cpu = sum(node.self_us for node in trace.nodes if node.provider == "cpu")
    on_cpu /= trace.steady_count
    if cost.share(on_cpu) <= _MOSTLY_ON_CPU:
        return
    waiting = pool.waiting_share * on_cpu
    message = (
        f"Nodes that use the pool of {pool.threads} threads take {pool.parallel_share:.0%} of "
        f"the CPU's node time. Waiting for other threads costs {cost.text(waiting)}."
    )
    if pool.waiting_share > _MUCH_WAITING or pool.parallel_share < _LITTLE_PARALLEL:
        remedy = "Try fewer threads: they can be as fast, and leave cores free."
    else:
        remedy = "No action is needed: the threads are well used."
    data = cost.data(waiting) | {"threads": pool.threads, "parallel_share": pool.parallel_share}
    yield Finding("thread-pool", "info", message, remedy, subject="cpu", data=data)
