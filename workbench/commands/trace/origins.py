"""Ask ONNX Runtime for the graph that it runs, to map a trace's nodes back to the model."""

import contextlib

from workbench.eps import CPU
from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.measure.candidates import Target
from workbench.measure.process import Process
from workbench.measure.runner import SessionRunner
from workbench.models.graph import Graph, read_graph
from workbench.models.locate import open_model
from workbench.results.records import Finding
from workbench.runtime.runtimes import find_runtime
from workbench.traces.analysis import Analysis
from workbench.traces.model_facts import model_facts
from workbench.traces.origins import origins, unexercised
from workbench.traces.records import ModelFacts, Origins

_SECONDS = 300


def origins_in(
    model: PathLike, analysis: Analysis
) -> tuple[Origins, ModelFacts | None, list[Finding]]:
    """No facts where it is not the traced model, as they would give false causes."""
    graph, optimized = open_model(model, whole=False), None
    with (
        contextlib.suppress(WorkbenchError),  # Without ONNX Runtime, names must do.
        Process(Target("cpu", CPU, find_runtime()), {}, _SECONDS) as child,
    ):
        optimized = optimized_graph(child, graph)
    found = origins(analysis.nodes, graph, optimized)
    own = [each for each in analysis.nodes if not each.is_added_by_ort]
    if len(found) >= len(own) / 2:
        return found, model_facts(graph, found), unexercised(graph, found)
    message = f"Only {len(found)} of the trace's {len(own)} nodes were found in {graph.path.name}."
    remedy = "Check that this is the traced model. Nodes inside a compiled subgraph have no events."
    return found, None, [Finding("model-not-matched", "warning", message, remedy)]


def optimized_graph(child: Process, graph: Graph) -> Graph | None:
    """The graph as the child's provider runs it; None if that has compiled parts."""
    file = child.worker.folder / "optimized.onnx"
    options = {
        "optimized_model_filepath": str(file),
        "session.optimized_model_external_initializers_file_name": "optimized.bin",
    }
    with contextlib.suppress(WorkbenchError):
        if not child.target.provider.builds_engine:
            SessionRunner(child, graph.path, **options).activate()
            return read_graph(file)
    return None
