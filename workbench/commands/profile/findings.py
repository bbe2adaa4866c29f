"""What `profile` knows beyond its trace."""

from collections.abc import Iterator

from msgspec.structs import replace

from workbench.commands.profile.result import Profile
from workbench.measure.candidates import Target
from workbench.results.records import Finding, Severity
from workbench.results.text import number

# The profiler always adds some time. Above this ratio, its times are too far off to quote.
_MUCH_DISTORTION = 1.2
# How the sentence on the distortion ends, by the verdict.
_DOUBTS = {
    "same": ", which is no real difference.",
    "undecided": ", but those times varied widely.",
}


def with_profile_findings(profile: Profile, target: Target, of_choice: list[Finding]) -> Profile:
    """Add to the trace's findings those of the measurement, and of choosing the provider."""
    # The distortion is measured here, so the trace's estimate of it is not needed.
    of_trace = tuple(finding for finding in profile.findings if finding.id != "profiler-distortion")
    # Where both say the same, the trace's finding gives the cost too.
    said = {finding.id for finding in profile.findings}
    findings = [
        *_emulated(profile),
        _distortion(profile),
        *_fused(profile, target),
        *(finding for finding in of_choice if finding.id not in said),
    ]
    return replace(profile, findings=of_trace).with_findings(findings)


def _emulated(profile: Profile) -> Iterator[Finding]:
    if profile.evidence == "emulated":
        provider = profile.provider
        message = f"{provider} was emulated in software. Its times say nothing about hardware."
        yield Finding("emulated", "info", message, "Repeat this on the device.", subject=provider)


def _distortion(profile: Profile) -> Finding:
    distortion = profile.distortion
    # The paired rounds say whether it is real. Its size is that of the trace which is shown.
    ratio = profile.profiled_ms / profile.unprofiled_ms
    message = f"With the profiler, a run takes {number(ratio)}× as long"
    message += _DOUBTS.get(distortion.verdict, ".")
    severity: Severity = "info"
    if distortion.verdict == "slower" and ratio > _MUCH_DISTORTION:
        severity = "warning"
    remedy = "Use the trace to compare nodes, and not to quote the time of a run."
    data = {
        "profiled_ms": profile.profiled_ms,
        "unprofiled_ms": profile.unprofiled_ms,
        "ratio": ratio,
    }
    return Finding("profiler-distortion", severity, message, remedy, data=data)


def _fused(profile: Profile, target: Target) -> Iterator[Finding]:
    fusion = target.provider.fusion_among(node.operator for node in profile.nodes)
    if not fusion:
        return
    operator, entry = fusion
    message = f"{target.label} runs many nodes as one {operator}, so the trace cannot show them."
    remedy = f"To see each node, give `--session-option {entry}=1`. The model may then be slower."
    data = {"operator": operator}
    yield Finding("nodes-fused", "info", message, remedy, subject=target.label, data=data)
