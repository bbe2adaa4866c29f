"""Each model on each provider: prove where it ran and that it is right."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from workbench.commands.select.later_models import is_conversion, verify_later
from workbench.commands.select.placement import with_placement
from workbench.commands.select.result import CandidateResult
from workbench.errors import ProviderError, ProviderUnavailableError, WorkbenchError
from workbench.measure.candidates import Target, with_distinct_labels
from workbench.measure.experiment import Experiment
from workbench.measure.findings import agreement_findings, fixed_shapes_finding, runtime_findings
from workbench.measure.self_checks import causes_of_difference
from workbench.measure.verify import VerifiedSession
from workbench.models.graph import Graph
from workbench.models.locate import open_model
from workbench.results.records import Agreement, Finding


@dataclass(frozen=True)
class Entrant:
    target: Target
    graph: Graph
    model: str | None = None  # its name, where there are several
    first: str | None = None  # the label of the first model on the same provider

    def row(self, reason: str = "") -> CandidateResult:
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


def entrants(experiment: Experiment, others: list[str]) -> list[Entrant]:
    targets, first = experiment.targets, experiment.workload.graph
    if not any(target.provider.is_cpu for target in targets):
        targets = with_distinct_labels([experiment.cpu, *targets])
    targets = [
        dataclasses.replace(t, fixed_shapes=experiment.settings.fixed_shapes) for t in targets
    ]
    if not others:
        return [Entrant(target, first) for target in targets]
    graphs, wanted = [first, *map(open_model, others)], {info.name for info in first.inputs}
    for graph in (each for each in graphs if {info.name for info in each.inputs} != wanted):
        cause = f"{graph.path.name} has different inputs from {first.path.name}."
        raise WorkbenchError(cause, f"Both need {', '.join(sorted(wanted))}.")
    names, found = _distinct_names([graph.path for graph in graphs]), []
    for target in (each for each in targets if not each.provider.skip):
        labels = [f"{name} on {target.label}" if len(targets) > 1 else name for name in names]
        for graph, name, label in zip(graphs, names, labels, strict=True):
            baseline = None if label == labels[0] else labels[0]
            found.append(Entrant(dataclasses.replace(target, label=label), graph, name, baseline))
    return found


def _distinct_names(paths: list[Path]) -> list[str]:
    for depth in (1, 2, 3):
        if len(set(names := ["/".join(path.parts[-depth:]) for path in paths])) == len(paths):
            return names
    return [f"{path.name} #{number}" for number, path in enumerate(paths, 1)]


def failed_row(row: CandidateResult, error: ProviderError) -> CandidateResult:
    status = "unavailable" if isinstance(error, ProviderUnavailableError) else "failed"
    return replace(row, status=status, reason=error.reason, remedy=error.remedy, log=error.log)


def examine(
    experiment: Experiment, entrant: Entrant, findings: list[Finding], first: CandidateResult | None
) -> tuple[CandidateResult, VerifiedSession | None]:
    """The row, and the session if it has earned a place in the rounds.

    `first` is the row of the first model on the same provider, for a later model.
    """
    row = entrant.row(entrant.target.provider.skip or "")
    if entrant.target.provider.skip:
        return row, None
    of_first = first.agreement if first else None
    try:
        verified, without_fixing = _as_the_user_would(experiment, entrant, of_first)
    except ProviderError as error:
        return failed_row(row, error), None
    than = "the first model" if entrant.first else "the CPU"
    if experiment.is_reference_unoptimized:
        than = "the unoptimized graph"
    if verified.agreement.verdict == "differ":
        findings += causes_of_difference(verified, entrant.graph, experiment.reference)
    findings += runtime_findings(verified) + agreement_findings(verified, than)
    if without_fixing:
        findings.append(
            fixed_shapes_finding(row.label, experiment.workload.record.dims, without_fixing)
        )
    row = replace(
        row,
        status="ok",
        evidence=verified.process.evidence,
        fixed_shapes=verified.target.fixes_shapes,
        needs_fixed_shapes=bool(without_fixing),
        create_ms=verified.runner.create_ms,
        first_run_ms=verified.first_run_ms,
        nodes=verified.nodes,
        operators=verified.placement,
        agreement=verified.agreement,
        is_lossy=bool(entrant.first) and is_conversion(experiment, entrant.graph),
        device=verified.process.device,
        log=verified.process.worker.log,
    )
    row = with_placement(row, verified, experiment, entrant.graph)
    if verified.agreement.verdict == "differ":
        row = replace(row, status="wrong", reason=verified.agreement.detail)
    elif row.evidence == "emulated":
        row = replace(row, reason="not timed, because the device is emulated")
    else:
        return row, verified
    verified.process.close()
    return row, None


def _exact(entrant: Entrant) -> Target | None:
    return entrant.target.variation(entrant.target.provider.exact_options())


def in_full_precision(entrant: Entrant, row: CandidateResult) -> list[Entrant]:
    """A second try for one that is wrong: TF32 can reorder the rows of TopK or NMS."""
    exact = _exact(entrant) if row.status == "wrong" and not entrant.first else None
    return [dataclasses.replace(entrant, target=exact)] if exact else []


def precision_findings(
    field: list[Entrant], rows: Mapping[str, CandidateResult]
) -> Iterator[Finding]:
    for each in field:
        if (exact := _exact(each)) and exact.label in rows and rows[exact.label].status == "ok":
            name, options = exact.provider.name, exact.provider.exact_options().items()
            flags = " ".join(f"--option {name}.{key}={value}" for key, value in options)
            message = f"{each.target.label} gives the CPU's outputs only in full precision."
            remedy = f"Give `{flags}`, and set that provider option in your program."
            yield Finding("needs-full-precision", "warning", message, remedy)


def _as_the_user_would(
    experiment: Experiment, entrant: Entrant, of_first: Agreement | None
) -> tuple[VerifiedSession, str]:
    """With the sizes open, unless the provider then takes few nodes: then it says what happened."""
    target, graph = entrant.target, entrant.graph

    def verified(fixed: bool) -> VerifiedSession:
        runner = experiment.runner(dataclasses.replace(target, fixed_shapes=fixed), graph.path)
        if entrant.first:
            return verify_later(experiment, runner, graph, of_first)
        return experiment.verify(runner, all_shapes=True)

    def share(session: VerifiedSession) -> float:
        return session.nodes[target.provider.name] / sum(session.nodes.values())

    if target.fixed_shapes or target.provider.is_cpu or not graph.dim_names:
        return verified(bool(target.fixed_shapes)), ""
    try:
        plain = verified(False)
    except ProviderUnavailableError:
        raise
    except ProviderError as error:
        if error.code != "no-nodes" and not target.provider.needs_fixed_shapes:
            raise
        return verified(True), f"With dynamic shapes, {error.reason}."
    if not target.provider.needs_fixed_shapes or share(plain) > 0.5:
        return plain, ""
    with contextlib.suppress(ProviderError):
        if share(fixed := verified(True)) > share(plain):
            plain.process.close()
            return fixed, f"With dynamic shapes, it runs only {share(plain):.0%} of the nodes."
        fixed.process.close()
    return plain, ""
