"""Look inside a model, by running a copy in which every tensor is an output."""

import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx

from workbench.measure.process import Process
from workbench.measure.runner import SessionRunner
from workbench.models.graph import Graph, Node
from workbench.results.records import Finding, Severity
from workbench.results.text import number
from workbench.worker import api

FP16_MAX = 65504.0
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


def open_exposed(process: Process, graph: Graph, names: Collection[str]) -> SessionRunner:
    copy = copy_model(graph, process.worker.folder / "exposed")[0]
    addition, declared = onnx.ModelProto(), {port.name for port in graph.outputs}
    for name in (name for name in names if name not in declared):
        addition.graph.output.add(name=name)
    with copy.open("ab") as model:
        model.write(addition.SerializeToString())  # protobuf merges what is appended
    return SessionRunner(process, copy, graph_optimization_level="ORT_DISABLE_ALL").activate()


@dataclass(frozen=True)
class Ranges:
    graph: Graph
    largest: dict[str, float]  # by tensor, in the order of computing

    @property
    def overflowing(self) -> list[str]:
        return [name for name, value in self.largest.items() if value > FP16_MAX]

    @property
    def first_overflow(self) -> Node | None:
        return computed(self.graph)[self.overflowing[0]] if self.overflowing else None

    @property
    def needing_fp32(self) -> list[str]:
        """A tensor stays in fp32 only if its writer and all its readers do."""
        large = {name for name, value in self.largest.items() if value * _HEADROOM > FP16_MAX}
        nodes = self.graph.nodes[: self.graph.outer_nodes]
        return [node.title for node in nodes if large.intersection((*node.inputs, *node.outputs))]

    def finding(self, severity: Severity, remedy: str) -> Finding | None:
        if (node := self.first_overflow) is None:
            return None
        value = self.largest[self.overflowing[0]]
        reach = f"reaches {number(value)}" if value < float("inf") else "overflows"
        message = (
            f"Node '{node.title}' is the first that {reach}, where fp16 ends at 65,504. In true "
            "fp16 that gives zeros or NaN; the CPU provider computes in fp32 and hides it."
        )
        return Finding("fp16-overflow", severity, message, remedy)


def measure_ranges(process: Process, graph: Graph, inputs: Sequence[Path]) -> Ranges:
    names = computed(graph)
    remote = open_exposed(process, graph, names).remote
    seen = [
        process.call(api.introspection.inner_tensors, remote, file, False)[0] for file in inputs
    ]
    floats = (name for name in names if name in seen[0])
    return Ranges(graph, {name: max(each.get(name, 0) for each in seen) for name in floats})
