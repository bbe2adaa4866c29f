"""Keep of a report's results only what bears on this user's decision."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from workbench.batch.report.request import ReportRequest
from workbench.batch.report.result import Lesson, ReportSummary
from workbench.commands.copies.result import Copies
from workbench.commands.doctor.result import Diagnosis
from workbench.commands.footprint.result import Footprint
from workbench.commands.prepare.result import Preparation
from workbench.commands.select.result import Selection
from workbench.commands.tune.result import Tuning
from workbench.eps import describe_provider
from workbench.results.base import Result
from workbench.results.records import Finding

# These say that a provider is not there, which matters only to someone who wants it.
_ON_ABSENT_PROVIDERS = ("provider-unavailable", "not-measured")


def for_this_user(
    sections: Sequence[Lesson], results: Mapping[str, Result], request: ReportRequest
) -> tuple[list[Lesson], dict[str, Result]]:
    """Return the sections, with those marked that do not bear, and the results of the others."""
    unwanted = _emulated(results) - request.wanted_providers
    wants_nvidia = _wants_nvidia(results, request)
    is_tuned = any(isinstance(result, Tuning) for result in results.values())

    marked = []
    bearing = {}
    for section in sections:
        result = results.get(section.name)
        if result is None:
            marked.append(section)
            continue
        result = _without_providers(result, unwanted, request)
        if not wants_nvidia and isinstance(result, Diagnosis | Footprint | Selection):
            kept = [finding for finding in result.findings if not _is_for_nvidia(finding)]
            result = replace(result, findings=tuple(kept))
        # A section that ran by itself is what the user asked for.
        is_aside = len(sections) > 1 and _is_aside(result, unwanted, is_tuned=is_tuned)
        # A headline may quote a finding that is now gone.
        marked.append(replace(section, answer=result.headline, is_aside=is_aside))
        if not is_aside:
            bearing[section.name] = result
    return marked, bearing


def without_idle_tuning(
    sections: Sequence[Lesson], results: Mapping[str, Result], summary: ReportSummary | None
) -> tuple[list[Lesson], dict[str, Result]]:
    """Set aside a search that found nothing, where its "keep it" would stand below other advice."""
    idle = set()
    if summary and summary.verdict in ("faster", "fix") and len(sections) > 1:
        for name, result in results.items():
            if isinstance(result, Tuning) and not (result.steps or result.gate):
                idle.add(name)
    marked = [replace(one, is_aside=True) if one.name in idle else one for one in sections]
    return marked, {name: result for name, result in results.items() if name not in idle}


def _is_aside(result: Result, unwanted: set[str], *, is_tuned: bool) -> bool:
    if getattr(result, "provider", None) in unwanted:
        return True
    has_problem = any(finding.severity != "info" for finding in result.findings)
    if isinstance(result, Copies):
        return not (result.has_device_memory or has_problem)
    if isinstance(result, Diagnosis):
        return not has_problem
    return isinstance(result, Preparation) and result.is_from_tuning and is_tuned


def _emulated(results: Mapping[str, Result]) -> set[str]:
    """Return the providers that this machine only emulates."""
    emulated = set()
    for result in results.values():
        parts = result.candidates if isinstance(result, Selection) else [result]
        for part in parts:
            provider = getattr(part, "provider", None)
            if provider and getattr(part, "evidence", None) == "emulated":
                emulated.add(provider)
    return emulated - {"cpu"}  # It has no emulator, but may run what an emulator left.


def _without_providers(result: Result, unwanted: set[str], request: ReportRequest) -> Result:
    """Remove what a result says of emulators, and of absent providers, that nobody asked for."""
    findings = []
    for finding in result.findings:
        providers = _providers_of(finding)
        is_absent = finding.id in _ON_ABSENT_PROVIDERS and not providers & request.wanted_providers
        if not is_absent and not (providers and providers <= unwanted):
            findings.append(finding)
    result = replace(result, findings=tuple(findings))

    if isinstance(result, Selection):
        candidates = []
        for candidate in result.candidates:
            is_absent = candidate.status in ("unavailable", "skipped")
            is_wanted = candidate.provider in request.wanted_providers
            if is_wanted or not (is_absent or candidate.provider in unwanted):
                candidates.append(candidate)
        # What ONNX Runtime would choose by itself was asked of a sample.
        return replace(result, candidates=tuple(candidates or result.candidates), choices=())
    if isinstance(result, Tuning):
        attempts = [attempt for attempt in result.attempts if attempt.name not in unwanted]
        return replace(result, attempts=tuple(attempts))
    return result


def _providers_of(finding: Finding) -> set[str]:
    """Return the names in a finding that may be those of providers."""
    data = finding.data
    labels = [finding.subject, data.get("provider"), data.get("candidate")]
    labels += [*data.get("providers", ()), *data.get("candidates", ())]
    return {label.partition(":")[0] for label in labels if label}


def _is_for_nvidia(finding: Finding) -> bool:
    """Whether it is about the driver, a provider that uses CUDA, or one of CUDA's libraries."""
    if finding.id == "no-driver":
        return True
    if finding.id == "external-libraries":
        return any(name.startswith("libcu") for name in finding.data.get("libraries", ()))
    return any(describe_provider(name).uses_cuda for name in _providers_of(finding))


def _wants_nvidia(results: Mapping[str, Result], request: ReportRequest) -> bool:
    providers = request.wanted_providers
    for result in results.values():
        if isinstance(result, Diagnosis) and result.driver:
            return True
        if isinstance(result, Selection):
            providers |= {candidate.provider for candidate in result.candidates if candidate.nodes}
    return any(describe_provider(provider).uses_cuda for provider in providers)
