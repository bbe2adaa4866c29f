"""What a report did not try, and how to have it tried."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from workbench.batch.report.gains import ModelResults
from workbench.batch.report.result import Lesson
from workbench.commands.copies.result import Copies
from workbench.commands.prepare.result import Preparation
from workbench.commands.select.result import Selection
from workbench.commands.tune.result import Tuning
from workbench.results.records import Finding
from workbench.results.text import counted

_MOST_NAMES = 4  # More would not fit on the first screen.


def untried(
    models: Mapping[str, ModelResults], sections: Sequence[Lesson], left_out: Mapping[str, Finding]
) -> Iterator[str]:
    """Yield each thing once. It names its models, unless it holds for all of them."""
    for reason in left_out.values():
        yield f"{reason.message} {reason.remedy}"

    models_by_text: dict[str, list[str]] = defaultdict(list)
    for name, model in models.items():
        for text in _untried_on(model, is_tuning_left_out=name in left_out):
            models_by_text[text].append(name)
    for text, names in models_by_text.items():
        if len(names) == len(models):
            yield text
        else:
            yield f"{', '.join(names)}: {text}"

    failed = [section.name for section in sections if section.status == "failed"]
    if failed:
        yield f"What {counted(len(failed), 'failed section')} would measure: {_listed(failed)}."


def _untried_on(model: ModelResults, *, is_tuning_left_out: bool) -> Iterator[str]:
    tuning = model.find(Tuning)
    if tuning:
        yield from _untried_in_tuning(tuning)
    elif not is_tuning_left_out:
        yield "Tuning, which searches session options and conversions: run `workbench tune`."

    preparation = model.find(Preparation)
    if preparation and not model.has_lossy_recipe:
        step = preparation.unconfirmed_step(model.context())
        if step:
            yield (
                f"The {step.name} model against your limit. It is not recommended until its "
                "error is known to be acceptable: give `--inputs` and `--max-changed 2%`."
            )

    selection = model.find(Selection)
    if selection:
        emulated = [row.label for row in selection.candidates if row.evidence == "emulated"]
        if emulated:
            yield f"Speed on {' and '.join(emulated)}, which this machine only emulates."
    copies = model.find(Copies)
    if copies and not copies.has_device_memory:
        yield "A GPU or NPU with memory of its own, where IO binding can save copies."
    if selection and not selection.inputs_supplied:
        yield "Your own inputs: these were generated. Give real ones with `--inputs`."


def _untried_in_tuning(tuning: Tuning) -> Iterator[str]:
    if any(finding.id == "lossy-not-tried" for finding in tuning.findings):
        yield "fp16 and int8, which change the outputs. `--max-changed 2%` allows them."
    if tuning.untried:
        yield f"The time budget ended before: {_listed(tuning.untried)}. Raise `--budget`."
    undecided = [attempt.name for attempt in tuning.attempts if attempt.outcome == "undecided"]
    if undecided:
        yield f"Tried, but too noisy to decide: {_listed(undecided)}. Raise `--budget`."


def _listed(names: Sequence[str]) -> str:
    text = "; ".join(names[:_MOST_NAMES])
    if len(names) > _MOST_NAMES:
        text += f"; and {len(names) - _MOST_NAMES} more"
    return text
