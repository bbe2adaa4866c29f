"""Run the model on every candidate, prove where it ran, then time those that are right."""

import contextlib
from typing import Annotated

from msgspec.structs import replace

from workbench.arguments import Names, Paths, as_list, as_paths, as_regression
from workbench.commands.select.entrants import Entrant, failed_row, list_entrants
from workbench.commands.select.examination import Examination, examine
from workbench.commands.select.findings import selection_findings
from workbench.commands.select.gate import Gate
from workbench.commands.select.policies import with_choices
from workbench.commands.select.regression import (
    against_first,
    judge_regression,
    time_in_fresh_sessions,
)
from workbench.commands.select.result import Selection
from workbench.commands.select.timing import PooledTiming, sole_winner
from workbench.errors import ProviderError, WorkbenchError
from workbench.measure.candidates import Candidates
from workbench.measure.experiment import Experiment
from workbench.measure.settings import Settings, SharedOptions
from workbench.models.locate import DEFAULT_MODEL, open_model
from workbench.options import PROVIDER_FLAG, REQUIRE_FLAG, Flag, Positional
from workbench.results.records import Finding


def select(
    model: Paths = DEFAULT_MODEL,
    providers: Annotated[Candidates, PROVIDER_FLAG] = None,
    *,
    require: Annotated[Names, REQUIRE_FLAG] = None,
    max_cpu_nodes: Annotated[
        int | str | None, Flag("N", label="Max CPU nodes", is_check=True)
    ] = None,
    allow_emulated: bool = False,
    policies: bool = False,
    others: Annotated[Paths, Positional(label="Other models", repeatable=True)] = None,
    max_regression: Annotated[float | str | None, Flag("5%", is_check=True)] = None,
    **settings: SharedOptions,
) -> Selection:
    """Find which provider really runs a model, and which is fastest.

    Args:
        model: The model: a path, hf:OWNER/REPO/FILE or sample:NAME. In Python: a list compares
            several models.
        providers: An execution provider, such as cpu, cuda, webgpu or qnn. By default, all that
            ONNX Runtime lists. The CPU is always included. In Python: also a `Candidate`.
        require: Fail unless this provider runs the model.
        max_cpu_nodes: Fail if a required provider leaves more than this many nodes on the CPU.
        allow_emulated: Let a required provider pass on a software device.
        policies: Also show what ONNX Runtime would choose by itself.
        others: More model files. Each is checked against the first, and timed in the same rounds.
        max_regression: Fail if another model gives different outputs, or is slower by more than
            this. In Python: such as `"5%"`.
        **settings: The shared options, such as `dims`, `inputs` and `budget`. See `Settings`.

    Returns:
        The status, node placement and time of each candidate. `.winner` names the fastest, and
        `.passed` says whether `require` and `max_regression` were shown to be met. `.gate` is
        `"passed"`, `"failed"` or `"undecided"`.
    """
    gate = Gate.read(require, max_cpu_nodes, allow_emulated)
    limit = as_regression(max_regression)
    files = _model_files(model, others, limit)
    experiment = Experiment(
        files[0],
        [*as_list(providers), *gate.names],
        Settings.parse(settings),
        is_thorough=_compares_low_precision(files),
        prefers_unoptimized=True,
    )
    entrants = list_entrants(experiment, files[1:])

    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(experiment)
        except ProviderError as error:
            selection = _without_reference(experiment, entrants, error)
            selection = gate.judge(selection, experiment.machine, variations=())
            return judge_regression(selection, experiment, entrants, limit)
        examination = examine(experiment, entrants)
        timing = PooledTiming(experiment)
        if limit is None:
            timing.add(examination.sessions, experiment.budget)
        else:
            time_in_fresh_sessions(timing, examination, limit)

    selection = _rank(experiment, examination, timing)
    _share_times(experiment, examination, selection)
    findings = selection_findings(selection, experiment.named, timing.still_warming)
    if policies:
        selection = with_choices(selection, experiment.machine, experiment.timeout)
    selection = gate.judge(selection, experiment.machine, examination.variations)
    selection = judge_regression(selection, experiment, examination.entrants, limit)
    return selection.with_findings([*examination.findings, *findings])


def _model_files(model: Paths, others: Paths, limit: float | None) -> list[str]:
    files = as_paths(model)
    if not files:  # Opening it says what is wrong.
        files = [str(model)]
    files = [*files, *as_paths(others)]
    if limit is not None and len(files) == 1:
        raise WorkbenchError(
            "`--max-regression` compares model files, and only one is given.",
            "Write `workbench select before.onnx after.onnx --max-regression 5%`.",
        )
    return files


def _compares_low_precision(files: list[str]) -> bool:
    if len(files) == 1:
        return False
    return any(open_model(file).precision != "fp32" for file in files)


def _rank(experiment: Experiment, examination: Examination, timing: PooledTiming) -> Selection:
    selection = Selection(
        environment=experiment.environment(),
        model=experiment.workload.record,
        winner=None,
        candidates=timing.rows(examination.rows),
        by_size=timing.by_size(),
        **experiment.counts(),
    )
    contenders = [candidate.label for candidate in selection.contenders]
    if contenders:
        winner = sole_winner(contenders)
        selection = replace(selection, winner=winner, stopped=timing.timing.stopped)
    return against_first(selection, examination.entrants, timing)


def _share_times(experiment: Experiment, examination: Examination, selection: Selection) -> None:
    """Leave the first model's times as the baselines of a report's later sections."""
    for candidate in selection.timed:
        session = examination.sessions[candidate.label]
        if candidate.median_ms and session.runner.model == experiment.workload.path:
            steady_ms = candidate.median_ms - candidate.new_shape_charge_ms
            experiment.baseline_ms(session.target, steady_ms)


def _without_reference(
    experiment: Experiment, entrants: list[Entrant], error: ProviderError
) -> Selection:
    """The CPU crashed or hung, so nothing can be shown to be right."""
    rows = [entrant.skipped_row("the CPU gave no outputs to compare with") for entrant in entrants]
    cpu_place = [row.provider for row in rows].index("cpu")
    rows[cpu_place] = failed_row(rows[cpu_place], error)
    failure = Finding(
        "provider-failed",
        "error",
        error.cause,
        error.remedy,
        subject=rows[cpu_place].label,
        data={"provider": "cpu"},
    )
    return Selection(
        environment=experiment.runtime.environment,
        model=experiment.workload.record,
        winner=None,
        candidates=tuple(rows),
        findings=(failure,),
    )
