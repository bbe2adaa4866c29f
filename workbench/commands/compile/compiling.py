"""Make a rung's files. Nothing is published before a moved copy has loaded and been right."""

import dataclasses
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec

from workbench.commands.compile.variants import (
    CACHE_FOLDER,
    StartupVariant,
    tensorrt_obstacle,
    tensorrt_options,
)
from workbench.errors import ProviderError, WorkbenchError
from workbench.files import digest, discard, locked, workspace
from workbench.measure import failures
from workbench.measure.agreement import Reference
from workbench.measure.experiment import Experiment, Trial
from workbench.models.graph import read_graph
from workbench.results.artifacts import Entry, Manifest, digests, seal
from workbench.results.records import Agreement, Finding, Severity
from workbench.worker.protocol import CUSTOM_OPS

_WEIGHTS_APART = "session.optimized_model_external_initializers_file_name"


class NotCompiledError(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


@dataclass(frozen=True)
class Artifact:
    rung: StartupVariant
    entry: Entry
    manifest: Manifest
    cache: Literal["hit", "miss"]
    reason: str
    agreement: Agreement
    usable: Path  # the entry, or a copy of it where the provider may write


def compiles_nothing(label: str) -> Finding:
    message = f"{label} compiles nothing for this model, so there is no EPContext model to save."
    remedy = "EPContext helps on QNN, OpenVINO and TensorRT."
    return Finding("compiles-nothing", "info", message, remedy)


def cache_key(experiment: Experiment, trial: Trial, driver: Any) -> dict[str, Any]:
    target, (graph, *weights) = trial.target, experiment.workload.graph.files
    machine = target.runtime.environment
    # A built-in provider's version is the runtime's; one given by path has only its bytes.
    library = target.provider.library and digest(Path(target.provider.library))
    return {
        "graph": digest(graph),
        "external weights": [digest(file) for file in weights],
        "provider": target.provider.name,
        "provider version": [trial.child.device and trial.child.device.plugin_version, library],
        "options": [target.options, target.session_options],
        "custom operators": [
            digest(Path(file)) for file in target.session_options.get(CUSTOM_OPS, ())
        ],
        "shapes": {put.name: list(put.shape) for put in experiment.workload.record.inputs},
        "device": [msgspec.to_builtins(trial.child.device), machine.system, machine.processor],
        "driver": [driver, target.runtime.interpreter.vulkan_gpus],
        "ONNX Runtime": [machine.wheel, machine.onnxruntime],
    }


def storage_error(error: OSError) -> WorkbenchError:
    return WorkbenchError(
        f"Could not store the compiled model: {error}.",
        "Free some space, run `workbench cache prune`, or set WORKBENCH_CACHE to another folder.",
    )


def obtain(
    experiment: Experiment, trial: Trial, rung: StartupVariant, base_key: dict[str, Any]
) -> Artifact:
    """The cached artifact if it still works, otherwise a new one. Raises NotCompiledError."""
    key, name = (
        {**base_key, "variant": rung.name, "route": rung.route},
        experiment.workload.record.name,
    )
    entry = Entry.for_key(key)
    try:
        with locked(entry.folder):
            manifest, reason = entry.look_up(name, key)
            if manifest is not None:
                try:
                    usable = _usable(experiment, rung, entry)
                    agreement = _verify(experiment, trial, rung, usable)
                    return Artifact(rung, entry, manifest, "hit", reason, agreement, usable)
                except NotCompiledError:
                    reason = "the cached model no longer loads or gives other outputs"
            with workspace(entry.folder) as scratch:
                made, moved = scratch / "made", scratch / "moved"
                elapsed, nodes = _make(experiment, trial, rung, made)
                # Moved, so that a path of the first folder inside the model cannot go unnoticed.
                made.rename(moved)
                agreement = _verify(experiment, trial, rung, moved)
                manifest = seal(moved, name, key, elapsed, nodes)
                discard(entry.folder)
                moved.rename(entry.folder)
            usable = _usable(experiment, rung, entry)
            return Artifact(rung, entry, manifest, "miss", reason, agreement, usable)
    except OSError as error:
        raise storage_error(error) from None


def _usable(experiment: Experiment, rung: StartupVariant, entry: Entry) -> Path:
    if not rung.uses_cache:
        return entry.folder
    return shutil.copytree(entry.folder, experiment.scratch / rung.name, dirs_exist_ok=True)


def _refusal(rung: StartupVariant, identifier: str, message: str) -> NotCompiledError:
    severity: Severity = "error" if rung.name == "compiled" else "warning"
    remedy = "Load the source model, or another variant. Nothing was put in the cache."
    return NotCompiledError(Finding(identifier, severity, message, remedy))


def _make(
    experiment: Experiment, trial: Trial, rung: StartupVariant, folder: Path
) -> tuple[float, int]:
    """The milliseconds that it took, and the number of EPContext nodes."""
    (folder / CACHE_FOLDER if rung.uses_cache else folder).mkdir(parents=True)
    label, output = trial.target.label, rung.model(folder, experiment.workload.path)
    start = f"The {rung.name} variant cannot be made on {label}"
    if rung.route == "tensorrt" and (
        why := tensorrt_obstacle(trial.target.runtime.version, trial.nodes)
    ):
        raise _refusal(rung, "compile-failed", f"{start}: {why}.")
    try:
        elapsed = _write(experiment, trial, rung, folder)
    except ProviderError as error:
        raise _refusal(rung, "compile-failed", f"{start}: {failures.reason(error)}.") from None
    if rung.route is None:
        if not digests(folder):
            raise _refusal(rung, "cache-not-written", f"{start}: it wrote no file.")
        return elapsed, 0
    try:
        nodes = read_graph(output).operators["EPContext"] if output.is_file() else 0
    except WorkbenchError as error:  # as when the disk filled up
        raise _refusal(rung, "compile-failed", f"{start}: {error.cause}") from None
    if not nodes:
        raise NotCompiledError(compiles_nothing(label))
    return elapsed, nodes


def _write(experiment: Experiment, trial: Trial, rung: StartupVariant, folder: Path) -> float:
    source, target = experiment.workload.path, trial.target
    output, elapsed = rung.model(folder, source), 0.0
    if rung.route == "tensorrt":
        options = {**target.options, **tensorrt_options(output, rung.embeds)}
        with experiment.launch(dataclasses.replace(target, options=options)) as child:
            elapsed = child.open(source) + child.run(experiment.inputs[0])[1]
    elif rung.route:
        with experiment.launch(target) as child:
            elapsed = child.compile(source, output, rung.route, rung.embeds)
    elif rung.file:
        saving = {"optimized_model_filepath": str(output)}
        # Or the copy would point at the source's weights, or exceed protobuf's 2 GB.
        saving.update({_WEIGHTS_APART: "weights.bin"} if output.suffix == ".onnx" else {})
        with experiment.launch(target) as child:
            elapsed = child.open(source, **saving)
    if rung.uses_cache:  # Some providers fill their cache only as they run, or as they close.
        with experiment.launch(rung.loader(target, folder)) as child:
            elapsed += child.open(output) + child.run(experiment.inputs[0])[1]
            child.call("close_session")
    return elapsed


def _verify(experiment: Experiment, trial: Trial, rung: StartupVariant, folder: Path) -> Agreement:
    start = f"The {rung.name} variant for {trial.target.label}"
    try:
        with experiment.launch(rung.loader(trial.target, folder)) as child:
            child.open(rung.model(folder, experiment.workload.path))
            outputs = [child.run(inputs)[0] for inputs in experiment.inputs]
            if rung.route is None:  # An EPContext model cannot run anywhere else.
                child.placement()
    except ProviderError as error:
        message = f"{start} does not load back: {failures.reason(error)}."
        raise _refusal(rung, "does-not-load-back", message) from None
    source = Reference(trial.outputs, experiment.reference.random)
    agreement = source.judge(outputs, experiment.tolerance(trial.target))
    if agreement.verdict == "differ":
        raise _refusal(
            rung, "compiled-differs", f"{start} differs from its source: {agreement.detail}."
        )
    return agreement
