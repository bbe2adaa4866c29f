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


@dataclass(frozen=True)
class Need:
    """What an experiment asks of a provider."""

    suits: Callable[[Provider], bool]
    subject: str = ""  # what goes unmeasured without such a provider
    takes_emulators: bool = True
    keeps_outputs: bool = False  # to compare saved variants with


def choose(
    experiment: Experiment,
    need: Need,
    allow_unavailable: bool,
    with_profiles: Callable[[Target], Target] = lambda target: target,
    among: list[Target] | None = None,
) -> tuple[VerifiedSession, list[Finding]]:
    """The first provider that suits and runs the model. Only unnamed ones give way to the CPU.

    Each is tried `with_profiles` first, and without them if those may be why it failed.
    `among` takes the place of the experiment's targets.
    """
    offered = experiment.targets if among is None else among
    targets = [target for target in offered if need.suits(target.provider)]
    if not experiment.named:  # A build that was fetched for comparison is not the user's own.
        targets.sort(key=lambda target: target.runtime is not experiment.runtime)
    else:
        targets += [target for target in offered if target not in targets]
    if allow_unavailable or not experiment.named:
        targets.append(next((t for t in offered if t.label == "cpu"), experiment.cpu))
    errors: list[ProviderError] = []
    for target in targets:
        findings, profiled = list[Finding](), with_profiles(target)
        try:
            runner = experiment.runner(profiled)
            if runner.process.evidence == "emulated" and not (
                need.takes_emulators or experiment.named
            ):
                runner.deactivate()
                continue
            try:
                verified = experiment.verify(runner, keeps_outputs=need.keeps_outputs)
            except ProviderError as error:
                if profiled == target or not may_be_their_fault(error):
                    raise
                findings.append(refused_finding(target.label, error))
                runner = experiment.runner(target)
                verified = experiment.verify(runner, keeps_outputs=need.keeps_outputs)
        except ProviderError as error:
            errors.append(error)
            continue
        findings += _passed_over(errors, need, experiment.named, need.suits(target.provider))
        findings += placement_findings(target.label, target.provider.name, verified.placement)
        findings += runtime_findings(verified) + agreement_findings(verified)
        if (
            target.fixes_shapes
            and not target.fixed_shapes
            and (dims := experiment.workload.record.dims)
        ):
            why = "This provider needs fixed shapes, and then accepts no other size."
            if experiment.workload.record.ranges:
                why += " Inputs of other sizes were not checked or timed."
            findings.append(fixed_shapes_finding(target.label, dims, why))
        return verified, [*experiment.findings, *findings]
    raise errors[0]


def _passed_over(errors: list[ProviderError], need: Need, named: bool, met: bool) -> list[Finding]:
    if errors and need.subject and not met:
        errors = [error for error in errors if named or error.code != NO_NVIDIA_GPU]
        if not errors:
            message = f"{need.subject} could not be measured: this machine has no suitable device."
            return [Finding("not-measured", "info", message, "Repeat this on a GPU or an NPU.")]
        # A failure on this model says most; next, a provider that one command would bring.
        fetchable = [error for error in errors if error.code == "fetchable"]
        failed = [error for error in errors if not isinstance(error, ProviderUnavailableError)]
        error = (failed or fetchable or errors)[0]
        message = f"{need.subject} could not be measured. {error.cause}"
        return [Finding("not-measured", "warning", message, error.remedy)]
    return [
        Finding("provider-passed-over", "warning", error.cause, error.remedy)
        for error in errors
        if named or not isinstance(error, ProviderUnavailableError)
    ]
