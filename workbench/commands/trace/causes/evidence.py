"""What a cause is decided from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from workbench.commands.trace.findings import Costing
from workbench.recorder.interception import FLUSH_DENORMALS
from workbench.results.records import Comparison
from workbench.traces.analysis import Analysis
from workbench.traces.events import Label, typed_shapes
from workbench.traces.records import ModelFacts


@dataclass(frozen=True)
class Known:
    """Beyond the trace: `trace --model` knows the first, and `profile` all."""

    model: ModelFacts | None = None
    session_options: Mapping[str, Any] = field(default_factory=dict)
    version: str | None = None  # of ONNX Runtime
    flushed: Comparison | None = None  # a run with denormals flushed, over one without

    @property
    def flushes_denormals(self) -> bool:
        return self.session_options.get(FLUSH_DENORMALS) in ("1", 1)

    @property
    def skips_optimization(self) -> bool:
        return bool(self.session_options.get("graph_optimization_level") == "ORT_DISABLE_ALL")


class Work(NamedTuple):
    """One node's part of a run."""

    label: Label
    us: float
    inputs: list[tuple[str, tuple[int, ...]]]  # the type and shape of each, at its last call
    lacks_constants: bool

    @property
    def input_type(self) -> str:
        return self.inputs[0][0] if self.inputs else ""

    def shape(self, place: int) -> tuple[int, ...]:
        return self.inputs[place][1] if place < len(self.inputs) else ()


def work_on_cpu(analysis: Analysis) -> list[Work]:
    """In the order of running. Other providers have other kernels, and their times are launches."""
    events = analysis.events
    means = (analysis.by_node(analysis.steady) / analysis.steady_count).tolist()
    node, shape, first, _ = analysis.shape_groups
    order = np.argsort(first)
    latest = dict(zip(node[order].tolist(), shape[order].tolist(), strict=True))
    return [
        Work(label, means[n], typed_shapes(events.shapes[at]), label in events.without_constants)
        for n, at in latest.items()
        if (label := analysis.nodes[n]).provider == "cpu"
    ]


def cost_of_a_run(analysis: Analysis) -> Costing:
    return Costing(float(analysis.run_duration[analysis.warm_up :].mean()), "a run")


def total(nodes: Iterable[Work]) -> float:
    return sum(each.us for each in nodes)
