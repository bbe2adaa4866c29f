"""Compile several models into one binary, in which they share their weights."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

from workbench.commands.compile.compiling import against_source, storage_error
from workbench.commands.compile.result import Sharing
from workbench.errors import ProviderError
from workbench.files import digest, discard, folder_bytes, locked, workspace
from workbench.measure.candidates import Target
from workbench.measure.experiment import Experiment
from workbench.measure.process import Process
from workbench.measure.verify import VerifiedSession
from workbench.models.locate import open_model
from workbench.recorder.held_files import rename
from workbench.results.artifacts import Entry, seal
from workbench.results.records import Finding
from workbench.results.text import size
from workbench.worker import api

_SHARED = {"ep.share_ep_contexts": 1}


def share(
    first: Experiment, verified: VerifiedSession, others: list[str], key: dict[str, Any]
) -> tuple[Sharing | None, Finding]:
    """Compile the first model together with the others. The finding says how that went."""
    target = verified.target
    if not target.provider.writes_context:
        message = (
            f"Only EPContext models can share weights, and {target.label} does not create them."
        )
        return None, _failure(target, message, "Use `--provider qnn`.")
    with contextlib.ExitStack() as stack:
        group = [first]
        other_files: list[Path] = []
        for model in others:
            experiment = stack.enter_context(_beside(first, model))
            group.append(experiment)
            other_files += experiment.workload.graph.files
        key = {**key, "variant": "shared", "other models": [digest(file) for file in other_files]}
        entry = Entry.for_key(key)
        try:
            with locked(entry.folder), workspace(entry.folder) as scratch:
                return _share(group, target, entry, key, scratch)
        except ProviderError as error:
            message = f"Weights cannot be shared here: {error.reason}."
            return None, _failure(target, message, "Compile each model separately.")
        except OSError as error:
            raise storage_error(error) from None


def _failure(target: Target, message: str, remedy: str) -> Finding:
    return Finding("sharing-failed", "error", message, remedy, subject=target.label)


def _beside(first: Experiment, model: str) -> Experiment:
    """An experiment on another model, with generated inputs and the sizes of the first."""
    names = open_model(model).dim_names
    dims = {name: size for name, size in first.workload.record.dims.items() if name in names}
    settings = dataclasses.replace(
        first.settings,
        dims={**dims},
        metric=None,
        max_drop=None,
        shapes={},
        inputs=None,
        options={},
    )
    return Experiment(model, "cpu", settings)


def _share(
    group: list[Experiment], target: Target, entry: Entry, key: dict[str, Any], scratch: Path
) -> tuple[Sharing, Finding]:
    apart = scratch / "apart"
    made = scratch / "made"
    moved = scratch / "moved"
    _compile_apart(group, target, apart)
    compile_ms = _compile_together(group, target, made)
    rename(made, moved)  # So that a path of the first folder inside a model is noticed.
    separate_bytes = folder_bytes(apart)
    shared_bytes = folder_bytes(moved)
    fault = _fault(group, target, moved)
    sharing = Sharing(
        models=tuple(experiment.workload.record.name for experiment in group),
        separate_bytes=separate_bytes,
        shared_bytes=shared_bytes,
        artifact=None if fault else str(entry.folder),
    )
    if not fault:
        seal(moved, group[0].workload.record.name, key, compile_ms, len(group))
        discard(entry.folder)
        rename(moved, entry.folder)
    return sharing, _finding(sharing, fault)


def _compiled_files(group: list[Experiment], folder: Path) -> list[Path]:
    return [folder / f"model{place + 1}_ctx.onnx" for place in range(len(group))]


def _compile_apart(group: list[Experiment], target: Target, folder: Path) -> None:
    """Compile each model alone, to learn the size without sharing."""
    folder.mkdir()
    for experiment, output in zip(group, _compiled_files(group, folder), strict=True):
        source = experiment.workload.path
        with experiment.launch(target) as process, process.building():
            process.call(
                api.compilation.compile_model, process.provider, source, output, "keys", False
            )


def _compile_together(group: list[Experiment], target: Target, folder: Path) -> float:
    """Compile all models in one process, and return the milliseconds that it took."""
    folder.mkdir()
    dims: dict[str, int] = {}
    for experiment in group:
        dims.update(experiment.workload.record.dims)
    sources = [experiment.workload.path for experiment in group]
    outputs = _compiled_files(group, folder)
    with Process(target, dims, group[0].timeout) as process, process.building(len(group)):
        return process.call(api.compilation.sharing_weights, process.provider, sources, outputs)


def _fault(group: list[Experiment], target: Target, folder: Path) -> str | None:
    """Why a compiled model in the folder does not load or is not right; None if all are."""
    loader = dataclasses.replace(target, session_options={**target.session_options, **_SHARED})
    for experiment, model in zip(group, _compiled_files(group, folder), strict=True):
        source = experiment.verify(experiment.runner(target), keeps_outputs=True)
        source.process.close()
        try:
            agreement = against_source(experiment, source, loader, model)
        except ProviderError as error:
            return error.reason
        if agreement.verdict == "differ":
            return agreement.detail
    return None


def _finding(sharing: Sharing, fault: str | None) -> Finding:
    sizes = (
        f"With shared weights, the {len(sharing.models)} models take {size(sharing.shared_bytes)} "
        f"instead of {size(sharing.separate_bytes)}"
    )
    data = {
        "count": len(sharing.models),
        "shared_bytes": sharing.shared_bytes,
        "separate_bytes": sharing.separate_bytes,
    }
    if fault:
        message = f"{sizes}; but the shared context does not load back: {fault}."
        remedy = "Ship them compiled separately. Nothing was put in the cache."
        return Finding("does-not-load-back", "error", message, remedy, subject="shared", data=data)
    remedy = f"Ship all of `{sharing.artifact}`, and set `ep.share_ep_contexts` on each session."
    return Finding("weights-shared", "info", f"{sizes}.", remedy, subject="shared", data=data)
