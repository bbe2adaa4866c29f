"""Find the limit of an experiment's model on the CPU, from a short trace."""

from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError
from workbench.measure.experiment import Experiment
from workbench.measure.input_sets import stratified
from workbench.measure.limit.calls import node_calls
from workbench.measure.limit.estimate import LimitEstimate, estimate_limit, unprofiled_ms
from workbench.measure.runner import SessionRunner, saving_optimized
from workbench.models.graph import parse
from workbench.traces.analysis import Analysis
from workbench.traces.formats.recognition import read_events

# Enough for the shares of the nodes, which is all that is asked of this trace.
_MOST_SETS = 4
_PASSES = 3  # The first is warm-up.
_LONGEST_PASS_MS = 300


def traced_limit(experiment: Experiment) -> LimitEstimate | None:
    """Return the limit, or None if it cannot be told."""
    affordable = max(int(_LONGEST_PASS_MS / (experiment.run_ms + 1)), 1)
    reference = experiment.reference
    sets = stratified(reference.timed or reference.sets, min(affordable, _MOST_SETS))
    try:
        with experiment.launch(experiment.cpu) as process:
            optimized = process.worker.folder / "optimized.onnx"
            options: dict[str, Any] = {
                "enable_profiling": True,
                "profile_file_prefix": process.worker.folder / "trace",
                **saving_optimized(optimized),
            }
            runner = SessionRunner(process, experiment.workload.path, **options).activate()
            runner.infer(sets[0].file)
            runner.use([input_set.file for input_set in sets])
            runner.run_for(experiment.timeout, _PASSES * len(sets))
            events = read_events(Path(runner.remote.end_profiling()))
            calls = node_calls(Analysis(events, len(sets)), [parse(optimized)[0]])
    except WorkbenchError:
        return None
    return estimate_limit(experiment, experiment.cpu, calls, unprofiled_ms(calls))
