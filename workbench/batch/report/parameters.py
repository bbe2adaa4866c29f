"""The values that a report gives to its notebooks' parameters."""

import os
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from workbench.arguments import Pairs, is_unset
from workbench.batch.execution import declared_parameters, read_notebook
from workbench.commands.copies.request import pipeline_file, read_loop
from workbench.errors import WorkbenchError, choices
from workbench.files import PathLike, absolute
from workbench.measure.experiment import Experiment
from workbench.measure.settings import SETTINGS
from workbench.models.graph import Graph
from workbench.models.locate import DEFAULT_MODEL
from workbench.worker import arrays


def set_only(values: dict[str, Any]) -> dict[str, Any]:
    """Leave out the values that were not given, so that the notebooks' defaults hold."""
    return {name: value for name, value in values.items() if not is_unset(value)}


def as_plain(values: dict[str, Any]) -> dict[str, Any]:
    """Return the values as JSON would hold them, which papermill can write into a cell."""
    return dict(msgspec.json.decode(msgspec.json.encode(values, enc_hook=str)))


def check_declared(parameters: dict[str, Any], notebooks: list[Path]) -> None:
    """Refuse a misspelt parameter. papermill would only warn, and go on with the default."""
    declared = set()
    for notebook in notebooks:
        declared |= declared_parameters(read_notebook(notebook))
    for name in parameters:
        if name not in declared:
            remedy = choices(name, sorted(declared))
            raise WorkbenchError(f"No notebook has a parameter '{name}'.", remedy)
    for name in parameters:
        if name in SETTINGS or name in ("model", "output_dir", "providers"):
            raise WorkbenchError(f"'{name}' has its own option.", "See `workbench report --help`.")


def model_parameters(
    model: PathLike, graph: Graph, pipeline: PathLike | None, feed: Pairs, steps: int | str | None
) -> dict[str, Any]:
    """Return the parameters that name the model and any pipeline. A bad loop is refused now."""
    parameters: dict[str, Any] = {}
    # In a report, a pipeline is only for the section on copies, so any model may go with it.
    named = pipeline_file(model if is_unset(pipeline) else DEFAULT_MODEL, pipeline, feed)
    if named:
        name, file = named
        parameters["pipeline"] = name if name.startswith("sample:") else str(file)
    else:
        read_loop(graph, feed, steps)

    if str(model).startswith(("hf:", "sample:")):
        parameters["model"] = model
    else:
        parameters["model"] = str(absolute(model))
    return parameters


def rerunnable(settings: dict[str, Any], experiment: Experiment, draft: Path) -> dict[str, Any]:
    """Return plain values with whole paths, so that an executed notebook runs from anywhere."""
    settings = dict(settings)
    if "python" in settings:
        settings["python"] = [runtime.interpreter.python for runtime in experiment.machine.runtimes]
    if not isinstance(settings.get("inputs"), str | None):
        settings["inputs"] = os.fspath(_save_inputs(experiment, draft))
    return as_plain(settings)


def _save_inputs(experiment: Experiment, draft: Path) -> Path:
    """Write the inputs that were given as arrays: one set to a file, several to a folder."""
    generated = {tensor.name for tensor in experiment.workload.generated}
    supplied = [input_set for input_set in experiment.reference.sets if input_set.is_supplied]
    is_folder = len(supplied) > 1
    place = draft / ("report-inputs" if is_folder else "report-inputs.npz")
    for number, input_set in enumerate(supplied):
        file = place / f"{number}.npz" if is_folder else place
        file.parent.mkdir(exist_ok=True)
        np.savez(file, **_supplied_arrays(input_set.file, generated))
    return place


def _supplied_arrays(file: Path, generated: set[str]) -> dict[str, Any]:
    supplied = {}
    for name, value in arrays.load(file).items():
        if name in generated:
            continue
        array = np.asarray(value)
        if array.dtype == object:
            array = array.astype(str)  # An array of objects would be pickled.
        supplied[name] = array
    return supplied
