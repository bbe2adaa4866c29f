"""Ask ONNX Runtime for the graph that it runs, to map a trace's nodes back to the model."""

import contextlib

from workbench.eps import CPU
from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.measure.candidates import Target
from workbench.measure.process import Process
from workbench.measure.runner import SessionRunner, saving_optimized
from workbench.models.graph import Graph, read_graph
from workbench.models.locate import open_model
from workbench.results.records import Finding
from workbench.runtime.runtimes import find_runtime
from workbench.traces.analysis import Analysis
from workbench.traces.model_facts import model_facts
from workbench.traces.origins import origins, unexercised
from workbench.traces.records import ModelFacts, Origins

# How long the model may take to load. After that, nodes are matched by their names alone.
_TIMEOUT_SECONDS = 300


def origins_in(
    model: PathLike, analysis: Analysis
) -> tuple[Origins, ModelFacts | None, list[Finding]]:
    """Return the origins of the traced nodes, the facts of the model, and findings on both.

    There are no facts if it is not the traced model, as they would give false causes.
    """
    graph = open_model(model, whole=False)
    optimized = None
    with (
        contextlib.suppress(WorkbenchError),  # Without ONNX Runtime, names must do.
        Process(Target("cpu", CPU, find_runtime()), {}, _TIMEOUT_SECONDS) as child,
    ):
        optimized = optimized_graph(child, graph)
    matched = origins(analysis.nodes, graph, optimized)
    traced = sum(not node.is_added_by_ort for node in analysis.nodes)
    if len(matched) >= traced / 2:  # Even the right model may not match them all.
        return matched, model_facts(graph, matched), unexercised(graph, matched)
    name = graph.path.name
    message = f"Only {len(matched)} of the trace's {traced} nodes were found in {name}."
    remedy = "Check that this is the traced model. Nodes inside a compiled subgraph have no events."
    data = {"matched_nodes": len(matched), "traced_nodes": traced}
    finding = Finding("model-not-matched", "warning", message, remedy, subject=name, data=data)
    return matched, None, [finding]


def optimized_graph(child: Process, graph: Graph) -> Graph | None:
    """Return the graph as the child's provider runs it, or None if that cannot be saved."""
    if child.target.provider.builds_engine:
        return None  # It would have compiled parts.
    file = child.worker.folder / "optimized.onnx"
    try:
        SessionRunner(child, graph.path, **saving_optimized(file)).activate()
        return read_graph(file)
    except WorkbenchError:
        return None
