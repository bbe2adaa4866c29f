"""Record a trace, and measure how much the profiler distorts it."""

import contextlib
import math
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from msgspec.structs import asdict

from workbench.arguments import as_count, is_unset
from workbench.commands.copies.cases import Setup, file_setup, naming
from workbench.commands.copies.request import given_pipeline
from workbench.commands.profile.findings import with_profile_findings
from workbench.commands.profile.limit import with_limit
from workbench.commands.profile.result import Profile
from workbench.commands.trace.causes.evidence import Known
from workbench.commands.trace.origins import optimized_graph
from workbench.commands.trace.result import Trace
from workbench.commands.trace.run import with_findings
from workbench.files import PathLike, scratch_folder
from workbench.measure import statistics
from workbench.measure.benchmark import benchmark
from workbench.measure.candidates import Candidates, Target
from workbench.measure.choosing import Need, choose
from workbench.measure.experiment import Experiment
from workbench.measure.limit.calls import NodeCall, node_calls
from workbench.measure.limit.estimate import estimate_limit
from workbench.measure.runner import (
    AnyRunner,
    PipelineRunner,
    ProfiledPipelineRunner,
    SessionRunner,
)
from workbench.measure.settings import Settings, SharedOptions
from workbench.measure.verify import VerifiedSession
from workbench.models.graph import Graph, parse
from workbench.models.locate import DEFAULT_MODEL
from workbench.options import OUT_FILE_FLAG, PROVIDER_FLAG, Flag, PythonOnly
from workbench.progress import advance, steps_bar
from workbench.recorder.interception import FLUSH_DENORMALS
from workbench.results.output import OutputFile, model_keys
from workbench.results.records import ModelRecord
from workbench.traces.analysis import Analysis
from workbench.traces.formats.recognition import read_events
from workbench.traces.model_facts import model_facts
from workbench.traces.origins import origins, unexercised
from workbench.traces.records import ModelFacts, Origins

# By default, fewer runs are recorded where they would give more events than this. More would give
# steadier times, and a trace that is slower to write and to read.
_DEFAULT_RUNS = 100
_MOST_NODE_EVENTS = 100_000
_LEAST_RUNS = 3  # the first, which is warm-up, and two to show a spread
_MOST_RUNS = 100_000  # that may be asked for
# The rounds that compare the times with and without the profiler. More would narrow the interval,
# and let the profiler's buffer grow.
_ROUNDS = 10
_ROUNDS_FOR_A_RATIO = 4  # in a report that has the time of a run already
_SECONDS_PER_UPDATE = 0.5  # of the progress bar
_Profiled = SessionRunner | ProfiledPipelineRunner
# A provider that builds an engine shows it as one node, so by default it is not chosen.
_NEED = Need(
    suits=lambda provider: provider.accelerator and not provider.builds_engine,
    takes_emulators=False,
)


@dataclass(frozen=True)
class _Subject:
    """What is profiled: a model or, with a `setup`, a pipeline."""

    experiment: Experiment
    setup: Setup | None = None
    pipeline_file: Path | None = None

    @property
    def record(self) -> ModelRecord:
        if self.setup:
            return self.setup.record
        return self.experiment.workload.record

    @property
    def graphs(self) -> list[Graph]:
        if self.setup:
            return list(self.setup.case.pipeline.graphs.values())
        return [self.experiment.workload.graph]


@dataclass(frozen=True)
class _Recording:
    """A trace that was read, with what the model says of its nodes."""

    analysis: Analysis
    mix_size: int  # the sets of inputs that its runs go through
    graph: Graph | None  # None for several models, whose nodes are not mapped back
    origins: Origins
    facts: ModelFacts | None
    calls: list[NodeCall]  # none where no limit is given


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
    wanted_runs = None
    if not is_unset(runs):
        wanted_runs = as_count(runs, "The number of runs", 2, _MOST_RUNS)
    parsed = Settings.parse(settings)
    with contextlib.ExitStack() as stack:
        if described := given_pipeline(model, pipeline, steps):
            name, file = described
            folder = stack.enter_context(scratch_folder())
            setup = file_setup(name, file, provider, steps, parsed, folder)
            stack.enter_context(naming(setup.record.name))
            subject = _Subject(setup.experiment, setup, file)
        else:
            subject = _Subject(Experiment(model, provider, parsed))
        output = _output(out, subject)

        experiment = stack.enter_context(subject.experiment)
        verified, choice_findings = choose(experiment, _NEED, allow_unavailable)
        target = verified.target
        half_budget = experiment.budget_on(verified.process) / 2
        unprofiled, nodes_per_run = _unprofiled(subject, verified)
        recording = _record(subject, target, wanted_runs, nodes_per_run, half_budget, output)

        # A process of its own: pauses between turns would show in the trace as slow runs, and
        # the heap that a finished trace leaves behind slows the next one.
        profiled = _profiled(subject, target)
        profiled.rest()
        sides: dict[str, AnyRunner] = {"on": profiled, "off": unprofiled}
        known = Known(
            model=recording.facts,
            session_options=target.session_plan({}, None).session_options,
            version=target.runtime.environment.onnxruntime,
        )
        if not subject.setup and _denormals_may_matter(recording.analysis, known):
            sides["flushed"] = _flushing(experiment, target)
        has_baseline = experiment.shared.recall(experiment.fact_name("latency", target))
        rounds = _ROUNDS_FOR_A_RATIO if has_baseline else _ROUNDS
        timing, _ = benchmark(
            sides, half_budget, most_rounds=rounds, yardstick=experiment.yardstick
        )
        timing.raise_failure()
        profiled_rounds = tuple(timing.samples["on"])
        unprofiled_rounds = tuple(timing.samples["off"])
        unprofiled_ms = statistics.median(unprofiled_rounds)
        if not subject.setup:
            unprofiled_ms = experiment.baseline_ms(target, unprofiled_ms)
        for runner in sides.values():
            runner.rest()
        estimate = estimate_limit(experiment, target, recording.calls, unprofiled_ms)
        if not subject.setup:
            experiment.shared.first(experiment.fact_name("limit", target), estimate)

    if flushed_rounds := timing.samples.get("flushed"):
        known = replace(known, flushed=statistics.compare(tuple(flushed_rounds), unprofiled_rounds))
    trace = _summed_up(recording, known, source=output.path.name if output else "")
    fields: dict[str, Any] = asdict(trace) | {
        "environment": experiment.environment(target),
        "model": subject.record,
        "evidence": profiled.process.evidence,
    }
    result = Profile(
        **fields,
        provider=target.provider.name,
        unprofiled_ms=unprofiled_ms,
        distortion=statistics.compare(profiled_rounds, unprofiled_rounds),
        profiled_rounds=profiled_rounds,
        unprofiled_rounds=unprofiled_rounds,
        inputs_supplied=None if subject.setup else experiment.supplied,
        inputs_traced=min(recording.mix_size, trace.steady_count),
        inputs_timed=recording.mix_size,
    )
    if estimate:
        result = with_limit(result, estimate)
    return with_profile_findings(result, target, choice_findings)


def _output(out: PathLike | None, subject: _Subject) -> OutputFile | None:
    """Return the file for the raw trace, if one is wanted."""
    if out is None or is_unset(out):
        return None
    inputs = []
    if subject.pipeline_file:
        # A pipeline is known by its own file, since several may start with one model.
        inputs.append(subject.pipeline_file)
    for graph in subject.graphs:
        inputs += graph.files
    name = subject.record.name
    return OutputFile(out, "profile", model=name, keys=model_keys(inputs), protect=inputs)


def _unprofiled(subject: _Subject, verified: VerifiedSession) -> tuple[AnyRunner, int]:
    """Return a runner with the profiler off, and about how many nodes one of its runs calls."""
    nodes = sum(verified.nodes.values()) or 1
    if subject.setup is None:
        return verified.runner, nodes
    case = subject.setup.case
    runner = PipelineRunner(verified.process, case.pipeline.open(verified.process, verified.runner))
    runner.activate().infer(case.inputs[0])
    most_calls = max(runner.remote.transfer_log()["calls"].values())
    return runner, nodes * most_calls


def _profiled(subject: _Subject, target: Target) -> _Profiled:
    """Return a runner with the profiler on, in a new process, after its first run."""
    experiment = subject.experiment
    process = experiment.launch(target)
    if subject.setup:
        case = subject.setup.case
        passes = ProfiledPipelineRunner(process, case.pipeline.open(process)).activate()
        passes.infer(case.inputs[0])
        return passes
    options = {"enable_profiling": True, "profile_file_prefix": process.worker.folder / "trace"}
    return _started(SessionRunner(process, experiment.workload.path, **options), experiment)


def _started(runner: SessionRunner, experiment: Experiment) -> SessionRunner:
    """Create the session, run it once, and give it the sets of inputs that are timed."""
    runner.activate().infer(experiment.inputs[0])
    runner.use([inputs.file for inputs in experiment.reference_for(runner.process).timed])
    return runner


def _record(
    subject: _Subject,
    target: Target,
    wanted_runs: int | None,
    nodes_per_run: int,
    seconds: float,
    output: OutputFile | None,
) -> _Recording:
    """Record a trace in a process of its own, and read it before that process is gone."""
    with _profiled(subject, target) as recorder:
        if wanted_runs:  # Runs that were asked for by number are all made.
            _run(recorder, wanted_runs, seconds=math.inf)
        else:
            _run(recorder, _default_runs(recorder.mix_size, nodes_per_run), seconds)
        file = Path(recorder.remote.end_profiling())
        analysis = Analysis(read_events(file), recorder.mix_size)

        graph = None
        matched: Origins = {}
        facts = None
        defining = subject.graphs
        if len(subject.graphs) == 1:
            graph = subject.graphs[0]
            optimized = optimized_graph(recorder.process, graph)
            matched = origins(analysis.nodes, graph, optimized)
            facts = model_facts(graph, matched)
            defining = [optimized or graph]
        calls = []
        # An emulator's speed says nothing, and an engine hides its nodes.
        if recorder.process.evidence == "measured" and not target.provider.builds_engine:
            calls = node_calls(analysis, [parse(model.path)[0] for model in defining])
        if output:
            output.write(file.read_bytes())
        return _Recording(analysis, recorder.mix_size, graph, matched, facts, calls)


def _default_runs(mix_size: int, nodes_per_run: int) -> int:
    affordable = max(_LEAST_RUNS, _MOST_NODE_EVENTS // nodes_per_run)
    runs = min(_DEFAULT_RUNS, affordable)
    if mix_size == 1:
        return runs
    # After the first run come whole passes through the sets, the first of which is warm-up.
    passes = max(runs // mix_size, 2)
    return 1 + mix_size * passes


def _run(recorder: _Profiled, runs: int, seconds: float) -> None:
    """Make so many runs, or fewer if the time is up."""
    least = max(_LEAST_RUNS, recorder.mix_size + 1)
    deadline = time.monotonic() + seconds
    done = 1  # The recorder has made its first run.
    with steps_bar("Recording", runs) as bar:
        while done < runs and (done < least or time.monotonic() < deadline):
            done += recorder.run_for(_SECONDS_PER_UPDATE, runs - done)
            advance(bar, done)


def _denormals_may_matter(analysis: Analysis, known: Known) -> bool:
    if not known.model or not known.model.denormal_weights or known.flushes_denormals:
        return False
    return any(node.provider == "cpu" for node in analysis.nodes)


def _flushing(experiment: Experiment, target: Target) -> SessionRunner:
    """Return a runner that treats denormals as zero.

    It has a new process: only the first session of one can flush them on the calling thread.
    """
    options: dict[str, Any] = {FLUSH_DENORMALS: "1"}
    runner = _started(experiment.runner(target, **options), experiment)
    runner.rest()
    return runner


def _summed_up(recording: _Recording, known: Known, source: str) -> Trace:
    trace = with_findings(recording.analysis, source, recording.origins, known)
    if recording.graph is None:
        return trace
    return trace.with_findings(unexercised(recording.graph, recording.origins))
