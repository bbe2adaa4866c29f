"""Run the model on every candidate, prove where it ran, then time those that are right."""

import contextlib
from typing import Any

from msgspec.structs import replace

from workbench.arguments import Names, as_list
from workbench.commands.select.findings import selection_findings
from workbench.commands.select.gate import Gate
from workbench.commands.select.placement import with_placement
from workbench.commands.select.policies import with_choices
from workbench.commands.select.result import CandidateResult, Selection
from workbench.errors import ProviderError, ProviderUnavailableError
from workbench.files import PathLike
from workbench.measure import statistics
from workbench.measure.benchmark import Timing, benchmark
from workbench.measure.candidates import Candidates, Target, with_distinct_labels
from workbench.measure.experiment import Experiment
from workbench.measure.findings import agreement_findings, runtime_findings
from workbench.measure.runner import SessionRunner
from workbench.measure.settings import Settings
from workbench.models.locate import DEFAULT_MODEL
from workbench.progress import steps_bar
from workbench.results.records import Comparison, Finding


def select(
    model: PathLike = DEFAULT_MODEL,
    providers: Candidates = None,
    *,
    require: Names = None,
    max_cpu_nodes: int | str | None = None,
    policies: bool = False,
    **settings: Any,
) -> Selection:
    """Which provider really runs the model, and which is fastest?

    `providers` holds names or `Candidate`s. By default it is every provider that ONNX Runtime
    lists; the CPU always takes part. `require` names providers that must run the model, with at
    most `max_cpu_nodes` left to the CPU: see `.passed`. `policies` also shows what ONNX Runtime's
    own ways of choosing pick. `settings` are the fields of `Settings`.
    """
    gate = Gate.read(require, max_cpu_nodes)
    named = [*as_list(providers), *gate.names]
    experiment = Experiment(model, named, Settings.parse(settings))
    targets = experiment.targets
    if not any(target.provider.is_cpu for target in targets):
        targets = with_distinct_labels([experiment.cpu, *targets])
    with contextlib.ExitStack() as stack:
        try:
            findings = stack.enter_context(experiment).findings
        except ProviderError as error:
            return gate.judge(_without_reference(experiment, targets, error), experiment.machine)
        results: dict[str, CandidateResult] = {}
        runners: dict[str, SessionRunner] = {}
        with steps_bar("Checking providers", len(targets)) as bar:
            for target in targets:
                results[target.label], runner = _examine(experiment, target, findings)
                runners.update({target.label: runner} if runner else {})
                bar.update()
        timing, still_warming = benchmark(runners, experiment.budget)

    candidates = _with_timings(results, timing)
    slower = [c for c in candidates if c.against_fastest and c.against_fastest.verdict == "slower"]
    has_winner = timing.samples and len(slower) == len(timing.samples) - 1
    selection = Selection(
        environment=experiment.runtime.environment,
        model=experiment.workload.record,
        winner=_fastest(timing) if has_winner else None,
        candidates=candidates,
        stopped=timing.stopped if timing.samples else None,
    )
    findings += selection_findings(selection, experiment.named, still_warming)
    if policies:
        selection = with_choices(selection, experiment.machine, experiment.timeout)
    return gate.judge(selection, experiment.machine).with_findings(findings)


def _unexamined(target: Target, reason: str) -> CandidateResult:
    return CandidateResult(
        label=target.label,
        provider=target.provider.name,
        status="skipped",
        runtime=f"{target.runtime.wheel} {target.runtime.version}",
        reason=reason,
        options=target.options,
        session_options=target.session_options,
    )


def _without_reference(
    experiment: Experiment, targets: list[Target], error: ProviderError
) -> Selection:
    """The CPU crashed or hung, so nothing can be shown to be right."""
    rows = [_unexamined(target, "the CPU gave no outputs to compare with") for target in targets]
    cpu = next(place for place, row in enumerate(rows) if row.provider == "cpu")
    rows[cpu] = _with_error(rows[cpu], error)
    return Selection(
        environment=experiment.runtime.environment,
        model=experiment.workload.record,
        winner=None,
        candidates=tuple(rows),
        findings=(Finding("provider-failed", "error", error.cause, error.remedy),),
    )


def _examine(
    experiment: Experiment, target: Target, findings: list[Finding]
) -> tuple[CandidateResult, SessionRunner | None]:
    """The candidate's row, and its runner if it has earned a place in the rounds."""
    row = _unexamined(target, target.provider.skip or "")
    if target.provider.skip:
        return row, None
    try:
        verified = experiment.verify(experiment.runner(target))
    except ProviderError as error:
        return _with_error(row, error), None
    findings += runtime_findings(verified) + agreement_findings(verified)
    row = replace(
        row,
        status="ok",
        evidence=verified.process.evidence,
        create_ms=verified.runner.create_ms,
        first_run_ms=verified.first_run_ms,
        nodes=verified.nodes,
        operators=verified.placement,
        agreement=verified.agreement,
        device=verified.process.device,
        log=verified.process.worker.log,
    )
    row = with_placement(row, verified, experiment)
    if verified.agreement.verdict == "differ":
        row = replace(row, status="wrong", reason=verified.agreement.detail)
    elif row.evidence == "emulated":
        row = replace(row, reason="a software device, so not timed")
    else:
        return row, verified.runner
    verified.process.close()
    return row, None


def _with_error(row: CandidateResult, error: ProviderError) -> CandidateResult:
    status = "unavailable" if isinstance(error, ProviderUnavailableError) else "failed"
    reason = error.reason
    return replace(row, status=status, reason=reason, remedy=error.remedy, log=error.log)


def _fastest(timing: Timing) -> str:
    """By paired ratios: plain medians can disagree with them when the machine drifts."""
    samples = timing.samples

    def worst_ratio(label: str) -> float:
        return max(statistics.compare(samples[label], other).ratio for other in samples.values())

    return min(samples, key=worst_ratio)


def _p99(samples: list[float]) -> float | None:
    return statistics.p99(samples) if len(samples) >= statistics.LEAST_SAMPLES_FOR_P99 else None


def _with_timings(
    results: dict[str, CandidateResult], timing: Timing
) -> tuple[CandidateResult, ...]:
    rows = dict(results)
    for label, error in timing.failures.items():
        rows[label] = _with_error(rows[label], error)
    fastest = _fastest(timing) if timing.samples else ""
    for label, samples in timing.samples.items():
        rows[label] = replace(
            rows[label],
            median_ms=statistics.median(samples),
            ci_ms=statistics.median_interval(samples),
            p99_ms=_p99([each for one in samples for each in one]),
            against_fastest=Comparison(1.0, (1.0, 1.0), "same")
            if label == fastest
            else statistics.compare(samples, timing.samples[fastest]),
            rounds=tuple(samples),
        )
    return tuple(rows.values())
