"""Before any timing, prove where each entrant runs and that its outputs are right."""

import contextlib
import dataclasses
from dataclasses import dataclass

from msgspec.structs import replace

from workbench.commands.select.entrants import Entrant, failed_row
from workbench.commands.select.later_models import is_conversion, verify_later
from workbench.commands.select.placement import with_placement
from workbench.commands.select.result import CandidateResult
from workbench.errors import ProviderError, ProviderUnavailableError
from workbench.measure.candidates import Target
from workbench.measure.experiment import Experiment
from workbench.measure.findings import agreement_findings, fixed_shapes_finding, runtime_findings
from workbench.measure.self_checks import OPTIMIZER_FINDING, causes_of_difference
from workbench.measure.verify import VerifiedSession
from workbench.results.records import Finding

# A provider that takes most of the nodes with open sizes is used as it is.
_ENOUGH_NODES_SHARE = 0.5


@dataclass(frozen=True)
class Examination:
    """What the checks showed. Rows and sessions are keyed by label."""

    entrants: list[Entrant]  # with the second tries in full precision
    rows: dict[str, CandidateResult]
    sessions: dict[str, VerifiedSession]  # of those that have earned a place in the rounds
    findings: list[Finding]

    @property
    def variations(self) -> set[str]:
        """The labels of the candidates that the user did not ask for."""
        return {entrant.label for entrant in self.entrants if entrant.target.is_variation}


def examine(experiment: Experiment, entrants: list[Entrant]) -> Examination:
    """Run each entrant once on every set of inputs, and judge it."""
    examiner = _Examiner(experiment)
    for entrant in entrants:
        examiner.examine(entrant)

    # TF32 can reorder the rows of TopK or NMS, so a wrong one gets a second try without it.
    second_tries = []
    for entrant in entrants:
        exact = _in_full_precision(entrant.target)
        if exact and not entrant.first and examiner.rows[entrant.label].status == "wrong":
            second_tries.append(dataclasses.replace(entrant, target=exact))
    for entrant in second_tries:
        examiner.examine(entrant)

    everyone = [*entrants, *second_tries]
    findings = [*examiner.findings, *_precision_findings(everyone, examiner.rows)]
    findings = _with_right_version(findings, everyone, examiner.rows)
    return Examination(everyone, examiner.rows, examiner.sessions, findings)


class _Examiner:
    """Collects the rows, sessions and findings of one entrant after another."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self.rows: dict[str, CandidateResult] = {}
        self.sessions: dict[str, VerifiedSession] = {}
        self.findings = experiment.findings
        self._emulated: set[str] = set()  # labels

    def examine(self, entrant: Entrant) -> None:
        why_skipped = entrant.target.provider.skip or self._why_not_emulated(entrant)
        if why_skipped:
            self._add_unmeasured(entrant.skipped_row(why_skipped))
            return
        try:
            verified, why_fixed = self._verify_as_the_user_would(entrant)
        except ProviderError as error:
            self._add_unmeasured(failed_row(entrant.skipped_row(), error))
            return

        self._add_findings(entrant, verified, why_fixed)
        row = self._verified_row(entrant, verified, needs_fixed_shapes=bool(why_fixed))
        if verified.agreement.verdict == "differ":
            row = replace(row, status="wrong", reason=verified.agreement.detail)
            verified.process.close()
        elif row.evidence == "emulated":
            row = replace(row, reason="not timed, because the device is emulated")
            verified.process.close()
        else:
            self.sessions[entrant.label] = verified
        self.rows[entrant.label] = row

    def _add_unmeasured(self, row: CandidateResult) -> None:
        if row.label in self._emulated:
            row = replace(row, evidence="emulated")
        self.rows[row.label] = row

    def _why_not_emulated(self, entrant: Entrant) -> str:
        """A report on a large model leaves out the emulators that nobody named."""
        if self._experiment.takes_emulators or entrant.target.provider.is_cpu:
            return ""
        with (
            contextlib.suppress(ProviderError),  # The check that follows reports it.
            self._experiment.launch(entrant.target) as process,
        ):
            if process.evidence == "emulated":
                self._emulated.add(entrant.label)
                return f"its device is emulated; `--provider {entrant.label}` checks it"
        return ""

    def _verify_as_the_user_would(self, entrant: Entrant) -> tuple[VerifiedSession, str]:
        """Leave the sizes open, unless the provider then takes few nodes.

        The text says what happened with open sizes, and is empty unless they were given up.
        """
        target = entrant.target
        if target.fixed_shapes or target.provider.is_cpu or not entrant.graph.dim_names:
            return self._verify(entrant, fixed_shapes=bool(target.fixed_shapes)), ""
        try:
            dynamic = self._verify(entrant, fixed_shapes=False)
        except ProviderUnavailableError:
            raise
        except ProviderError as error:
            if error.code != "no-nodes" and not target.provider.needs_fixed_shapes:
                raise
            return self._verify(entrant, fixed_shapes=True), f"With dynamic shapes, {error.reason}."
        if not target.provider.needs_fixed_shapes:
            return dynamic, ""
        dynamic_share = _share_of_nodes(dynamic)
        if dynamic_share > _ENOUGH_NODES_SHARE:
            return dynamic, ""
        with contextlib.suppress(ProviderError):
            fixed = self._verify(entrant, fixed_shapes=True)
            if _share_of_nodes(fixed) > dynamic_share:
                dynamic.process.close()
                return fixed, f"With dynamic shapes, it runs only {dynamic_share:.0%} of the nodes."
            fixed.process.close()
        return dynamic, ""

    def _verify(self, entrant: Entrant, *, fixed_shapes: bool) -> VerifiedSession:
        target = dataclasses.replace(entrant.target, fixed_shapes=fixed_shapes)
        runner = self._experiment.runner(target, entrant.graph.path)
        if runner.process.evidence == "emulated":
            self._emulated.add(entrant.label)
        if not entrant.first:
            return self._experiment.verify(runner, all_shapes=True)
        first_agreement = self.rows[entrant.first].agreement
        return verify_later(self._experiment, runner, entrant.graph, first_agreement)

    def _add_findings(self, entrant: Entrant, verified: VerifiedSession, why_fixed: str) -> None:
        experiment = self._experiment
        if experiment.is_reference_unoptimized:
            reference_name = "the unoptimized graph"
        elif entrant.first:
            reference_name = "the first model"
        else:
            reference_name = "the CPU"
        if verified.agreement.verdict == "differ":
            self.findings += causes_of_difference(verified, entrant.graph, experiment.reference)
        self.findings += runtime_findings(verified)
        self.findings += agreement_findings(verified, reference_name)
        if why_fixed:
            dims = experiment.workload.record.dims
            self.findings.append(fixed_shapes_finding(entrant.label, dims, why_fixed))

    def _verified_row(
        self, entrant: Entrant, verified: VerifiedSession, *, needs_fixed_shapes: bool
    ) -> CandidateResult:
        row = replace(
            entrant.skipped_row(),
            status="ok",
            evidence=verified.process.evidence,
            fixed_shapes=verified.target.fixes_shapes,
            needs_fixed_shapes=needs_fixed_shapes,
            create_ms=verified.runner.create_ms,
            first_run_ms=verified.first_run_ms,
            nodes=verified.nodes,
            operators=verified.placement,
            agreement=verified.agreement,
            is_lossy=bool(entrant.first) and is_conversion(self._experiment, entrant.graph),
            device=verified.process.device,
            log=verified.process.worker.log,
        )
        return with_placement(row, verified, self._experiment, entrant.graph)


def _share_of_nodes(session: VerifiedSession) -> float:
    return session.nodes[session.target.provider.name] / sum(session.nodes.values())


def _in_full_precision(target: Target) -> Target | None:
    return target.variation(target.provider.exact_options())


def _precision_findings(entrants: list[Entrant], rows: dict[str, CandidateResult]) -> list[Finding]:
    findings = []
    for entrant in entrants:
        exact = _in_full_precision(entrant.target)
        if exact is None or exact.label not in rows or rows[exact.label].status != "ok":
            continue
        provider = exact.provider
        options = provider.exact_options()
        flags = [f"--option {provider.name}.{key}={value}" for key, value in options.items()]
        findings.append(
            Finding(
                "needs-full-precision",
                "warning",
                f"{entrant.label} gives the CPU's outputs only in full precision.",
                f"Give `{' '.join(flags)}`, and set that provider option in your program.",
                subject=entrant.label,
                data={"options": options},
            )
        )
    return findings


def _with_right_version(
    findings: list[Finding], entrants: list[Entrant], rows: dict[str, CandidateResult]
) -> list[Finding]:
    """If an optimizer changes the outputs in only some versions, the remedy names a right one."""
    versions = []
    wrong_versions = set()
    for entrant in entrants:
        if entrant.target.provider.is_cpu:
            versions.append(entrant.target.runtime.version)
            if rows[entrant.label].status != "ok":
                wrong_versions.add(entrant.target.runtime.version)
    right_versions = [version for version in versions if version not in wrong_versions]
    if not (right_versions and wrong_versions):
        return findings

    advice = f"Or use ONNX Runtime {right_versions[0]}, whose outputs are right."
    advised = []
    for finding in findings:
        if finding.id == OPTIMIZER_FINDING:
            finding = replace(finding, remedy=f"{finding.remedy} {advice}")
        advised.append(finding)
    return advised
