"""A pipeline with its inputs and its reference, ready to be measured."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from workbench.arguments import as_count, as_dims, is_unset
from workbench.commands.copies.feeding import MOST_STEPS
from workbench.commands.copies.request import Pipeline
from workbench.errors import DescriptionError, WorkbenchError, choices
from workbench.measure.candidates import Candidates
from workbench.measure.experiment import Experiment, reference_target
from workbench.measure.failures import diagnose
from workbench.measure.process import Process
from workbench.measure.runner import PipelineRunner
from workbench.measure.settings import Settings
from workbench.models.array_files import read_arrays
from workbench.models.graph import Graph
from workbench.models.locate import open_model
from workbench.results.records import InputRecord, ModelRecord
from workbench.runtime.failure import NodeFailure
from workbench.runtime.machine import survey_machine
from workbench.worker import api, arrays
from workbench.worker.protocol import LOOPED_MODEL

_RUNS_PER_TIMEOUT = 100  # A pass of more steps than this is given more time.


@dataclass(frozen=True)
class Case:
    """A pipeline and two different sets of inputs, the user's first."""

    pipeline: Pipeline
    inputs: list[Path]


@dataclass(frozen=True)
class Setup:
    experiment: Experiment  # on the model that is called most
    record: ModelRecord
    case: Case
    batch_of_two: Case | None = None  # where `case` has a batch of 1
    cpu_calls: tuple[Path, ...] = ()  # each model's last call on the CPU, for each input


@contextlib.contextmanager
def naming(name: str, graphs: Mapping[str, Graph] | None = None) -> Iterator[None]:
    """With the pipeline's `graphs`, a node that fails is traced to its cause."""
    try:
        yield
    except DescriptionError as error:
        found = (diagnose(NodeFailure(graph, error)) for graph in (graphs or {}).values())
        # Models of one pipeline may share a node's name, and then neither is sure.
        if len(causes := [cause for cause in found if cause and cause.is_certain]) == 1:
            cause = f"{name}: {error.cause} {causes[0].message}"
            raise WorkbenchError(cause, causes[0].remedy) from None
        raise WorkbenchError(f"{name}: {error.cause}", error.remedy) from None


def loop_setup(experiment: Experiment, pairs: dict[str, str], count: int) -> Setup:
    folder = experiment.scratch
    work = experiment.workload
    pipeline = Pipeline(work.record.name, {LOOPED_MODEL: work.graph}, {"steps": count}, feed=pairs)
    case = Case(pipeline, _saved(folder / "inputs", [work.feeds, work.other_feeds]))
    ports = [port for port in work.graph.inputs if port.container == "tensor" and port.shape]
    is_open = [port.name for port in ports if port.shape and not isinstance(port.shape[0], int)]
    batched = [name for name in is_open if len(work.feeds[name]) == 1]
    if not batched:
        return Setup(experiment, work.record, case)
    doubled = [
        {**first, **{name: np.concatenate([first[name], second[name]]) for name in batched}}
        for first, second in ((work.feeds, work.other_feeds), (work.other_feeds, work.feeds))
    ]
    larger = Case(pipeline.briefly(), _saved(folder / "two", doubled))
    return Setup(experiment, work.record, case, larger)


def file_setup(
    name: str, file: Path, provider: Candidates, steps: Any, settings: Settings, folder: Path
) -> Setup:
    """The file is the user's code, so it runs only in a child. The experiment is not entered."""
    if settings.shapes:
        remedy = "Give its `inputs` function a parameter, and set that with `--dim NAME=SIZE`."
        raise WorkbenchError("`--shape` does not apply to a pipeline.", remedy)
    runtime = survey_machine(settings.python).main
    with (
        Process(reference_target(runtime, settings), {}, settings.timeout_seconds) as process,
        naming(name, graphs := dict[str, Graph]()),
    ):
        models, defaults = process.call(api.pipelines.PipelineFile, file, {}).describe()
        parameters = _parameters(defaults, as_dims(settings.dims), steps)
        graphs |= {
            key: open_model(path if path.startswith(("hf:", "sample:")) else file.parent / path)
            for key, path in models.items()
        }
        pipeline, supplied = Pipeline(name, graphs, parameters, file), settings.inputs
        case, larger = _made_case(process, pipeline, supplied, folder / "inputs"), None
        if parameters.get("batch") == 1 and is_unset(supplied):
            with contextlib.suppress(DescriptionError):
                larger = _made_case(process, pipeline.briefly(batch=2), None, folder / "two")
        process.worker.timeout *= max(1, parameters.get("steps", 1) / _RUNS_PER_TIMEOUT)
        runner = PipelineRunner(process, opened := pipeline.open(process)).activate()
        files = (folder / "calls-0.npz", folder / "calls-1.npz")
        for inputs, calls in zip(case.inputs, files, strict=True):
            runner.infer(inputs)
            opened.save_last_calls(calls)
        counts = Counter(runner.remote.transfer_log()["calls"])
    if not counts:
        raise WorkbenchError(f"{name} calls no model.", "Call one as `run.NAME(input=tensor)`.")
    [(busiest, _)] = counts.most_common(1)
    feeds = arrays.load(files[1])[busiest]["feeds"]
    own = dataclasses.replace(settings, dims={}, inputs=feeds or None, metric=None, max_drop=None)
    experiment = Experiment(graphs[busiest].path, provider, own)
    record = replace(
        experiment.workload.record,
        name=name,
        file_bytes=sum(each.stat().st_size for graph in graphs.values() for each in graph.files),
        nodes=sum(len(graph.nodes) for graph in graphs.values()),
        inputs=tuple(
            InputRecord(key, array.dtype.name, array.shape, "from the pipeline")
            for key, array in arrays.load(case.inputs[0]).items()
        ),
        dims=parameters,
    )
    return Setup(experiment, record, case, larger, files)


def _parameters(defaults: dict[str, int], dims: dict[str, int], steps: Any) -> dict[str, int]:
    given = dict(dims)
    if not is_unset(steps):
        given["steps"] = as_count(steps, "The number of steps", most=MOST_STEPS)
    for key in given.keys() - defaults.keys():
        remedy = f"Add that parameter to the `inputs` or `pipeline` function, as in `{key}=8`."
        remedy = choices(key, defaults) if defaults else remedy
        raise WorkbenchError(f"The pipeline has no parameter '{key}'.", remedy)
    return {**defaults, **given}


def _made_case(process: Process, pipeline: Pipeline, supplied: Any, stem: Path) -> Case:
    described = process.call(api.pipelines.PipelineFile, pipeline.file or "", pipeline.parameters)
    sets = [described.inputs(seed) for seed in (0, 1)]
    if not is_unset(supplied):
        supplied = supplied() if callable(supplied) else supplied
        real = dict(supplied) if isinstance(supplied, Mapping) else read_arrays(supplied)
        for key, value in real.items():
            if key not in sets[0]:
                raise WorkbenchError(f"The pipeline has no input '{key}'.", choices(key, sets[0]))
            sets[0][key] = value = np.asarray(value)
            if value.shape != sets[1][key].shape:  # Buffers are sized by both sets.
                sets[1][key] = np.roll(value, value.size // 3 + 1)
    return Case(pipeline, _saved(stem, sets))


def _saved(stem: Path, sets: list[dict[str, Any]]) -> list[Path]:
    files = [stem.with_name(f"{stem.name}-{number}.npz") for number in range(len(sets))]
    for file, values in zip(files, sets, strict=True):
        arrays.save(file, values)
    return files
