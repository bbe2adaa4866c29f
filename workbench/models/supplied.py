"""Inputs that the user supplies: files, folders, mappings, lists of those, or a function."""

import inspect
import itertools
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sized
from pathlib import Path
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute
from workbench.models.array_files import HOW_TO_SAVE, UNNAMED, read_arrays
from workbench.models.element_types import converted, is_narrow, numpy_type
from workbench.models.graph import Graph, TensorInfo
from workbench.models.input_folders import read_folder
from workbench.models.proto_files import read_test_data
from workbench.models.shapes import find_input
from workbench.results.records import Finding
from workbench.results.text import listing
from workbench.worker.protocol import Feeds

Inputs = (
    PathLike
    | Mapping[str, Any]
    | Iterable[Mapping[str, Any] | PathLike]
    | Callable[..., Any]
    | None
)

MOST_FROM_ITERATOR = 1000  # It may be endless.
_FROM_FUNCTION = 16  # calls: more sets would check more, and each costs a run on every candidate
_MOST_NAMES = 5  # in one finding


class SuppliedSets:
    """Sets of inputs in the model's own types, each with a name. They are read one at a time.

    Files and lists can be gone through again; of an iterator, only the first two can.
    """

    def __init__(self, graph: Graph, inputs: Inputs) -> None:
        self._graph = graph
        self._inputs = inputs
        self._was_cut = False
        self.shares: dict[str, float] = {}
        # What `findings` reports. These are dicts, since a second reading must add nothing.
        self._unused: dict[str, None] = {}
        self._renamed: dict[str, None] = {}
        self._first_without: dict[str, str] = {}  # by input: the first set that lacks it
        self._other_kinds: dict[str, str] = {}  # by input: how its values were converted
        self._given: set[str] = set()
        reading = self._read()
        self.head = list(itertools.islice(reading, 2))
        can_read_again = not (callable(inputs) or isinstance(inputs, Iterator))
        self._rest = None if can_read_again else reading
        if not self.head:
            raise WorkbenchError("The inputs hold no arrays.", HOW_TO_SAVE)

    def __iter__(self) -> Iterator[tuple[str, Feeds]]:
        rest: Iterator[tuple[str, Feeds]] | None = self._rest
        if rest is None:
            rest = itertools.islice(self._read(), len(self.head), None)
        return itertools.chain(self.head, rest)

    @property
    def findings(self) -> Iterator[Finding]:
        """Whatever was left out, added or changed, in the sets that have been read."""
        if self._was_cut:
            message = (
                f"Only the first {MOST_FROM_ITERATOR:,} input sets were taken from the iterator."
            )
            remedy = "Give a list or a folder."
            data: dict[str, Any] = {"taken_sets": MOST_FROM_ITERATOR}
            yield Finding("inputs-sampled", "warning", message, remedy, data=data)
        if self._unused:
            listed = listing(self._unused, _MOST_NAMES)
            message = f"These are among the inputs, and were not read: {listed}."
            remedy = "If they are inputs, save each set as one .npz file, all in one folder."
            data = _as_data("files", self._unused)
            yield Finding("input-files-unused", "warning", message, remedy, data=data)
        if self._renamed:
            listed = listing(self._renamed, _MOST_NAMES)
            message = f"The test data has other names than the model: {listed}."
            remedy = "Check that it belongs to this model, and that its order is the model's."
            data = {"count": len(self._renamed)}
            yield Finding("inputs-by-position", "warning", message, remedy, data=data)
        if self._first_without:
            yield self._partly_generated()
        if self._other_kinds:
            listed = listing(self._other_kinds.values(), _MOST_NAMES)
            message = f"Values were converted, not scaled: {listed}."
            remedy = "Check that these arrays are what your program gives the model."
            data = _as_data("inputs", self._other_kinds)
            yield Finding("inputs-converted", "info", message, remedy, data=data)

    def _partly_generated(self) -> Finding:
        lacking = []
        for name, first_set in self._first_without.items():
            if name in self._given:
                lacking.append(f"'{name}' (first in {first_set})")
            else:
                lacking.append(f"'{name}'")
        listed = listing(lacking, _MOST_NAMES)
        message = f"These inputs were not supplied, and were generated: {listed}."
        remedy = "Add them to each set, if their values affect the time or the outputs."
        data = _as_data("inputs", self._first_without)
        return Finding("inputs-partly-generated", "info", message, remedy, data=data)

    def _read(self) -> Iterator[tuple[str, Feeds]]:
        for name, given in self._named(self._inputs):
            try:
                arrays = _by_name(self._graph, given)
                feeds = {key: self._typed(key, values) for key, values in arrays.items()}
            except WorkbenchError as error:
                raise WorkbenchError(f"In {name}: {error.cause}", error.remedy) from None
            if not feeds:
                raise WorkbenchError(f"The inputs hold no arrays in {name}.", HOW_TO_SAVE)
            self._given.update(feeds)
            for info in self._graph.inputs:
                if info.name not in feeds and info.container != "optional":
                    self._first_without.setdefault(info.name, name)
            yield name, feeds

    def _named(self, inputs: Any) -> Iterator[tuple[str, Any]]:
        """Yield each set as it was given, with a name for messages."""
        if callable(inputs):
            yield from self._from_function(inputs)
        elif isinstance(inputs, str | os.PathLike):
            yield from self._from_disk(absolute(inputs))
        elif _is_one_set(inputs):
            yield from self._from_iterable([inputs])
        elif isinstance(inputs, Iterable):
            yield from self._from_iterable(inputs)
        else:
            cause = f"A {type(inputs).__name__} cannot be used as inputs."
            raise WorkbenchError(cause, HOW_TO_SAVE)

    def _from_function(self, function: Callable[..., Any]) -> Iterator[tuple[str, Any]]:
        takes_a_number = _takes_a_number(function)

        def call(number: int) -> Any:
            return function(number) if takes_a_number else function()

        first = call(0)
        if not _is_one_set(first):
            return self._named(first)  # It returned all the sets, or their folder.
        # One at a time, since a function may fill the same array again.
        return self._from_iterable(itertools.chain([first], map(call, range(1, _FROM_FUNCTION))))

    def _from_iterable(self, sets: Iterable[Any]) -> Iterator[tuple[str, Any]]:
        for number, given in enumerate(sets):
            if number == MOST_FROM_ITERATOR and not isinstance(sets, Sized):
                self._was_cut = True
                return
            if not isinstance(given, str | os.PathLike):
                yield f"set {number}", given
                continue
            file = absolute(given)
            if not os.path.isfile(file):  # noqa: PTH113
                remedy = "Give a list of files or of dicts, or one folder without a list."
                raise WorkbenchError(f"In set {number}: there is no file {file}.", remedy)
            yield f"set {number} ({file.name})", self._from_files([file])

    def _from_disk(self, path: Path) -> Iterator[tuple[str, Feeds]]:
        sets = {path.name: [path]}
        if os.path.isdir(path):  # noqa: PTH112 (pathlib raises on a name that is too long)
            folder = read_folder(self._graph, path)
            sets = folder.sets
            self.shares = folder.shares
            self._unused.update(dict.fromkeys(folder.unused))
        for name, files in sets.items():
            yield name, self._from_files(files)

    def _from_files(self, files: list[Path]) -> Feeds:
        if files[0].suffix.lower() == ".pb":
            feeds, renamed = read_test_data(self._graph, files)
            self._renamed.update(dict.fromkeys(renamed))
            return feeds
        feeds = {}
        for file in files:
            arrays = read_arrays(file)
            if list(arrays) == [UNNAMED] and file.stem in self._graph.uses:
                arrays = {file.stem: arrays[UNNAMED]}
            if repeated := arrays.keys() & feeds.keys():
                cause = f"Two files in {file.parent} hold input '{min(repeated)}'."
                raise WorkbenchError(cause, "Keep one file for each input.")
            feeds |= arrays
        return feeds

    def _typed(self, name: str, values: Any) -> Any:
        if name in self._graph.overridable:
            cause = f"'{name}' is a weight of the model, and the workbench does not replace it."
            raise WorkbenchError(cause, "Leave it out, or export the model without its values.")
        info = find_input(self._graph, name)
        if values is None and info.container == "optional":
            return None
        if not info.holds_sequence:
            return self._tensor(info, values)
        if not (isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0):
            raise WorkbenchError(f"Input '{name}' is a sequence.", "Give it a list of arrays.")
        return [self._tensor(info, item) for item in values]

    def _tensor(self, info: TensorInfo, values: Any) -> Any:
        array = converted(info, values)
        # Such as an image's bytes, where the model expects them divided by 255.
        is_whole = isinstance(values, np.ndarray) and values.dtype.kind in "iu"
        if is_whole and numpy_type(info).kind == "f" and not is_narrow(info):
            self._other_kinds[info.name] = f"'{info.name}' from {values.dtype} to {info.type_name}"
        return array


def _as_data(key: str, names: Collection[str]) -> dict[str, Any]:
    """Return a finding's data: the names that its message lists, and how many there are."""
    return {"count": len(names), key: list(names)[:_MOST_NAMES]}


def _is_one_set(given: Any) -> bool:
    """Tell one set from several. A tensor can be iterated too, but is not a list of sets."""
    return isinstance(given, Mapping) or hasattr(given, "__array__")


def _takes_a_number(function: Callable[..., Any]) -> bool:
    for parameter in inspect.signature(function).parameters.values():
        is_positional = parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
        if is_positional and parameter.default is parameter.empty:
            return True
    return False


def _by_name(graph: Graph, given: Any) -> Mapping[str, Any]:
    if not _is_one_set(given):
        cause = f"A set of inputs cannot be a {type(given).__name__}."
        raise WorkbenchError(cause, "Give a dict that maps input names to arrays.")
    arrays = given if isinstance(given, Mapping) else {UNNAMED: given}
    if list(arrays) == [UNNAMED] and len(graph.inputs) == 1:
        return {graph.inputs[0].name: arrays[UNNAMED]}
    if UNNAMED in arrays and UNNAMED not in graph.uses:
        names = ", ".join(info.name for info in graph.inputs) or "no inputs"
        raise WorkbenchError(f"The arrays have no names, and the model takes {names}.", HOW_TO_SAVE)
    return {str(name): values for name, values in arrays.items()}
