"""A model together with its inputs: the user's own, or valid ones that are generated."""

import contextlib
import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from workbench.arguments import Pairs, as_dim_ranges, as_shapes, is_unset
from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.models.cautions import cautions
from workbench.models.graph import Graph
from workbench.models.guesses import GUESSES, Guess
from workbench.models.locate import DEFAULT_MODEL, open_model
from workbench.models.shapes import Sizes, lengths, settle_sizes
from workbench.models.supplied import Inputs, SuppliedSets
from workbench.models.values import ValueContext, generate, vary
from workbench.results.records import Finding, InputRecord, ModelRecord
from workbench.results.tables import Table
from workbench.results.text import Row, counted, dimensions, shell_word, size
from workbench.worker.protocol import Feeds

_SIZES_IN_A_RANGE = 8  # More would cover a range better, and each may cost a provider a build.
_SIZE_STEP = 32  # Many networks take only multiples of this, or of a divisor of it.


@dataclass(frozen=True, repr=False, eq=False)
class Workload:
    """A model, and two sets of inputs for it: `feeds`, which is measured, and `other_feeds`."""

    graph: Graph
    record: ModelRecord
    feeds: dict[str, Any]
    other_feeds: dict[str, Any]
    request: "_Request"
    guess: Guess
    guessed: set[str]  # generated inputs whose values are shapes

    @property
    def path(self) -> Path:
        """The model's file."""
        return self.graph.path

    @property
    def generated(self) -> list[InputRecord]:
        """The inputs that the user did not supply."""
        return [fed for fed in self.record.inputs if fed.name not in self.request.alike[0]]

    def other_guesses(self) -> Iterator["Workload"]:
        """Yield the same request under each later guess that changes something."""
        seen = {self.record.inputs}
        for guess in GUESSES[1:]:
            with contextlib.suppress(WorkbenchError):  # too large to generate
                made = self.request.workload(guess)
                if made.record.inputs not in seen:
                    seen.add(made.record.inputs)
                    yield made
        if self.request.sets and len(self.request.alike) == 1:
            # The model may reject the rearranged values, and take the user's own.
            yield self.request.workload(replace(self.guess, rearranges=False))

    def numbered_feeds(self, numbers: Iterable[int]) -> list[dict[str, Any]]:
        """Return sets of these shapes: the user's, then new ones. Number 0 is `feeds`."""
        return [self.request.make_set(self.guess, number).feeds for number in numbers]

    def supplied_sets(self) -> Iterator[tuple[str, Feeds]]:
        """Yield every set of the user's, of any shape, with missing inputs generated."""
        for number, (name, given) in enumerate(self.request.sets or ()):
            yield name, self.request.completed(self.guess, number, name, given)

    def generated_sets(self) -> Iterator[tuple[str, Feeds]]:
        """Yield sets without end, at each size of any range, or rearranged from the user's."""
        for number, dims in enumerate(itertools.cycle(self.request.mix)):
            name = f"generated set {number}"
            ranged = [f"{key}={size}" for key, size in dims.items() if key in self.request.ranges]
            if ranged:
                name += f" ({', '.join(ranged)})"
            yield name, replace(self.request, dims=dims).make_set(self.guess, number).feeds

    @property
    def findings(self) -> list[Finding]:
        """What the user should know about the model and these inputs."""
        findings = list(cautions(self.graph))
        if self.record.assumed:
            findings.append(self._sizes_assumed())
        if self.request.sets:
            findings += self.request.sets.findings
        if guessed := [name for name in self.feeds if name in self.guessed]:
            findings.append(self._shapes_guessed(guessed))
        return findings

    def _shapes_guessed(self, names: list[str]) -> Finding:
        shapes = {name: np.ravel(self.feeds[name]).tolist() for name in names}
        listed = "; ".join(f"{name}: {shape}" for name, shape in shapes.items())
        message = f"These inputs hold shapes, and their values were guessed: {listed}."
        remedy = "Give real values with `--inputs`."
        return Finding("shape-guessed", "info", message, remedy, data={"shapes": shapes})

    def _sizes_assumed(self) -> Finding:
        assumed = self.record.assumed
        sizes = ", ".join(f"{name}={value}" for name, value in assumed.items())
        name, value = next(iter(assumed.items()))
        if name in self.record.dims:
            flag = f"--dim {shell_word(f'{name}={value}')}"
        else:
            fed = next(fed for fed in self.record.inputs if name.startswith(f"{fed.name}["))
            flag = "--shape " + shell_word(f"{fed.name}={'x'.join(map(str, fed.shape))}")
        message = f"The model has dynamic dimensions, and these sizes were assumed: {sizes}."
        remedy = f"The results apply only to these sizes. Give your own, as in `{flag}`."
        return Finding("sizes-assumed", "info", message, remedy, data={"sizes": assumed})

    def _summary(self) -> tuple[str, str, list[Table], list[Finding]]:
        record = self.record
        rows: list[Row] = []
        for fed in record.inputs:
            shape = dimensions(fed.shape)
            rows.append(
                {"input": fed.name, "type": fed.dtype, "shape": shape, "values": fed.values}
            )
        about = f"{counted(record.nodes, 'node')}, {size(record.file_bytes)}"
        return record.name, about, [Table("", rows)], self.findings

    def __repr__(self) -> str:
        from workbench.results.terminal import summary_text

        return summary_text(*self._summary())

    def _repr_html_(self) -> str:
        from workbench.results.html import summary_html

        return summary_html(*self._summary())


def workload(
    model: PathLike = DEFAULT_MODEL,
    *,
    dims: Pairs = None,
    shapes: Pairs = None,
    inputs: Inputs = None,
) -> Workload:
    """Open a model and make its inputs under the first guess, without running it."""
    sizes = as_dim_ranges(dims)
    given_shapes = as_shapes(shapes)
    ranges = {name: given for name, given in sizes.items() if isinstance(given, tuple)}
    graph = open_model(model)
    sets = None
    if not is_unset(inputs):
        if ranges:
            raise WorkbenchError(
                "A range of sizes applies only to generated inputs, but real inputs were also "
                "given.",
                "Leave out the range. Your inputs already have their sizes.",
            )
        sets = SuppliedSets(graph, inputs)
    alike = _first_alike(sets)
    name = os.fspath(model)
    if not name.startswith(("hf:", "sample:")):
        name = graph.path.name
    mix = _mix(sizes)
    request = _Request(
        graph=graph,
        name=name,
        dims=mix[0],
        shapes=_with_supplied(given_shapes, alike[0]),
        alike=alike,
        sets=sets,
        ranges=ranges,
        mix=mix,
    )
    return request.workload(GUESSES[0])


def _first_alike(sets: SuppliedSets | None) -> list[Feeds]:
    """Return the user's first set and, if it has the same inputs and shapes, the second."""
    if sets is None:
        return [{}]
    first, *others = [feeds for _, feeds in sets.head]
    alike = [first]
    for feeds in others:
        if feeds.keys() == first.keys() and _with_supplied({}, feeds) == _with_supplied({}, first):
            alike.append(feeds)
    return alike


def _mix(sizes: Mapping[str, int | tuple[int, int]]) -> list[dict[str, int]]:
    """Return the `dims` of each size to generate. All ranges are gone through side by side."""
    spreads = {}
    for name, given in sizes.items():
        spreads[name] = _spread(*given) if isinstance(given, tuple) else [given]
    mix = []
    for number in range(max(map(len, spreads.values()), default=1)):
        mix.append({name: spread[number % len(spread)] for name, spread in spreads.items()})
    return mix


def _spread(low: int, high: int) -> list[int]:
    """Return evenly spaced sizes, a middle one first. If both ends are multiples of 32, all are."""
    step = math.gcd(low, high, _SIZE_STEP)
    points = np.linspace(low, high, _SIZES_IN_A_RANGE)
    sizes = sorted({step * round(point / step) for point in points})
    middle = sizes.pop(len(sizes) // 2)
    return [middle, *sizes]


@dataclass(frozen=True)
class _MadeSet:
    feeds: dict[str, Any]
    origins: dict[str, str]  # how each input's values were made
    guessed: set[str]  # generated inputs whose values are shapes


@dataclass(frozen=True)
class _Request:
    """What the user asked for. With a guess, it gives a workload."""

    graph: Graph
    name: str
    dims: dict[str, int]
    shapes: dict[str, tuple[int, ...]]
    alike: list[Feeds]  # the user's first set and, if it has the same shapes, the second
    sets: SuppliedSets | None
    ranges: dict[str, tuple[int, int]]
    mix: list[dict[str, int]]  # the `dims` of each generated size

    def completed(self, guess: Guess, number: int, name: str, given: Feeds) -> Feeds:
        """Generate what a set lacks. Its shapes outrank the sizes that were given for the first."""
        set_shapes = _with_supplied({}, given)
        others = {key: shape for key, shape in self.shapes.items() if key not in self.alike[0]}
        with contextlib.suppress(WorkbenchError):
            request = replace(self, shapes=others | set_shapes, alike=[given])
            return request.make_set(guess, number, may_rearrange=False).feeds
        try:
            request = replace(self, dims={}, shapes=set_shapes, alike=[given])
            return request.make_set(guess, number, may_rearrange=False).feeds
        except WorkbenchError as error:
            raise WorkbenchError(f"In {name}: {error.cause}", error.remedy) from None

    def _sizes(self, guess: Guess) -> Sizes:
        return settle_sizes(self.graph, self.dims, self.shapes, guess, supplied=self.alike[0])

    def workload(self, guess: Guess) -> Workload:
        """Return the workload that this guess gives."""
        graph = self.graph
        sizes = self._sizes(guess)
        first = self.make_set(guess, 0)
        second = self.make_set(guess, 1)
        inputs = []
        for info in graph.inputs:
            if info.name in first.feeds:
                shape = sizes.shapes.get(info.name, ())
                inputs.append(
                    InputRecord(info.name, info.type_name, shape, first.origins[info.name])
                )
        record = ModelRecord(
            name=self.name,
            file_bytes=graph.file_bytes,
            nodes=graph.operators.total(),
            inputs=tuple(inputs),
            dims=sizes.dims,
            assumed=sizes.assumed,
            ranges=self.ranges,
        )
        return Workload(
            graph=graph,
            record=record,
            feeds=first.feeds,
            other_feeds=second.feeds,
            request=self,
            guess=guess,
            guessed=first.guessed,
        )

    def make_set(self, guess: Guess, number: int, may_rearrange: bool = True) -> _MadeSet:
        """Take the user's set of that number, or rearrange one, and generate what it lacks."""
        shapes = self._sizes(guess).shapes
        length, past = lengths(self.graph, shapes)
        context = ValueContext(
            shapes=shapes,
            length=length,
            past=past,
            guess=guess,
            random=np.random.default_rng(number),
            pads=number % 4 > 1,  # half of the sets, but not `feeds` or `other_feeds`
            guessed=set(),
        )
        supplied = self.alike[number % len(self.alike)]
        rearranges = may_rearrange and guess.rearranges and number >= len(self.alike)
        feeds = {}
        origins = {}
        for info in self.graph.inputs:
            name = info.name
            use = self.graph.uses[name]
            if name in supplied:
                origins[name] = "supplied"
                feeds[name] = supplied[name]
                if rearranges:
                    feeds[name] = vary(supplied[name], use, context.random)
            elif name in shapes:
                feeds[name], origins[name] = generate(info, use, context)
        return _MadeSet(feeds, origins, context.guessed)


def _with_supplied(
    shapes: dict[str, tuple[int, ...]], supplied: dict[str, Any]
) -> dict[str, tuple[int, ...]]:
    """Return `shapes` and those of the supplied arrays. The two must agree."""
    merged = dict(shapes)
    for name, values in supplied.items():
        if values is None or (isinstance(values, list) and not values):
            continue  # An empty optional or sequence has no shape.
        shape = np.shape(values[0] if isinstance(values, list) else values)
        if merged.setdefault(name, shape) != shape:
            raise WorkbenchError(
                f"Input '{name}' is {dimensions(shape)} in the supplied inputs, "
                f"and {dimensions(merged[name])} in `--shape`.",
                "Leave out `--shape` for an input that you supply.",
            )
    return merged
