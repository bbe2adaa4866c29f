"""Make the variants' files. Nothing is published before a moved copy has loaded and been right."""

import dataclasses
import errno
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec

from workbench.commands.compile.findings import (
    cache_by_path_finding,
    compiles_nothing_finding,
    ort_left_out_finding,
    slow_build_finding,
    weights_compiled_in_finding,
)
from workbench.commands.compile.result import Start
from workbench.commands.compile.variants import (
    CACHE_FOLDER,
    StartupVariant,
    own_route_obstacle,
    variants_for,
)
from workbench.convert import rewrites
from workbench.convert.child import ConversionProcess
from workbench.errors import ProviderError, WorkbenchError
from workbench.files import digest, discard, locked, workspace
from workbench.measure.candidates import Target
from workbench.measure.experiment import Experiment
from workbench.measure.input_sets import StoredOutputs
from workbench.measure.reference import outputs_file
from workbench.measure.verify import VerifiedSession, verify
from workbench.models.graph import read_graph
from workbench.progress import announce, steps_bar
from workbench.recorder.held_files import rename
from workbench.results.artifacts import Entry, Manifest, digests, seal
from workbench.results.records import Agreement, Finding, Severity
from workbench.results.text import counted, duration
from workbench.worker import api
from workbench.worker.protocol import CUSTOM_OPS

_WEIGHTS_APART = "session.optimized_model_external_initializers_file_name"
_LARGEST_AS_ORT = 5 * 10**8  # bytes. Writing an .ort file needs three times that in memory.
_LEAST_FREE_BYTES = 2**20  # A disk with less counts as full, however small the model is.


class NotCompiledError(Exception):
    """A variant cannot be made, or is not right. `finding` says why."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding


@dataclass(frozen=True)
class Artifact:
    """A variant's files in the cache, which loaded and gave the outputs of their source."""

    variant: StartupVariant
    entry: Entry
    manifest: Manifest
    cache: Literal["hit", "miss"]
    reason: str  # for the hit or the miss
    agreement: Agreement
    usable: Path  # the entry, or a copy of it where the provider may write


def cache_key(experiment: Experiment, verified: VerifiedSession, driver: Any) -> dict[str, Any]:
    """Return all that a compiled model depends on. A miss is explained by these keys' names."""
    target = verified.target
    provider = target.provider
    device = verified.process.device
    machine = target.runtime.environment
    graph, *weights = experiment.workload.graph.files
    # A built-in provider's version is the runtime's; one given by path has only its bytes.
    library = provider.library
    if library:
        library = digest(Path(library))
    plugin_version = device.plugin_version if device else None
    options: list[Any] = [target.options, target.session_options]
    if target.fixed_shapes:
        options.append(target.fixed_shapes)
    custom_operators = target.session_options.get(CUSTOM_OPS, ())
    vulkan_gpus = target.runtime.interpreter.vulkan_gpus if provider.uses_vulkan else []
    key = {
        "graph": digest(graph),
        "external weights": [digest(file) for file in weights],
        "provider": provider.name,
        "provider version": [plugin_version, library],
        "options": options,
        "custom operators": [digest(Path(file)) for file in custom_operators],
        "shapes": {tensor.name: list(tensor.shape) for tensor in experiment.workload.record.inputs},
        "device": [msgspec.to_builtins(device), machine.system, machine.processor],
        "driver": [driver, vulkan_gpus],
        "ONNX Runtime": [machine.wheel, machine.onnxruntime],
    }
    if provider.caches_by_path:
        key["path"] = str(graph)
    return key


def storage_error(error: OSError) -> WorkbenchError:
    """Return the error for a cache that cannot be written."""
    return WorkbenchError(
        f"Could not store the compiled model: {error}.",
        "Free some space, run `workbench cache prune`, or set WORKBENCH_CACHE to another folder.",
    )


def make_artifacts(
    experiment: Experiment,
    verified: VerifiedSession,
    key: dict[str, Any],
    route: str | None,
    slow_start: Start | None,
) -> tuple[dict[str, Artifact], list[Finding]]:
    """Make or reuse each variant that is worth trying. The findings explain those that are not."""
    target = verified.target
    findings = []
    variants = variants_for(target, route)
    is_large = experiment.workload.record.file_bytes > _LARGEST_AS_ORT
    if is_large and any(variant.name == "ort" for variant in variants):
        variants = [variant for variant in variants if variant.name != "ort"]
        findings.append(ort_left_out_finding())
    if slow_start:
        variants = [variant for variant in variants if not variant.embeds]
        findings.append(slow_build_finding(target, slow_start))
        if variants and target.provider.builds_engine:
            _announce_builds(target, slow_start.building_ms, len(variants))

    artifacts = {}
    with steps_bar("Compiling", len(variants)) as bar:
        for variant in variants:
            try:
                artifacts[variant.name] = _obtain(experiment, verified, variant, key)
            except NotCompiledError as refusal:
                findings.append(refusal.finding)
            bar.update()
    if target.provider.caches_by_path and artifacts:
        findings.append(cache_by_path_finding(target, experiment.workload.graph.path))
    has_context = any(artifact.variant.route for artifact in artifacts.values())
    if has_context and experiment.workload.graph.replaceable_weights:
        findings.append(weights_compiled_in_finding())
    if not target.provider.writes_context:
        findings.append(compiles_nothing_finding(target))
    return artifacts, findings


def _announce_builds(target: Target, building_ms: float, builds: int) -> None:
    announce(
        f"{target.label} took {duration(building_ms)} to build. Up to "
        f"{counted(builds, 'more build')} will follow: about {duration(builds * building_ms)}."
    )


def _obtain(
    experiment: Experiment,
    verified: VerifiedSession,
    variant: StartupVariant,
    base_key: dict[str, Any],
) -> Artifact:
    """The cached artifact if it still works, otherwise a new one. Raises NotCompiledError."""
    key = {**base_key, "variant": variant.name, "route": variant.route}
    entry = Entry.for_key(key)
    try:
        with locked(entry.folder):
            manifest, reason = entry.look_up(experiment.workload.record.name, key)
            if manifest is not None:
                try:
                    usable = _usable(experiment, variant, entry)
                    agreement = _verify(experiment, verified, variant, usable)
                    return Artifact(variant, entry, manifest, "hit", reason, agreement, usable)
                except NotCompiledError:
                    reason = "the cached model no longer loads or gives other outputs"
            manifest, agreement = _publish(experiment, verified, variant, entry, key)
            usable = _usable(experiment, variant, entry)
            return Artifact(variant, entry, manifest, "miss", reason, agreement, usable)
    except OSError as error:
        raise storage_error(error) from None


def _publish(
    experiment: Experiment,
    verified: VerifiedSession,
    variant: StartupVariant,
    entry: Entry,
    key: dict[str, Any],
) -> tuple[Manifest, Agreement]:
    """Make a variant, check it, and only then put it in the cache."""
    record = experiment.workload.record
    with workspace(entry.folder) as scratch:
        made = scratch / "made"
        moved = scratch / "moved"
        try:
            compile_ms, context_nodes = _make(experiment, verified, variant, made)
            # Moved, so that a path of the first folder inside the model is noticed.
            rename(made, moved)
            agreement = _verify(experiment, verified, variant, moved)
        except NotCompiledError:
            _check_space(scratch, record.file_bytes)
            raise
        manifest = seal(moved, record.name, key, compile_ms, context_nodes)
        discard(entry.folder)
        rename(moved, entry.folder)
    return manifest, agreement


def _check_space(folder: Path, needed_bytes: int) -> None:
    """On a full disk a provider fails in any number of ways, and none is its fault."""
    if shutil.disk_usage(folder).free < max(needed_bytes, _LEAST_FREE_BYTES):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder.parent))


def _usable(experiment: Experiment, variant: StartupVariant, entry: Entry) -> Path:
    if not variant.uses_cache:
        return entry.folder
    return shutil.copytree(entry.folder, experiment.scratch / variant.name, dirs_exist_ok=True)


def _refusal(
    variant: StartupVariant, target: Target, finding_id: str, message: str
) -> NotCompiledError:
    severity: Severity = "error" if variant.name == "compiled" else "warning"
    remedy = "Load the source model, or another variant. Nothing was put in the cache."
    data = {"candidate": target.label}
    finding = Finding(finding_id, severity, message, remedy, subject=variant.name, data=data)
    return NotCompiledError(finding)


def _make(
    experiment: Experiment, verified: VerifiedSession, variant: StartupVariant, folder: Path
) -> tuple[float, int]:
    """Write a variant. Return the milliseconds that it took, and the number of EPContext nodes."""
    target = verified.target
    cannot = f"The {variant.name} variant cannot be made on {target.label}"
    folder.mkdir(parents=True)
    if variant.uses_cache:
        (folder / CACHE_FOLDER).mkdir()
    if variant.is_own_route:
        obstacle = own_route_obstacle(target, verified.nodes)
        if obstacle:
            raise _refusal(variant, target, "compile-failed", f"{cannot}: {obstacle}.")
    try:
        compile_ms = _write(experiment, verified, variant, folder)
    except ProviderError as error:
        raise _refusal(variant, target, "compile-failed", f"{cannot}: {error.reason}.") from None

    if variant.route is None:
        if not digests(folder):
            raise _refusal(variant, target, "cache-not-written", f"{cannot}: it wrote no file.")
        return compile_ms, 0
    try:
        context_nodes = _context_nodes(variant.model(folder, experiment.workload.path))
    except WorkbenchError as error:  # as when the disk filled up
        raise _refusal(variant, target, "compile-failed", f"{cannot}: {error.cause}") from None
    if not context_nodes:
        raise NotCompiledError(compiles_nothing_finding(target))
    return compile_ms, context_nodes


def _context_nodes(model: Path) -> int:
    if not model.is_file():
        return 0
    return read_graph(model).operators["EPContext"]


def _write(
    experiment: Experiment, verified: VerifiedSession, variant: StartupVariant, folder: Path
) -> float:
    """Let ONNX Runtime write the variant's files, and return the milliseconds that it took."""
    target = verified.target
    source = experiment.workload.path
    output = variant.model(folder, source)
    if variant.route:
        source = _with_constant_weights(experiment)
    elapsed_ms = 0.0
    if variant.is_own_route:
        options = target.options | target.provider.context_options(output, variant.embeds)
        elapsed_ms = _run_once(experiment, dataclasses.replace(target, options=options), source)
        if variant.embeds:
            _remove_subfolders(folder)  # The engine is written beside the model too.
    elif variant.route:
        with experiment.launch(target) as process, process.building():
            elapsed_ms = process.call(
                api.compilation.compile_model,
                process.provider,
                source,
                output,
                variant.route,
                variant.embeds,
            )
    elif variant.file:
        saving = {"optimized_model_filepath": str(output)}
        if output.suffix == ".onnx":
            # Or the copy would point at the source's weights, or exceed protobuf's 2 GB.
            saving[_WEIGHTS_APART] = "weights.bin"
        with experiment.runner(target, source, **saving) as runner:
            elapsed_ms = runner.activate().create_ms
    if variant.uses_cache:
        elapsed_ms += _run_once(experiment, variant.loader(target, folder), output)
    return elapsed_ms


def _with_constant_weights(experiment: Experiment) -> Path:
    """Return the model to make a context of. One with weights as inputs would not load back."""
    graph = experiment.workload.graph
    if not graph.replaceable_weights:
        return graph.path
    copy = experiment.scratch / "constant-weights" / graph.path.name
    if not copy.exists():
        copy.parent.mkdir(exist_ok=True)
        with ConversionProcess(experiment.timeout) as convert:
            convert(rewrites.make_weights_constant, str(graph.path), str(copy))
    return copy


def _run_once(experiment: Experiment, target: Target, model: Path) -> float:
    """Create, run and close a session: some providers write only as they run, or as they close."""
    with experiment.runner(target, model) as runner:
        create_ms = runner.activate().create_ms
        _, first_run_ms = runner.infer(experiment.inputs[0])
        runner.remote.close()
        return create_ms + first_run_ms


def _remove_subfolders(folder: Path) -> None:
    for path in list(folder.iterdir()):
        if path.is_dir():
            shutil.rmtree(path)


def against_source(
    experiment: Experiment, source: VerifiedSession, loader: Target, model: Path
) -> Agreement:
    """Load a saved model in a new process, and compare its outputs with those of its source."""
    reference = experiment.reference_for(source.process)
    outputs = StoredOutputs([outputs_file(input_set, "source") for input_set in reference.sets])
    with experiment.runner(loader, model) as runner:
        reference = dataclasses.replace(reference, outputs=outputs, timed=(), metric=None)
        return verify(runner, reference, experiment.allowance(loader)).agreement


def _verify(
    experiment: Experiment, verified: VerifiedSession, variant: StartupVariant, folder: Path
) -> Agreement:
    target = verified.target
    named = f"The {variant.name} variant for {target.label}"
    model = variant.model(folder, experiment.workload.path)
    try:
        agreement = against_source(experiment, verified, variant.loader(target, folder), model)
    except ProviderError as error:
        message = f"{named} does not load back: {error.reason}."
        raise _refusal(variant, target, "does-not-load-back", message) from None
    if agreement.verdict == "differ":
        message = f"{named} differs from its source: {agreement.detail}."
        raise _refusal(variant, target, "compiled-differs", message)
    return agreement
