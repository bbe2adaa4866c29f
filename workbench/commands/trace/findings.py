"""What a recording means for the user. Every finding gives its cost."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from workbench.commands.profile.result import Profile
from workbench.commands.trace.result import Trace
from workbench.commands.trace.summary import causes
from workbench.eps import describe_provider
from workbench.results.records import Finding, Severity
from workbench.results.text import counted, duration, number, size
from workbench.traces.analysis import Analysis
from workbench.traces.events import Events, Kind
from workbench.traces.intervals import covered

EVENT_CAP = 1_000_000  # ONNX Runtime stops recording there, and leaves no mark.
_MUCH, _MUCH_UNEXPLAINED = 0.1, 0.25
_SLOW_FIRST_RUN = 3
_DOUBTS = {
    "same": ", which is no real difference.",
    "undecided": ", but those times varied widely.",
}
_MUCH_DISTORTION = 1.2
_MANY_LAUNCHES, _SHORT_US, _TINY_US = 20, 50, 10


def _time(microseconds: float) -> str:
    return duration(microseconds / 1000)


@dataclass(frozen=True)
class Costing:
    """Words a time as a part of the whole."""

    whole_us: float
    whole: str

    def share(self, microseconds: float) -> float:
        return microseconds / self.whole_us if self.whole_us else 0

    def severity(self, microseconds: float) -> Severity:
        return "warning" if self.share(microseconds) >= _MUCH else "info"

    def __call__(self, microseconds: float) -> str:
        share = self.share(microseconds)
        part = f"{share:.0%}" if share >= 0.01 else "under 1%"
        return f"{_time(microseconds)} ({part} of {self.whole})"


def costing(trace: Trace) -> Costing:
    if trace.runs:
        return Costing(trace.typical_us, "a run")
    return Costing(trace.overview.end_us, "the recording")


def file_findings(events: Events) -> Iterator[Finding]:
    if events.cut_off:
        message = (
            f"The file is cut off. Only its {counted(events.recorded, 'complete event')} were read."
        )
        yield Finding("trace-cut-off", "warning", message, "Copy the file again, or record again.")
    if events.unreadable:
        message = f"{counted(events.unreadable, 'event')} could not be read, and are left out."
        yield Finding(
            "events-unreadable", "warning", message, "Totals may be too low. Record again."
        )
    from_devices = len(events.rows_of(Kind.KERNEL, Kind.COPY, Kind.CALL))  # added past the cap
    if events.recorder == "ort" and events.recorded + events.unreadable - from_devices >= EVENT_CAP:
        message = f"ONNX Runtime stopped recording at its limit of {EVENT_CAP:,} events."
        yield Finding("event-cap-reached", "warning", message, "Record fewer runs.")


def trace_findings(trace: Trace, analysis: Analysis, cost: Costing) -> Iterator[Finding]:
    if analysis.on_host and not trace.runs:
        message = "The trace holds no finished run. It covers only the loading of the session."
        remedy = "Call `session.run` before `session.end_profiling()`."
        yield Finding("no-runs", "warning", message, remedy)
        return
    providers = sorted({node.provider for node in trace.nodes}) if analysis.on_host else []
    launching = [each for each in providers if describe_provider(each).memory]
    if (rows := trace.rows()) and (spent := float(rows[0][trace.self_time_column] or 0)):
        message = f"{rows[0]['operator']} on {rows[0]['provider']} takes the most time: "
        message += f"{_time(spent)} {trace.per}, {rows[0]['% of node time']:.0f}% of all node time."
        remedy = "Optimize this operator first: it has the most time to save."
        remedy = "Confirm it with device times before you act on it." if launching else remedy
        yield Finding("costliest-operator", "info", message, remedy)
    yield from _launch_bound(trace, analysis, launching, cost)
    yield from _pageable(trace, analysis, cost)
    if analysis.on_host:
        yield from _unexplained(analysis, bool(launching), cost)
        yield from _warm_up(trace, analysis)
        yield from _pool(trace, cost)
    if launching:
        message = (
            f"On {' and '.join(launching)} a node's time covers only its launch. The device does "
            "the work later, and that time is counted in the next call that waits for the device."
        )
        remedy = "To rank these nodes, use a device profiler such as Nsight Systems."
        remedy = "Rank these nodes by their device time." if trace.totals.kernel_events else remedy
        yield Finding("host-side-times", "warning", message, remedy)


def _launch_bound(
    trace: Trace, analysis: Analysis, launching: list[str], cost: Costing
) -> Iterator[Finding]:
    """Many short pieces of work, and a device that waits for the host to send the next."""
    events = analysis.events
    kernels = events.rows_of(Kind.NODE if events.recorder == "nsys" else Kind.KERNEL)
    kernels, runs = analysis.after_warm_up(kernels), analysis.steady_count
    if len(kernels) >= _MANY_LAUNCHES * runs:
        start, took = events.start[kernels], events.duration[kernels]
        busy = covered(start, took, np.zeros(len(kernels), int), 1)[0] / runs
        gaps = np.diff(np.sort(start)) - took[np.argsort(start)][:-1]
        between = gaps[(gaps > 0) & (gaps < 10 * _SHORT_US)].sum() / runs  # Longer is no launch.
        if np.median(took) > _SHORT_US or between < busy:
            return
        message = (
            f"The device works for {_time(busy)} and is idle for {cost(between)} in short gaps "
            f"between kernels. The median kernel takes {_time(np.median(took))}."
        )
    else:
        launches = [
            n for n in trace.nodes if n.provider in launching and "Memcpy" not in n.operator
        ]
        count = sum(node.events for node in launches) / runs
        if count < _MANY_LAUNCHES or trace.runs == 1:  # A first run compiles as it launches.
            return
        spent = sum(node.self_us for node in launches) / runs
        spent += analysis.parts[analysis.warm_up :, 2].mean()
        if cost.share(spent) < 0.7 or spent / count > _SHORT_US:
            return
        message = (
            f"Launching {number(count)} nodes takes {cost(spent)}, and the host hardly waits "
            "afterwards. The device is probably idle most of the time."
        )
    remedy = "Capture the graph (`workbench copies` tries it), fuse nodes, or use a larger batch."
    yield Finding("launch-bound", "warning", message, remedy)


def _pageable(trace: Trace, analysis: Analysis, cost: Costing) -> Iterator[Finding]:
    if copies := [each for each in trace.activities if each.memory == "pageable"]:
        # Not their sum: on several GPUs that can be longer than the recording.
        chosen = np.array([node.detail == "pageable" for node in analysis.nodes])[analysis.node]
        spent = covered(analysis.start, analysis.duration, np.where(chosen, 0, -1), 1)[0]
        message = (
            f"Pageable host memory is used for {sum(each.events for each in copies):,} of the "
            f"copies, {size(sum(each.total_bytes or 0 for each in copies))} in total. "
            f"That takes {cost(spent)}."
        )
        remedy = "Use pinned memory for large copies: it is faster, and the host need not wait."
        yield Finding("pageable-copies", cost.severity(spent), message, remedy)


def _unexplained(analysis: Analysis, launching: bool, cost: Costing) -> Iterator[Finding]:
    *explained, gaps, outside = analysis.parts[analysis.warm_up :].mean(axis=0)
    share = (gaps + outside) / ((sum(explained) + gaps + outside) or 1)
    if share > _MUCH_UNEXPLAINED:
        message = (
            f"{share:.0%} of a run is not spent in any node: {_time(gaps)} between nodes, and "
            f"{_time(outside)} before and after them."
        )
        remedy = "Compare with a run without the profiler, which adds time between small nodes."
        if outside > gaps:
            remedy = (
                "That is when inputs and outputs are copied, and the host waits for the device. "
                "`workbench copies` measures the copies."
            )
        yield Finding("unexplained-time", "info", message, remedy)
    steady = analysis.self_time[analysis.steady]
    if len(steady) and not launching and np.median(steady) < _TINY_US and cost.share(gaps) > _MUCH:
        message = (
            f"Half the nodes take under {_TINY_US} µs, which is about the cost of recording one. "
            f"Estimated from the time between nodes, the profiler adds {cost(gaps)}."
        )
        remedy = "Rely on the shares, not the times. `workbench profile` measures the overhead."
        yield Finding("profiler-distortion", "warning", message, remedy)


def _warm_up(trace: Trace, analysis: Analysis) -> Iterator[Finding]:
    first, later = trace.run_times[0].duration_us, analysis.usual_duration[0]
    if trace.runs == 1:
        message = "The trace holds one run, and a first run includes one-time set-up."
        yield Finding("only-first-run", "warning", message, "Record ten runs or more.")
    elif first > _SLOW_FIRST_RUN * later > 0:
        worst = causes(analysis, 0).items()
        message = (
            f"The first run took {_time(first)}, {number(first / later)}× as long as a later one. "
            "Most of the extra time is in "
            f"{', '.join(f'{name} (+{_time(us)})' for name, us in worst)}."
        )
        remedy = "Run the model once at start-up, before the first real request."
        yield Finding("slow-first-run", "info", message, remedy)


def _pool(trace: Trace, cost: Costing) -> Iterator[Finding]:
    on_cpu = sum(n.self_us for n in trace.nodes if n.provider == "cpu") / trace.steady_count
    if (pool := trace.pool) and pool.threads > 1 and cost.share(on_cpu) > 0.5:
        message = (
            f"Nodes that use the pool of {pool.threads} threads take {pool.parallel_share:.0%} of "
            f"the CPU's node time. Waiting for other threads costs "
            f"{cost(pool.waiting_share * on_cpu)}."
        )
        remedy = "No action is needed: the threads are well used."
        if pool.waiting_share > 0.1 or pool.parallel_share < 0.5:
            remedy = "Try fewer threads: they can be as fast, and leave cores free."
        yield Finding("thread-pool", "info", message, remedy)


def profile_findings(profile: Profile) -> Iterator[Finding]:
    if profile.evidence == "emulated":
        message = (
            f"{profile.provider} was emulated in software. Its times say nothing about hardware."
        )
        yield Finding("emulated", "info", message, "Repeat this on the device.")
    distortion = profile.distortion
    message = (
        f"In a separate benchmark, a run takes {duration(profile.profiled_ms)} with the profiler "
        f"and {duration(profile.unprofiled_ms)} without it ({number(distortion.ratio)}× as long)"
    )
    message += _DOUBTS.get(distortion.verdict, ".")
    heavy = distortion.verdict == "slower" and distortion.ratio > _MUCH_DISTORTION
    remedy = "Use the trace to compare nodes, and `workbench select` to measure latency."
    yield Finding("profiler-distortion", "warning" if heavy else "info", message, remedy)
