"""What costs a program time, each with its cost in this recording.

The thresholds here are judgements. Lower ones would name smaller gains, and bury the large ones.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from workbench.commands.watch.result import CallShape, Generation, InputHabit, Watch, WatchedSession
from workbench.eps import describe_provider
from workbench.errors import WorkbenchError
from workbench.results.records import Finding, Severity
from workbench.results.text import counted, duration, phrase_listing, shell_word, size

# With these, OpenBLAS and the two OpenMP runtimes spin for about a millisecond or less, and not
# for up to 200. That still bridges the gaps between their own calls.
RESTING_POOLS = {"OPENBLAS_THREAD_TIMEOUT": "20", "KMP_BLOCKTIME": "1", "GOMP_SPINCOUNT": "10000"}

# Shares of the time, or of the calls.
_RIVALRY = 0.04  # Only a sample of the calls is looked at, so the true share is larger.
_NOTABLE = 0.1
_LARGE = 0.25
_MOSTLY = 0.5
_NEARLY_ALWAYS = 0.8

# Something must happen this often to be a habit of the program, and not an accident.
_LEAST_RECREATED = 2
_LEAST_LOOKS = 3
_LEAST_WAITS = 10
_LEAST_CALLS_AT_A_SHAPE = 3  # so that their median is not the first call
_MANY_SHAPES = 10
_MANY_CALLS = 20

# A smaller cost is not worth a finding, whatever its share.
_LEAST_BYTES = 4096
_LEAST_MS = 100
_LEAST_CROWDED_MS = 1
_LEAST_PARALLEL_MS = 0.2  # ONNX Runtime runs a shorter call on one thread anyway.
# A larger cost is worth a warning.
_MANY_BYTES = 10**8
_LONG_COMPILATION_MS = 10_000
_LONG_FIRST_CALLS_MS = 1000

_LOOP_PAUSE_MS = 0.5  # With a shorter pause between calls, the next item was already waiting.
# These keep a message, and the command in a remedy, short enough to read.
_MOST_INPUTS_NAMED = 2
_LONGEST_FEED_FLAGS = 200


def program_findings(result: Watch) -> Iterator[Finding]:
    """Yield what costs the recorded program time."""
    yield from _oversubscribed_threads(result)
    yield from _spinning_threads(result)
    yield from _other_pools(result)
    for session in result.sessions:
        if session.recreated >= _LEAST_RECREATED:
            yield _recreated_session(result, session)
        else:
            yield from _slow_start(result, session)
        yield from _session_before_fork(result, session)
        yield from _optimization_off(result, session)
        yield from _avoidable_copies(session)
        if session.generation:  # Its shapes grow, and each call waits for the one before.
            yield from _cache_unused(session, session.generation)
        else:
            yield from _padding(result, session)
            yield from _many_shapes(session)
            yield from _single_items(session)
    yield from _time_outside(result)


def _tune_command(result: Watch) -> str:
    return f"`workbench tune {shell_word(result.path)}`"


def _time_outside(result: Watch) -> Iterator[Finding]:
    if not result.sessions:
        return
    inside_share = result.inside_ms / result.wall_ms
    if inside_share >= _MOSTLY:
        return
    outside_ms = result.wall_ms - result.inside_ms
    message = (
        f"{duration(outside_ms)} of {duration(result.wall_ms)} is "
        f"spent outside ONNX Runtime, so tuning the models can save at most {inside_share:.0%}."
    )
    remedy = (
        "Unless the program is waiting for input, profile its Python code, for example with py-spy."
    )
    data = {"outside_ms": outside_ms, "wall_ms": result.wall_ms, "inside_share": inside_share}
    yield Finding("mostly-outside-ort", "info", message, remedy, data=data)


def _oversubscribed_threads(result: Watch) -> Iterator[Finding]:
    use = result.threads
    if use.crowded_ms <= max(_LARGE * result.calls_ms, _LEAST_CROWDED_MS):
        return
    message = (
        f"Up to {use.most_threads} threads of {counted(use.most_sessions, 'session')} competed "
        f"for {use.cores:g} cores, during {duration(use.crowded_ms)} of the "
        f"{duration(result.calls_ms)} in which calls ran."
    )
    fair_threads = max(int(use.cores // use.most_sessions), 1)
    remedy = (
        f"Set `intra_op_num_threads = {fair_threads}` on each session, or let "
        f"{_tune_command(result)} measure it."
    )
    data = {
        "threads": use.most_threads,
        "sessions": use.most_sessions,
        "cores": use.cores,
        "crowded_ms": use.crowded_ms,
        "calls_ms": result.calls_ms,
    }
    yield Finding("threads-oversubscribed", "warning", message, remedy, data=data)


def _spinning_threads(result: Watch) -> Iterator[Finding]:
    spin_cpu_ms = result.threads.spin_cpu_ms
    if result.cpu_ms:  # An estimate from a sample may come out above the measured whole.
        spin_cpu_ms = min(spin_cpu_ms, result.cpu_ms)
    is_large = spin_cpu_ms > max(_LEAST_MS, _NOTABLE * result.wall_ms)
    if result.threads.waits < _LEAST_WAITS or not is_large:
        return
    message = (
        "While the program waited between calls, ONNX Runtime's threads kept spinning, and "
        f"used about {duration(spin_cpu_ms)} of CPU time"
    )
    if result.cpu_ms:
        message += f", out of {duration(result.cpu_ms)} in total"
    remedy = f"Set `session.intra_op.allow_spinning` to 0, or let {_tune_command(result)} do it."
    data = {"spin_cpu_ms": spin_cpu_ms, "cpu_ms": result.cpu_ms}
    yield Finding("threads-spin", "warning", f"{message}.", remedy, data=data)


def _other_pools(result: Watch) -> Iterator[Finding]:
    on_cpu = [session for session in result.sessions if session.provider == "cpu"]
    # Only a session that wants every core is held up, and another provider has threads of its own.
    filling = [session for session in on_cpu if session.threads >= result.threads.cores]
    cpu_ms = sum(session.other_pools_cpu_ms for session in filling)
    if len(on_cpu) < len(result.sessions) or cpu_ms < max(_LEAST_MS, _RIVALRY * result.calls_ms):
        return
    message = (
        f"Threads of another library, such as numpy's BLAS, took {duration(cpu_ms)} of CPU time "
        f"from the {duration(result.calls_ms)} of calls. Such pools spin after their own work."
    )
    variables = " ".join(f"{name}={value}" for name, value in RESTING_POOLS.items())
    remedy = f"Start the program with `{variables}`. They then rest sooner, and compute the same."
    data = {"cpu_ms": cpu_ms, "calls_ms": result.calls_ms}
    yield Finding("other-pools-spin", "warning", message, remedy, data=data)


def _recreated_session(result: Watch, session: WatchedSession) -> Finding:
    wasted_ms = session.recreated * (session.create_ms / session.instances)
    lines = [Path(line).name for line in session.made_at]
    message = (
        f"The session of {session.name} was created {session.instances:,} times, at "
        f"{' from '.join(lines)}. The {session.recreated:,} that were not needed took "
        f"{duration(wasted_ms)}."
    )
    remedy = f"Create it once and keep it, or let {_tune_command(result)} reuse it."
    data = {
        "instances": session.instances,
        "lines": lines,
        "recreated": session.recreated,
        "recreated_ms": wasted_ms,
    }
    return Finding("session-recreated", "warning", message, remedy, subject=session.name, data=data)


def _slow_start(result: Watch, session: WatchedSession) -> Iterator[Finding]:
    create_ms = session.create_ms / session.instances
    if create_ms <= max(_LEAST_MS, _NOTABLE * result.wall_ms):
        return
    severity: Severity = "info"
    shortcut = "A saved optimized model"
    if describe_provider(session.provider).builds_engine:
        shortcut = "A compiled model"
        if create_ms > _LONG_COMPILATION_MS:
            severity = "warning"
    share = create_ms / result.wall_ms
    message = (
        f"Creating the session of {session.name} took {duration(create_ms)}, "
        f"{share:.0%} of the time. {shortcut} may save part of that."
    )
    remedy = f"`workbench compile` measures how much, and {_tune_command(result)} applies it."
    data = {"create_ms": create_ms, "share": share}
    yield Finding("slow-session-start", severity, message, remedy, subject=session.name, data=data)


def _session_before_fork(result: Watch, session: WatchedSession) -> Iterator[Finding]:
    if not session.without_pool_ms or session.provider != "cpu" or session.threads <= 1:
        return
    message = (
        f"The session of {session.name} was created before the program forked, and a fork copies "
        f"no threads. So {duration(session.without_pool_ms)} of calls ran on one thread, not on "
        f"{session.threads}."
    )
    threads = min(session.threads, int(result.threads.cores // session.callers))
    severity: Severity = "info"
    if threads <= 1:
        remedy = "More threads would not help, as the workers keep every core busy."
    elif (session.median_ms or 0) < _LEAST_PARALLEL_MS:
        remedy = "More threads would not help, as the calls are too short to share out."
    else:
        severity = "warning"
        remedy = (
            f"Create the session in each worker, after the fork, with {threads} threads. With "
            "gunicorn, switch `preload_app` off. Each worker then holds a copy of the weights."
        )
    data = {"run_ms": session.without_pool_ms, "threads": session.threads}
    yield Finding("session-before-fork", severity, message, remedy, subject=session.name, data=data)


def _optimization_off(result: Watch, session: WatchedSession) -> Iterator[Finding]:
    if session.session_options.get("graph_optimization_level") != "ORT_DISABLE_ALL":
        return
    # A provider that builds an engine does its own optimizing, and some ask for this level.
    if describe_provider(session.provider).builds_engine or not session.runs:
        return
    if session.run_ms < _NOTABLE * result.calls_ms or _was_saved_optimized(session):
        return
    message = (
        f"Graph optimization is switched off for {session.name}, so no nodes are fused, and no "
        f"constants folded, in {duration(session.run_ms)} of calls."
    )
    remedy = (
        "Leave `graph_optimization_level` at its default, unless it was lowered to avoid a fault. "
        f"{_tune_command(result)} measures the gain, and checks the answers."
    )
    data = {"run_ms": session.run_ms}
    yield Finding("optimization-off", "warning", message, remedy, subject=session.name, data=data)


def _was_saved_optimized(session: WatchedSession) -> bool:
    """Return whether ONNX Runtime wrote the model. It is then right not to optimize it again."""
    from workbench.models.graph import read_graph  # Only this needs onnx.

    try:
        graph = read_graph(Path(session.model))
    except (OSError, WorkbenchError):
        return False
    # It lists all of its own domains in a model that it saves, used or not.
    return graph.is_ort_format or "com.microsoft.nchwc" in graph.opsets


def _cache_unused(session: WatchedSession, generation: Generation) -> Iterator[Finding]:
    if generation.repeating_ms < _MOSTLY * generation.steps_ms:
        return
    if generation.takes_cache:
        cause = "takes a KV cache, but the program never passes it on"
        remedy = (
            "Give each call's `present` outputs to the next as its `past` inputs, with only the "
            "newest token."
        )
    else:
        cause = "has no KV cache"
        remedy = (
            "Use an export with a cache, such as that of `optimum-cli export onnx --task "
            "text-generation-with-past`, and give each call only the newest token."
        )
    message = (
        f"{session.name} {cause}. To write {counted(generation.new_tokens, 'token')}, it "
        f"computed {generation.repeated_tokens:,} earlier ones again, in calls that took "
        f"{duration(generation.repeating_ms)}."
    )
    data = {
        "run_ms": generation.repeating_ms,
        "new_tokens": generation.new_tokens,
        "repeated_tokens": generation.repeated_tokens,
    }
    yield Finding("kv-cache-unused", "warning", message, remedy, subject=session.name, data=data)


def _avoidable_copies(session: WatchedSession) -> Iterator[Finding]:
    unbound_calls = session.calls_by.get("run", 0) + session.calls_by.get("run_async", 0)
    if unbound_calls < _MOSTLY * session.runs:
        return
    fed_back = []
    unchanged = []
    for habit in session.habits:
        if habit.looked_at < _LEAST_LOOKS or habit.total_bytes < _LEAST_BYTES:
            continue
        if habit.fed_back >= _NEARLY_ALWAYS:
            fed_back.append(habit)
        elif habit.unchanged >= _NEARLY_ALWAYS:
            unchanged.append(habit)
    if fed_back:
        yield _outputs_fed_back(session, fed_back)
    if unchanged:
        yield _inputs_unchanged(session, unchanged)


def _share_after_first_call(session: WatchedSession) -> float:
    """Return the share of calls that can save a copy. The first must copy its inputs anyway."""
    return 1 - 1 / max(session.runs, 1)


def _outputs_fed_back(session: WatchedSession, habits: list[InputHabit]) -> Finding:
    later = _share_after_first_call(session)
    # Each is copied twice: from the device as an output, and back to it as an input.
    saved_bytes = sum(2 * habit.total_bytes * habit.fed_back * later for habit in habits)
    observations = []
    feed_flags = []
    for habit in habits:
        if habit.source_session is None:
            observations.append(f"output {habit.source} comes back as input {habit.name}")
            feed_flags.append(f"--feed {shell_word(f'{habit.source}={habit.name}')}")
        else:
            origin = f"output {habit.source} of {habit.source_session}"
            observations.append(f"input {habit.name} is {origin}")

    remedy = "Bind the output on the device, and give that OrtValue to the next call."
    flags = " ".join(feed_flags)
    if flags and len(flags) < _LONGEST_FEED_FLAGS:
        remedy += f" `workbench copies {shell_word(session.model)} {flags}` times it."
    named = habits[:_MOST_INPUTS_NAMED]
    data = {
        "inputs": [habit.name for habit in named],
        "outputs": [habit.source for habit in named],
    }
    return _copies_finding("output-fed-back", session, observations, saved_bytes, remedy, data)


def _inputs_unchanged(session: WatchedSession, habits: list[InputHabit]) -> Finding:
    later = _share_after_first_call(session)
    saved_bytes = sum(habit.total_bytes * habit.unchanged * later for habit in habits)
    observations = [f"input {habit.name} is the same as in the call before" for habit in habits]
    remedy = "Put it on the device once, as an OrtValue."
    data = {"inputs": [habit.name for habit in habits[:_MOST_INPUTS_NAMED]]}
    return _copies_finding("input-unchanged", session, observations, saved_bytes, remedy, data)


def _copies_finding(
    finding_id: str,
    session: WatchedSession,
    observations: list[str],
    saved_bytes: float,
    remedy: str,
    data: dict[str, Any],
) -> Finding:
    """Return a finding on copies that IO binding would save. Each observation is of one input."""
    observed = phrase_listing(observations, _MOST_INPUTS_NAMED)
    severity: Severity = "info"
    binding = "On a GPU, IO binding"
    if describe_provider(session.provider).memory is not None:
        binding = "IO binding"
        if saved_bytes > _MANY_BYTES:
            severity = "warning"
    message = (
        f"{session.name}: {observed}. {binding} would save {size(saved_bytes)} of copies in this "
        "recording."
    )
    data = {**data, "count": len(observations), "saved_bytes": saved_bytes}
    return Finding(finding_id, severity, message, remedy, subject=session.name, data=data)


def _padding(result: Watch, session: WatchedSession) -> Iterator[Finding]:
    if not session.habits:
        return
    masks = [habit for habit in session.habits if _is_mask(habit)]
    largest = max(masks or session.habits, key=lambda habit: habit.total_bytes)
    share = largest.padding or 0
    padding_ms = share * session.run_ms
    # A mask proves padding, so it counts by the time that it wastes. Zeros only suggest it.
    wastes_time = bool(masks) and padding_ms > _NOTABLE * result.calls_ms
    if not wastes_time and share <= _MOSTLY:
        return
    severity: Severity = "warning" if wastes_time else "info"
    evidence = "is padding" if masks else "is zeros at the end of its rows, probably padding"
    message = (
        f"{share:.0%} of input {largest.name} of {session.name} {evidence}. "
        f"That is about {duration(padding_ms)} of its {duration(session.run_ms)} in calls."
    )
    if largest.padding_beyond_longest > _MOSTLY * share:
        remedy = "Pad only to the longest item of a batch, and sort the items by length first."
    else:
        remedy = "Put items of like length in one batch, or run each item alone and unpadded."
    data = {
        "input": largest.name,
        "share": share,
        "padding_ms": padding_ms,
        "run_ms": session.run_ms,
    }
    yield Finding("mostly-padding", severity, message, remedy, subject=session.name, data=data)


def _is_mask(habit: InputHabit) -> bool:
    return habit.padding is not None and "mask" in habit.name.lower()


def _many_shapes(session: WatchedSession) -> Iterator[Finding]:
    if len(session.shapes) < _MANY_SHAPES:
        return
    message = f"{session.name} got {len(session.shapes):,} shapes in {session.runs:,} calls."
    data: dict[str, float] = {"shapes": len(session.shapes), "calls": session.runs}
    repeated = [shape for shape in session.shapes if shape.runs >= _LEAST_CALLS_AT_A_SHAPE]
    extra_ms = sum(max(shape.first_ms - shape.median_ms, 0) for shape in repeated)
    if repeated:
        message += (
            " For the shapes that were used more than once, the first calls took "
            f"{duration(extra_ms)} longer in total."
        )
        data["extra_ms"] = extra_ms
    else:
        message += (
            f" Nearly all of its {duration(session.run_ms)} was spent in the first call with "
            "each shape."
        )
        data["run_ms"] = session.run_ms
    severity: Severity = "info"
    if session.provider != "cpu" and extra_ms > max(_LONG_FIRST_CALLS_MS, _LARGE * session.run_ms):
        severity = "warning"
    # Without a shape that came again, only the provider tells whether a new one costs anything.
    costs_time = extra_ms > _NOTABLE * session.run_ms if repeated else session.provider != "cpu"
    if costs_time:
        remedy = (
            "Pad the inputs to a few sizes. On a GPU or NPU, each new shape can start a kernel "
            "search or a compilation."
        )
    else:
        remedy = "No action is needed here. On a GPU or NPU, each new shape can cost far more."
    yield Finding("many-shapes", severity, message, remedy, subject=session.name, data=data)


def _single_items(session: WatchedSession) -> Iterator[Finding]:
    singles = [shape for shape in session.shapes if _is_single_item(shape)]
    calls = sum(shape.runs for shape in singles)
    if not session.batch_is_open or calls < max(_MANY_CALLS, _NEARLY_ALWAYS * session.runs):
        return
    if not _is_called_in_a_loop(session) or _needs_its_last_output(session):
        return
    run_ms = sum(shape.run_ms for shape in singles)
    message = (
        f"{session.name} accepts a batch, but got one item at a time in {calls:,} consecutive "
        f"calls, which took {duration(run_ms)}."
    )
    command = f"workbench tune {shell_word(session.model)}"
    if session.inputs:
        command += f" --inputs {shell_word(session.inputs)}"
    remedy = f"`{command} --objective throughput` tries batches."
    data = {"calls": calls, "run_ms": run_ms}
    yield Finding("could-be-batched", "info", message, remedy, subject=session.name, data=data)


def _is_single_item(shape: CallShape) -> bool:
    return all(sides[0] == 1 for sides in shape.inputs.values() if sides)


def _is_called_in_a_loop(session: WatchedSession) -> bool:
    pause_ms = session.median_pause_ms or 0
    return session.callers == 1 and pause_ms < max(session.median_ms or 0, _LOOP_PAUSE_MS)


def _needs_its_last_output(session: WatchedSession) -> bool:
    own_sources = [habit for habit in session.habits if habit.source_session is None]
    return any(habit.fed_back >= _MOSTLY for habit in own_sources)
