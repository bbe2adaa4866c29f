"""Which two things `diverge` compares. They are never the same thing."""

from dataclasses import dataclass, replace

from workbench.arguments import is_unset
from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.measure.agreement import TOLERANCES
from workbench.measure.candidates import Target
from workbench.measure.experiment import Experiment
from workbench.measure.self_checks import LEVEL, UNOPTIMIZED
from workbench.models.graph import Graph
from workbench.models.locate import open_model


@dataclass(frozen=True)
class ComparedSide:
    name: str
    graph: Graph
    target: Target

    @property
    def is_unoptimized(self) -> bool:
        return self.target.session_options.get(LEVEL) == UNOPTIMIZED


def choose_sides(
    experiment: Experiment, other: PathLike | None
) -> tuple[ComparedSide, ComparedSide]:
    """The first is the one that the second is measured against."""
    first = experiment.workload.graph
    second = first if other is None or is_unset(other) else open_model(other)
    _check_comparable(first, second)
    targets = _two_targets(experiment)
    if not first.path.samefile(second.path):
        names = [first.path.name, second.path.name]
        if names[0] == names[1]:
            names = [f"{graph.path.parent.name}/{graph.path.name}" for graph in (first, second)]
        if not _run_alike(*targets):
            names = [f"{name} on {on.label}" for name, on in zip(names, targets, strict=True)]
        return ComparedSide(names[0], first, targets[0]), ComparedSide(names[1], second, targets[1])
    if _run_alike(*targets):
        targets = _without_and_with_optimization(targets[1])
    # The tolerance is that of the second side, so the less precise one goes there.
    exact, rough = sorted(targets, key=lambda each: TOLERANCES[each.precision])
    return ComparedSide(exact.label, first, exact), ComparedSide(rough.label, first, rough)


def _check_comparable(first: Graph, second: Graph) -> None:
    if first.is_ort_format or second.is_ort_format:
        raise WorkbenchError(
            "The inner tensors of a model in the .ort format cannot be read.",
            "Give the .onnx model.",
        )
    names = {port.name for port in first.inputs}
    if names != {port.name for port in second.inputs}:
        raise WorkbenchError("The two models have different inputs.", f"Both need {sorted(names)}.")


def _two_targets(experiment: Experiment) -> list[Target]:
    targets = [target for target in experiment.targets if not target.is_variation]
    if len(targets) > 2:
        labels = ", ".join(target.label for target in targets)
        raise WorkbenchError(
            f"`diverge` compares two sides, and {len(targets)} are given: {labels}.",
            "Give either two providers or two `--python`.",
        )
    if len(targets) == 2:
        return targets
    [only] = targets
    if only.label == experiment.cpu.label and not _run_alike(only, experiment.cpu):
        only = replace(only, label="cpu with these options")
    return [experiment.cpu, only]


def _run_alike(first: Target, second: Target) -> bool:
    def way(target: Target) -> tuple[object, ...]:
        device = target.provider.name, target.device_index
        return target.runtime, device, target.options, target.session_options

    return way(first) == way(second)


def _without_and_with_optimization(target: Target) -> list[Target]:
    if target.session_options.get(LEVEL) == UNOPTIMIZED:
        raise WorkbenchError(
            "There is nothing to compare with: one model is given, with optimization off.",
            "Give a second model, `--provider`, or a second `--python`.",
        )
    options = {**target.session_options, LEVEL: UNOPTIMIZED}
    return [
        replace(target, label=f"unoptimized {target.label}", session_options=options),
        replace(target, label=f"optimized {target.label}"),
    ]
