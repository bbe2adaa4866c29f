"""What a trace means for the user."""

from collections.abc import Iterator

from workbench.catalog.table import describe_provider
from workbench.results.records import Finding
from workbench.results.text import counted, duration, number
from workbench.traces.events import Events
from workbench.traces.result import Profile, Trace

EVENT_CAP = 1_000_000  # ONNX Runtime stops recording there, and leaves no mark.
_MUCH_UNEXPLAINED = 0.25
_SLOW_FIRST_RUN = 3
_MUCH_DISTORTION = 1.2


def _time(microseconds: float) -> str:
    return duration(microseconds / 1000)


def file_findings(events: Events) -> Iterator[Finding]:
    if events.cut_off:
        message = f"The file is cut off. Its {counted(events.recorded, 'whole event')} were read."
        yield Finding("trace-cut-off", "warning", message, "Copy the file again, or record anew.")
    if events.unreadable:
        message = f"{counted(events.unreadable, 'event')} could not be read, and are left out."
        yield Finding("events-unreadable", "warning", message, "Totals may be low; record anew.")
    if events.recorded >= EVENT_CAP:
        message = (
            f"The trace reaches ONNX Runtime's cap of {EVENT_CAP:,} events; later ones are lost."
        )
        yield Finding("event-cap-reached", "warning", message, "Record fewer runs.")


def trace_findings(trace: Trace) -> Iterator[Finding]:
    if not trace.runs:
        message = "The trace holds no finished run: the session was loaded, or failed to load."
        remedy = "Call `session.run` before `session.end_profiling()`."
        yield Finding("no-runs", "warning", message, remedy)
        return
    hosts = sorted({node.provider for node in trace.nodes})
    launching = [host for host in hosts if describe_provider(host).memory]
    yield from _costs(trace, bool(launching))
    yield from _warm_up(trace)
    if launching:
        message = (
            f"On {' and '.join(launching)} a node's time is that of launching it. The device works "
            "later, and whichever call waits next absorbs that time."
        )
        remedy = "Do not rank these nodes by it; use a device profiler, such as Nsight Systems."
        yield Finding("host-side-times", "warning", message, remedy)


def _costs(trace: Trace, launching: bool) -> Iterator[Finding]:
    runs = trace.steady_runs
    if (rows := trace.rows()) and rows[0]["self µs per run"]:
        top = rows[0]
        message = (
            f"{top['operator']} on {top['provider']} takes {top['% of node time']:.0f}% of node "
            f"time: {_time(float(top['self µs per run'] or 0))} a run."
        )
        remedy = "Start there; nothing else can gain more than its own share."
        remedy = "Confirm it with device times before you act on it." if launching else remedy
        yield Finding("costliest-operator", "info", message, remedy)
    if trace.unexplained_share > _MUCH_UNEXPLAINED:
        gaps, outside = (
            sum(getattr(run, part) for run in runs) / len(runs)
            for part in ("gaps_us", "outside_us")
        )
        message = (
            f"No node explains {trace.unexplained_share:.0%} of a run: {_time(gaps)} lie between "
            f"nodes, and {_time(outside)} outside the executor."
        )
        remedy = "Between small nodes, that is mostly the profiler; compare with a run without it."
        if outside > gaps:
            remedy = "Copying inputs and outputs and waiting lie outside; see `workbench copies`."
        yield Finding("unexplained-time", "info", message, remedy)
    if copies := [node for node in trace.nodes if node.operator.startswith("Memcpy")]:
        message = (
            f"{counted(len(copies), 'Memcpy node')} between host and device: "
            f"{_time(sum(run.memcpy_us for run in runs) / len(runs))} a run, waiting included."
        )
        remedy = "They serve nodes left on the CPU; `workbench select` lists those operators."
        yield Finding("memcpy-nodes", "info", message, remedy)


def _warm_up(trace: Trace) -> Iterator[Finding]:
    first = trace.run_times[0].duration_us
    if trace.runs == 1:
        message = "The trace holds one run, and a first run includes one-time set-up."
        yield Finding("only-first-run", "warning", message, "Record ten runs or more.")
    elif first > _SLOW_FIRST_RUN * trace.typical_us > 0:
        message = (
            f"The first run took {_time(first)}, {number(first / trace.typical_us)}× a later one."
        )
        remedy = "Run the model once at start-up, before anybody waits for it."
        yield Finding("slow-first-run", "info", message, remedy)


def profile_findings(profile: Profile) -> Iterator[Finding]:
    if profile.evidence == "emulated":
        message = f"{profile.provider} ran on software; its times say nothing about hardware."
        yield Finding("emulated", "info", message, "Repeat this on the device.")
    distortion = profile.distortion
    message = (
        f"With the profiler on, a run takes {number(distortion.ratio)}× the "
        f"{duration(profile.unprofiled_ms)} that it takes without"
    )
    message += "." if distortion.verdict == "slower" else ", which is within the noise."
    heavy = distortion.verdict == "slower" and distortion.ratio > _MUCH_DISTORTION
    remedy = "Read the trace for shares, and take latency from `workbench select`."
    yield Finding("profiler-distortion", "warning" if heavy else "info", message, remedy)
