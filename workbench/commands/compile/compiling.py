"""Make a variant's files. Nothing is published before a moved copy has loaded and been right."""

import dataclasses
import errno
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec

from workbench.commands.compile.variants import (
    CACHE_FOLDER,
    StartupVariant,
    own_route_obstacle,
)
from workbench.errors import ProviderError, WorkbenchError
from workbench.files import digest, discard, locked, workspace
from workbench.measure.candidates import Target
from workbench.measure.experiment import Experiment
from workbench.measure.input_sets import StoredOutputs
from workbench.measure.reference import outputs_file
from workbench.measure.verify import VerifiedSession, verify
from workbench.models.graph import read_graph
from workbench.recorder.held_files import rename
from workbench.results.artifacts import Entry, Manifest, digests, seal
from workbench.results.records import Agreement, Finding, Severity
from workbench.worker import api
from workbench.worker.protocol import CUSTOM_OPS

_WEIGHTS_APART = "session.optimized_model_external_initializers_file_name"


class NotCompiledError(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


@dataclass(frozen=True)
class Artifact:
    variant: StartupVariant
    entry: Entry
    manifest: Manifest
    cache: Literal["hit", "miss"]
    reason: str
    agreement: Agreement
    usable: Path  # the entry, or a copy of it where the provider may write


def compiles_nothing(label: str) -> Finding:
    message = f"{label} compiles nothing for this model, so there is no EPContext model to save."
    remedy = (
        "Use an EPContext model only with a provider that compiles, such as QNN, OpenVINO or "
        "TensorRT."
    )
    return Finding("compiles-nothing", "info", message, remedy)


def cache_key(experiment: Experiment, verified: VerifiedSession, driver: Any) -> dict[str, Any]:
    target, (graph, *weights) = verified.target, experiment.workload.graph.files
    machine = target.runtime.environment
    # A built-in provider's version is the runtime's; one given by path has only its bytes.
    library = target.provider.library and digest(Path(target.provider.library))
    return {
        "graph": digest(graph),
        "external weights": [digest(file) for file in weights],
        "provider": target.provider.name,
        "provider version": [
            verified.process.device and verified.process.device.plugin_version,
            library,
        ],
        "options": [target.options, target.session_options, *filter(None, [target.fixed_shapes])],
        "custom operators": [
            digest(Path(file)) for file in target.session_options.get(CUSTOM_OPS, ())
        ],
        "shapes": {put.name: list(put.shape) for put in experiment.workload.record.inputs},
        "device": [msgspec.to_builtins(verified.process.device), machine.system, machine.processor],
        "driver": [
            driver,
            target.runtime.interpreter.vulkan_gpus if target.provider.uses_vulkan else [],
        ],
        "ONNX Runtime": [machine.wheel, machine.onnxruntime],
        **({"path": str(graph)} if target.provider.caches_by_path else {}),
    }


def storage_error(error: OSError) -> WorkbenchError:
    return WorkbenchError(
        f"Could not store the compiled model: {error}.",
        "Free some space, run `workbench cache prune`, or set WORKBENCH_CACHE to another folder.",
    )


def obtain(
    experiment: Experiment,
    verified: VerifiedSession,
    variant: StartupVariant,
    base_key: dict[str, Any],
) -> Artifact:
    """The cached artifact if it still works, otherwise a new one. Raises NotCompiledError."""
    key, name = (
        {**base_key, "variant": variant.name, "route": variant.route},
        experiment.workload.record.name,
    )
    entry = Entry.for_key(key)
    try:
        with locked(entry.folder):
            manifest, reason = entry.look_up(name, key)
            if manifest is not None:
                try:
                    usable = _usable(experiment, variant, entry)
                    agreement = _verify(experiment, verified, variant, usable)
                    return Artifact(variant, entry, manifest, "hit", reason, agreement, usable)
                except NotCompiledError:
                    reason = "the cached model no longer loads or gives other outputs"
            with workspace(entry.folder) as scratch:
                made, moved = scratch / "made", scratch / "moved"
                try:
                    elapsed, nodes = _make(experiment, verified, variant, made)
                    # Moved, so that a path of the first folder inside the model is noticed.
                    rename(made, moved)
                    agreement = _verify(experiment, verified, variant, moved)
                except NotCompiledError:
                    _check_space(scratch, experiment.workload.record.file_bytes)
                    raise
                manifest = seal(moved, name, key, elapsed, nodes)
                discard(entry.folder)
                rename(moved, entry.folder)
            usable = _usable(experiment, variant, entry)
            return Artifact(variant, entry, manifest, "miss", reason, agreement, usable)
    except OSError as error:
        raise storage_error(error) from None


def _check_space(folder: Path, needed: int) -> None:
    """On a full disk a provider fails in any number of ways, and none is its fault."""
    if shutil.disk_usage(folder).free < max(needed, 2**20):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder.parent))


def _usable(experiment: Experiment, variant: StartupVariant, entry: Entry) -> Path:
    if not variant.uses_cache:
        return entry.folder
    return shutil.copytree(entry.folder, experiment.scratch / variant.name, dirs_exist_ok=True)


def _refusal(variant: StartupVariant, identifier: str, message: str) -> NotCompiledError:
    severity: Severity = "error" if variant.name == "compiled" else "warning"
    remedy = "Load the source model, or another variant. Nothing was put in the cache."
    return NotCompiledError(Finding(identifier, severity, message, remedy))


def _make(
    experiment: Experiment, verified: VerifiedSession, variant: StartupVariant, folder: Path
) -> tuple[float, int]:
    """The milliseconds that it took, and the number of EPContext nodes."""
    (folder / CACHE_FOLDER if variant.uses_cache else folder).mkdir(parents=True)
    label, output = verified.target.label, variant.model(folder, experiment.workload.path)
    start = f"The {variant.name} variant cannot be made on {label}"
    if variant.is_own_route and (why := own_route_obstacle(verified.target, verified.nodes)):
        raise _refusal(variant, "compile-failed", f"{start}: {why}.")
    try:
        elapsed = _write(experiment, verified, variant, folder)
    except ProviderError as error:
        raise _refusal(variant, "compile-failed", f"{start}: {error.reason}.") from None
    if variant.route is None:
        if not digests(folder):
            raise _refusal(variant, "cache-not-written", f"{start}: it wrote no file.")
        return elapsed, 0
    try:
        nodes = read_graph(output).operators["EPContext"] if output.is_file() else 0
    except WorkbenchError as error:  # as when the disk filled up
        raise _refusal(variant, "compile-failed", f"{start}: {error.cause}") from None
    if not nodes:
        raise NotCompiledError(compiles_nothing(label))
    return elapsed, nodes


def _write(
    experiment: Experiment, verified: VerifiedSession, variant: StartupVariant, folder: Path
) -> float:
    source, target = experiment.workload.path, verified.target
    output, elapsed = variant.model(folder, source), 0.0

    def first_result(where: Target, model: Path) -> float:
        with experiment.runner(where, model) as runner:
            spent = runner.activate().create_ms + runner.infer(experiment.inputs[0])[1]
            runner.remote.close()  # Some providers write only as they run, or as they close.
            return spent

    if variant.is_own_route:
        options = target.provider.context_options(output, variant.embeds)
        elapsed = first_result(
            dataclasses.replace(target, options=target.options | options), source
        )
        # The engine is written beside the model too, even when it is embedded.
        for engines in [each for each in folder.iterdir() if variant.embeds and each.is_dir()]:
            shutil.rmtree(engines)
    elif variant.route:
        with experiment.launch(target) as process, process.building():
            how = variant.route, variant.embeds
            elapsed = process.call(
                api.compilation.compile_model, process.provider, source, output, *how
            )
    elif variant.file:
        saving = {"optimized_model_filepath": str(output)}
        # Or the copy would point at the source's weights, or exceed protobuf's 2 GB.
        saving.update({_WEIGHTS_APART: "weights.bin"} if output.suffix == ".onnx" else {})
        with experiment.runner(target, source, **saving) as runner:
            elapsed = runner.activate().create_ms
    if variant.uses_cache:
        elapsed += first_result(variant.loader(target, folder), output)
    return elapsed


def against_source(
    experiment: Experiment, source: VerifiedSession, loader: Target, model: Path
) -> Agreement:
    reference = experiment.reference_for(source.process)
    kept = StoredOutputs([outputs_file(each, "source") for each in reference.sets])
    with experiment.runner(loader, model) as runner:
        reference = dataclasses.replace(reference, outputs=kept, timed=(), metric=None)
        return verify(runner, reference, experiment.allowance(loader)).agreement


def _verify(
    experiment: Experiment, verified: VerifiedSession, variant: StartupVariant, folder: Path
) -> Agreement:
    start = f"The {variant.name} variant for {verified.target.label}"
    model = variant.model(folder, experiment.workload.path)
    try:
        agreement = against_source(
            experiment, verified, variant.loader(verified.target, folder), model
        )
    except ProviderError as error:
        message = f"{start} does not load back: {error.reason}."
        raise _refusal(variant, "does-not-load-back", message) from None
    if agreement.verdict == "differ":
        raise _refusal(
            variant, "compiled-differs", f"{start} differs from its source: {agreement.detail}."
        )
    return agreement
