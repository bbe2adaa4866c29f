"""Pick the one provider that an experiment runs on."""

from collections.abc import Callable
from dataclasses import dataclass

from workbench.eps import Provider
from workbench.errors import ProviderError, ProviderUnavailableError
from workbench.measure.candidates import Target
from workbench.measure.experiment import Experiment
from workbench.measure.failures import NO_NVIDIA_GPU
from workbench.measure.findings import (
    agreement_findings,
    fixed_shapes_finding,
    placement_findings,
    runtime_findings,
)
from workbench.measure.shape_profiles import may_be_their_fault, refused_finding
from workbench.measure.verify import VerifiedSession
from workbench.results.records import Finding

Chosen = tuple[VerifiedSession, list[Finding]]


@dataclass(frozen=True)
class Need:
    """What an experiment asks of a provider."""

    suits: Callable[[Provider], bool]
    subject: str = ""  # what goes unmeasured without such a provider
    takes_emulators: bool = True
    keeps_outputs: bool = False  # to compare saved variants with


@dataclass(frozen=True)
class _PassedOver:
    label: str
    error: ProviderError


def choose(
    experiment: Experiment,
    need: Need,
    allow_unavailable: bool,
    with_profiles: Callable[[Target], Target] = lambda target: target,
    among: list[Target] | None = None,
) -> Chosen:
    """Return a session on the first provider that suits and runs the model, with all findings.

    Only providers that the user did not name give way to the CPU, unless `allow_unavailable`.
    Each is tried `with_profiles` first. `among` takes the place of the experiment's targets.
    """
    if among is None:
        among = experiment.targets
    passed_over: list[_PassedOver] = []
    for target in _in_order(experiment, among, need, allow_unavailable):
        try:
            experiment.raise_if_known_unavailable(target)
            chosen = _try(experiment, need, target, with_profiles(target))
        except ProviderError as error:
            passed_over.append(_PassedOver(target.label, error))
            continue
        if chosen is None:
            continue
        verified, findings = chosen
        if passed_over and need.subject and not need.suits(target.provider):
            findings.append(_not_measured(need, passed_over, experiment.named))
        else:
            findings += _passed_over_findings(passed_over, experiment.named)
        findings += placement_findings(target.label, target.provider.name, verified.placement)
        findings += runtime_findings(verified)
        findings += agreement_findings(verified)
        findings += _fixed_shapes_findings(experiment, target)
        return verified, [*experiment.findings, *findings]
    raise passed_over[0].error


def _in_order(
    experiment: Experiment, offered: list[Target], need: Need, allow_unavailable: bool
) -> list[Target]:
    """The targets to try, with those that suit first."""
    targets = [target for target in offered if need.suits(target.provider)]
    if experiment.named:
        targets += [target for target in offered if target not in targets]
    else:
        # A build that was fetched for comparison is not the user's own.
        targets.sort(key=lambda target: target.runtime is not experiment.runtime)
    if allow_unavailable or not experiment.named:
        offered_cpus = (target for target in offered if target.label == "cpu")
        targets.append(next(offered_cpus, experiment.cpu))
    return targets


def _try(experiment: Experiment, need: Need, target: Target, profiled: Target) -> Chosen | None:
    """Verify it with its shape profiles, and without them if those may be why it failed.

    Return None for an emulator that is not wanted.
    """
    takes_emulators = experiment.named or (need.takes_emulators and experiment.takes_emulators)
    if experiment.is_known_emulator(target) and not takes_emulators:
        return None
    runner = experiment.runner(profiled)
    if runner.process.evidence == "emulated" and not takes_emulators:
        runner.deactivate()
        return None
    try:
        return experiment.verify(runner, keeps_outputs=need.keeps_outputs), []
    except ProviderError as error:
        if profiled == target or not may_be_their_fault(error):
            raise
        verified = experiment.verify(experiment.runner(target), keeps_outputs=need.keeps_outputs)
        return verified, [refused_finding(target.label, error)]


def _fixed_shapes_findings(experiment: Experiment, target: Target) -> list[Finding]:
    record = experiment.workload.record
    if not target.fixes_shapes or target.fixed_shapes or not record.dims:
        return []
    why = "This provider needs fixed shapes, and then accepts no other size."
    if record.ranges:
        why += " Inputs of other sizes were not checked or timed."
    return [fixed_shapes_finding(target.label, record.dims, why)]


def _not_measured(need: Need, passed_over: list[_PassedOver], is_named: bool) -> Finding:
    """Say why no suitable provider ran."""
    if not is_named:
        passed_over = [passed for passed in passed_over if passed.error.code != NO_NVIDIA_GPU]
    if not passed_over:
        message = f"{need.subject} could not be measured: this machine has no suitable device."
        return Finding("not-measured", "info", message, "Repeat this on a GPU or an NPU.")
    # A failure on this model says most; next, a provider that one command would bring.
    failed = [passed for passed in passed_over if not _is_unavailable(passed)]
    fetchable = [passed for passed in passed_over if passed.error.code == "fetchable"]
    telling = (failed or fetchable or passed_over)[0]
    message = f"{need.subject} could not be measured. {telling.error.cause}"
    return Finding("not-measured", "warning", message, telling.error.remedy, subject=telling.label)


def _passed_over_findings(passed_over: list[_PassedOver], is_named: bool) -> list[Finding]:
    findings = []
    for passed in passed_over:
        if is_named or not _is_unavailable(passed):
            finding = Finding(
                "provider-passed-over",
                "warning",
                passed.error.cause,
                passed.error.remedy,
                subject=passed.label,
            )
            findings.append(finding)
    return findings


def _is_unavailable(passed: _PassedOver) -> bool:
    return isinstance(passed.error, ProviderUnavailableError)
