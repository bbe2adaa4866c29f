"""Find the first node at which two models, two providers or two versions disagree."""

import contextlib
import math
from typing import Annotated

from workbench.commands.diverge.result import Divergence, TensorError
from workbench.commands.diverge.sides import ComparedSide, choose_sides
from workbench.commands.diverge.tensors import between_sides, by_optimization
from workbench.convert.variants import ModelConverter, ModelVariant, difference_data
from workbench.errors import ProviderError, WorkbenchError
from workbench.files import PathLike
from workbench.measure.candidates import Candidates
from workbench.measure.experiment import Experiment
from workbench.measure.input_sets import InputSet
from workbench.measure.reference_run import recorded_again
from workbench.measure.self_checks import causes_of_difference
from workbench.measure.settings import Settings, SharedOptions
from workbench.measure.tensor_errors import TensorDifference, first_to_diverge
from workbench.options import PROVIDER_FLAG, Positional
from workbench.results.records import Agreement, Finding

# These give the cause of a difference, and so a better remedy than to look at the node.
_CAUSES = ("optimizer-changes-outputs", "int8-saturates")
_LOWER_THE_LEVEL = "Try `--session-option graph_optimization_level=ORT_ENABLE_BASIC`."
_LOOK_AT_THE_NODE = "Look at that node's inputs and attributes, or keep it in fp32 or on the CPU."


def diverge(
    model: PathLike,
    other: Annotated[PathLike | None, Positional(label="Other model")] = None,
    provider: Annotated[Candidates, PROVIDER_FLAG] = None,
    **settings: SharedOptions,
) -> Divergence:
    """Find the first node at which two models, or two providers, disagree.

    The two sides are two models, two providers or two `python`s. With one model on the CPU, they
    are its unoptimized and its optimized graph. Tensors are matched by name, except where a
    converter gave a name to another value.

    Args:
        model: The model: a path, hf:OWNER/REPO/FILE or sample:NAME.
        other: A converted copy of the model.
        provider: A provider to compare with the CPU, or two to compare with each other.
        **settings: The shared options, such as `dims`, `inputs` and `budget`. See `Settings`.

    Returns:
        The error of each tensor. `.first_node` names the first node that differs.
    """
    experiment = Experiment(model, provider or "cpu", Settings.parse(settings))
    first, second = choose_sides(experiment, other)
    with experiment:
        findings = experiment.findings
        converter = ModelConverter(experiment, "")
        agreement = _compare_outputs(converter, first, second, findings)
        worst = converter.worst_set(agreement)
        tensors = between_sides(converter, first, second, worst.file, agreement.tolerance)
        if not tensors:
            raise WorkbenchError(
                "The two models have no tensor name in common.",
                "Compare a model with a converted copy of the same model.",
            )
        node = first_to_diverge(first.graph, tensors, agreement)
        is_optimized = False
        if node is None and agreement.verdict == "differ":
            optimized = _when_optimized(converter, [second, first], worst, agreement)
            if optimized:
                node, tensors = optimized
                is_optimized = True
    result = Divergence(
        environment=second.target.runtime.environment,
        model=experiment.workload.record,
        sides=(first.name, second.name),
        agreement=agreement,
        first_node=node,
        tensors=tuple(map(_tensor_error, tensors)),
        is_optimized=is_optimized,
    )
    return result.with_findings([*findings, *_findings(result, findings)])


def _compare_outputs(
    converter: ModelConverter, first: ComparedSide, second: ComparedSide, findings: list[Finding]
) -> Agreement:
    """Compare the outputs of both sides, run as usual, and add any causes to `findings`."""
    experiment = converter.experiment
    reference = experiment.reference
    if first.target != experiment.cpu:
        with experiment.runner(first.target) as runner:
            runner.activate().infer(experiment.inputs[0])
            runner.placement()  # It raises if the provider took no node.
            reference = recorded_again(reference, runner, first.graph, whose="first")
    variant = ModelVariant("other", second.graph, is_fused=first.is_unoptimized)
    checked = converter.verify(variant, second.target, reference=reference)
    with checked.process:
        if checked.agreement.error != 0:
            findings += causes_of_difference(checked, second.graph, experiment.reference)
    return checked.agreement


def _when_optimized(
    converter: ModelConverter, sides: list[ComparedSide], worst: InputSet, agreement: Agreement
) -> tuple[str, list[TensorDifference]] | None:
    """Return the node and the tensors of the first side that its own optimization changes."""
    for side in sides:
        if side.is_unoptimized:
            continue
        with contextlib.suppress(ProviderError):
            tensors = by_optimization(converter, side, worst.file, agreement.tolerance)
            if node := first_to_diverge(side.graph, tensors, agreement):
                return node, tensors
    return None


def _tensor_error(tensor: TensorDifference) -> TensorError:
    error = tensor.error if tensor.error < math.inf else None
    return TensorError(tensor.node.title, tensor.node.operator, tensor.name, error)


def _findings(result: Divergence, earlier: list[Finding]) -> list[Finding]:
    agreement = result.agreement
    differ = agreement.verdict == "differ"
    if result.first_node is None and not differ:
        return []
    message = result.headline
    data: dict[str, object] = {"sides": result.sides}
    if differ:
        message += f" At the model's outputs: {agreement.detail}."
        data |= difference_data(agreement)
    node = result.first_node or ""
    known_remedy = next((finding.remedy for finding in earlier if finding.id in _CAUSES), None)
    if result.first_node is None or result.is_optimized:
        remedy = known_remedy or _LOWER_THE_LEVEL
        return [
            Finding("diverges-when-optimized", "warning", message, remedy, subject=node, data=data)
        ]
    remedy = known_remedy or _LOOK_AT_THE_NODE
    return [Finding("diverges", "warning", message, remedy, subject=node, data=data)]
