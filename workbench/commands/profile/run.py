"""Record a trace, and measure how much the profiler distorts it."""

import math
import time
from pathlib import Path
from typing import Any, Unpack

from msgspec.structs import asdict

from workbench.analysis.traces.analysis import Analysis
from workbench.analysis.traces.formats.recognition import read_events
from workbench.analysis.traces.origins import origins, unexercised
from workbench.arguments import as_count, is_unset
from workbench.commands.profile.result import Profile
from workbench.commands.trace.findings import profile_findings
from workbench.commands.trace.origins import optimized_graph
from workbench.commands.trace.run import with_findings
from workbench.files import PathLike, absolute, writable_folder, write_file
from workbench.measure import statistics
from workbench.measure.candidates import Candidates
from workbench.measure.choosing import Need, choose
from workbench.measure.experiment import Experiment, Settings
from workbench.measure.interleave import InChild, race
from workbench.measure.process import Child
from workbench.models.locate import DEFAULT_MODEL
from workbench.progress import advance, steps_bar

_DEFAULT_RUNS = 100
_MOST_NODE_EVENTS = 100_000
_LEAST_RUNS = 3
_ROUNDS = 10
_SECONDS_PER_UPDATE = 0.5
_NEED = Need(lambda provider: provider.accelerator and not provider.builds_engine, "", False)


def profile(
    model: PathLike = DEFAULT_MODEL,
    provider: Candidates = None,
    *,
    runs: int | str | None = None,
    out: PathLike | None = None,
    allow_unavailable: bool = False,
    **settings: Unpack[Settings],
) -> Profile:
    """Where does the time of a run go? Records a trace and analyses it.

    By default it runs on a hardware GPU if one works, otherwise on the CPU, for up to 100 runs
    within the budget. `out` keeps the raw trace. The rest is as in `compile`.
    """
    wanted = None if is_unset(runs) else as_count(runs, "The number of runs", 2, 100_000)
    kept = None if out is None or is_unset(out) else absolute(out)
    if kept:
        writable_folder(kept.parent)
    with Experiment(model, provider, settings) as experiment:
        trial, findings = choose(experiment, _NEED, allow_unavailable)
        trial.child.run(experiment.inputs[0])
        trial.child.call("rest")
        recorder = experiment.launch(trial.target)
        affordable = max(_LEAST_RUNS, _MOST_NODE_EVENTS // (sum(trial.nodes.values()) or 1))
        # Runs that were asked for by number are all made; others end with the budget.
        seconds = math.inf if wanted else experiment.budget / 2
        file = _record(experiment, recorder, wanted or min(_DEFAULT_RUNS, affordable), seconds)
        analysis, graph = Analysis(read_events(file)), experiment.workload.graph
        found = origins(analysis.nodes, graph, optimized_graph(recorder, graph))
        trace = with_findings(analysis, file.name, found).with_findings(unexercised(graph, found))
        if kept:
            write_file(kept, file.read_bytes())
        recorder.close()
        # A process of its own: pauses between turns would show in the trace as slow runs, and
        # the heap that a finished trace leaves behind slows the next one.
        recorder = experiment.launch(trial.target)
        _open_profiled(experiment, recorder)
        recorder.call("rest")
        sides = {"on": InChild(recorder), "off": InChild(trial.child)}
        timing = race(sides, experiment.budget / 2, most_rounds=_ROUNDS)
        if timing.failures:
            raise next(iter(timing.failures.values()))
        profiled, plain = timing.rounds("on"), timing.rounds("off")

    fields: dict[str, Any] = asdict(trace) | {
        "environment": trial.target.runtime.environment,
        "model": experiment.workload.record,
        "source": kept.name if kept else "",
        "evidence": recorder.evidence,
        # The distortion is measured here, so no estimate of it is needed.
        "findings": tuple(each for each in trace.findings if each.id != "profiler-distortion"),
    }
    result = Profile(
        **fields,
        provider=trial.target.provider.name,
        unprofiled_ms=statistics.median(plain),
        distortion=statistics.compare(profiled, plain),
        profiled_rounds=profiled,
        unprofiled_rounds=plain,
    )
    return result.with_findings([*profile_findings(result), *findings])


def _open_profiled(experiment: Experiment, recorder: Child) -> None:
    prefix = str(recorder.worker.folder / "trace")
    recorder.open(experiment.workload.path, enable_profiling=True, profile_file_prefix=prefix)
    recorder.run(experiment.inputs[0])


def _record(experiment: Experiment, recorder: Child, runs: int, seconds: float) -> Path:
    _open_profiled(experiment, recorder)
    done, deadline = 1, time.monotonic() + seconds
    with steps_bar("Recording", runs) as bar:
        while done < runs and (done < _LEAST_RUNS or time.monotonic() < deadline):
            done += len(InChild(recorder).time(_SECONDS_PER_UPDATE, runs - done))
            advance(bar, done)
    return Path(recorder.call("end_profiling"))
