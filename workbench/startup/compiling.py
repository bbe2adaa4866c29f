"""Compile a model into the cache. Nothing is published before it has loaded and been right."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec

from workbench.errors import ProviderError, WorkbenchError
from workbench.files import discard, locked, workspace
from workbench.measure import failures
from workbench.measure.agreement import Reference
from workbench.measure.experiment import Experiment, Trial
from workbench.models.graph import read_graph
from workbench.results.records import Agreement, Finding
from workbench.startup.artifacts import MODEL_FILE, Entry, Manifest, digest, seal


class NotCompiledError(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


@dataclass(frozen=True)
class Artifact:
    entry: Entry
    manifest: Manifest
    cache: Literal["hit", "miss"]
    reason: str
    agreement: Agreement


def compiles_nothing(label: str) -> Finding:
    message = f"{label} compiles nothing for this model, so there is no EPContext model to save."
    remedy = "Load the source model. EPContext helps on QNN, OpenVINO and TensorRT."
    return Finding("compiles-nothing", "info", message, remedy)


def obtain(experiment: Experiment, trial: Trial) -> Artifact:
    """The cached artifact if it still works, otherwise a new one. Raises NotCompiledError."""
    key = _key(experiment, trial)
    entry = Entry.for_key(key)
    try:
        with locked(entry.folder):
            manifest, reason = entry.look_up()
            if manifest is not None:
                try:
                    agreement = _verify(experiment, trial, entry.model)
                    return Artifact(entry, manifest, "hit", reason, agreement)
                except NotCompiledError:
                    reason = "the cached model no longer loads or gives other outputs"
            discard(entry.folder)
            with workspace(entry.folder) as scratch:
                made, moved = scratch / "made", scratch / "moved"
                manifest = _compile(experiment, trial, made, key)
                # Moved, so that a path of the first folder inside the model cannot go unnoticed.
                made.rename(moved)
                agreement = _verify(experiment, trial, moved / MODEL_FILE)
                moved.rename(entry.folder)
            return Artifact(entry, manifest, "miss", reason, agreement)
    except OSError as error:
        raise WorkbenchError(
            f"Could not store the compiled model: {error}.",
            "Free some space, or set WORKBENCH_CACHE to another folder.",
        ) from None


def _key(experiment: Experiment, trial: Trial) -> dict[str, Any]:
    target, workload = trial.target, experiment.workload
    machine = target.runtime.environment
    return {
        "model": [digest(file) for file in workload.graph.files],
        "provider": target.provider.name,
        "options": target.options,
        "session options": target.session_options,
        "shapes": {put.name: list(put.shape) for put in workload.record.inputs},
        "device": msgspec.to_builtins(trial.child.device),
        "machine": [machine.system, machine.processor],
        "onnxruntime": [machine.wheel, machine.onnxruntime],
    }


def _compile(experiment: Experiment, trial: Trial, folder: Path, key: dict[str, Any]) -> Manifest:
    folder.mkdir()
    output, label = folder / MODEL_FILE, trial.target.label
    try:
        with experiment.launch(trial.target) as child:
            elapsed = child.compile(experiment.workload.path, output)
    except ProviderError as error:
        message = f"{label} runs the model but could not compile it: {failures.reason(error)}."
        remedy = "Load the source model, or try another version of the provider."
        raise NotCompiledError(Finding("compile-failed", "error", message, remedy)) from None
    nodes = read_graph(output).operators["EPContext"] if output.is_file() else 0
    if not nodes:
        raise NotCompiledError(compiles_nothing(label))
    return seal(folder, key, elapsed, nodes)


def _verify(experiment: Experiment, trial: Trial, model: Path) -> Agreement:
    label, remedy = trial.target.label, "Load the source model. Nothing was put in the cache."
    try:
        with experiment.launch(trial.target) as child:
            child.open(model)
            outputs = [child.run(inputs)[0] for inputs in experiment.inputs]
    except ProviderError as error:
        message = f"The model compiled for {label} does not load back: {failures.reason(error)}."
        raise NotCompiledError(Finding("does-not-load-back", "error", message, remedy)) from None
    source = Reference(trial.outputs, experiment.reference.random)
    agreement = source.judge(outputs, experiment.tolerance(trial.target))
    if agreement.verdict == "differ":
        message = f"The model compiled for {label} differs from its source: {agreement.detail}."
        raise NotCompiledError(Finding("compiled-differs", "error", message, remedy))
    return agreement
