"""What a report did not try, and how to have it tried."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from workbench.batch.report.gains import ModelResults
from workbench.batch.report.request import ReportRequest
from workbench.batch.report.result import Lesson
from workbench.commands.prepare.result import Preparation
from workbench.commands.select.result import Selection
from workbench.commands.tune.result import Tuning
from workbench.results.text import counted, phrase_listing

_MOST_NAMES = 4  # More would not fit on the first screen.
_ALLOWING_LOSS = {"--max-changed": ["2%"]}


def untried(
    models: Mapping[str, ModelResults],
    whole: ModelResults,
    sections: Sequence[Lesson],
    request: ReportRequest,
) -> Iterator[str]:
    """Yield each thing once. It names its models, unless it holds for all of them."""
    for reason in request.left_out.values():
        yield f"{reason.message} {reason.remedy}"

    if tuning := whole.find(Tuning):
        yield from _untried_in_tuning(tuning, request)
    elif not any(model.find(Tuning) for model in models.values()):
        command = request.invocation.line("tune")
        yield f"Tuning, which searches session options and conversions: `{command}`"

    models_by_text: dict[str, list[str]] = defaultdict(list)
    for name, model in models.items():
        for text in _untried_on(model, request):
            models_by_text[text].append(name)
    for text, names in models_by_text.items():
        if len(names) == len(models):
            yield text
        else:
            yield f"{', '.join(names)}: {text}"

    failed = [section.name for section in sections if section.status == "failed"]
    if failed:
        listed = phrase_listing(failed, _MOST_NAMES)
        yield f"What {counted(len(failed), 'failed section')} would measure: {listed}."


def _untried_on(model: ModelResults, request: ReportRequest) -> Iterator[str]:
    if tuning := model.find(Tuning):
        yield from _untried_in_tuning(tuning, request)

    preparation = model.find(Preparation)
    if preparation and not model.has_lossy_recipe:
        step = preparation.unconfirmed_step(model.context())
        if step:
            yield (
                f"The {step.name} model against your limit. It is not recommended until its "
                "error is known to be acceptable: "
                f"`{request.invocation.line('report', _ALLOWING_LOSS)}`"
            )

    selection = model.find(Selection)
    if selection is None:
        return
    emulated = [row.label for row in selection.candidates if row.evidence == "emulated"]
    if emulated:
        yield f"Speed on {' and '.join(emulated)}, which this machine only emulates."
    if selection.inputs_supplied or request.recording or selection.model is None:
        return
    assumed = ", ".join(f"{name}={size}" for name, size in selection.model.assumed.items())
    if assumed:
        yield (
            f"Your own inputs: these were generated, and {assumed} assumed. Give real ones with "
            "`--inputs`, or their sizes with `--dim`."
        )
    else:
        yield "Your own inputs: these were generated. Give real ones with `--inputs`."


def _untried_in_tuning(tuning: Tuning, request: ReportRequest) -> Iterator[str]:
    if any(finding.id == "lossy-not-tried" for finding in tuning.findings):
        command = request.invocation.line("report", _ALLOWING_LOSS)
        yield f"fp16 and int8, which change the outputs a little. To allow them: `{command}`"
    longer = request.remedy_writer().with_larger_budget()
    if tuning.untried:
        listed = phrase_listing(tuning.untried, _MOST_NAMES)
        yield f"The time budget ended before: {listed}. With more: `{longer}`"
    undecided = [attempt.name for attempt in tuning.attempts if attempt.outcome == "undecided"]
    if undecided:
        yield f"Tried, but too close to call: {phrase_listing(undecided, _MOST_NAMES)}."
