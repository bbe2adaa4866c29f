"""Run a model, a loop or a pipeline under each strategy, counting and timing what crosses."""

import contextlib
import functools
from collections import Counter
from typing import Annotated

from msgspec.structs import replace

from workbench.arguments import Pairs
from workbench.commands.copies import accounting
from workbench.commands.copies.aliasing import measure_aliasing, reshaping_nodes
from workbench.commands.copies.cases import Setup, file_setup, loop_setup, naming
from workbench.commands.copies.feeding import read_loop
from workbench.commands.copies.findings import copies_findings
from workbench.commands.copies.link import CostModel, measure_links
from workbench.commands.copies.recording import Recorder
from workbench.commands.copies.request import pipeline_file
from workbench.commands.copies.result import Copies, Strategy
from workbench.commands.copies.shapes_seen import profiles_for
from workbench.errors import DescriptionError, ProviderError
from workbench.files import PathLike, scratch_folder
from workbench.measure import statistics
from workbench.measure.benchmark import Timing, benchmark
from workbench.measure.candidates import Candidates, Target
from workbench.measure.choosing import Need, choose
from workbench.measure.experiment import Experiment
from workbench.measure.process import short_names
from workbench.measure.reference import Reference
from workbench.measure.settings import Settings, SharedOptions
from workbench.measure.shape_profiles import (
    may_be_their_fault,
    profile_keys,
    refused_finding,
    with_shapes,
)
from workbench.measure.verify import VerifiedSession
from workbench.models.element_types import check_numpy_types
from workbench.models.locate import DEFAULT_MODEL
from workbench.options import PROVIDER_FLAG, Flag, PythonOnly
from workbench.results.records import Agreement, Finding
from workbench.worker import arrays
from workbench.worker.protocol import Outputs

_NEED = Need(lambda provider: provider.memory is not None, "Host-device copies")
_STAGED = ("pinned", "stream")


def copies(
    model: PathLike = DEFAULT_MODEL,
    provider: Annotated[Candidates, PROVIDER_FLAG] = None,
    *,
    pipeline: Annotated[PathLike | None, Flag("FILE.py")] = None,
    feed: Annotated[Pairs, Flag("OUT=IN", repeatable=True)] = None,
    steps: Annotated[int | str | None, Flag("N")] = None,
    aliasing: bool = False,
    allow_unavailable: Annotated[bool, PythonOnly()] = False,
    **settings: SharedOptions,
) -> Copies:
    """Count host-device copies with and without IO binding.

    Args:
        model: The model: a path, hf:OWNER/REPO/FILE or sample:NAME.
        provider: An execution provider, such as cpu, cuda, webgpu or qnn. Of several, the first
            that has device memory is used. In Python: also a `Candidate`.
        pipeline: A Python file that connects several models. Their copies are counted together.
            Give it instead of a model.
        feed: Run the model in a loop, and feed this output back to this input. Without it, one run
            is measured. In Python: `{"output": "input"}`.
        steps: The number of steps of the loop or the pipeline. A loop has 30 by default.
        aliasing: Also time the operators that only change a shape.
        allow_unavailable: If the provider cannot run, measure the CPU and add a finding, instead of
            raising an error.
        **settings: The shared options, such as `dims`, `inputs` and `budget`. See `Settings`.

    Returns:
        The bytes copied and the time taken by each strategy.
    """
    parsed, described = Settings.parse(settings), pipeline_file(model, pipeline, feed)
    with contextlib.ExitStack() as stack:
        if described:
            folder = stack.enter_context(scratch_folder())
            setup = file_setup(*described, provider, steps, parsed, folder)
            experiment = stack.enter_context(setup.experiment)
        else:
            experiment = Experiment(model, provider, parsed)
            check_numpy_types(experiment.workload.graph, "workbench copies")
            loop = read_loop(experiment.workload.graph, feed, steps)
            setup = loop_setup(stack.enter_context(experiment), *loop)
        stack.enter_context(naming(setup.record.name, setup.case.pipeline.graphs))
        verified, findings, recorder = _recorded(setup, allow_unavailable)
        result = _measured(setup, verified, recorder)
        if aliasing:
            with recorder.process.building():
                found = measure_aliasing(recorder.pipeline, experiment.scratch)
            result = replace(result, aliasing=tuple(found))
        result = _checked_at_batch_of_two(result, setup, recorder)
    return result.with_findings([*copies_findings(result, recorder), *findings])


def _recorded(
    setup: Setup, allow_unavailable: bool, tries_profiles: bool = True
) -> tuple[VerifiedSession, list[Finding], Recorder]:
    experiment, profiles = setup.experiment, functools.cache(lambda: profiles_for(setup))

    def with_profiles(target: Target) -> Target:
        is_wanted = tries_profiles and profile_keys(target) and not target.fixes_shapes
        return with_shapes(target, profiles()) if is_wanted else target

    # Capture is one of the strategies, so the others run without it.
    targets = [target.without_capture() for target in experiment.targets]
    verified, findings = choose(experiment, _NEED, allow_unavailable, with_profiles, among=targets)
    count = setup.case.pipeline.parameters.get("steps", 1)
    # A pass may take as long as its steps would, each with the time of a first run.
    verified.process.worker.timeout += 4 * count * verified.first_run_ms / 1000
    recorder = Recorder(experiment, verified.runner, setup.case)
    try:
        recorder.record()
    except ProviderError as error:  # Another of the pipeline's models may refuse the profiles.
        if verified.target in (*targets, experiment.cpu) or not may_be_their_fault(error):
            raise
        verified.process.close()
        verified, findings, recorder = _recorded(setup, allow_unavailable, False)
        findings.append(refused_finding(verified.target.label, error))
    return verified, findings, recorder


def _measured(setup: Setup, verified: VerifiedSession, recorder: Recorder) -> Copies:
    pipeline, provider = setup.case.pipeline, verified.target.provider
    evidence, against_cpu = verified.process.evidence, _against_cpu(setup, verified, recorder)
    inside = [copy for copies in recorder.inside.values() for copy in copies]
    memories = {name: "pinned" if name in _STAGED else "pageable" for name in recorder.runners}
    crossings = [c for log in recorder.logs.values() for c in accounting.crossings(log, inside)]
    costs = {kind: CostModel(recorder.pipeline, kind, crossings) for kind in set(memories.values())}
    budget = setup.experiment.budget_on(verified.process)
    timing, _ = benchmark(recorder.runners, budget, yardstick=setup.experiment.yardstick)
    timing.raise_failure()
    strategies = tuple(
        _strategy(name, recorder, costs[memories[name]], timing, against_cpu)
        for name in recorder.runners
    )
    nodes: Counter[str] = Counter()
    for survey in recorder.survey.values():
        nodes.update({k: sum(n.values()) for k, n in short_names(survey["placement"]).items()})
    plain, right = recorder.logs["run"], [s for s in strategies if s.matches_reference]
    return Copies(
        environment=setup.experiment.environment(verified.target),
        model=setup.record,
        provider=provider.name,
        evidence=evidence,
        has_device_memory=provider.memory is not None,
        steps=max(plain["calls"].values()),
        feed=pipeline.feed,
        calls=plain["calls"],
        strategies=strategies,
        not_applicable=recorder.not_applicable,
        # An input that only the CPU reads, or a result that it writes, need not cross at all.
        least_h2d_bytes=min([plain["given_bytes"], *(s.h2d_bytes for s in right or strategies)]),
        least_d2h_bytes=min([plain["result_bytes"], *(s.d2h_bytes for s in right or strategies)]),
        against_cpu=against_cpu,
        links=measure_links(recorder.pipeline, sorted(costs)) if provider.memory else (),
        reshaping=reshaping_nodes(pipeline.graphs),
        nodes=dict(nodes),
        stopped=timing.stopped,
    )


def _against_cpu(setup: Setup, verified: VerifiedSession, recorder: Recorder) -> Agreement:
    """Model by model on equal feeds: over a whole loop, rounding grows and flips tokens."""
    if not setup.cpu_calls:
        return verified.agreement

    def flat(calls: dict[str, Outputs]) -> Outputs:
        return {f"{model}.{n}": v for model, outputs in calls.items() for n, v in outputs.items()}

    with recorder.process.building():
        replayed = [flat(recorder.pipeline.replay(file)) for file in setup.cpu_calls]
    saved = (arrays.load(file).items() for file in setup.cpu_calls)
    expected = [flat({model: call["outputs"] for model, call in calls}) for calls in saved]
    graphs = setup.case.pipeline.graphs
    random = {name for name in expected[0] if graphs[name.partition(".")[0]].may_be_random}
    shared = expected[0].keys() & expected[1].keys()  # One input may skip a model.
    reference = Reference.of(
        setup.cpu_calls, expected, frozenset(random | (expected[0].keys() - shared))
    )
    precisions = [graph.precision for graph in graphs.values()]
    return reference.judge(replayed, setup.experiment.allowance(verified.target, precisions))


def _strategy(
    name: str,
    recorder: Recorder,
    cost_model: CostModel,
    timing: Timing,
    cpu: Agreement,
) -> Strategy:
    log, own, samples = recorder.logs[name], recorder.agreements[name], timing.samples[name]
    total_ms, ci_ms, against_run = statistics.paired_times(timing.samples, "run")[name]
    inside = [copy for copies in recorder.inside.values() for copy in copies]
    rows = accounting.transfers(log, inside, cost_model)
    crossing = tuple(row for row in rows if row.direction != "d2d" and row.cause != "wait")
    at_boundary = sum(row.ms for row in crossing if row.cause != "Memcpy node")
    computing_ms = max(total_ms - at_boundary - log["host_ms"], 0)
    plain, sets = recorder.logs["run"], recorder.experiment.workload.request.sets
    is_private = bool(sets and sets.shares)  # A picture of the outputs could show recorded inputs.
    return Strategy(
        name=name,
        h2d_bytes=sum(row.total_bytes for row in crossing if row.direction == "h2d"),
        d2h_bytes=sum(row.total_bytes for row in crossing if row.direction == "d2h"),
        copy_ms=sum((row.ms for row in crossing), 0.0),
        total_ms=total_ms,
        ci_ms=ci_ms,
        matches_reference="differ" not in (own.verdict, cpu.verdict),
        agreement=own,
        against_run=against_run,
        transfers=crossing,
        set_apart=tuple(row for row in rows if row not in crossing),
        progress=accounting.progress(log, crossing, cost_model),
        timeline=accounting.timeline(log, plain, cost_model, computing_ms),
        preview=() if is_private else accounting.preview(recorder.outputs[name]),
        rounds=tuple(samples),
        **recorder.runners[name].remote.pace(),
    )


def _checked_at_batch_of_two(result: Copies, setup: Setup, recorder: Recorder) -> Copies:
    """At a batch of 1 a wrong stride or a swapped row cannot show."""
    if setup.batch_of_two is None or len(result.strategies) == 1 or recorder.opened is None:
        return result
    second = Recorder(setup.experiment, recorder.opened, setup.batch_of_two)
    try:
        second.record(tuple(recorder.runners))
        agreements = second.agreements
    except (ProviderError, DescriptionError):
        return result  # The model takes no such batch.
    strategies = tuple(
        replace(each, matches_reference=False, agreement=agreements[each.name])
        if each.name in agreements and agreements[each.name].verdict == "differ"
        else each
        for each in result.strategies
    )
    return replace(result, strategies=strategies, also_checked_at_batch=2)
