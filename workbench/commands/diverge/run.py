"""Find the first node at which two models, or two providers, disagree."""

import math
from typing import Any

from workbench.arguments import is_unset
from workbench.commands.diverge.result import Divergence, TensorError
from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.measure.agreement import relative_error
from workbench.measure.candidates import Candidates, Target
from workbench.measure.converter import ModelConverter, ModelVariant
from workbench.measure.experiment import Experiment
from workbench.measure.inner_tensors import computed, open_exposed
from workbench.measure.settings import Settings
from workbench.models.graph import Graph
from workbench.models.locate import open_model
from workbench.results.records import Finding
from workbench.worker import api
from workbench.worker.protocol import Outputs


def diverge(
    model: PathLike,
    other: PathLike | None = None,
    provider: Candidates = None,
    **settings: Any,
) -> Divergence:
    """Where does `other`, or the model on `provider`, first differ from the model on the CPU?

    Tensors are matched by name. Settings: as `select`.
    """
    if is_unset(other) and is_unset(provider):
        raise WorkbenchError(
            "There is nothing to compare with.", "Give a second model, or `--provider`."
        )
    with Experiment(model, provider or "cpu", Settings.parse(settings)) as experiment:
        first, target = experiment.workload.graph, experiment.targets[0]
        second = first if other is None or is_unset(other) else open_model(other)
        if first.is_ort_format or second.is_ort_format:
            raise WorkbenchError(
                "The .ort format hides its inner tensors.", "Give the .onnx model."
            )
        if (names := {port.name for port in first.inputs}) != {port.name for port in second.inputs}:
            raise WorkbenchError("The two models take other inputs.", f"Both need {sorted(names)}.")
        findings = experiment.findings
        converter = ModelConverter(experiment, "")
        checked = converter.verify(ModelVariant("other", second), target)
        checked.process.close()
        tensors = tensor_errors(converter, second, target)
    if not tensors:
        raise WorkbenchError("The two models share no tensor's name.", "Compare a converted copy.")
    node = _first_beyond(tensors, checked.agreement.tolerance)
    result = Divergence(
        environment=target.runtime.environment,
        model=experiment.workload.record,
        sides=("cpu", target.label) if second is first else (first.path.name, second.path.name),
        agreement=checked.agreement,
        first_node=node,
        tensors=tensors,
    )
    if node is not None:
        remedy = "Look at that node's inputs and attributes, or keep it in fp32 or on the CPU."
        findings.append(Finding("diverges", "warning", result.headline, remedy))
    elif checked.agreement.verdict == "differ":
        remedy = (
            "Suspect a fusion: try `--session-option graph_optimization_level=ORT_ENABLE_BASIC`."
        )
        findings.append(Finding("diverges-when-optimized", "warning", result.headline, remedy))
    return result.with_findings(findings)


def tensor_errors(
    converter: ModelConverter, graph: Graph, target: Target
) -> tuple[TensorError, ...]:
    experiment = converter.experiment
    original, others = experiment.workload.graph, computed(graph)
    shared = {name: node for name, node in computed(original).items() if name in others}
    sides: list[Outputs] = []
    for each, where in ((original, experiment.cpu), (graph, target)):
        with experiment.launch(where) as process, process.building():
            remote, inputs = (
                open_exposed(process, each, shared).remote,
                converter.input_for(each, experiment.inputs[0]),
            )
            sides.append(process.call(api.introspection.inner_tensors, remote, inputs, True)[1])
    random, errors = set[str](), []
    for name, node in shared.items():
        if node.is_random or random.intersection(node.inputs):
            random.add(name)
        elif name in sides[0] and name in sides[1]:
            expected, actual = sides[0][name], sides[1][name]
            same_shape = expected["shape"] == actual["shape"]
            error = relative_error(expected["values"], actual["values"]) if same_shape else math.inf
            errors.append(
                TensorError(node.title, node.operator, name, error if error < math.inf else None)
            )
    return tuple(errors)


def _first_beyond(tensors: tuple[TensorError, ...], tolerance: float) -> str | None:
    return next((e.node for e in tensors if e.error is None or e.error > tolerance), None)


def first_difference(
    converter: ModelConverter, graph: Graph, target: Target, tolerance: float
) -> str | None:
    return _first_beyond(tensor_errors(converter, graph, target), tolerance)
