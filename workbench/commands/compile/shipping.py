"""Choose the variant to load, keep it in the cache, and export it."""

import contextlib
import shutil
from pathlib import Path

from msgspec.structs import replace

from workbench.arguments import is_unset
from workbench.commands.compile import summary
from workbench.commands.compile.compiling import Artifact
from workbench.commands.compile.result import Compilation, Sharing, Variant
from workbench.files import PathLike, discard, locked
from workbench.measure.experiment import Experiment
from workbench.measure.inner_tensors import copy_model
from workbench.measure.verify import VerifiedSession
from workbench.models.graph import Graph
from workbench.results.output import Output, model_keys

# A variant smaller than this costs little space in the cache, and need not be made again.
_ALWAYS_KEPT_BYTES = 10**7


def claim_folder(out: PathLike | None, experiment: Experiment) -> Output | None:
    """Check the folder to export to, if one is given, before anything is compiled."""
    if out is None or is_unset(out):
        return None
    files = experiment.workload.graph.files
    name = experiment.workload.record.name
    return Output(out, "compile", model=name, keys=model_keys(files), protect=files)


def summarize(
    experiment: Experiment,
    verified: VerifiedSession,
    variants: list[Variant],
    artifacts: dict[str, Artifact],
    sharing: Sharing | None,
) -> Compilation:
    """Return the result without its findings, and remove large, useless variants from the cache."""
    best = summary.best_of(variants)
    context = _context(artifacts)
    shipped = _shipped(artifacts, best)
    reported = []
    for variant in variants:
        artifact = artifacts.get(variant.name)
        is_large = variant.file_bytes >= _ALWAYS_KEPT_BYTES
        if artifact and is_large and artifact not in (shipped, context):
            variant = _uncached(variant, artifact)
        reported.append(variant)

    result = Compilation(
        environment=experiment.environment(verified.target),
        model=experiment.workload.record,
        provider=verified.target.provider.name,
        evidence=verified.process.evidence,
        artifact=None,
        ep_context_nodes=0,
        cache="miss",
        cache_reason="nothing was compiled",
        variants=tuple(reported),
        nodes=verified.nodes,
        best=best,
        sharing=sharing,
    )
    if context:
        file = context.variant.model(context.entry.folder, Path())
        nodes = context.manifest.ep_context_nodes
        result = replace(result, artifact=str(file), ep_context_nodes=nodes)
    if artifacts:
        main = context or shipped or next(iter(artifacts.values()))
        result = replace(result, cache=main.cache, cache_reason=main.reason)
    return result


def _context(artifacts: dict[str, Artifact]) -> Artifact | None:
    """The EPContext model, if one was made."""
    return artifacts.get("compiled") or artifacts.get("embedded")


def _shipped(artifacts: dict[str, Artifact], best: str) -> Artifact | None:
    """The best variant. If that is the source, an EPContext model is still what was asked for."""
    return artifacts.get(best) or _context(artifacts)


def _uncached(variant: Variant, artifact: Artifact) -> Variant:
    with locked(artifact.entry.folder), contextlib.suppress(OSError):
        discard(artifact.entry.folder)
    reason = "not cached, because it is not the recommended variant"
    return replace(variant, artifact=None, cache_reason=reason)


def export(
    result: Compilation, output: Output, artifacts: dict[str, Artifact], source: Graph
) -> Compilation:
    """Write the variant to load, which is the source model where nothing starts sooner."""
    shipped = _shipped(artifacts, result.best)
    with output.draft() as draft:
        if shipped is None:
            copy_model(source, draft)
            file_name = source.path.name
        else:
            shutil.copytree(shipped.entry.folder, draft, dirs_exist_ok=True)
            file_name = shipped.variant.file or ""
        exported = str(output.folder / file_name)
    if shipped and shipped.variant.route:  # It is an EPContext model.
        return replace(result, exported=exported, artifact=exported)
    return replace(result, exported=exported)
