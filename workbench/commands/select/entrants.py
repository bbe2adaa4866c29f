"""Who takes part in a selection: each model file on each provider."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from workbench.commands.select.result import CandidateResult
from workbench.errors import ProviderError, ProviderUnavailableError, WorkbenchError
from workbench.measure.candidates import Target, with_distinct_labels
from workbench.measure.experiment import Experiment
from workbench.models.graph import Graph
from workbench.models.locate import open_model

# A longer end of a path would make the labels too wide for a table.
_MOST_PATH_PARTS = 3


@dataclass(frozen=True)
class Entrant:
    """One model file on one provider."""

    target: Target
    graph: Graph
    model: str | None = None  # its name, where there are several
    first: str | None = None  # the label of the first model on the same provider

    @property
    def label(self) -> str:
        """The name of its row."""
        return self.target.label

    def skipped_row(self, reason: str = "") -> CandidateResult:
        """Return its row before anything is known of it."""
        target = self.target
        return CandidateResult(
            label=target.label,
            provider=target.provider.name,
            model=self.model,
            status="skipped",
            runtime=f"{target.runtime.wheel} {target.runtime.version}",
            reason=reason,
            options=target.options,
            session_options=target.session_options,
        )


def failed_row(row: CandidateResult, error: ProviderError) -> CandidateResult:
    """Return the row of a candidate that ended with this error."""
    status = "unavailable" if isinstance(error, ProviderUnavailableError) else "failed"
    return replace(row, status=status, reason=error.reason, remedy=error.remedy, log=error.log)


def list_entrants(experiment: Experiment, later_models: list[str]) -> list[Entrant]:
    """Return the entrants. On each provider, the first model comes before the later ones."""
    targets = _targets_with_cpu(experiment)
    first_graph = experiment.workload.graph
    if not later_models:
        return [Entrant(target, first_graph) for target in targets]

    graphs = [first_graph, *map(open_model, later_models)]
    _check_same_inputs(graphs)
    names = _distinct_names([graph.path for graph in graphs])
    entrants = []
    for target in targets:
        if target.provider.skip:
            continue
        first_label = None
        for graph, name in zip(graphs, names, strict=True):
            label = name
            if len(targets) > 1:
                label = f"{name} on {target.label}"
            labelled = dataclasses.replace(target, label=label)
            entrants.append(Entrant(labelled, graph, model=name, first=first_label))
            if first_label is None:
                first_label = label
    return entrants


def _targets_with_cpu(experiment: Experiment) -> list[Target]:
    targets = experiment.targets
    if not any(target.provider.is_cpu for target in targets):
        targets = with_distinct_labels([experiment.cpu, *targets])
    fixed_shapes = experiment.settings.fixed_shapes
    return [dataclasses.replace(target, fixed_shapes=fixed_shapes) for target in targets]


def _check_same_inputs(graphs: list[Graph]) -> None:
    first = graphs[0]
    wanted = {port.name for port in first.inputs}
    for graph in graphs[1:]:
        if {port.name for port in graph.inputs} != wanted:
            cause = f"{graph.path.name} has different inputs from {first.path.name}."
            raise WorkbenchError(cause, f"Both need {', '.join(sorted(wanted))}.")


def _distinct_names(paths: list[Path]) -> list[str]:
    """The shortest ends of the paths that tell them apart, or else numbered file names."""
    for parts in range(1, _MOST_PATH_PARTS + 1):
        names = ["/".join(path.parts[-parts:]) for path in paths]
        if len(set(names)) == len(paths):
            return names
    return [f"{path.name} #{number}" for number, path in enumerate(paths, 1)]
