"""Tune a pipeline file: record a small program that runs it, and replay that."""

import subprocess
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from workbench import worker
from workbench.commands.copies.cases import file_setup, naming
from workbench.commands.tune.program.run import check_goal, tune_recording
from workbench.commands.tune.program.sessions import ProgramRequest
from workbench.commands.tune.result import ProgramCost, Tuning
from workbench.commands.watch.run import WatchRequest, watch_program
from workbench.errors import WorkbenchError
from workbench.files import scratch_folder
from workbench.measure.choosing import Need, choose
from workbench.worker import arrays
from workbench.worker.processes import describe_exit

_NEED = Need(lambda provider: provider.is_cpu)
_SHARE_OF_BUDGET = 1 / 20  # for the passes that are recorded


def tune_pipeline(name: str, file: Path, steps: Any, request: ProgramRequest) -> Tuning:
    check_goal(request)
    settings = request.settings
    with scratch_folder() as folder, naming(name):
        setup = file_setup(name, file, request.providers, steps, settings, folder)
        with setup.experiment as experiment:
            need = Need(lambda _: True) if experiment.named else _NEED
            target = choose(experiment, need, False)[0].target
        pipeline = setup.case.pipeline
        costs = folder / "costs.json"
        order = {
            "runtime": target.runtime_plan,
            "plan": target.session_plan({}),
            "models": {key: str(graph.path) for key, graph in pipeline.graphs.items()},
            "description": (str(file), pipeline.parameters, {}),
            "inputs": [str(each) for each in setup.case.inputs],
            "seconds": settings.budget * _SHARE_OF_BUDGET,
            "costs": str(costs),
        }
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
        recorded = msgspec.json.decode(costs.read_bytes(), type=ProgramCost)
        result = tune_recording(replace(watched.result, program=name), request, recorded=recorded)
    return replace(result, model=setup.record)
