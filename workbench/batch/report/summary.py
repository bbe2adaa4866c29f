"""The report's first screen: what to do, and what it gains."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from workbench.batch.report import changes
from workbench.batch.report.actions import Recommendation, recommend
from workbench.batch.report.faults import first_fault
from workbench.batch.report.findings import Occurrence, each_once, gather
from workbench.batch.report.gains import ModelResults
from workbench.batch.report.request import ReportRequest
from workbench.batch.report.result import NOT_MEASURED, Lesson, MetricChange, ReportSummary
from workbench.batch.report.untried import untried
from workbench.commands.profile.result import Profile
from workbench.commands.select.result import Selection
from workbench.commands.tune.result import Tuning
from workbench.measure.limit.records import NEAR, Limit
from workbench.results.base import Result
from workbench.results.gains import ModelCosts
from workbench.results.records import Finding
from workbench.results.text import number

_MOST_ACTIONS = 3  # More would not fit on the first screen.
_MOSTLY_OUTSIDE = 0.5  # of a program's time: from here on, that is why tuning gains little
_WORTH_A_BATCH = 1.25  # Batches take a change to the user's code.


def summarize(
    sections: Sequence[Lesson], results: Mapping[str, Result], request: ReportRequest, folder: Path
) -> tuple[ReportSummary | None, list[Finding]]:
    """Return the first screen, and the findings that stand below it.

    There is no first screen if no section looked for a gain, as a user's own may not.
    """
    models, whole = _by_model(results, request, folder)
    occurrences = gather(results, request)
    recommended = recommend(models, whole, occurrences, request)[:_MOST_ACTIONS]
    is_searched = any(isinstance(result, Tuning | Selection) for result in results.values())
    if not (recommended or request.recording or is_searched):
        return None, each_once(occurrences)

    summary = ReportSummary(
        verdict="inconclusive",
        advice="Inconclusive: no gain was shown.",
        detail="That does not mean that there is none. See what was not tried.",
        actions=tuple(candidate.action for candidate in recommended),
        changes=tuple(_unchanged(models, request)),
        untried=tuple(untried(models, whole, sections, request)),
        program=request.recording.headline if request.recording else "",
    )
    # A provider that does not run at all comes before any gain on another.
    fault = first_fault(occurrences, of_provider=bool(recommended))
    if fault:
        summary = _with_fault(summary, fault)
    elif recommended:
        summary = _with_action(summary, recommended[0])
    else:
        summary = _without_action(summary, [*models.values(), whole], request)
    if not (fault or any(candidate.shortens_runs for candidate in recommended)):
        summary = replace(summary, limit=" ".join(_limits(models, request)))
    return summary, each_once(_without_repeats(occurrences, recommended))


def _with_fault(summary: ReportSummary, fault: Occurrence) -> ReportSummary:
    message = fault.finding.message
    if fault.model:
        message = f"{fault.model}: {message}"
    detail = f"{message} {fault.finding.remedy}"
    return replace(summary, verdict="fix", advice="Fix this first.", detail=detail)


def _with_action(summary: ReportSummary, best: Recommendation) -> ReportSummary:
    advice = best.action.advice
    rows = tuple(best.changes)
    return replace(summary, verdict="faster", advice=advice, detail=best.action.gain, changes=rows)


def _without_action(
    summary: ReportSummary, groups: list[ModelResults], request: ReportRequest
) -> ReportSummary:
    """Advise to keep it, if tuning timed anything. That is sure only if it got to try all."""
    tunings = [tuning for results in groups if (tuning := results.find(Tuning))]
    if not tunings or not all(tuning.speedup for tuning in tunings):
        return summary
    subject = request.recording.program if request.recording else "the model"
    is_cut_short = request.left_out or any(map(_is_cut_short, tunings))
    if is_cut_short:
        advice = f"Keep {subject} as it is, for now."
        detail = "No gain was shown, but the search was not complete. See what was not tried."
        return replace(summary, advice=advice, detail=detail)
    advice = f"Keep {subject} as it is."
    detail = "None of the alternatives that were tried was clearly faster."
    return replace(summary, verdict="keep-defaults", advice=advice, detail=detail)


def _is_cut_short(tuning: Tuning) -> bool:
    if tuning.untried or tuning.interrupted or (tuning.program and tuning.program.untuned):
        return True
    return any(finding.id in ("agreement-unproven", "machine-busy") for finding in tuning.findings)


def _without_repeats(
    occurrences: list[Occurrence], recommended: list[Recommendation]
) -> Iterator[Occurrence]:
    """A fault that has become an action is not a second problem, and so is only a note."""
    actions = [candidate.finding for candidate in recommended]
    for occurrence in occurrences:
        if occurrence in actions:
            note = replace(occurrence.finding, severity="info")
            occurrence = Occurrence(note, occurrence.section, occurrence.kind, occurrence.model)
        yield occurrence


def _limits(models: Mapping[str, ModelResults], request: ReportRequest) -> Iterator[str]:
    """Say how far each model is from the machine's limit, and so what is left to gain."""
    recording = request.recording
    if recording and recording.inside_ms < _MOSTLY_OUTSIDE * recording.wall_ms:
        share = 1 - recording.inside_ms / recording.wall_ms
        yield f"{share:.0%} of its time is outside ONNX Runtime, where no tuning reaches."
    for name, model in models.items():
        profile = model.find(Profile)
        if profile and profile.limit:
            yield _against_limit(name or "It", profile.limit)


def _against_limit(subject: str, limit: Limit) -> str:
    text = f"{subject} runs at {limit.share_text} of this machine's limit"
    if limit.share >= NEAR:
        most = number(1 / limit.share)
        return f"{text}, so in its present precision no setting can make it over {most}× as fast."
    if limit.most_from_batch and limit.most_from_batch >= _WORTH_A_BATCH:
        return (
            f"{text}. A larger batch could close some of that gap, and gain at most "
            f"{number(limit.most_from_batch)}× for each item."
        )
    if limit.bound == "overhead":
        return f"{text}. The rest is the overhead of small nodes, which no setting removes."
    return f"{text}. No setting that was tried closes that gap."


def _by_model(
    results: Mapping[str, Result], request: ReportRequest, folder: Path
) -> tuple[dict[str, ModelResults], ModelResults]:
    """Return the results by the model's name in a recording, and those on the whole program.

    A report on one model has one, without a name.
    """

    def gathered(names: Sequence[str], provider: str | None = None) -> ModelResults:
        return ModelResults(
            results={name: results[name] for name in names},
            folder=folder,
            min_cosine=request.min_cosine,
            runs_on=provider,
            allows_changes=request.allows_changes,
        )

    if request.recording is None:
        return {"": gathered(list(results))}, gathered([])
    models = {}
    for session in request.recording.main_sessions:
        if names := [name for name in results if request.session(name) is session]:
            models[session.name] = gathered(names, session.provider)
    return models, gathered([name for name in results if request.session(name) is None])


def _unchanged(models: Mapping[str, ModelResults], request: ReportRequest) -> list[MetricChange]:
    """Return the costs of the program, or of the one model, as it is."""
    if request.recording:
        return [changes.of_whole_program(request.recording.wall_ms)]
    rows = changes.of_model(models[""].unchanged_costs(), ModelCosts(), NOT_MEASURED, "")
    return [row for row in rows if row.what != "Quality"]
