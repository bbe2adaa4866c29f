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
    """A model, and where it runs."""

    name: str
    graph: Graph
    target: Target

    @property
    def is_unoptimized(self) -> bool:
        """Whether its session has graph optimization off."""
        return self.target.session_options.get(LEVEL) == UNOPTIMIZED


def choose_sides(
    experiment: Experiment, other: PathLike | None
) -> tuple[ComparedSide, ComparedSide]:
    """Return the two sides. The second is measured against the first."""
    first = experiment.workload.graph
    second = first
    if other is not None and not is_unset(other):
        second = open_model(other)
    _check_comparable(first, second)
    targets = _two_targets(experiment)
    if not first.path.samefile(second.path):
        return _two_models(first, second, targets)
    if _run_alike(*targets):
        targets = _without_and_with_optimization(targets[1])
    # The tolerance is that of the second side, so the less precise one goes there.
    exact, rough = sorted(targets, key=lambda target: TOLERANCES[target.precision])
    return ComparedSide(exact.label, first, exact), ComparedSide(rough.label, first, rough)


def _two_models(
    first: Graph, second: Graph, targets: list[Target]
) -> tuple[ComparedSide, ComparedSide]:
    """Return a side for each model, with a name just long enough to tell them apart."""

    def side(graph: Graph, target: Target) -> ComparedSide:
        name = graph.path.name
        if first.path.name == second.path.name:
            name = f"{graph.path.parent.name}/{name}"
        if not _run_alike(*targets):
            name += f" on {target.label}"
        return ComparedSide(name, graph, target)

    return side(first, targets[0]), side(second, targets[1])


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
