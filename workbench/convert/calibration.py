"""The inputs that calibrate static quantization, kept apart from those that judge its answers."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from workbench.measure.experiment import Experiment
from workbench.measure.fingerprint import feeds_digest
from workbench.measure.input_sets import stratified
from workbench.models.element_types import check_numpy_types
from workbench.models.supplied import Inputs, SuppliedSets
from workbench.results.records import Finding
from workbench.worker import arrays

_MOST_BORROWED = 16  # The quantizer runs each set with every tensor as an output, which is slow.


@dataclass(frozen=True)
class Calibration:
    """The files of inputs to calibrate on, and what reading them showed."""

    files: list[Path] = field(default_factory=list)
    seen_sets: frozenset[str] = frozenset()  # the names of the checked sets that are among them
    findings: list[Finding] = field(default_factory=list)


def calibration_for(experiment: Experiment, given: Inputs) -> Calibration:
    """Write the given inputs for the quantizer.

    If none are given, every second checked set calibrates, and the others judge.
    """
    check_numpy_types(experiment.workload.graph, "--int8 static")
    sets = experiment.reference.sets
    if given is None:
        borrowed = stratified(sets[::2], _MOST_BORROWED)
        files = [input_set.file for input_set in borrowed]
        return Calibration(files, frozenset(input_set.name for input_set in borrowed))

    supplied = SuppliedSets(experiment.workload.graph, given)
    twins = dict(_saved_with_twins(experiment, supplied))
    seen_sets = frozenset[str]().union(*twins.values())
    if len(seen_sets) > len(sets[::2]):  # Too few sets would be left to judge.
        judges = {input_set.name for input_set in sets[1::2]}
        others = {file: names for file, names in twins.items() if not names & judges}
        if others:
            twins = others
            seen_sets = frozenset[str]().union(*twins.values())
    return Calibration(list(twins), seen_sets, list(supplied.findings))


def _saved_with_twins(
    experiment: Experiment, supplied: SuppliedSets
) -> Iterator[tuple[Path, set[str]]]:
    """Yield a file for each run, and the names of the checked sets with the same values."""
    usual = experiment.workload.feeds

    @functools.cache
    def checked_by_digest(inputs: frozenset[str]) -> dict[bytes, set[str]]:
        names: dict[bytes, set[str]] = {}
        for input_set in experiment.reference.sets:
            feeds = arrays.load(input_set.file)
            shared = {name: feeds[name] for name in inputs & feeds.keys()}
            names.setdefault(feeds_digest(shared), set()).add(input_set.name)
        return names

    def twins_of(feeds: dict[str, Any]) -> set[str]:
        return checked_by_digest(frozenset(feeds)).get(feeds_digest(feeds), set())

    for place, (_, whole) in enumerate(supplied):
        twins_of_whole = twins_of(whole)
        for row, part in enumerate(_rows(whole, usual)):
            file = experiment.scratch / f"calibration-{place}-{row}.npz"
            arrays.save(file, {**usual, **part})
            yield file, twins_of_whole | twins_of(part)


def _rows(given: dict[str, Any], like: dict[str, Any]) -> list[dict[str, Any]]:
    """Split examples that are stacked in one array into runs of the measured batch."""
    first = next(iter(given))
    count = len(given[first]) if np.ndim(given[first]) else 0
    if not all(np.ndim(values) and len(values) == count for values in given.values()):
        return [given]

    def part(index: int | slice) -> dict[str, Any]:
        return {name: values[index] for name, values in given.items()}

    if np.ndim(given[first]) > np.ndim(like[first]):
        return [part(row) for row in range(count)]
    batch = len(like[first]) or 1
    if count < batch:
        return [given]
    return [part(slice(row, row + batch)) for row in range(0, count - batch + 1, batch)]
