"""Run the model on every candidate, prove where it ran, then time those that are right."""

import contextlib
from typing import Annotated

from workbench.arguments import Names, Paths, as_list, as_paths, as_regression
from workbench.commands.select.entrants import (
    Entrant,
    entrants,
    examine,
    failed_row,
    in_full_precision,
    precision_findings,
)
from workbench.commands.select.findings import selection_findings
from workbench.commands.select.gate import Gate
from workbench.commands.select.policies import with_choices
from workbench.commands.select.regression import (
    against_first,
    judge_regression,
    time_in_fresh_sessions,
)
from workbench.commands.select.result import CandidateResult, Selection
from workbench.commands.select.timing import Timed
from workbench.commands.select.versions import with_right_version
from workbench.errors import ProviderError, WorkbenchError
from workbench.measure.candidates import Candidates
from workbench.measure.experiment import Experiment
from workbench.measure.settings import Settings, SharedOptions
from workbench.measure.verify import VerifiedSession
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
    first, *later = [*(as_paths(model) or [str(model)]), *as_paths(others)]
    if limit is not None and not later:
        raise WorkbenchError(
            "`--max-regression` compares model files, and only one is given.",
            "Write `workbench select before.onnx after.onnx --max-regression 5%`.",
        )
    named = [*as_list(providers), *gate.names]
    files = [first, *later] if later else []
    is_converted = any(open_model(each).precision != "fp32" for each in files)
    experiment = Experiment(
        first, named, Settings.parse(settings), is_thorough=is_converted, prefers_unoptimized=True
    )
    field = entrants(experiment, later)
    named_targets = experiment.targets if experiment.named else []
    with contextlib.ExitStack() as stack:
        try:
            findings = stack.enter_context(experiment).findings
        except ProviderError as error:
            selection = _without_reference(experiment, field, error)
            selection = gate.judge(selection, experiment.machine, ())
            return judge_regression(selection, field, named_targets, limit)
        rows: dict[str, CandidateResult] = {}
        sessions: dict[str, VerifiedSession] = {}
        for each in field:  # It may grow meanwhile.
            first_row = rows[each.first] if each.first else None
            rows[each.target.label], verified = examine(experiment, each, findings, first_row)
            sessions.update({each.target.label: verified} if verified else {})
            field += in_full_precision(each, rows[each.target.label])
        findings += precision_findings(field, rows)
        findings = with_right_version(findings, field, rows)
        timed = Timed(experiment)
        if limit is None:
            timed.add(sessions, experiment.budget)
        else:
            time_in_fresh_sessions(timed, sessions, field, limit)

    candidates = timed.rows(rows)
    close = [
        c.label for c in candidates if c.against_fastest and c.against_fastest.verdict != "slower"
    ]
    selection = Selection(
        environment=experiment.environment(),
        model=experiment.workload.record,
        winner=close[0] if len(close) == 1 else None,
        candidates=candidates,
        stopped=timed.timing.stopped if close else None,
        by_size=timed.by_size(),
        **experiment.counts(),
    )
    findings += selection_findings(selection, experiment.named, timed.still_warming)
    if policies:
        selection = with_choices(selection, experiment.machine, experiment.timeout)
    variations = {each.target.label for each in field if each.target.is_variation}
    selection = against_first(selection, field, timed)
    selection = gate.judge(selection, experiment.machine, variations)
    selection = judge_regression(selection, field, named_targets, limit)
    return selection.with_findings(findings)


def _without_reference(
    experiment: Experiment, field: list[Entrant], error: ProviderError
) -> Selection:
    """The CPU crashed or hung, so nothing can be shown to be right."""
    rows = [each.row("the CPU gave no outputs to compare with") for each in field]
    cpu = next(place for place, row in enumerate(rows) if row.provider == "cpu")
    rows[cpu] = failed_row(rows[cpu], error)
    return Selection(
        environment=experiment.runtime.environment,
        model=experiment.workload.record,
        winner=None,
        candidates=tuple(rows),
        findings=(Finding("provider-failed", "error", error.cause, error.remedy),),
    )
