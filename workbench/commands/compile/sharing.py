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
    with contextlib.ExitStack() as stack:
        group = [first, *(stack.enter_context(_beside(first, each)) for each in others)]
        files = [file for each in group[1:] for file in each.workload.graph.files]
        key = {**key, "variant": "shared", "other models": [digest(file) for file in files]}
        entry = Entry.for_key(key)
        try:
            with locked(entry.folder), workspace(entry.folder) as scratch:
                return _share(group, verified.target, entry, key, scratch)
        except ProviderError as error:
            message = f"Weights cannot be shared here: {error.reason}."
            return None, Finding(
                "sharing-failed", "error", message, "Compile each model separately."
            )
        except OSError as error:
            raise storage_error(error) from None


def _beside(first: Experiment, model: str) -> Experiment:
    names = open_model(model).dim_names
    dims = {name: size for name, size in first.workload.record.dims.items() if name in names}
    own = dataclasses.replace(
        first.settings,
        dims={**dims},
        metric=None,
        max_drop=None,
        shapes={},
        inputs=None,
        options={},
    )
    return Experiment(model, "cpu", own)


def _share(
    group: list[Experiment], target: Target, entry: Entry, key: dict[str, Any], scratch: Path
) -> tuple[Sharing, Finding]:
    first, names = group[0], [f"model{n + 1}_ctx.onnx" for n in range(len(group))]
    apart, made, moved = scratch / "apart", scratch / "made", scratch / "moved"
    apart.mkdir()
    made.mkdir()
    for each, name in zip(group, names, strict=True):
        with each.launch(target) as process, process.building():
            source = process.provider, each.workload.path
            process.call(api.compilation.compile_model, *source, apart / name, "keys", False)
    dims = {name: size for each in group for name, size in each.workload.record.dims.items()}
    with Process(target, dims, first.timeout) as process, process.building(len(group)):
        models, outputs = [each.workload.path for each in group], [made / name for name in names]
        elapsed = process.call(api.compilation.sharing_weights, process.provider, models, outputs)
    rename(made, moved)
    sizes = folder_bytes(apart), folder_bytes(moved)
    fault = _fault(group, target, [moved / name for name in names])
    message = (
        f"With shared weights, the {len(group)} models take {size(sizes[1])} instead of "
        f"{size(sizes[0])}"
    )
    result = Sharing(
        models=tuple(each.workload.record.name for each in group),
        separate_bytes=sizes[0],
        shared_bytes=sizes[1],
        artifact=None if fault else str(entry.folder),
    )
    if fault:
        remedy = "Ship them compiled separately. Nothing was put in the cache."
        message += f"; but the shared context does not load back: {fault}."
        return result, Finding("does-not-load-back", "error", message, remedy)
    seal(moved, first.workload.record.name, key, elapsed, len(group))
    discard(entry.folder)
    rename(moved, entry.folder)
    remedy = f"Ship all of `{entry.folder}`, and set `ep.share_ep_contexts` on each session."
    return result, Finding("weights-shared", "info", f"{message}.", remedy)


def _fault(group: list[Experiment], target: Target, compiled: list[Path]) -> str | None:
    loader = dataclasses.replace(target, session_options={**target.session_options, **_SHARED})
    for each, model in zip(group, compiled, strict=True):
        source = each.verify(each.runner(target), keeps_outputs=True)
        source.process.close()
        try:
            agreement = against_source(each, source, loader, model)
        except ProviderError as error:
            return error.reason
        if agreement.verdict == "differ":
            return agreement.detail
    return None
