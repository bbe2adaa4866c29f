"""Record a trace, taking turns with a session that has the profiler off."""

import random
import time
from pathlib import Path
from typing import Unpack

from msgspec.structs import asdict

from workbench.arguments import as_count, is_unset
from workbench.files import PathLike, absolute, writable_folder, write_file
from workbench.measure import statistics
from workbench.measure.candidates import Candidates
from workbench.measure.choosing import Need, choose
from workbench.measure.experiment import Experiment, Settings, Trial
from workbench.measure.launch import Child
from workbench.measure.rounds import InChild
from workbench.models.locate import DEFAULT_MODEL
from workbench.progress import steps_bar
from workbench.traces.findings import profile_findings
from workbench.traces.reading import read_trace
from workbench.traces.result import Profile

_DEFAULT_RUNS = 100
_MOST_NODE_EVENTS = 100_000
_ROUNDS = 10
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
        trial.child.call("rest")
        recorder = experiment.launch(trial.target)
        prefix = str(recorder.worker.folder / "trace")
        recorder.open(experiment.workload.path, enable_profiling=True, profile_file_prefix=prefix)
        recorder.run(experiment.inputs[0])
        recorder.call("rest")
        trial.child.run(experiment.inputs[0])
        profiled, plain = _take_turns(experiment, trial, recorder, wanted)
        file = Path(recorder.call("end_profiling"))
        trace = read_trace(file)
        if kept:
            write_file(kept, file.read_bytes())

    fields = asdict(trace) | {
        "environment": trial.target.runtime.environment,
        "model": experiment.workload.record,
        "source": kept.name if kept else "",
        "evidence": recorder.evidence,
    }
    result = Profile(
        **fields,
        provider=trial.target.provider.name,
        unprofiled_ms=statistics.median(plain),
        distortion=statistics.compare(profiled, plain),
        profiled_rounds=tuple(map(tuple, profiled)),
        unprofiled_rounds=tuple(map(tuple, plain)),
    )
    return result.with_findings([*profile_findings(result), *findings])


def _take_turns(
    experiment: Experiment, trial: Trial, recorder: Child, wanted: int | None
) -> tuple[list[list[float]], list[list[float]]]:
    """Rounds with the profiler on and off. The recorder has already had its first run."""
    affordable = max(_ROUNDS + 1, _MOST_NODE_EVENTS // (sum(trial.nodes.values()) or 1))
    remaining = (wanted or min(_DEFAULT_RUNS, affordable)) - 1
    turns = [len(range(first, remaining, _ROUNDS)) for first in range(min(_ROUNDS, remaining))]
    # Runs that were asked for by number are all made; others end with the budget.
    seconds = experiment.timeout / 2 if wanted else experiment.budget / (4 * _ROUNDS)
    deadline, shuffler = time.monotonic() + experiment.budget, random.Random(0)
    profiled: list[list[float]] = []
    plain: list[list[float]] = []
    sides = [(InChild(recorder), profiled), (InChild(trial.child), plain)]
    with steps_bar("Recording", len(turns)) as bar:
        for count in turns:
            for contender, rounds in shuffler.sample(sides, 2):
                samples = contender.time(seconds, count)
                while wanted and len(samples) < count:
                    samples += contender.time(seconds, count - len(samples))
                rounds.append(samples)
                contender.rest()
            bar.update()
            if not wanted and len(plain) >= statistics.LEAST_ROUNDS and time.monotonic() > deadline:
                break
    return profiled, plain
