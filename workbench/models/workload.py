"""A model together with its inputs: the user's own, or valid ones that are generated."""

import contextlib
import itertools
import math
import os
from collections.abc import Iterable, Iterator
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

_SIZES_IN_A_RANGE = 8


@dataclass(frozen=True, repr=False, eq=False)
class Workload:
    graph: Graph
    record: ModelRecord
    feeds: dict[str, Any]
    other_feeds: dict[str, Any]
    request: "_Request"
    guess: Guess
    guessed: set[str]  # generated inputs whose values are shapes

    @property
    def path(self) -> Path:
        return self.graph.path

    @property
    def generated(self) -> list[InputRecord]:
        return [put for put in self.record.inputs if put.name not in self.request.alike[0]]

    def other_guesses(self) -> Iterator["Workload"]:
        """The same request under each later guess that changes something."""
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
        """Sets of these shapes: the user's own while they last, then new ones. 0 is `feeds`."""
        return [self.request.feeds(self.guess, number)[0] for number in numbers]

    def supplied_sets(self) -> Iterator[tuple[str, Feeds]]:
        """Every set of the user's, whatever its shape, with any missing input generated."""
        for number, (name, given) in enumerate(self.request.sets or ()):
            yield name, self.request.completed(self.guess, number, name, given)

    def generated_sets(self) -> Iterator[tuple[str, Feeds]]:
        """Without end. They go through the sizes of any range, or rearrange the user's own."""
        mix = self.request.mix
        for number in itertools.count():
            dims = mix[number % len(mix)]
            sizes = ", ".join(f"{k}={v}" for k, v in dims.items() if k in self.request.ranges)
            name = f"generated set {number}" + (f" ({sizes})" if sizes else "")
            yield name, replace(self.request, dims=dims).feeds(self.guess, number)[0]

    @property
    def findings(self) -> list[Finding]:
        found = [*cautions(self.graph), *self._assumed()]
        found += self.request.sets.findings if self.request.sets else ()
        if guessed := [name for name in self.feeds if name in self.guessed]:
            listed = "; ".join(f"{name}: {np.ravel(self.feeds[name]).tolist()}" for name in guessed)
            message = f"These inputs hold shapes, and their values were guessed: {listed}."
            found.append(
                Finding("shape-guessed", "info", message, "Give real values with `--inputs`.")
            )
        return found

    def _assumed(self) -> list[Finding]:
        assumed = self.record.assumed
        if not assumed:
            return []
        sizes = ", ".join(f"{name}={value}" for name, value in assumed.items())
        name, value = next(iter(assumed.items()))
        if name in self.record.dims:
            flag = f"--dim {shell_word(f'{name}={value}')}"
        else:
            put = next(put for put in self.record.inputs if name.startswith(f"{put.name}["))
            flag = "--shape " + shell_word(f"{put.name}={'x'.join(map(str, put.shape))}")
        message = f"The model has dynamic dimensions, and these sizes were assumed: {sizes}."
        remedy = f"The results apply only to these sizes. Give your own, as in `{flag}`."
        return [Finding("sizes-assumed", "info", message, remedy)]

    def _summary(self) -> tuple[str, str, list[Table], list[Finding]]:
        record = self.record
        rows: list[Row] = [
            {"input": p.name, "type": p.dtype, "shape": dimensions(p.shape), "values": p.values}
            for p in record.inputs
        ]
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
    sizes, given_shapes = as_dim_ranges(dims), as_shapes(shapes)
    ranges = {name: each for name, each in sizes.items() if isinstance(each, tuple)}
    graph, given = open_model(model), os.fspath(model)
    if ranges and not is_unset(inputs):
        cause = (
            "A range of sizes applies only to generated inputs, but real inputs were also given."
        )
        raise WorkbenchError(cause, "Leave out the range. Your inputs already have their sizes.")
    sets = None if is_unset(inputs) else SuppliedSets(graph, inputs)
    head = [feeds for _, feeds in sets.head] if sets else [{}]
    forms = [(each.keys(), _with_supplied({}, each)) for each in head]
    alike = [each for each, form in zip(head, forms, strict=True) if form == forms[0]]
    name = given if given.startswith(("hf:", "sample:")) else graph.path.name
    spreads = {
        key: _spread(*each) if isinstance(each, tuple) else [each] for key, each in sizes.items()
    }
    count = max(map(len, spreads.values()), default=1)
    mix = [{key: each[n % len(each)] for key, each in spreads.items()} for n in range(count)]
    request = _Request(
        graph, name, mix[0], _with_supplied(given_shapes, head[0]), alike, sets, ranges, mix
    )
    return request.workload(GUESSES[0])


def _spread(low: int, high: int) -> list[int]:
    """Evenly spaced, a middle one first. Where both ends are multiples of 32, all are."""
    step = math.gcd(low, high, 32)
    sizes = sorted({step * round(n / step) for n in np.linspace(low, high, _SIZES_IN_A_RANGE)})
    return [sizes.pop(len(sizes) // 2), *sizes]


@dataclass(frozen=True)
class _Request:
    graph: Graph
    name: str
    dims: dict[str, int]
    shapes: dict[str, tuple[int, ...]]
    alike: list[Feeds]  # the user's first set and, if it has the same shapes, the second
    sets: SuppliedSets | None
    ranges: dict[str, tuple[int, int]]
    mix: list[dict[str, int]]  # the `dims` of each generated size

    def completed(self, guess: Guess, number: int, name: str, given: Feeds) -> Feeds:
        """A set's own shapes outrank the sizes that were given for the first."""
        own, cause = _with_supplied({}, given), None
        others = {key: shape for key, shape in self.shapes.items() if key not in self.alike[0]}
        for dims, shapes in ((self.dims, others | own), ({}, own)):
            try:
                request = replace(self, dims=dims, shapes=shapes, alike=[given])
                return request.feeds(guess, number, is_own=True)[0]
            except WorkbenchError as error:
                cause = error
        assert cause is not None
        raise WorkbenchError(f"In {name}: {cause.cause}", cause.remedy)

    def _sizes(self, guess: Guess) -> Sizes:
        return settle_sizes(self.graph, self.dims, self.shapes, guess, supplied=self.alike[0])

    def workload(self, guess: Guess) -> Workload:
        graph = self.graph
        sizes = self._sizes(guess)
        (feeds, how, guessed), (other_feeds, _, _) = (self.feeds(guess, n) for n in (0, 1))
        record = ModelRecord(
            name=self.name,
            file_bytes=sum(file.stat().st_size for file in graph.files),
            nodes=graph.operators.total(),
            inputs=tuple(
                InputRecord(
                    info.name, info.type_name, sizes.shapes.get(info.name, ()), how[info.name]
                )
                for info in graph.inputs
                if info.name in feeds
            ),
            dims=sizes.dims,
            assumed=sizes.assumed,
            ranges=self.ranges,
        )
        return Workload(graph, record, feeds, other_feeds, self, guess, guessed)

    def feeds(
        self, guess: Guess, number: int, is_own: bool = False
    ) -> tuple[dict[str, Any], dict[str, str], set[str]]:
        """The user's set of that number, or a rearrangement of one; the rest is generated."""
        graph = self.graph
        shapes = self._sizes(guess).shapes
        random = np.random.default_rng(number)
        context = ValueContext(
            shapes, *lengths(graph, shapes), guess, random, number % 4 > 1, set()
        )
        supplied, feeds, how = self.alike[number % len(self.alike)], {}, {}
        for info in (info for info in graph.inputs if info.name in shapes or info.name in supplied):
            name, use = info.name, graph.uses[info.name]
            if name not in supplied:
                feeds[name], how[name] = generate(info, use, context)
            elif is_own or number < len(self.alike) or not guess.rearranges:
                feeds[name], how[name] = supplied[name], "supplied"
            else:
                feeds[name], how[name] = vary(supplied[name], use, context.random), "supplied"
        return feeds, how, context.guessed


def _with_supplied(
    shapes: dict[str, tuple[int, ...]], supplied: dict[str, Any]
) -> dict[str, tuple[int, ...]]:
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
