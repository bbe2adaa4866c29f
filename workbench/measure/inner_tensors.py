"""Look inside a model, by running a copy in which every tensor is an output."""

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
_SECONDS, _FEW_SETS = 60, 16
_HEADROOM = 2  # Other inputs will reach somewhat further.


def computed(graph: Graph) -> dict[str, Node]:
    """The tensors that the main graph computes, in order, each with its node."""
    nodes = (node for node in graph.nodes[: graph.outer_nodes] if node.operator != "Constant")
    return {name: node for node in nodes for name in node.outputs if name}


def copy_model(graph: Graph, folder: Path) -> list[Path]:
    """With its external data. The first file is the model."""
    copies = [folder / file.relative_to(graph.path.parent) for file in graph.files]
    for file, copy in zip(graph.files, copies, strict=True):
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    return copies


def exposed_copy(process: Process, graph: Graph, names: Collection[str]) -> Path:
    """A copy of the model in which those tensors are outputs too."""
    copy = copy_model(graph, process.worker.folder / "exposed")[0]
    addition, declared = onnx.ModelProto(), {port.name for port in graph.outputs}
    for name in (name for name in names if name not in declared):
        addition.graph.output.add(name=name)
    with copy.open("ab") as model:
        model.write(addition.SerializeToString())  # protobuf merges what is appended
    return copy


def open_exposed(process: Process, graph: Graph, names: Collection[str]) -> SessionRunner:
    copy = exposed_copy(process, graph, names)
    return SessionRunner(process, copy, graph_optimization_level="ORT_DISABLE_ALL").activate()


@dataclass(frozen=True)
class Ranges:
    graph: Graph
    largest: dict[str, float]  # by tensor, in the order of computing
    reached_on: dict[str, str] = field(default_factory=dict)  # by tensor, the name of that set
    unchecked: int = 0  # sets for which there was no time
    is_on_supplied: bool = False

    @property
    def overflowing(self) -> list[str]:
        return [name for name, value in self.largest.items() if value > FP16_MAX]

    @property
    def first_overflow(self) -> Node | None:
        if not self.overflowing:
            return None
        name = self.overflowing[0]  # An input has no writer, so its first reader stands for it.
        readers = (node for node in self.graph.nodes if name in node.inputs)
        return computed(self.graph).get(name) or next(readers, None)

    @property
    def needing_fp32(self) -> list[str]:
        """A tensor stays in fp32 only if its writer and all its readers do."""
        large = {name for name, value in self.largest.items() if value * _HEADROOM > FP16_MAX}
        nodes = self.graph.nodes[: self.graph.outer_nodes]
        return [node.title for node in nodes if large.intersection((*node.inputs, *node.outputs))]

    def finding(self, severity: Severity, remedy: str) -> Finding | None:
        if (node := self.first_overflow) is None:
            return None
        name = self.overflowing[0]
        value = self.largest[name]
        reach = f"reaches {number(value)}"
        if value == float("inf"):
            reach = "overflows"
        elif self.is_on_supplied:  # It may be a value of the user's, and results are shared.
            reach = f"reaches a value of {len(str(int(value)))} digits"
        what = f"node '{node.title}' is the first that {reach}"
        if name not in node.outputs:
            what = f"input '{name}' of node '{node.title}' {reach}"
        message = (
            f"On {self.reached_on[name]}, {what}, but the largest fp16 value is 65,504. On fp16 "
            "hardware, that gives zeros or NaN. The CPU provider computes in fp32, which hides "
            "the overflow."
        )
        return Finding("fp16-overflow", severity, message, remedy)

    def findings(self, severity: Severity, remedy: str) -> list[Finding]:
        found = [each for each in [self.finding(severity, remedy)] if each]
        if self.unchecked:
            message = (
                f"There was no time to check {self.unchecked:,} of the input sets for an fp16 "
                "overflow. The sets with the largest values were checked."
            )
            found.append(
                Finding("fp16-unchecked", "warning", message, "Give fewer input sets at a time.")
            )
        return found


def measure_ranges(
    process: Process, graph: Graph, sets: Sequence[InputSet], seconds: float = _SECONDS
) -> Ranges:
    """On every set if the time allows, and on the likeliest to overflow in any case."""
    remote, deadline = (
        open_exposed(process, graph, computed(graph)).remote,
        time.monotonic() + seconds,
    )
    largest, reached_on, done = dict[str, float](), dict[str, str](), 0
    for each in _extremes_first(sets):
        if done >= _FEW_SETS and time.monotonic() > deadline:
            break
        for name, value in process.call(
            api.introspection.largest_values, remote, each.file
        ).items():
            if value > largest.get(name, -1):
                largest[name], reached_on[name] = value, each.name
        done += 1
    order = (*(each.name for each in graph.inputs), *computed(graph))
    return Ranges(
        graph,
        {name: largest[name] for name in order if name in largest},
        reached_on,
        unchecked=len(sets) - done,
        is_on_supplied=any(each.is_supplied for each in sets),
    )


def _extremes_first(sets: Sequence[InputSet]) -> list[InputSet]:
    def peak(each: InputSet) -> float:
        tensors = (v for v in arrays.load(each.file).values() if isinstance(v, np.ndarray))
        return max((np.abs(v).max(initial=0) for v in tensors if v.dtype.kind == "f"), default=0)

    if len(sets) <= _FEW_SETS:
        return list(sets)
    extremes = sorted(sets, key=peak)[-_FEW_SETS // 2 :]
    return list(dict.fromkeys([*extremes, *(sets[place] for place in by_coverage(sets))]))
