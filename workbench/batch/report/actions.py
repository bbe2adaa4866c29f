"""What a report recommends, from all of its evidence. The largest gain comes first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from workbench.batch.report import changes
from workbench.batch.report.faults import costed_faults
from workbench.batch.report.findings import Occurrence
from workbench.batch.report.gains import ModelResults
from workbench.batch.report.remedies import from_here
from workbench.batch.report.request import ReportRequest
from workbench.batch.report.result import Action, MetricChange
from workbench.commands.tune.findings import is_rough
from workbench.commands.tune.result import Tuning
from workbench.commands.watch.result import Watch, WatchedSession
from workbench.measure.limit.records import WORTH_TRYING
from workbench.results.gains import Gain
from workbench.results.text import number, shell_word, span


@dataclass(frozen=True)
class Recommendation:
    """An action, with its before-and-after table."""

    action: Action
    changes: list[MetricChange]
    shortens_runs: bool = True
    finding: Occurrence | None = None  # that it repeats


def recommend(
    models: Mapping[str, ModelResults],
    whole: ModelResults,
    occurrences: Sequence[Occurrence],
    request: ReportRequest,
) -> list[Recommendation]:
    """Return the actions worth taking. `whole` has the results on a recording's whole program."""
    recording = request.recording
    is_program_tuned = whole.find(Tuning) is not None
    recommended = [_of_program(gain, whole, occurrences, request) for gain in whole.gains()]
    for name, model in models.items():
        for gain in model.gains():
            # A program's tuning tries each model's providers, conversions and saved graphs.
            if gain.changes == "calls" or not is_program_tuned:
                recommended.append(_of_model(gain, model, name, occurrences, request))
    if recording:
        for action, finding in costed_faults(occurrences, recording):
            rows = [changes.of_whole_program(recording.wall_ms, action.speedup)]
            recommended.append(Recommendation(action, rows, finding=finding))
        # A change to a program takes work, which a smaller gain is not worth.
        recommended = [
            candidate
            for candidate in recommended
            if candidate.action.speedup >= WORTH_TRYING or candidate.action.recipe
        ]
    return sorted(recommended, key=lambda candidate: -candidate.action.speedup)


def _action(
    gain: Gain, results: ModelResults, occurrences: Sequence[Occurrence], request: ReportRequest
) -> Action:
    action = Action(
        advice=gain.advice,
        gain=gain.text,
        speedup=gain.speedup,
        section=gain.section,
        caveat=gain.caveat,
    )
    if gain.how:
        return replace(action, how=request.remedy_writer(gain.section).whole(gain.how))
    tuning = results.results[gain.section]
    if not isinstance(tuning, Tuning):
        return action

    if is_rough(tuning):
        uncertainty = f"The 95% interval is {span(tuning.speedup_ci)}×."
        action = replace(action, gain=f"{gain.text} {uncertainty}")
    adopted = {attempt.name for attempt in tuning.attempts if attempt.outcome == "adopted"}
    cured = [seen.finding.message for seen in occurrences if seen.cured_by in adopted]
    if cured:
        action = replace(action, reason=cured[0])
    if gain.recipe and (results.folder / gain.recipe).is_file():
        how = _how_to_use(tuning, Path(from_here(request.out), gain.recipe), request.recording)
        return replace(action, recipe=gain.recipe, how=how)
    command = request.remedy_writer(gain.section).section.line("tune")
    return replace(action, how=f"`{command}` writes the tuned folder.")


def _how_to_use(tuning: Tuning, recipe: Path, recording: Watch | None) -> str:
    if not (tuning.program and recording):
        return (
            f"{recipe} does this in plain ONNX Runtime code. Copy its folder into your project, "
            "and call its `load()`."
        )
    run = f"workbench run {shell_word(str(recipe.parent))} --"
    if recording.bare_command:
        words = " ".join(shell_word(from_here(word)) for word in recording.bare_command)
        return f"Its code need not change: `{run} {words}`"
    return f"Its code need not change: put `{run}` before the command that starts it."


def _of_program(
    gain: Gain, whole: ModelResults, occurrences: Sequence[Occurrence], request: ReportRequest
) -> Recommendation:
    tuning = whole.find(Tuning)
    assert tuning is not None and tuning.program is not None
    quality = gain.quality if tuning.agreement else "unchanged"  # No step can change an output.
    rows = changes.of_tuned_program(tuning.program, quality)
    return Recommendation(_action(gain, whole, occurrences, request), rows)


def _of_model(
    gain: Gain,
    model: ModelResults,
    name: str,
    occurrences: Sequence[Occurrence],
    request: ReportRequest,
) -> Recommendation:
    action = _action(gain, model, occurrences, request)
    before = gain.before
    if gain.provider == model.baseline or gain.shortens == "runs":
        before = before.completed_by(model.unchanged_costs())
    rows = changes.of_model(before, gain.after, gain.quality, name)

    session = request.session(gain.section)
    if request.recording and session:
        action = _for_the_program(action, gain, session, request.recording)
        rows.insert(0, changes.of_whole_program(request.recording.wall_ms, action.speedup))
    return Recommendation(action, rows, shortens_runs=gain.shortens == "runs")


def _for_the_program(
    action: Action, gain: Gain, session: WatchedSession, recording: Watch
) -> Action:
    """Restate a model's gain for the whole program, if its calls gain as the model's did."""
    saved_ms = session.create_ms * (1 - 1 / gain.create_speedup)
    if gain.shortens == "runs":
        saved_ms += session.run_ms * (1 - 1 / gain.speedup)
    speedup = 1 / (1 - saved_ms / session.total_ms * recording.share_of(session))
    text = f"For this model alone, {action.gain[0].lower()}{action.gain[1:]}"
    if saved_ms:
        text = f"The program would be about {number(speedup)}× as fast (estimated). {text}"
    return replace(action, advice=f"{session.name}: {action.advice}", gain=text, speedup=speedup)
