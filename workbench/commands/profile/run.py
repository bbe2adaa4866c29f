"""Record a trace, and measure how much the profiler distorts it."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from msgspec.structs import asdict

from workbench.arguments import as_count, is_unset
from workbench.commands.copies.cases import Setup, file_setup, naming
from workbench.commands.copies.request import given_pipeline
from workbench.commands.profile.result import Profile
from workbench.commands.trace.causes.evidence import Known
from workbench.commands.trace.findings import profile_findings
from workbench.commands.trace.origins import optimized_graph
from workbench.commands.trace.run import with_findings
from workbench.files import PathLike, scratch_folder
from workbench.measure import statistics
from workbench.measure.benchmark import benchmark
from workbench.measure.candidates import Candidates, Target
from workbench.measure.choosing import Need, choose
from workbench.measure.experiment import Experiment
from workbench.measure.runner import (
    AnyRunner,
    PipelineRunner,
    ProfiledPipelineRunner,
    SessionRunner,
)
from workbench.measure.settings import Settings, SharedOptions
from workbench.models.locate import DEFAULT_MODEL
from workbench.options import OUT_FILE_FLAG, PROVIDER_FLAG, Flag, PythonOnly
from workbench.progress import advance, steps_bar
from workbench.recorder.interception import FLUSH_DENORMALS
from workbench.results.output import OutputFile, model_keys
from workbench.results.records import Finding
from workbench.traces.analysis import Analysis
from workbench.traces.formats.recognition import read_events
from workbench.traces.model_facts import model_facts
from workbench.traces.origins import origins, unexercised

_DEFAULT_RUNS = 100
_MOST_NODE_EVENTS = 100_000
_LEAST_RUNS = 3
_ROUNDS = 10
_SECONDS_PER_UPDATE = 0.5
_Profiled = SessionRunner | ProfiledPipelineRunner
_NEED = Need(lambda provider: provider.accelerator and not provider.builds_engine, "", False)


def profile(
    model: PathLike = DEFAULT_MODEL,
    provider: Annotated[Candidates, PROVIDER_FLAG] = None,
    *,
    runs: Annotated[int | str | None, Flag("N")] = None,
    out: Annotated[PathLike | None, OUT_FILE_FLAG] = None,
    pipeline: Annotated[PathLike | None, Flag("FILE.py")] = None,
    steps: Annotated[int | str | None, Flag("N")] = None,
    allow_unavailable: Annotated[bool, PythonOnly()] = False,
    **settings: SharedOptions,
) -> Profile:
    """Record a profiling trace and analyse it.

    Args:
        model: The model: a path, hf:OWNER/REPO/FILE or sample:NAME.
        provider: An execution provider, such as cpu, cuda, webgpu or qnn. By default, a hardware
            GPU if one works, otherwise the CPU. In Python: also a `Candidate`.
        runs: The number of runs to record. Default: up to 100, within the budget.
        out: Save the raw trace to this file.
        pipeline: A Python file that connects several models, as for `copies`. One run is then a
            whole pass.
        steps: The number of steps of the pipeline.
        allow_unavailable: If the provider cannot run, measure the CPU and add a finding, instead of
            raising an error.
        **settings: The shared options, such as `dims`, `inputs` and `budget`. See `Settings`.

    Returns:
        A `Profile`: the trace, and the time of a run without the profiler.
    """
    wanted = None if is_unset(runs) else as_count(runs, "The number of runs", 2, 100_000)
    parsed, described, kept = Settings.parse(settings), given_pipeline(model, pipeline, steps), None
    with contextlib.ExitStack() as stack:
        setup = None
        if described:
            setup = file_setup(
                *described, provider, steps, parsed, stack.enter_context(scratch_folder())
            )
            stack.enter_context(naming(setup.record.name))
        experiment = setup.experiment if setup else Experiment(model, provider, parsed)
        graphs = [*setup.case.pipeline.graphs.values()] if setup else [experiment.workload.graph]
        if out is not None and not is_unset(out):
            # A pipeline is known by its own file, since several may start with one model.
            inputs = [*(described or ())[1:], *(file for each in graphs for file in each.files)]
            name = (setup.record if setup else experiment.workload.record).name
            kept = OutputFile(out, "profile", model=name, keys=model_keys(inputs), protect=inputs)
        verified, findings = choose(stack.enter_context(experiment), _NEED, allow_unavailable)
        nodes, budget = sum(verified.nodes.values()) or 1, experiment.budget_on(verified.process)
        unprofiled: AnyRunner = verified.runner
        if setup:
            opened = setup.case.pipeline.open(verified.process, verified.runner)
            (unprofiled := PipelineRunner(verified.process, opened)).activate().infer(
                setup.case.inputs[0]
            )
            nodes *= max(unprofiled.remote.transfer_log()["calls"].values())
        # Runs that were asked for by number are all made; others end with the budget.
        seconds, affordable = (
            math.inf if wanted else budget / 2,
            max(_LEAST_RUNS, _MOST_NODE_EVENTS // nodes),
        )
        with _profiled(experiment, verified.target, setup) as recorder:
            file = _record(recorder, wanted or _whole_passes(recorder, affordable), seconds)
            analysis, graph = Analysis(read_events(file), mix_size := recorder.mix_size), graphs[0]
            is_one = len(graphs) == 1
            found = (
                origins(analysis.nodes, graph, optimized_graph(recorder.process, graph))
                if is_one
                else {}
            )
            facts = model_facts(graph, found) if is_one else None
            if kept:
                kept.write(file.read_bytes())

        # A process of its own: pauses between turns would show in the trace as slow runs, and
        # the heap that a finished trace leaves behind slows the next one.
        recorder = _profiled(experiment, verified.target, setup)
        recorder.rest()
        sides: dict[str, AnyRunner] = {"on": recorder, "off": unprofiled}
        options = verified.target.session_plan({}, None).session_options
        known = Known(facts, options, verified.target.runtime.environment.onnxruntime)
        uses_cpu = not setup and any(node.provider == "cpu" for node in analysis.nodes)
        if facts and facts.denormal_weights and uses_cpu and not known.flushes_denormals:
            sides["flushed"] = _flushing(experiment, verified.target)
        timing, _ = benchmark(
            sides, budget / 2, most_rounds=_ROUNDS, yardstick=experiment.yardstick
        )
        timing.raise_failure()
        profiled, plain = tuple(timing.samples["on"]), tuple(timing.samples["off"])

    if flushed := timing.samples.get("flushed"):
        known = dataclasses.replace(known, flushed=statistics.compare(tuple(flushed), plain))
    trace = with_findings(analysis, file.name, found, known)
    trace = trace.with_findings(unexercised(graph, found) if is_one else [])
    fields: dict[str, Any] = asdict(trace) | {
        "environment": experiment.environment(verified.target),
        "model": setup.record if setup else experiment.workload.record,
        "source": kept.path.name if kept else "",
        "evidence": recorder.process.evidence,
        # The distortion is measured here, so no estimate of it is needed.
        "findings": tuple(each for each in trace.findings if each.id != "profiler-distortion"),
    }
    result = Profile(
        **fields,
        provider=verified.target.provider.name,
        unprofiled_ms=statistics.median(plain),
        distortion=statistics.compare(profiled, plain),
        profiled_rounds=profiled,
        unprofiled_rounds=plain,
        inputs_supplied=None if setup else experiment.supplied,
        inputs_traced=min(mix_size, trace.steady_count),
        inputs_timed=mix_size,
    )
    said = {each.id for each in trace.findings}  # The trace's version gives the cost too.
    findings = [each for each in findings if each.id not in said]
    fused = _fused_findings(verified.target, result)
    return result.with_findings([*profile_findings(result), *fused, *findings])


def _fused_findings(target: Target, result: Profile) -> Iterator[Finding]:
    if fusion := target.provider.fusion_among(node.operator for node in result.nodes):
        prefix, entry = fusion
        message = f"{target.label} runs many nodes as one {prefix}, so the trace cannot show them."
        remedy = (
            f"To see each node, give `--session-option {entry}=1`. The model may then be slower."
        )
        yield Finding("nodes-fused", "info", message, remedy)


def _profiled(experiment: Experiment, target: Target, setup: Setup | None) -> _Profiled:
    process = experiment.launch(target)
    if setup:
        passes = ProfiledPipelineRunner(process, setup.case.pipeline.open(process)).activate()
        passes.infer(setup.case.inputs[0])
        return passes
    options = {"enable_profiling": True, "profile_file_prefix": process.worker.folder / "trace"}
    recorder = SessionRunner(process, experiment.workload.path, **options).activate()
    recorder.infer(experiment.inputs[0])
    recorder.use([each.file for each in experiment.reference_for(recorder.process).timed])
    return recorder


def _flushing(experiment: Experiment, target: Target) -> SessionRunner:
    """In a new process: only the first session of one can flush denormals on the calling thread."""
    options: dict[str, Any] = {FLUSH_DENORMALS: "1"}
    runner = experiment.runner(target, **options).activate()
    runner.infer(experiment.inputs[0])
    runner.use([each.file for each in experiment.reference_for(runner.process).timed])
    runner.rest()
    return runner


def _whole_passes(recorder: _Profiled, affordable: int) -> int:
    runs = min(_DEFAULT_RUNS, affordable)
    return (
        runs
        if recorder.mix_size == 1
        else 1 + recorder.mix_size * max(runs // recorder.mix_size, 2)
    )


def _record(recorder: _Profiled, runs: int, seconds: float) -> Path:
    done, deadline = 1, time.monotonic() + seconds
    with steps_bar("Recording", runs) as bar:
        while done < runs and (
            done < max(_LEAST_RUNS, recorder.mix_size + 1) or time.monotonic() < deadline
        ):
            done += recorder.run_for(_SECONDS_PER_UPDATE, runs - done)
            advance(bar, done)
    return Path(recorder.remote.end_profiling())
