"""Join the processes' journals into one table of events, and sum up each session."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from workbench.commands.watch.journals import Note, ProcessJournal, are_calls, levels
from workbench.commands.watch.model_files import ModelFile, RecordedModels, folder_name
from workbench.commands.watch.result import CallShape, InputHabit, WatchedSession
from workbench.commands.watch.samples import SavedInputs, write_inputs
from workbench.eps import describe_provider
from workbench.errors import WorkbenchError
from workbench.measure.emulation import runs_on_software
from workbench.recorder import journal
from workbench.results.records import Interval
from workbench.runtime.runtimes import inspect_interpreter
from workbench.worker.arrays import Array

_CONFIGURATION = (
    "asked",
    "got",
    "provider_options",
    "session_options",
    "dims",
    "denoted_dims",
    "disabled_optimizers",
    "custom_ops",
    "other_calls",
)
_STRETCHES, _LEAST_CALLS_IN_A_STRETCH = 10, 3
EVENT = np.dtype([*((name, f"<{code}") for name, code in journal.FIELDS), ("process", "<i4")])


@dataclass(eq=False)
class SessionGroup:
    """The sessions of one model in one configuration."""

    model: ModelFile
    note: Note
    first: ProcessJournal
    name: str = ""
    members: list[tuple[ProcessJournal, int]] = field(default_factory=list)
    shapes: list[Note] = field(default_factory=list)
    saved: list[SavedInputs] = field(default_factory=list)

    def notes(self, kind: str) -> Iterator[tuple[ProcessJournal, Note]]:
        return ((own, each) for own, number in self.members for each in own.notes_on(kind, number))


def join(
    journals: Sequence[ProcessJournal], models: RecordedModels
) -> tuple[list[SessionGroup], Array]:
    """In the events, `session` is a place among the groups, and `shape` among that one's shapes."""
    groups, shapes, tables = dict[str, SessionGroup](), dict[Any, int](), [np.empty(0, EVENT)]
    for process, own in enumerate(journals):
        events = np.zeros(len(own.rows), EVENT)
        events[list(own.rows.dtype.names or ())] = own.rows
        events["process"], events["session"], events["shape"] = process, -1, -1
        for note in own.notes["session"]:
            model, number = models.of(note), note["session"]
            key = repr((model.identity, [note[each] for each in _CONFIGURATION]))
            group = groups.setdefault(key, SessionGroup(model, note, own))
            group.members.append((own, number))
            listed = own.notes_on("shape", number)
            places = np.full(max((each["shape"] for each in listed), default=0) + 2, -1)
            for each in listed:
                shape = (key, repr(sorted(each["inputs"].items())))
                places[each["shape"]] = shapes.setdefault(shape, len(group.shapes))
                group.shapes += [each] if shapes[shape] == len(group.shapes) else []
            group.saved += [
                SavedInputs(own.folder / each["file"], each["layouts"], int(places[each["shape"]]))
                for each in own.notes_on("inputs", number)
            ]
            rows = own.rows["session"] == number
            events["session"][rows] = list(groups).index(key)
            events["shape"][rows] = places[np.minimum(own.rows["shape"][rows], len(places) - 1)]
        tables.append(events)
    taken: Counter[str] = Counter()
    for group in groups.values():
        taken[stem := folder_name(group.model.name).lower()] += 1
        group.name = group.model.name + (f" #{taken[stem]}" if taken[stem] > 1 else "")
    joined = np.concatenate(tables)
    return list(groups.values()), joined[np.argsort(joined["start_ns"], kind="stable")]


def summarise(group: SessionGroup, events: Array, draft: Path) -> WatchedSession:
    """`events` are this group's."""
    note, calls, made = (
        group.note,
        events[are_calls(events)],
        events[events["kind"] == journal.CREATE],
    )
    shapes, relative = _shapes(group, calls)
    inputs = f"inputs/{folder_name(group.name)}"
    kinds = np.bincount(calls["kind"], minlength=journal.FAILED)
    ends = calls["start_ns"] + calls["ns"]
    sides = [shape for shape in note["declared"].values() if shape]
    return WatchedSession(
        name=group.name,
        model=group.model.path,
        digest=group.model.digest,
        python=group.first.about["executable"],
        made_at=tuple(note["made_at"]),
        instances=len(made) or 1,
        recreated=sum(_recreated(events[events["process"] == n]) for n in set(made["process"])),
        processes=len({own for own, _ in group.members}),
        providers_asked=tuple(map(_short, note["asked"])),
        providers_got=(got := _providers_got(note)),
        nodes=note["nodes"] and {_short(name): count for name, count in note["nodes"].items()},
        evidence="emulated" if _is_emulated(got[0], group) else "measured",
        options={
            f"{_short(provider)}.{key}": value
            for provider, own in note["provider_options"].items()
            for key, value in own.items()
        },
        session_options=note["session_options"],
        fixed_dims=note["dims"],
        denoted_dims=note["denoted_dims"],
        disabled_optimizers=tuple(note["disabled_optimizers"]),
        other_calls=tuple(note["other_calls"]),
        first_listed=next(_short(name) for name in note["got"] if not describe_provider(name).skip),
        custom_ops=tuple(note["custom_ops"]),
        has_own_weights=note["has_own_weights"],
        threads=_threads(note),
        create_ms=_ms(made["ns"].sum()),
        first_create_ms=_ms(made["ns"][:1].sum()),
        runs=len(calls),
        failed_runs=int((events["kind"] == journal.FAILED).sum()),
        run_ms=_ms(calls["ns"].sum()),
        median_ms=_ms(np.median(calls["ns"])) if len(calls) else None,
        spread=_spread(relative),
        calls_by={journal.KINDS[kind]: int(count) for kind, count in enumerate(kinds) if count},
        callers=int(levels(calls["start_ns"], ends)[0].max(initial=0)),
        input_bytes=sum(each.input_bytes * each.runs for each in shapes),
        output_bytes=int(calls["output_bytes"].sum()),
        batch_is_open=bool(sides) and not any(isinstance(each[0], int) for each in sides),
        median_pause_ms=_ms(np.median(calls["start_ns"][1:] - ends[:-1]))
        if len(ends) > 1
        else None,
        shapes=tuple(each for each in shapes if each.runs),
        inputs=inputs if write_inputs(draft / inputs, group.saved, shapes) else None,
    )


def _ms(ns: Any) -> float:
    return float(ns) / 1e6


def _short(provider: str) -> str:
    return describe_provider(provider).name


def _providers_got(note: Note) -> tuple[str, ...]:
    """Those that run nodes. Where that is not known, none after the CPU can."""
    listed = [each for each in note["got"] if not describe_provider(each).skip]
    if note["nodes"]:
        return tuple(_short(each) for each in listed if each in note["nodes"]) or ("cpu",)
    names = [*map(_short, listed), "cpu"]
    return tuple(names[: names.index("cpu") + 1])


def _is_emulated(name: str, group: SessionGroup) -> bool:
    provider = describe_provider(name)
    interpreter = None
    if provider.uses_vulkan:  # Only then does it matter, and inspecting it starts a process.
        with contextlib.suppress(WorkbenchError):
            interpreter = inspect_interpreter(group.first.about["executable"])
    device_kind = group.note["device_kinds"].get(provider.ort_name)
    return runs_on_software(provider, interpreter, device_kind)


def _threads(note: Note) -> int:
    """By default there is one for each physical core. On Linux the recorder has counted them."""
    usual = psutil.cpu_count(logical=False) or 1
    counted = min(note["pool"] + 1, psutil.cpu_count() or usual) if note["pool"] else usual
    return int(note["session_options"].get("intra_op_num_threads") or counted)


def _recreated(events: Array) -> int:
    """In one process. A session for each of several threads, all kept, is a choice."""
    made, freed = (events[events["kind"] == kind] for kind in (journal.CREATE, journal.CLOSE))
    alive = np.arange(1, len(made) + 1) - np.searchsorted(freed["start_ns"], made["start_ns"])
    users = events[events["kind"] != journal.CLOSE]
    return len(made) - max(min(int(alive.max()), len(np.unique(users["thread"]))), 1)


def _shapes(group: SessionGroup, calls: Array) -> tuple[list[CallShape], Array]:
    """Also each call's time over the median at its shape."""
    order = np.argsort(calls["shape"], kind="stable")
    bounds = np.searchsorted(calls["shape"][order], np.arange(len(group.shapes) + 1))
    shapes, relative, times = [], np.ones(len(calls)), calls["ns"] / 1e6
    for note, low, high in zip(group.shapes, bounds, bounds[1:], strict=False):
        ms = times[order[low:high]] if high > low else np.zeros(1)
        relative[order[low:high]] = ms / max(np.median(ms), 1e-9)
        shapes.append(
            CallShape(
                inputs={name: tuple(sides) for name, sides in note["inputs"].items()},
                runs=int(high - low),
                share=int(high - low) / max(len(calls), 1),
                input_bytes=sum(note["bytes"].values()),
                run_ms=float(ms.sum()),
                median_ms=float(np.median(ms)),
                first_ms=float(ms[0]),
            )
        )
    return shapes, relative


def _spread(relative: Array) -> Interval | None:
    count = min(_STRETCHES, len(relative) // _LEAST_CALLS_IN_A_STRETCH)
    medians = [float(np.median(each)) for each in np.array_split(relative, count)] if count else []
    return (min(medians), max(medians)) if len(medians) > 1 else None


def habits(
    group: SessionGroup, calls: Array, groups: Sequence[SessionGroup]
) -> tuple[InputHabit, ...]:
    owners = {member: each for each in groups for member in each.members}
    runs = np.bincount(calls["shape"][calls["shape"] >= 0], minlength=len(group.shapes))
    seen: dict[str, list[tuple[ProcessJournal, Note]]] = {}
    for own, note in group.notes("values"):
        for name, look in note["inputs"].items():
            seen.setdefault(name, []).append((own, look))
    found = []
    for name, looks in seen.items():
        compared = [(own, look) for own, look in looks if "same" in look]
        sources = Counter(
            (output, None if (owner := owners[own, number]) is group else owner.name)
            for own, look in compared
            for number, output in filter(None, [look["from"]])
        )
        padded, positions = np.sum([look["padding"] for _, look in looks], axis=0).tolist()
        source = max(sources, key=sources.__getitem__) if sources else (None, None)
        sizes = [each["bytes"].get(name, 0) for each in group.shapes]
        found.append(
            InputHabit(
                name=name,
                total_bytes=int(np.dot(runs, sizes)),
                looked_at=len(compared),
                unchanged=sum(look["same"] for _, look in compared) / max(len(compared), 1),
                fed_back=sources.total() / max(len(compared), 1),
                source=source[0],
                source_session=source[1],
                padding=padded / positions if positions else None,
            )
        )
    return tuple(found)
