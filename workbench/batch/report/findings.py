"""The findings of all sections in one voice: each once, and none against what tuning showed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from dataclasses import replace as with_fields
from pathlib import Path

from msgspec.structs import replace

from workbench.batch.report.request import ReportRequest
from workbench.batch.report.sections import ON_TWO_RUNS
from workbench.commands.tune.result import Attempt, Tuning
from workbench.results.base import Result
from workbench.results.records import Finding, by_urgency

# The first screen says these in its own words, with the same numbers.
_IN_THE_SUMMARY = {
    "winner", "recipe-ready", "gain-rough", "budget-spent", "lossy", "lossy-not-tried",
    "judged-on-generated-inputs", "calibration-generated", "sizes-assumed", "near-limit",
    "compile-pays", "compile-not-worth-it", "binding-pays",
}  # fmt: skip
# These are about how a section measured, or ask for nothing. Its own page has them.
_ON_THE_METHOD = {
    "profiler-distortion", "wide-interval", "warm-up-unfinished", "cache-hit", "cache-miss",
    "compiles-nothing", "variant-left-out", "libraries-dominate", "strategy-not-applicable",
    "costliest-operator", "policy-fails", "policy-differs", "unexplained-time", "inputs-saved",
    "recording-ready",
}  # fmt: skip
# The usual remedies of these need a file that the report does not know, or name the report itself.
_OTHER_REMEDIES = {
    "dynamic-quantized-conv": "Make a report on the fp32 model that this one was made from.",
    "fp16-on-cpu": "Make a report on the fp32 model that this one was made from.",
    "model-not-tuned": "The sections on that model say what else could make it faster.",
}
_COMMANDS = {"trace": "profile"}  # of the kinds of result that are not named after theirs


@dataclass(frozen=True)
class Occurrence:
    """A finding, and where in the report it was made."""

    finding: Finding
    section: str
    kind: str  # of the section's result
    model: str  # its name in a recording; empty in a report on one model
    cured_by: str = ""  # the step of the recipe that removes its cause


def gather(results: Mapping[str, Result], request: ReportRequest) -> list[Occurrence]:
    """Return the findings that bear on a decision, the most urgent first, with whole commands."""
    is_tuned = any(isinstance(result, Tuning) for result in results.values())
    gathered = []
    for occurrence in _occurrences(results, request):
        finding = occurrence.finding
        # A report of a few sections has no first screen to speak for them.
        if is_tuned and finding.id in _IN_THE_SUMMARY | _ON_THE_METHOD:
            continue
        attempts = list(_attempts_at(occurrence, results, request))
        if judged := _after_tuning(_with_whole_remedy(occurrence, request), attempts):
            gathered.append(judged)
    return gathered


def _occurrences(results: Mapping[str, Result], request: ReportRequest) -> list[Occurrence]:
    occurrences = []
    for section, result in results.items():
        session = request.session(section)
        model = session.name if session else ""
        for finding in result.findings:
            occurrences.append(Occurrence(finding, section, result.kind, model))
    return sorted(occurrences, key=lambda occurrence: occurrence.finding.urgency)


def _with_whole_remedy(occurrence: Occurrence, request: ReportRequest) -> Occurrence:
    finding = occurrence.finding
    command = _COMMANDS.get(occurrence.kind, occurrence.kind)
    writer = request.remedy_writer(occurrence.section, command, finding.subject)
    remedy = finding.remedy
    if finding.severity != "info":
        remedy = _OTHER_REMEDIES.get(finding.id, remedy)
    return with_fields(occurrence, finding=replace(finding, remedy=writer.whole(remedy)))


def _attempts_at(
    occurrence: Occurrence, results: Mapping[str, Result], request: ReportRequest
) -> Iterator[Attempt]:
    """Yield the attempts of tuning that would remove the finding's cause."""
    finding = occurrence.finding
    causes = {finding.id, finding.data.get("cause")}
    model = occurrence.model or finding.subject
    for section, result in results.items():
        session = request.session(section)
        if not isinstance(result, Tuning) or (session and session.name != model):
            continue
        for attempt in result.attempts:
            if attempt.model in ("", model) and not causes.isdisjoint(attempt.cures):
                yield attempt


def _after_tuning(occurrence: Occurrence, attempts: list[Attempt]) -> Occurrence | None:
    """Return the finding as it stands once its cure was tried. None if nothing is left to say."""
    is_note = occurrence.finding.severity == "info"
    if adopted := _first_with(attempts, "adopted"):
        if is_note:
            return None
        cured = with_fields(occurrence, cured_by=adopted.name)
        return _as_note(cured, f"The recommended step “{adopted.name}” removes this.")
    if useless := _first_with(attempts, "no better", "worse", "undecided"):
        if is_note:
            return None
        remedy = f"Tuning tried “{useless.name}” against this, and showed no gain."
        return _as_note(occurrence, remedy)
    if harmful := _first_with(attempts, "wrong"):  # The usual remedy would change the answers too.
        remedy = f"Tuning tried “{harmful.name}” against this, and that changed the outputs."
        return _as_note(occurrence, remedy)
    return occurrence


def _first_with(attempts: list[Attempt], *outcomes: str) -> Attempt | None:
    return next((attempt for attempt in attempts if attempt.outcome in outcomes), None)


def _as_note(occurrence: Occurrence, remedy: str) -> Occurrence:
    note = replace(occurrence.finding, severity="info", remedy=remedy)
    return with_fields(occurrence, finding=note)


def each_once(occurrences: Iterable[Occurrence]) -> list[Finding]:
    """Return one finding for each id, with all that the first section on each model says under it.

    A later section only says it again in other words, unless it is an error.
    """
    by_id: dict[str, list[Occurrence]] = defaultdict(list)
    first_sections: dict[tuple[str, str], str] = {}
    for occurrence in occurrences:
        finding = occurrence.finding
        is_first = False
        # What that section finds is about its two runs, and not about the model as it is now.
        if Path(occurrence.section).name != ON_TWO_RUNS:
            first = first_sections.setdefault((occurrence.model, finding.id), occurrence.section)
            is_first = first == occurrence.section
        if is_first or finding.severity == "error":
            by_id[finding.id].append(occurrence)
    return list(by_urgency(_merged(same) for same in by_id.values()))


def _merged(occurrences: list[Occurrence]) -> Finding:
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

    first = min(occurrences, key=lambda occurrence: occurrence.finding.urgency).finding
    merged = replace(first, message=" ".join(messages), remedy=" ".join(remedies))
    if len(messages) > 1:
        # No one subject or set of numbers stands for them all. Each section's result has its own.
        return replace(merged, subject="", data={})
    return merged
