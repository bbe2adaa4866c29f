"""Look inside a model, by running a copy in which every tensor is an output."""

import math
import shutil
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx

from workbench.measure.input_sets import InputSet, by_coverage
from workbench.measure.process import Process
from workbench.measure.runner import SessionRunner
from workbench.models.graph import Graph, Node
from workbench.results.records import Finding, Severity
from workbench.results.text import number
from workbench.worker import api, arrays

FP16_MAX = 65504.0
# A run that returns every tensor is slow. This many sets are always checked, and further ones
# only within this time.
_FEW_SETS = 16
_SECONDS = 60
_HEADROOM = 2  # Other inputs will reach somewhat further.


def computed(graph: Graph) -> dict[str, Node]:
    """Return the tensors that the main graph computes, in order, each with its node."""
    tensors = {}
    for node in graph.nodes[: graph.outer_nodes]:
        if node.operator == "Constant":
            continue
        for name in node.outputs:
            if name:  # An optional output that is left out has none.
                tensors[name] = node
    return tensors


def copy_model(graph: Graph, folder: Path) -> list[Path]:
    """Copy a model and its external data into the folder. The first file returned is the model."""
    copies = [folder / file.relative_to(graph.path.parent) for file in graph.files]
    for file, copy in zip(graph.files, copies, strict=True):
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    return copies


def exposed_copy(process: Process, graph: Graph, names: Collection[str]) -> Path:
    """Write a copy of the model in which those tensors are outputs too."""
    copy = copy_model(graph, process.worker.folder / "exposed")[0]
    declared = {port.name for port in graph.outputs}
    addition = onnx.ModelProto()
    for name in names:
        if name not in declared:
            addition.graph.output.add(name=name)
    with copy.open("ab") as model:
        model.write(addition.SerializeToString())  # protobuf merges what is appended
    return copy


def open_exposed(process: Process, graph: Graph, names: Collection[str]) -> SessionRunner:
    """Return an active, unoptimized session that gives those tensors as outputs too."""
    copy = exposed_copy(process, graph, names)
    return SessionRunner(process, copy, graph_optimization_level="ORT_DISABLE_ALL").activate()


@dataclass(frozen=True)
class Ranges:
    """The largest value that each tensor of a model reached, and what that means for fp16."""

    graph: Graph
    largest: dict[str, float]  # by tensor, in the order of computing
    reached_on: dict[str, str] = field(default_factory=dict)  # by tensor, the name of that set
    unchecked: int = 0  # sets for which there was no time
    is_on_supplied: bool = False

    @property
    def overflowing(self) -> list[str]:
        """The tensors that fp16 cannot hold."""
        return [name for name, value in self.largest.items() if value > FP16_MAX]

    @property
    def first_overflow(self) -> Node | None:
        """The node of the first such tensor."""
        if not self.overflowing:
            return None
        name = self.overflowing[0]
        if writer := computed(self.graph).get(name):
            return writer
        # An input has no writer, so its first reader stands for it.
        readers = (node for node in self.graph.nodes if name in node.inputs)
        return next(readers, None)

    @property
    def needing_fp32(self) -> list[str]:
        """The nodes to keep in fp32. A tensor stays so only if its writer and all readers do."""
        large = {name for name, value in self.largest.items() if value * _HEADROOM > FP16_MAX}
        nodes = self.graph.nodes[: self.graph.outer_nodes]
        return [node.title for node in nodes if large.intersection((*node.inputs, *node.outputs))]

    def finding(self, severity: Severity, remedy: str) -> Finding | None:
        """Report the first overflow, if there is one."""
        node = self.first_overflow
        if node is None:
            return None
        name = self.overflowing[0]
        value = self.largest[name]
        data: dict[str, object] = {"set": self.reached_on[name]}
        if value == math.inf:
            reach = "overflows"
        elif self.is_on_supplied:  # It may be a value of the user's, and results are shared.
            digits = len(str(int(value)))
            reach = f"reaches a value of {digits} digits"
            data["digits"] = digits
        else:
            reach = f"reaches {number(value)}"
            data["largest"] = value
        if name in node.outputs:
            what = f"node '{node.title}' is the first that {reach}"
        else:
            what = f"input '{name}' of node '{node.title}' {reach}"
            data["input"] = name
        message = (
            f"On {self.reached_on[name]}, {what}, but the largest fp16 value is 65,504. On fp16 "
            "hardware, that gives zeros or NaN. The CPU provider computes in fp32, which hides "
            "the overflow."
        )
        return Finding("fp16-overflow", severity, message, remedy, subject=node.title, data=data)

    def findings(self, severity: Severity, remedy: str) -> list[Finding]:
        """Report the first overflow, and the sets that went unchecked."""
        findings = []
        if overflow := self.finding(severity, remedy):
            findings.append(overflow)
        if self.unchecked:
            message = (
                f"There was no time to check {self.unchecked:,} of the input sets for an fp16 "
                "overflow. The sets with the largest values were checked."
            )
            remedy = "Give fewer input sets at a time."
            data = {"unchecked_sets": self.unchecked}
            findings.append(Finding("fp16-unchecked", "warning", message, remedy, data=data))
        return findings


def measure_ranges(
    process: Process, graph: Graph, sets: Sequence[InputSet], seconds: float = _SECONDS
) -> Ranges:
    """Measure every set if the time allows, and the likeliest to overflow in any case."""
    tensors = computed(graph)
    remote = open_exposed(process, graph, tensors).remote
    deadline = time.monotonic() + seconds
    largest: dict[str, float] = {}
    reached_on = {}
    checked = 0
    for input_set in _extremes_first(sets):
        if checked >= _FEW_SETS and time.monotonic() > deadline:
            break
        on_this_set = process.call(api.introspection.largest_values, remote, input_set.file)
        for name, value in on_this_set.items():
            if value > largest.get(name, -1):
                largest[name] = value
                reached_on[name] = input_set.name
        checked += 1
    input_names = [port.name for port in graph.inputs]
    return Ranges(
        graph=graph,
        largest={name: largest[name] for name in [*input_names, *tensors] if name in largest},
        reached_on=reached_on,
        unchecked=len(sets) - checked,
        is_on_supplied=any(input_set.is_supplied for input_set in sets),
    )


def _extremes_first(sets: Sequence[InputSet]) -> list[InputSet]:
    """The sets with the largest values, and then the rest in an order that covers the sizes."""
    if len(sets) <= _FEW_SETS:
        return list(sets)
    extremes = sorted(sets, key=_largest_float)[-_FEW_SETS // 2 :]
    covering = [sets[place] for place in by_coverage(sets)]
    return list(dict.fromkeys(extremes + covering))


def _largest_float(input_set: InputSet) -> float:
    peaks = []
    for value in arrays.load(input_set.file).values():
        if isinstance(value, np.ndarray) and value.dtype.kind == "f":
            peaks.append(np.abs(value).max(initial=0))
    return max(peaks, default=0)
