"""Join the processes' journals into one table of events, and their sessions into groups."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from workbench.commands.watch.journals import Note, ProcessJournal
from workbench.commands.watch.model_files import ModelFile, RecordedModels, folder_name
from workbench.commands.watch.samples import SavedInputs
from workbench.recorder import journal
from workbench.worker.arrays import Array

# Sessions of one model belong together if their notes agree on these keys.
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
EVENT = np.dtype([(name, f"<{code}") for name, code in journal.FIELDS] + [("process", "<i4")])


class Member(NamedTuple):
    """A session of one process, by its number in that process's journal."""

    process: ProcessJournal
    number: int


@dataclass(eq=False)
class SessionGroup:
    """The sessions of one model in one configuration."""

    model: ModelFile
    note: Note  # of its first session
    first: ProcessJournal  # the process of that session
    name: str = ""
    members: list[Member] = field(default_factory=list)
    shapes: list[Note] = field(default_factory=list)
    saved: list[SavedInputs] = field(default_factory=list)
    _shape_places: dict[str, int] = field(default_factory=dict, init=False)

    def notes(self, kind: str) -> Iterator[tuple[ProcessJournal, Note]]:
        """Yield the notes of one kind on these sessions, each with its process."""
        for process, number in self.members:
            for note in process.notes_on(kind, number):
                yield process, note

    def add(self, process: ProcessJournal, number: int) -> Array:
        """Add one process's session, with its shapes and its saved inputs.

        Returns the place in `shapes` for each shape number of that session. One more item ends
        the array: -1, for an event with no known shape.
        """
        self.members.append(Member(process, number))
        shape_notes = process.notes_on("shape", number)
        last_shape = max((note["shape"] for note in shape_notes), default=0)
        places = np.full(last_shape + 2, -1)
        for note in shape_notes:
            places[note["shape"]] = self._place_of_shape(note)
        for note in process.notes_on("inputs", number):
            file = process.folder / note["file"]
            self.saved.append(SavedInputs(file, note["layouts"], shape=int(places[note["shape"]])))
        return places

    def _place_of_shape(self, note: Note) -> int:
        key = repr(sorted(note["inputs"].items()))
        if key not in self._shape_places:
            self._shape_places[key] = len(self.shapes)
            self.shapes.append(note)
        return self._shape_places[key]


def join(
    journals: Sequence[ProcessJournal], models: RecordedModels
) -> tuple[list[SessionGroup], Array]:
    """Return the groups of sessions, and all events in the order of their starts.

    In the events, `session` is a place among the groups, and `shape` among that group's shapes.
    """
    groups: dict[str, SessionGroup] = {}
    tables = [np.empty(0, EVENT)]
    for process_number, process in enumerate(journals):
        events = _events_without_sessions(process, process_number)
        for note in process.notes["session"]:
            model = models.file_of(note)
            key = repr((model.identity, [note[name] for name in _CONFIGURATION]))
            if key not in groups:
                groups[key] = SessionGroup(model, note, first=process)
            shape_places = groups[key].add(process, note["session"])

            is_of_session = process.rows["session"] == note["session"]
            shape_numbers = np.minimum(process.rows["shape"][is_of_session], len(shape_places) - 1)
            events["session"][is_of_session] = list(groups).index(key)
            events["shape"][is_of_session] = shape_places[shape_numbers]
        tables.append(events)

    ordered_groups = list(groups.values())
    _give_names(ordered_groups)
    joined = np.concatenate(tables)
    return ordered_groups, joined[np.argsort(joined["start_ns"], kind="stable")]


def _events_without_sessions(process: ProcessJournal, process_number: int) -> Array:
    events = np.zeros(len(process.rows), EVENT)
    events[[name for name, _ in journal.FIELDS]] = process.rows
    events["process"] = process_number
    events["session"] = -1
    events["shape"] = -1
    return events


def _give_names(groups: Sequence[SessionGroup]) -> None:
    """Name each group for its model, with a number where two would get the same folder."""
    uses: Counter[str] = Counter()
    for group in groups:
        folder = folder_name(group.model.name).lower()
        uses[folder] += 1
        group.name = group.model.name
        if uses[folder] > 1:
            group.name += f" #{uses[folder]}"
