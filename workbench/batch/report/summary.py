"""The report's first screen: what to do, and what it gains."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from workbench.batch.report.gains import ModelResults
from workbench.batch.report.result import NOT_MEASURED, Action, Lesson, MetricChange, ReportSummary
from workbench.batch.report.sections import ReportRequest
from workbench.batch.report.untried import untried
from workbench.commands.select.result import Selection
from workbench.commands.tune.result import Tuning
from workbench.commands.watch.result import Watch, WatchedSession
from workbench.results.base import Result
from workbench.results.gains import Gain, ModelCosts
from workbench.results.text import duration, number, size

_MOST_ACTIONS = 3  # More would not fit on the first screen.
_SAME = 0.05  # Two sessions of one model differ by this much.
# A change to a program takes work, so one that gains less than this is not recommended.
_LEAST_FOR_A_PROGRAM = 1.01


def summarize(
    sections: Sequence[Lesson], results: Mapping[str, Result], request: ReportRequest, folder: Path
) -> ReportSummary | None:
    """Return the first screen, or None if no section looked for a gain, as a user's may not."""
    models = _by_model(results, request, folder)
    ranked = _ranked_actions(models, request)
    recording = request.recording
    is_searched = any(isinstance(result, Tuning | Selection) for result in results.values())
    if not (ranked or recording or is_searched):
        return None

    summary = ReportSummary(
        verdict="inconclusive",
        advice="Inconclusive: no gain was shown.",
        detail="That does not mean that there is none. See what was not tried.",
        untried=tuple(untried(models, sections, request.left_out)),
        program=recording.headline if recording else "",
    )
    if ranked:
        best, gain = ranked[0]
        return replace(
            summary,
            verdict="faster",
            advice=best.advice,
            detail=best.gain,
            actions=tuple(action for action, _ in ranked[:_MOST_ACTIONS]),
            changes=(*_program_change(recording, best), *_changes_by(gain, models, request)),
        )

    summary = replace(summary, changes=(*_program_change(recording, None), *_unchanged(models)))
    tunings = [result for result in results.values() if isinstance(result, Tuning)]
    are_all_tuned = tunings and len(tunings) == len(models) and not request.left_out
    if are_all_tuned and all(_confirms_the_defaults(tuning) for tuning in tunings):
        advice = f"Keep {recording.program} as it is." if recording else tunings[0].advice
        detail = tunings[0].gain if len(tunings) == 1 else "No alternative tried was faster."
        return replace(summary, verdict="keep-defaults", advice=advice, detail=detail)
    return summary


def _confirms_the_defaults(tuning: Tuning) -> bool:
    was_timed = bool(tuning.speedup)
    return was_timed and tuning.verdict == "keep-defaults"


def _by_model(
    results: Mapping[str, Result], request: ReportRequest, folder: Path
) -> dict[str, ModelResults]:
    """By the model's name in a recording. A report on one model has one, without a name."""

    def gathered(about_it: Mapping[str, Result], provider: str | None) -> ModelResults:
        return ModelResults(
            results=about_it,
            folder=folder,
            min_cosine=request.min_cosine,
            runs_on=provider,
            allows_changes=request.allows_changes,
        )

    if request.recording is None:
        return {"": gathered(results, None)}
    models = {}
    for session in request.recording.main_sessions:
        about_it = {name: results[name] for name in results if request.session(name) is session}
        if about_it:
            models[session.name] = gathered(about_it, session.provider)
    return models


# Actions


def _ranked_actions(
    models: Mapping[str, ModelResults], request: ReportRequest
) -> list[tuple[Action, Gain]]:
    """The actions worth taking, each with the gain behind it. The largest comes first."""
    ranked = []
    for model in models.values():
        for gain in model.gains():
            action = _action(gain, request)
            is_negligible = action.speedup < _LEAST_FOR_A_PROGRAM and gain.shortens != "other"
            if not (request.recording and is_negligible):
                ranked.append((action, gain))
    return sorted(ranked, key=lambda pair: -pair[0].speedup)


def _action(gain: Gain, request: ReportRequest) -> Action:
    action = Action(
        advice=gain.advice,
        gain=gain.text,
        speedup=gain.speedup,
        section=gain.section,
        caveat=gain.caveat,
        recipe=gain.recipe,
    )
    recording = request.recording
    session = request.session(gain.section)
    if not (recording and session):
        return action

    saved_ms = _saved_ms(gain, session, recording)
    speedup = recording.wall_ms / (recording.wall_ms - saved_ms)
    text = f"For this model alone, {gain.text[0].lower()}{gain.text[1:]}"
    if saved_ms:
        text = f"The program would be about {number(speedup)}× as fast (estimated). {text}"
    return replace(action, advice=f"{session.name}: {gain.advice}", gain=text, speedup=speedup)


def _saved_ms(gain: Gain, session: WatchedSession, recording: Watch) -> float:
    """What the program's wall time would lose, if its calls gain as the model's did."""
    saved_ms = session.create_ms * (1 - 1 / gain.create_speedup)
    if gain.shortens == "runs":
        saved_ms += session.run_ms * (1 - 1 / gain.speedup)
    return saved_ms / session.total_ms * recording.share_of(session) * recording.wall_ms


# The before-and-after table


def _program_change(recording: Watch | None, action: Action | None) -> list[MetricChange]:
    if recording is None:
        return []
    row = MetricChange("The whole program", duration(recording.wall_ms))
    if action and action.speedup > 1:
        after = f"{duration(recording.wall_ms / action.speedup)} (estimated)"
        row = replace(row, after=after, change=_as_fast(action.speedup))
    return [row]


def _changes_by(
    gain: Gain, models: Mapping[str, ModelResults], request: ReportRequest
) -> list[MetricChange]:
    session = request.session(gain.section)
    name = session.name if session else ""
    model = models[name]
    before = gain.before
    if gain.provider == model.baseline or gain.shortens == "runs":
        before = before.completed_by(model.unchanged_costs())
    return _changes(before, gain.after, gain.quality, name)


def _unchanged(models: Mapping[str, ModelResults]) -> list[MetricChange]:
    """The costs of the main model as it is."""
    if not models:
        return []
    name = next(iter(models))
    return _changes(models[name].unchanged_costs(), ModelCosts(), NOT_MEASURED, name)


def _changes(before: ModelCosts, after: ModelCosts, quality: str, model: str) -> list[MetricChange]:
    latency = f"Latency of {model}" if model else "Latency"
    return [
        _change(latency, before.latency_ms, after.latency_ms, duration, _as_fast),
        _change("Throughput", before.input_ms, after.input_ms, _per_second, _as_fast),
        _change("Start-up", before.start_ms, after.start_ms, duration, _as_fast),
        _change("Peak memory", before.peak_bytes, after.peak_bytes, size, _less_or_more),
        _change("Model size", before.file_bytes, after.file_bytes, size, _less_or_more),
        MetricChange("Quality", "the reference", quality),
    ]


def _change(
    what: str,
    before: float | None,
    after: float | None,
    cost_text: Callable[[float], str],
    ratio_text: Callable[[float], str],
) -> MetricChange:
    if not (before and after):
        change = ""
    elif abs(before / after - 1) < _SAME:
        change = "about the same"
    else:
        change = ratio_text(before / after)
    return MetricChange(
        what=what,
        before=cost_text(before) if before else NOT_MEASURED,
        after=cost_text(after) if after else NOT_MEASURED,
        change=change,
    )


def _per_second(input_ms: float) -> str:
    return f"{number(1000 / input_ms)} inputs/s"


def _as_fast(ratio: float) -> str:
    return f"{number(ratio)}× as fast"


def _less_or_more(ratio: float) -> str:
    direction = "less" if ratio > 1 else "more"
    return f"{abs(1 / ratio - 1):.0%} {direction}"
