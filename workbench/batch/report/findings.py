"""The findings of all sections, as the report gives them: each once, and only where it applies."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from workbench.batch.report.result import Lesson
from workbench.batch.report.sections import ON_TWO_RUNS, ReportRequest
from workbench.commands.doctor.result import Diagnosis
from workbench.commands.footprint.result import Footprint
from workbench.commands.select.result import Selection
from workbench.eps import describe_provider
from workbench.results.base import Result
from workbench.results.records import Finding, by_urgency


@dataclass(frozen=True)
class _Occurrence:
    """A finding, and where in the report it was made."""

    finding: Finding
    section: str
    model: str  # its name in a recording; empty in a report on one model


def for_this_machine(
    sections: Sequence[Lesson], results: Mapping[str, Result], request: ReportRequest
) -> tuple[list[Lesson], dict[str, Result]]:
    """Remove the advice on NVIDIA's software, unless there is such a GPU or CUDA was asked for."""
    fitted = dict(results)
    if not _wants_nvidia(results, request):
        for name, result in results.items():
            if isinstance(result, Diagnosis | Footprint | Selection):
                kept = [finding for finding in result.findings if not _is_for_nvidia(finding)]
                fitted[name] = replace(result, findings=tuple(kept))

    # A headline may quote a finding that is now gone.
    answered = []
    for section in sections:
        if section.name in fitted:
            answered.append(replace(section, answer=fitted[section.name].headline))
        else:
            answered.append(section)
    return answered, fitted


def _is_for_nvidia(finding: Finding) -> bool:
    """Whether it is about the driver, a provider that uses CUDA, or one of CUDA's libraries."""
    if finding.id == "no-driver":
        return True
    if finding.id == "external-libraries":
        return any(name.startswith("libcu") for name in finding.data.get("libraries", ()))
    names = [finding.subject, finding.data.get("provider"), *finding.data.get("providers", ())]
    return any(_uses_cuda(name) for name in names if name)


def _wants_nvidia(results: Mapping[str, Result], request: ReportRequest) -> bool:
    providers = list(request.providers)
    if request.recording:
        for session in request.recording.sessions:
            providers += session.providers_asked
    for result in results.values():
        if isinstance(result, Diagnosis) and result.driver:
            return True
        if isinstance(result, Selection):
            providers += [candidate.provider for candidate in result.candidates if candidate.nodes]
    return any(_uses_cuda(provider) for provider in providers)


def _uses_cuda(provider: str) -> bool:
    name, _, _device = provider.partition(":")
    return describe_provider(name).uses_cuda


def each_once(results: Mapping[str, Result], request: ReportRequest) -> list[Finding]:
    """Return one finding for each id, with all that the first section on each model says under it.

    A later section only says it again in other words, unless it is an error.
    """
    occurrences = []
    for section, result in results.items():
        session = request.session(section)
        model = session.name if session else ""
        occurrences += [_Occurrence(finding, section, model) for finding in result.findings]
    occurrences.sort(key=lambda occurrence: occurrence.finding.urgency)

    by_id: dict[str, list[_Occurrence]] = defaultdict(list)
    first_sections: dict[tuple[str, str], str] = {}
    for occurrence in occurrences:
        finding = occurrence.finding
        is_first = False
        # That section compares a run with its repeat, so it is about the machine's noise.
        if Path(occurrence.section).name != ON_TWO_RUNS:
            first = first_sections.setdefault((occurrence.model, finding.id), occurrence.section)
            is_first = first == occurrence.section
        if is_first or finding.severity == "error":
            by_id[finding.id].append(occurrence)
    return list(by_urgency(_merged(same) for same in by_id.values()))


def _merged(occurrences: list[_Occurrence]) -> Finding:
    """One finding that says each message once, after the models that it is about."""
    models_by_message: dict[str, list[str]] = {}
    for occurrence in occurrences:
        models = models_by_message.setdefault(occurrence.finding.message, [])
        if occurrence.model and occurrence.model not in models:
            models.append(occurrence.model)

    messages = []
    for message, models in models_by_message.items():
        if models:
            messages.append(f"{', '.join(models)}: {message}")
        else:
            messages.append(message)
    remedies = dict.fromkeys(occurrence.finding.remedy for occurrence in occurrences)

    first = occurrences[0].finding
    merged = replace(first, message=" ".join(messages), remedy=" ".join(remedies))
    if len(messages) > 1:
        # No one subject or set of numbers stands for them all. Each section's result has its own.
        return replace(merged, subject="", data={})
    return merged
