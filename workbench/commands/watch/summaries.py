"""Sum up the events and notes of one group of sessions as a WatchedSession."""

import contextlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from workbench.commands.watch.generation import generation_of
from workbench.commands.watch.journals import (
    Note,
    ProcessJournal,
    are_calls,
    ends_ns,
    levels,
    pauses_ns,
)
from workbench.commands.watch.model_files import folder_name
from workbench.commands.watch.result import CallShape, InputHabit, WatchedSession
from workbench.commands.watch.samples import write_inputs
from workbench.commands.watch.sessions import Member, SessionGroup
from workbench.eps import describe_provider
from workbench.errors import WorkbenchError
from workbench.measure.emulation import runs_on_software
from workbench.recorder import journal
from workbench.recorder.tensors import Padding
from workbench.results.base import current_environment
from workbench.results.records import Interval
from workbench.runtime.runtimes import inspect_interpreter
from workbench.worker.arrays import Array

# The calls are cut into stretches, whose medians show the drift. More stretches would follow it
# more closely, but each median would be noisier.
_MOST_STRETCHES = 10
_LEAST_CALLS_IN_A_STRETCH = 3
_LEAST_MEDIAN_MS = 1e-9  # so that nothing is divided by zero


def summarise(
    group: SessionGroup,
    events: Array,
    recorder_work: Array,
    groups: Sequence[SessionGroup],
    draft: Path,
) -> WatchedSession:
    """Sum up a group from its own events, and write its sample of inputs into `draft`."""
    note = group.note
    calls = events[are_calls(events)]
    creations = events[events["kind"] == journal.CREATE]
    shapes, relative_times = _shapes(group, calls)
    providers_got = _providers_got(note)
    is_emulated = _is_emulated(providers_got[0], group)
    inputs_folder = f"inputs/{folder_name(group.name)}"
    has_inputs = write_inputs(draft / inputs_folder, group.saved, shapes)
    return WatchedSession(
        name=group.name,
        model=group.model.path,
        digest=group.model.digest,
        python=group.first.about["executable"],
        made_at=tuple(note["made_at"]),
        instances=len(creations) or 1,
        recreated=_recreated(events),
        processes=len({member.process for member in group.members}),
        providers_asked=tuple(_short_name(name) for name in note["asked"]),
        providers_got=providers_got,
        nodes=_nodes(note),
        evidence="emulated" if is_emulated else "measured",
        options=_provider_options(note),
        session_options=note["session_options"],
        fixed_dims=note["dims"],
        denoted_dims=note["denoted_dims"],
        disabled_optimizers=tuple(note["disabled_optimizers"]),
        other_calls=tuple(note["other_calls"]),
        first_listed=_short_name(_listed_providers(note)[0]),
        custom_ops=tuple(note["custom_ops"]),
        has_own_weights=note["has_own_weights"],
        threads=_threads(note),
        create_ms=_ms(creations["ns"].sum()),
        first_create_ms=_ms(creations["ns"][:1].sum()),
        runs=len(calls),
        failed_runs=int((events["kind"] == journal.FAILED).sum()),
        run_ms=_ms(calls["ns"].sum()),
        median_ms=_median_ms(calls["ns"]),
        spread=_spread(relative_times),
        calls_by=_calls_by_method(calls),
        callers=_most_callers(calls),
        input_bytes=sum(shape.input_bytes * shape.runs for shape in shapes),
        output_bytes=int(calls["output_bytes"].sum()),
        batch_is_open=_batch_is_open(note),
        median_pause_ms=_median_ms(pauses_ns(calls, recorder_work)),
        shapes=tuple(shape for shape in shapes if shape.runs),
        inputs=inputs_folder if has_inputs else None,
        habits=_habits(group, calls, groups),
        generation=generation_of(group, calls),
        without_pool_ms=_without_pool_ms(group),
        other_pools_cpu_ms=_ms(sum(note["cpu_ns"] for _, note in group.notes("other pools"))),
        object_inputs=_object_inputs(group),
    )


# How the sessions were made


def _short_name(provider: str) -> str:
    return describe_provider(provider).name


def _listed_providers(note: Note) -> list[str]:
    """Return what `get_providers` listed, without the providers that never run a node."""
    return [name for name in note["got"] if not describe_provider(name).skip]


def _providers_got(note: Note) -> tuple[str, ...]:
    """Return the providers that run nodes. Where that is not known, none after the CPU can."""
    listed = _listed_providers(note)
    if note["nodes"]:
        with_nodes = tuple(_short_name(name) for name in listed if name in note["nodes"])
        return with_nodes or ("cpu",)
    before_cpu = itertools.takewhile(lambda name: name != "cpu", map(_short_name, listed))
    return (*before_cpu, "cpu")


def _nodes(note: Note) -> dict[str, int] | None:
    if note["nodes"] is None:
        return None
    return {_short_name(provider): count for provider, count in note["nodes"].items()}


def _provider_options(note: Note) -> dict[str, str]:
    named = {}
    for provider, options in note["provider_options"].items():
        for key, value in options.items():
            named[f"{_short_name(provider)}.{key}"] = value
    return named


def _is_emulated(name: str, group: SessionGroup) -> bool:
    provider = describe_provider(name)
    interpreter = None
    if provider.uses_vulkan:  # Only then does its Python matter, and asking it starts a process.
        with contextlib.suppress(WorkbenchError):
            interpreter = inspect_interpreter(group.first.about["executable"])
    return runs_on_software(
        provider,
        interpreter,
        on_arm=current_environment().on_arm,
        device_kind=group.note["device_kinds"].get(provider.ort_name),
        vendor_id=group.note["vendor_ids"].get(provider.ort_name),
    )


def _threads(note: Note) -> int:
    """Return how many threads run a call. By default there is one for each physical core."""
    if asked := note["session_options"].get("intra_op_num_threads"):
        return int(asked)
    physical_cores = psutil.cpu_count(logical=False) or 1
    if not note["pool"]:  # Only on Linux can the recorder count them.
        return physical_cores
    with_caller = note["pool"] + 1
    return int(min(with_caller, psutil.cpu_count() or physical_cores))


def _batch_is_open(note: Note) -> bool:
    """Return whether no input has a fixed size on its first axis."""
    first_sides = [shape[0] for shape in note["declared"].values() if shape]
    return bool(first_sides) and not any(isinstance(side, int) for side in first_sides)


def _recreated(events: Array) -> int:
    """Return how many sessions were made that only replaced an earlier one."""
    creations = events[events["kind"] == journal.CREATE]
    count = len(creations)
    for process in set(creations["process"]):
        count -= _sessions_needed(events[events["process"] == process])
    return count


def _sessions_needed(events: Array) -> int:
    """Return how many sessions one process had a use for: one kept for each thread is a choice."""
    is_close = events["kind"] == journal.CLOSE
    creation_times = events["start_ns"][events["kind"] == journal.CREATE]
    made_so_far = np.arange(1, len(creation_times) + 1)
    freed_so_far = np.searchsorted(events["start_ns"][is_close], creation_times)
    most_alive = int((made_so_far - freed_so_far).max())
    threads = len(np.unique(events["thread"][~is_close]))
    return max(min(most_alive, threads), 1)


# How they were called


def _ms(ns: Any) -> float:
    return float(ns) / 1e6


def _median_ms(times_ns: Array) -> float | None:
    if not len(times_ns):
        return None
    return _ms(np.median(times_ns))


def _without_pool_ms(group: SessionGroup) -> float:
    """Return the time of the calls to sessions that their process got through a fork."""
    total_ns = 0
    for process, number in group.members:
        rows = process.rows
        inherited = [note["instance"] for note in process.notes["lost pool"]]
        is_of_session = are_calls(rows) & (rows["session"] == number)
        total_ns += rows["ns"][is_of_session & np.isin(rows["instance"], inherited)].sum()
    return _ms(total_ns)


def _object_inputs(group: SessionGroup) -> tuple[str, ...]:
    names: set[str] = set()
    for shape in group.shapes:
        names.update(shape["objects"])
    return tuple(sorted(names))


def _calls_by_method(calls: Array) -> dict[str, int]:
    counts = np.bincount(calls["kind"], minlength=journal.FAILED)
    return {journal.KINDS[kind]: int(count) for kind, count in enumerate(counts) if count}


def _most_callers(calls: Array) -> int:
    callers, _ = levels(calls["start_ns"], ends_ns(calls))
    return int(callers.max(initial=0))


def _shapes(group: SessionGroup, calls: Array) -> tuple[list[CallShape], Array]:
    """Return each of the group's shapes, and each call's time over the median at its shape."""
    by_shape = np.argsort(calls["shape"], kind="stable")
    bounds = np.searchsorted(calls["shape"][by_shape], np.arange(len(group.shapes) + 1))
    all_times_ms = calls["ns"] / 1e6
    relative_times = np.ones(len(calls))
    shapes = []
    for place, note in enumerate(group.shapes):
        rows = by_shape[bounds[place] : bounds[place + 1]]
        times_ms = all_times_ms[rows] if len(rows) else np.zeros(1)
        median_ms = float(np.median(times_ms))
        relative_times[rows] = times_ms / max(median_ms, _LEAST_MEDIAN_MS)
        shape = CallShape(
            inputs={name: tuple(sides) for name, sides in note["inputs"].items()},
            runs=len(rows),
            share=len(rows) / max(len(calls), 1),
            input_bytes=sum(note["bytes"].values()),
            run_ms=float(times_ms.sum()),
            median_ms=median_ms,
            first_ms=float(times_ms[0]),
        )
        shapes.append(shape)
    return shapes, relative_times


def _spread(relative_times: Array) -> Interval | None:
    """Return the lowest and highest median of a stretch of calls, if there are two stretches."""
    count = min(_MOST_STRETCHES, len(relative_times) // _LEAST_CALLS_IN_A_STRETCH)
    if count < 2:
        return None
    medians = [float(np.median(stretch)) for stretch in np.array_split(relative_times, count)]
    return min(medians), max(medians)


# What their inputs held

# What the recorder saw of one input in one call, and the process in which it saw that.
_Look = tuple[ProcessJournal, Note]


def _habits(
    group: SessionGroup, calls: Array, groups: Sequence[SessionGroup]
) -> tuple[InputHabit, ...]:
    looks_by_input: dict[str, list[_Look]] = defaultdict(list)
    for process, note in group.notes("values"):
        for name, look in note["inputs"].items():
            looks_by_input[name].append((process, look))

    runs_by_shape = np.bincount(calls["shape"][calls["shape"] >= 0], minlength=len(group.shapes))
    other_names = _names_of_others(group, groups)
    habits = []
    for name, looks in looks_by_input.items():
        bytes_by_shape = [shape["bytes"].get(name, 0) for shape in group.shapes]
        total_bytes = int(np.dot(runs_by_shape, bytes_by_shape))
        habits.append(_habit(name, total_bytes, looks, other_names))
    return tuple(habits)


def _names_of_others(group: SessionGroup, groups: Sequence[SessionGroup]) -> dict[Member, str]:
    """Return the name of the group of each session that is not in this group."""
    names = {}
    for other in groups:
        if other is not group:
            names.update(dict.fromkeys(other.members, other.name))
    return names


def _habit(
    name: str, total_bytes: int, looks: Sequence[_Look], other_names: dict[Member, str]
) -> InputHabit:
    padded = 0
    beyond_longest = 0
    positions = 0
    compared = 0
    unchanged = 0
    sources: Counter[tuple[str, str | None]] = Counter()  # by output, and its session if another
    for process, look in looks:
        padding = Padding(*look["padding"])
        padded += padding.padded
        beyond_longest += padding.beyond_longest
        positions += padding.positions
        if "same" not in look:  # The first look of a series has nothing to be compared with.
            continue
        compared += 1
        unchanged += look["same"]
        if look["from"]:
            number, output = look["from"]
            sources[output, other_names.get(Member(process, number))] += 1

    source = None
    source_session = None
    if sources:
        source, source_session = max(sources, key=lambda origin: sources[origin])
    return InputHabit(
        name=name,
        total_bytes=total_bytes,
        looked_at=compared,
        unchanged=unchanged / max(compared, 1),
        fed_back=sources.total() / max(compared, 1),
        source=source,
        source_session=source_session,
        padding=padded / positions if positions else None,
        padding_beyond_longest=beyond_longest / max(positions, 1),
    )
