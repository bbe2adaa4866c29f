"""The report's first screen: what to do, what it gains, and what was not tried."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from workbench.batch.report.gains import ModelResults
from workbench.batch.report.result import NOT_MEASURED, Action, Lesson, MetricChange, ReportSummary
from workbench.batch.report.sections import ReportRequest
from workbench.commands.copies.result import Copies
from workbench.commands.prepare.result import Preparation
from workbench.commands.select.result import Selection
from workbench.commands.tune.result import Tuning
from workbench.commands.watch.result import Watch, WatchedSession
from workbench.results.base import Result
from workbench.results.gains import Gain, ModelCosts
from workbench.results.records import Finding
from workbench.results.text import counted, duration, number, size

_MOST_ACTIONS, _MOST_NAMES = 3, 4
_SAME = 0.05  # Two sessions of one model differ by this much.
_LEAST_FOR_A_PROGRAM = 1.01


def summarize(
    sections: Sequence[Lesson], results: Mapping[str, Result], request: ReportRequest, folder: Path
) -> ReportSummary | None:
    """None where no section looked for a gain, as with notebooks of the user's own."""
    models, recording = _by_model(results, request, folder), request.recording
    ranked = sorted(
        ((_action(gain, request), gain) for each in models.values() for gain in each.gains()),
        key=lambda pair: -pair[0].speedup,
    )
    if recording:
        ranked = [
            (action, gain)
            for action, gain in ranked
            if action.speedup >= _LEAST_FOR_A_PROGRAM or gain.shortens == "other"
        ]
    tunings = [each for each in results.values() if isinstance(each, Tuning)]
    is_searched = tunings or any(isinstance(each, Selection) for each in results.values())
    if not (ranked or recording or is_searched):
        return None
    summary = ReportSummary(
        verdict="inconclusive",
        advice="Inconclusive: no gain was shown.",
        detail="That does not mean that there is none. See what was not tried.",
        untried=tuple(_untried(models, sections, request.left_out)),
        program=recording.headline if recording else "",
    )
    if ranked:
        first, gain = ranked[0]
        session = request.session(gain.section)
        name = session.name if session else ""
        before = gain.before
        if gain.provider == models[name].baseline or gain.shortens == "runs":
            before = before.completed_by(models[name].unchanged_costs())
        changes = _changes(before, gain.after, gain.quality, name)
        return replace(
            summary,
            verdict="faster",
            advice=first.advice,
            detail=first.gain,
            actions=tuple(action for action, _ in ranked[:_MOST_ACTIONS]),
            changes=(*_of_the_program(recording, first), *changes),
        )
    name, main = next(iter(models.items()), ("", None))
    changes = _changes(main.unchanged_costs(), ModelCosts(), NOT_MEASURED, name) if main else ()
    summary = replace(summary, changes=(*_of_the_program(recording, None), *changes))
    are_all_searched = tunings and len(tunings) == len(models) and not request.left_out
    if are_all_searched and all(t.verdict == "keep-defaults" and t.speedup for t in tunings):
        subject = recording.program if recording else "the model"
        detail = tunings[0].gain if len(tunings) == 1 else "No alternative tried was faster."
        advice = f"Keep {subject} as it is." if recording else tunings[0].advice
        return replace(summary, verdict="keep-defaults", advice=advice, detail=detail)
    return summary


def _by_model(
    results: Mapping[str, Result], request: ReportRequest, folder: Path
) -> dict[str, ModelResults]:
    """By the model's name in a recording. A report on one model has one, without a name."""
    if request.recording is None:
        return {
            "": ModelResults(
                results=results,
                folder=folder,
                min_cosine=request.min_cosine,
                allows_changes=request.allows_changes,
            )
        }
    found = {}
    for session in request.recording.main_sessions:
        if own := {name: r for name, r in results.items() if request.session(name) is session}:
            found[session.name] = ModelResults(
                results=own,
                folder=folder,
                min_cosine=request.min_cosine,
                runs_on=session.provider,
                allows_changes=request.allows_changes,
            )
    return found


def _action(gain: Gain, request: ReportRequest) -> Action:
    action = Action(
        advice=gain.advice,
        gain=gain.text,
        speedup=gain.speedup,
        section=gain.section,
        caveat=gain.caveat,
        recipe=gain.recipe,
    )
    recording, session = request.recording, request.session(gain.section)
    if not (recording and session):
        return action
    saved = _saved_ms(gain, session, recording)
    speedup = recording.wall_ms / (recording.wall_ms - saved)
    estimate = f"The program would be about {number(speedup)}× as fast (estimated). "
    alone = f"For this model alone, {gain.text[0].lower()}{gain.text[1:]}"
    return replace(
        action,
        advice=f"{session.name}: {gain.advice}",
        gain=estimate + alone if saved else alone,
        speedup=speedup,
    )


def _saved_ms(gain: Gain, session: WatchedSession, recording: Watch) -> float:
    """Of the program's wall time, if its calls gain as the model's did."""
    saved = session.create_ms * (1 - 1 / gain.create_speedup)
    saved += session.run_ms * (1 - 1 / gain.speedup) if gain.shortens == "runs" else 0
    return saved / session.total_ms * recording.share_of(session) * recording.wall_ms


def _of_the_program(recording: Watch | None, action: Action | None) -> list[MetricChange]:
    if recording is None:
        return []
    row = MetricChange("The whole program", duration(recording.wall_ms))
    if action and action.speedup > 1:
        after = f"{duration(recording.wall_ms / action.speedup)} (estimated)"
        row = replace(row, after=after, change=f"{number(action.speedup)}× as fast")
    return [row]


def _changes(
    before: ModelCosts, after: ModelCosts, quality: str, model: str
) -> tuple[MetricChange, ...]:
    def row(
        what: str, key: str, shown: Callable[[float], str], change: Callable[[float], str]
    ) -> MetricChange:
        old, new = getattr(before, key), getattr(after, key)
        was, now = (shown(each) if each else NOT_MEASURED for each in (old, new))
        ratio = old / new if old and new else None
        verdict = "" if not ratio else "about the same" if abs(ratio - 1) < _SAME else change(ratio)
        return MetricChange(what, was, now, verdict)

    def as_fast(ratio: float) -> str:
        return f"{number(ratio)}× as fast"

    def less(ratio: float) -> str:
        return f"{abs(1 / ratio - 1):.0%} {'less' if ratio > 1 else 'more'}"

    return (
        row(f"Latency of {model}" if model else "Latency", "latency_ms", duration, as_fast),
        row("Throughput", "input_ms", lambda ms: f"{number(1000 / ms)} inputs/s", as_fast),
        row("Start-up", "start_ms", duration, as_fast),
        row("Peak memory", "peak_bytes", size, less),
        row("Model size", "file_bytes", size, less),
        MetricChange("Quality", "the reference", quality),
    )


def _untried(
    models: Mapping[str, ModelResults], sections: Sequence[Lesson], left_out: Mapping[str, Finding]
) -> Iterator[str]:
    for reason in left_out.values():
        yield f"{reason.message} {reason.remedy}"
    about: dict[str, list[str]] = defaultdict(list)
    for name, each in models.items():
        for text in _untried_on(each, is_tuning_left_out=name in left_out):
            about[text].append(name)
    for text, names in about.items():
        yield text if len(names) == len(models) else f"{', '.join(names)}: {text}"
    if failed := [each.name for each in sections if each.status == "failed"]:
        yield f"What {counted(len(failed), 'failed section')} would measure: {_listed(failed)}."


def _untried_on(model: ModelResults, *, is_tuning_left_out: bool) -> Iterator[str]:
    tuning = model.find(Tuning)
    selection = model.find(Selection)
    if tuning is None and not is_tuning_left_out:
        yield "Tuning, which searches session options and conversions: run `workbench tune`."
    if tuning is not None:
        if any(each.id == "lossy-not-tried" for each in tuning.findings):
            yield "fp16 and int8, which change the outputs. `--max-changed 2%` allows them."
        if tuning.untried:
            yield f"The time budget ended before: {_listed(tuning.untried)}. Raise `--budget`."
        if undecided := [each.name for each in tuning.attempts if each.outcome == "undecided"]:
            yield f"Tried, but too noisy to decide: {_listed(undecided)}. Raise `--budget`."
    preparation = model.find(Preparation)
    if preparation and not model.has_lossy_recipe:
        step = preparation.unconfirmed_step(model.context())
        if step:
            yield (
                f"The {step.name} model against your limit. It is not recommended until its "
                "error is known to be acceptable: give `--inputs` and `--max-changed 2%`."
            )
    candidates = selection.candidates if selection else ()
    if emulated := [each.label for each in candidates if each.evidence == "emulated"]:
        yield f"Speed on {' and '.join(emulated)}, which this machine only emulates."
    copies = model.find(Copies)
    if copies and not copies.has_device_memory:
        yield "A GPU or NPU with memory of its own, where IO binding can save copies."
    if selection and not selection.inputs_supplied:
        yield "Your own inputs: these were generated. Give real ones with `--inputs`."


def _listed(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMES
    return "; ".join(names[:_MOST_NAMES]) + (f"; and {rest} more" if rest > 0 else "")
