"""What a cause is decided from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from workbench.commands.trace.costing import Costing
from workbench.recorder.interception import FLUSH_DENORMALS
from workbench.results.records import Comparison
from workbench.traces.analysis import Analysis
from workbench.traces.events import Label, typed_shapes
from workbench.traces.records import ModelFacts


@dataclass(frozen=True)
class Known:
    """What is known beyond the trace: `trace --model` knows the model, and `profile` all of it."""

    model: ModelFacts | None = None
    session_options: Mapping[str, Any] = field(default_factory=dict)
    version: str | None = None  # of ONNX Runtime
    flushed: Comparison | None = None  # a run with denormals flushed, over one without

    @property
    def flushes_denormals(self) -> bool:
        """Whether the session already treats denormals as zero."""
        return self.session_options.get(FLUSH_DENORMALS) in ("1", 1)

    @property
    def skips_optimization(self) -> bool:
        """Whether the session has graph optimization off."""
        return bool(self.session_options.get("graph_optimization_level") == "ORT_DISABLE_ALL")


class Work(NamedTuple):
    """One node's part of a run."""

    label: Label
    time_us: float
    inputs: list[tuple[str, tuple[int, ...]]]  # the type and shape of each, at its last call
    lacks_constants: bool

    @property
    def input_type(self) -> str:
        """The type of the first input, if that was recorded."""
        return self.inputs[0][0] if self.inputs else ""

    def shape(self, place: int) -> tuple[int, ...]:
        """Return the shape of an input, or an empty one if that was not recorded."""
        if place >= len(self.inputs):
            return ()
        _, shape = self.inputs[place]
        return shape


def work_on_cpu(analysis: Analysis) -> list[Work]:
    """Return the CPU's nodes in the order of running.

    Other providers have other kernels, and their times are launches.
    """
    events = analysis.events
    means = (analysis.by_node(analysis.steady) / analysis.steady_count).tolist()
    groups = analysis.shape_groups
    order = np.argsort(groups.first)
    # Each node keeps the place of its first entry, and the shape of its last.
    newest_shapes = dict(
        zip(groups.node[order].tolist(), groups.shape[order].tolist(), strict=True)
    )
    work = []
    for node, shape in newest_shapes.items():
        label = analysis.nodes[node]
        if label.provider == "cpu":
            inputs = typed_shapes(events.shapes[shape])
            lacks_constants = label in events.without_constants
            work.append(Work(label, means[node], inputs, lacks_constants))
    return work


def cost_of_a_run(analysis: Analysis) -> Costing:
    """Hold costs against the mean run after warm-up."""
    return Costing(float(analysis.run_duration[analysis.warm_up :].mean()), "a traced run")


def total(nodes: Iterable[Work]) -> float:
    """Return the microseconds that these nodes take in a run."""
    return sum(node.time_us for node in nodes)
