"""Set up a loop or a pipeline file with its inputs and its reference, ready to be measured."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from workbench.arguments import as_dims, is_unset
from workbench.commands.copies.request import read_steps
from workbench.errors import DescriptionError, ProviderError, WorkbenchError, choices
from workbench.measure.candidates import Candidates
from workbench.measure.experiment import Experiment, reference_target
from workbench.measure.failures import diagnose
from workbench.measure.process import Process
from workbench.measure.runner import PipelineRunner, SessionRunner
from workbench.measure.settings import Settings
from workbench.measure.shape_profiles import Profiles, TensorShape, covering, open_inputs
from workbench.models.array_files import read_arrays
from workbench.models.graph import Graph
from workbench.models.locate import open_model
from workbench.models.workload import Workload
from workbench.results.records import InputRecord, ModelRecord
from workbench.runtime.failure import NodeFailure
from workbench.runtime.machine import survey_machine
from workbench.worker import api, arrays
from workbench.worker.protocol import LOOPED_MODEL

if TYPE_CHECKING:  # Only the child process imports it.
    from workbench.worker.pipelines import OpenPipeline

_BRIEF_STEPS = 3  # A first step, a last one, and one between them.
_RUNS_PER_TIMEOUT = 100  # A pass of more steps than this is given more time.
_STEP_MARGIN = 4  # A step may take this many times as long as a single run, as tensors grow.


@dataclass(frozen=True)
class Pipeline:
    """Models, and what connects them: a Python file, or outputs that are fed back."""

    name: str
    graphs: dict[str, Graph]
    parameters: dict[str, int]
    file: Path | None = None
    feed: dict[str, str] = field(default_factory=dict)

    @property
    def steps(self) -> int:
        """The number of steps in one pass."""
        return self.parameters.get("steps", 1)

    def extra_seconds(self, run_ms: float) -> float:
        """Return what to add to a timeout for a whole pass, if one run takes that long."""
        return _STEP_MARGIN * self.steps * run_ms / 1000

    def briefly(self, **changes: int) -> "Pipeline":
        """Return a copy with these parameters, for a check that needs only a few steps."""
        parameters = {**self.parameters, **changes}
        if "steps" in parameters:
            parameters["steps"] = min(parameters["steps"], _BRIEF_STEPS)
        return dataclasses.replace(self, parameters=parameters)

    def open(self, process: Process, opened: SessionRunner | None = None) -> "OpenPipeline":
        """Create its sessions in the process. `opened` is one there that is not made again."""
        models = {name: graph.path for name, graph in self.graphs.items()}
        with process.building(len(models)):
            return process.call(
                api.pipelines.OpenPipeline,
                process.provider,
                models,
                process.target.provider.memory,
                (self.file, self.parameters, self.feed),
                opened.remote if opened else None,
            )


@dataclass(frozen=True)
class Case:
    """A pipeline and two different sets of inputs, the user's first."""

    pipeline: Pipeline
    inputs: list[Path]


@dataclass(frozen=True)
class Setup:
    """All that is needed to measure a pipeline."""

    experiment: Experiment  # on the model that is called most
    record: ModelRecord
    case: Case
    batch_of_two: Case | None = None  # where `case` has a batch of 1
    cpu_calls: tuple[Path, ...] = ()  # each model's last call on the CPU, for each input


@contextlib.contextmanager
def naming(name: str, graphs: Mapping[str, Graph] | None = None) -> Iterator[None]:
    """Put the pipeline's name in its errors. With `graphs`, also explain a node that fails."""
    try:
        yield
    except DescriptionError as error:
        causes = []
        for graph in (graphs or {}).values():
            cause = diagnose(NodeFailure(graph, error))
            if cause and cause.is_certain:
                causes.append(cause)
        # Models of one pipeline may share a node's name, and then neither is sure.
        if len(causes) == 1:
            explained = f"{name}: {error.cause} {causes[0].message}"
            raise WorkbenchError(explained, causes[0].remedy) from None
        raise WorkbenchError(f"{name}: {error.cause}", error.remedy) from None


def loop_setup(experiment: Experiment, feed: dict[str, str], steps: int) -> Setup:
    """Set up one model whose outputs are fed back. The experiment is already entered."""
    workload = experiment.workload
    graphs = {LOOPED_MODEL: workload.graph}
    pipeline = Pipeline(workload.record.name, graphs, {"steps": steps}, feed=feed)
    inputs = _save_sets(experiment.scratch / "inputs", [workload.feeds, workload.other_feeds])
    case = Case(pipeline, inputs)

    batched = _inputs_with_batch_of_one(workload)
    if not batched:
        return Setup(experiment, workload.record, case)
    doubled = [
        _stacked(workload.feeds, workload.other_feeds, batched),
        _stacked(workload.other_feeds, workload.feeds, batched),
    ]
    batch_of_two = Case(pipeline.briefly(), _save_sets(experiment.scratch / "two", doubled))
    return Setup(experiment, workload.record, case, batch_of_two)


def _inputs_with_batch_of_one(workload: Workload) -> list[str]:
    """The inputs whose first dimension is open, and is fed with size 1."""
    names = []
    for port in workload.graph.inputs:
        if port.container != "tensor" or not port.shape:
            continue
        if not isinstance(port.shape[0], int) and len(workload.feeds[port.name]) == 1:
            names.append(port.name)
    return names


def _stacked(
    first: Mapping[str, Any], second: Mapping[str, Any], batched: list[str]
) -> dict[str, Any]:
    feeds = dict(first)
    for name in batched:
        feeds[name] = np.concatenate([first[name], second[name]])
    return feeds


def file_setup(
    name: str, file: Path, provider: Candidates, steps: Any, settings: Settings, folder: Path
) -> Setup:
    """Set up a pipeline file, and run it on the CPU. The experiment is not entered yet.

    The file is the user's code, so it runs only in a child.
    """
    if settings.shapes:
        remedy = "Give its `inputs` function a parameter, and set that with `--dim NAME=SIZE`."
        raise WorkbenchError("`--shape` does not apply to a pipeline.", remedy)
    cpu = reference_target(survey_machine(settings.python).main, settings)
    graphs: dict[str, Graph] = {}  # Filled below, in time for `naming` to explain a failed node.
    cpu_calls = (folder / "calls-0.npz", folder / "calls-1.npz")
    with Process(cpu, {}, settings.timeout_seconds) as process, naming(name, graphs):
        models, defaults = process.call(api.pipelines.PipelineFile, file, {}).describe()
        parameters = _parameters(defaults, as_dims(settings.dims), steps)
        graphs.update(_open_models(models, file.parent))
        pipeline = Pipeline(name, graphs, parameters, file)
        case = _make_case(process, pipeline, settings.inputs, folder / "inputs")
        batch_of_two = None
        if parameters.get("batch") == 1 and is_unset(settings.inputs):
            with contextlib.suppress(DescriptionError):
                batch_of_two = _make_case(process, pipeline.briefly(batch=2), None, folder / "two")
        call_counts = _save_cpu_calls(process, case, cpu_calls)
    if not call_counts:
        raise WorkbenchError(f"{name} calls no model.", "Call one as `run.NAME(input=tensor)`.")

    [(busiest, _)] = call_counts.most_common(1)
    feeds = arrays.load(cpu_calls[1])[busiest]["feeds"]
    model_settings = dataclasses.replace(
        settings, dims={}, inputs=feeds or None, metric=None, max_drop=None
    )
    experiment = Experiment(graphs[busiest].path, provider, model_settings)
    record = _pipeline_record(experiment.workload.record, case)
    return Setup(experiment, record, case, batch_of_two, cpu_calls)


def _parameters(defaults: dict[str, int], dims: dict[str, int], steps: Any) -> dict[str, int]:
    given = dict(dims)
    if not is_unset(steps):
        given["steps"] = read_steps(steps)
    unknown = [name for name in given if name not in defaults]
    if unknown:
        name = unknown[0]
        if defaults:
            remedy = choices(name, defaults)
        else:
            remedy = f"Add that parameter to the `inputs` or `pipeline` function, as in `{name}=8`."
        raise WorkbenchError(f"The pipeline has no parameter '{name}'.", remedy)
    return {**defaults, **given}


def _open_models(models: Mapping[str, str], folder: Path) -> dict[str, Graph]:
    graphs = {}
    for name, path in models.items():
        if path.startswith(("hf:", "sample:")):
            graphs[name] = open_model(path)
        else:
            graphs[name] = open_model(folder / path)
    return graphs


def _make_case(process: Process, pipeline: Pipeline, supplied: Any, stem: Path) -> Case:
    """Let the file make two sets of inputs. What the user supplied goes into the first."""
    described = process.call(api.pipelines.PipelineFile, pipeline.file or "", pipeline.parameters)
    first = described.inputs(0)
    second = described.inputs(1)
    for name, value in _supplied_arrays(supplied).items():
        if name not in first:
            raise WorkbenchError(f"The pipeline has no input '{name}'.", choices(name, first))
        array = np.asarray(value)
        first[name] = array
        # Buffers are sized by both sets, so the second gets this shape too, with other values.
        if array.shape != second[name].shape:
            second[name] = np.roll(array, array.size // 3 + 1)
    return Case(pipeline, _save_sets(stem, [first, second]))


def _supplied_arrays(supplied: Any) -> Mapping[str, Any]:
    if is_unset(supplied):
        return {}
    if callable(supplied):
        supplied = supplied()
    if isinstance(supplied, Mapping):
        return dict(supplied)
    return read_arrays(supplied)


def _save_sets(stem: Path, sets: list[dict[str, Any]]) -> list[Path]:
    files = []
    for number, values in enumerate(sets):
        file = stem.with_name(f"{stem.name}-{number}.npz")
        arrays.save(file, values)
        files.append(file)
    return files


def _save_cpu_calls(process: Process, case: Case, files: tuple[Path, ...]) -> Counter[str]:
    """Run each set of inputs, and save each model's last call. Return the calls by model."""
    process.worker.timeout *= max(1, case.pipeline.steps / _RUNS_PER_TIMEOUT)
    opened = case.pipeline.open(process)
    runner = PipelineRunner(process, opened).activate()
    for inputs, file in zip(case.inputs, files, strict=True):
        runner.infer(inputs)
        opened.save_last_calls(file)
    return Counter(runner.remote.transfer_log()["calls"])


def _pipeline_record(busiest: ModelRecord, case: Case) -> ModelRecord:
    """Describe the whole pipeline as if it were one model."""
    file_bytes = 0
    nodes = 0
    for graph in case.pipeline.graphs.values():
        file_bytes += sum(file.stat().st_size for file in graph.files)
        nodes += len(graph.nodes)
    inputs = []
    for name, array in arrays.load(case.inputs[0]).items():
        inputs.append(InputRecord(name, array.dtype.name, array.shape, "from the pipeline"))
    return replace(
        busiest,
        name=case.pipeline.name,
        file_bytes=file_bytes,
        nodes=nodes,
        inputs=tuple(inputs),
        dims=case.pipeline.parameters,
    )


def profiles_for(setup: Setup) -> Profiles:
    """Run the pipeline on the CPU, and return shape profiles for all that its models get.

    They hold every step of every pass, so that a growing KV cache needs only one engine.
    """
    experiment = setup.experiment
    open_names = {port.name for port in open_inputs(experiment.workload.graph)}
    seen: list[tuple[str, TensorShape]] = []
    for input_set in experiment.reference.sets:
        for name, shape in input_set.shapes:
            if name in open_names:
                seen.append((name, shape))
    for case in (setup.case, setup.batch_of_two):
        if case is not None:
            with contextlib.suppress(ProviderError, DescriptionError):  # The real run reports it.
                seen += _shapes_on_cpu(experiment, case)
    return covering(seen)


def _shapes_on_cpu(experiment: Experiment, case: Case) -> list[tuple[str, TensorShape]]:
    with experiment.launch(experiment.cpu) as process:
        process.worker.timeout += case.pipeline.extra_seconds(experiment.run_ms)
        opened = case.pipeline.open(process)
        runner = PipelineRunner(process, opened).activate()
        for file in case.inputs:
            runner.infer(file)
        ranges = opened.shape_ranges()
    shapes: list[tuple[str, TensorShape]] = []
    for model, graph in case.pipeline.graphs.items():
        for port in open_inputs(graph):
            for shape in ranges[model].get(port.name, ()):
                shapes.append((port.name, shape))
    return shapes
