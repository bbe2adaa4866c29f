"""Tune a pipeline file: record a small program that runs it, and replay that."""

import subprocess
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from workbench import worker
from workbench.commands.copies.cases import file_setup, naming
from workbench.commands.tune.goal import TuningRequest
from workbench.commands.tune.program.run import check_goal, tune_recording
from workbench.commands.tune.result import ProgramCost, Tuning
from workbench.commands.watch.result import Watch
from workbench.commands.watch.run import WatchRequest, watch_program
from workbench.errors import WorkbenchError
from workbench.files import scratch_folder
from workbench.measure.candidates import Target
from workbench.measure.choosing import Need, choose
from workbench.measure.experiment import Experiment
from workbench.worker import arrays
from workbench.worker.processes import describe_exit

# The recorded passes need only show the order of calls, so most of the budget goes to the search.
_RECORDING_SHARE_OF_BUDGET = 1 / 20


def tune_pipeline(name: str, file: Path, steps: Any, request: TuningRequest) -> Tuning:
    """Tune all models of a pipeline together, for the time of one pass."""
    check_goal(request)
    settings = request.settings
    with scratch_folder() as folder, naming(name):
        setup = file_setup(name, file, request.providers, steps, settings, folder)
        with setup.experiment as experiment:
            target = _starting_target(experiment)
        pipeline = setup.case.pipeline
        costs = folder / "costs.json"
        order = {
            "runtime": target.runtime_plan,
            "plan": target.session_plan({}),
            "models": {key: str(graph.path) for key, graph in pipeline.graphs.items()},
            "description": (str(file), pipeline.parameters, {}),
            "inputs": [str(input_file) for input_file in setup.case.inputs],
            "seconds": settings.budget * _RECORDING_SHARE_OF_BUDGET,
            "costs": str(costs),
        }
        recording = _record(name, order, target, folder)
        recorded = msgspec.json.decode(costs.read_bytes(), type=ProgramCost)
        result = tune_recording(recording, request, recorded=recorded)
    return replace(result, model=setup.record)


def _starting_target(experiment: Experiment) -> Target:
    """Return a provider that the user named, or else the CPU."""
    need = Need(lambda provider: bool(experiment.named) or provider.is_cpu)
    return choose(experiment, need, False)[0].target


def _record(name: str, order: dict[str, Any], target: Target, folder: Path) -> Watch:
    """Record our own worker while it runs the pipeline as `order` says."""
    arrays.save(folder / "order.npz", order)
    script = Path(worker.__file__).with_name("__main__.py")
    command = [target.runtime.interpreter.python, str(script), str(folder / "order.npz")]
    watching = WatchRequest(folder / "recording", ends_with_us=True)
    watched = watch_program(command, watching, stdout=subprocess.DEVNULL)
    if watched.was_interrupted:
        raise KeyboardInterrupt
    if watched.status:
        cause = f"The process that runs {name} {describe_exit(watched.status)}."
        raise WorkbenchError(cause, "`workbench copies` on the pipeline looks for the cause.")
    return replace(watched.result, program=name)
