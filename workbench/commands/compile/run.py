"""Make every start-up variant of the provider, then time fresh processes on each."""

import contextlib
import shutil
from pathlib import Path
from typing import Annotated

from msgspec.structs import replace

from workbench.arguments import Pairs, Paths, as_paths, is_unset
from workbench.commands.compile import summary
from workbench.commands.compile.compiling import (
    Artifact,
    NotCompiledError,
    cache_key,
    compiles_nothing,
    obtain,
)
from workbench.commands.compile.findings import (
    cache_by_path_finding,
    slow_build_finding,
    startup_findings,
)
from workbench.commands.compile.result import Compilation, Start, Variant
from workbench.commands.compile.session_phases import traced_creation
from workbench.commands.compile.shape_ranges import read_ranges, shape_findings, with_profiles
from workbench.commands.compile.sharing import share
from workbench.commands.compile.starts import VariantLoader, is_slow, start_of, time_starts
from workbench.commands.compile.variants import check_route, variants_for
from workbench.errors import ProviderError
from workbench.files import PathLike, discard, folder_bytes, locked
from workbench.measure.candidates import Candidates, Target
from workbench.measure.choosing import Need, choose
from workbench.measure.experiment import Experiment
from workbench.measure.inner_tensors import copy_model
from workbench.measure.settings import Settings, SharedOptions
from workbench.measure.verify import VerifiedSession
from workbench.models.graph import Graph
from workbench.models.locate import DEFAULT_MODEL, open_model
from workbench.options import OUT_FOLDER_FLAG, PROVIDER_FLAG, Flag, PythonOnly
from workbench.progress import announce, steps_bar
from workbench.results.output import Output, model_keys
from workbench.results.records import Finding
from workbench.results.text import counted, duration
from workbench.worker import api

_ALWAYS_KEPT_BYTES, _LARGEST_AS_ORT = 10**7, 5 * 10**8
_NEED = Need(
    lambda provider: provider.writes_context or bool(provider.cache_options),
    "EPContext compilation",
    keeps_outputs=True,
)


def compile(
    model: PathLike = DEFAULT_MODEL,
    provider: Annotated[Candidates, PROVIDER_FLAG] = None,
    *,
    out: Annotated[PathLike | None, OUT_FOLDER_FLAG] = None,
    route: Annotated[str | None, Flag("compiler|keys|tensorrt")] = None,
    ranges: Annotated[
        Pairs, Flag("NAME=MIN..MAX", name="--range", label="Shape ranges", repeatable=True)
    ] = None,
    share_with: Annotated[Paths, Flag("MODEL", label="Share weights with", repeatable=True)] = None,
    allow_unavailable: Annotated[bool, PythonOnly()] = False,
    **settings: SharedOptions,
) -> Compilation:
    """Compile a model, and measure how much start-up time each kind of saved model saves.

    Args:
        model: The model: a path, hf:OWNER/REPO/FILE or sample:NAME.
        provider: An execution provider, such as cpu, cuda, webgpu or qnn. Of several, the first
            that compiles models is used. In Python: also a `Candidate`.
        out: Export the compiled model and its files to this folder.
        route: How the EPContext model is made. In Python: `"compiler"`, `"keys"` or `"tensorrt"`.
        ranges: The range of a dimension, for TensorRT's shape profiles. In Python:
            `{"batch": (1, 8)}`.
        share_with: Share weights with this model.
        allow_unavailable: If the provider cannot run, measure the CPU and add a finding, instead of
            raising an error.
        **settings: The shared options, such as `dims`, `inputs` and `budget`. See `Settings`.

    Returns:
        The start-up times of each variant. `.best` names the one to load.
    """
    check_route(route)
    others = as_paths(share_with)
    for each in others:
        open_model(each)
    experiment = Experiment(model, provider, Settings.parse(settings), reuses_engines=False)
    graph, output = experiment.workload.graph, None
    if out is not None and not is_unset(out):
        output = Output(
            out,
            "compile",
            model=experiment.workload.record.name,
            keys=model_keys(graph.files),
            protect=graph.files,
        )
    with experiment:
        verified, findings = _choose(experiment, ranges, allow_unavailable)
        target = verified.target
        driver = (
            verified.process.call(api.nvidia.describe_driver) if target.provider.uses_cuda else None
        )
        # Its first session was a cold start too, and a slow one is not repeated.
        cold = start_of(verified.runner, verified.first_run_ms)
        known = {"source": cold} if is_slow(target, cold) else {}
        verified.process.close()
        key, artifacts, sharing = cache_key(experiment, verified, driver), {}, None
        variants = variants_for(target, route)
        if experiment.workload.record.file_bytes > _LARGEST_AS_ORT and (
            left := [v for v in variants if v.name == "ort"]
        ):
            variants.remove(left[0])
            message = (
                "The .ort format was not tried, because writing it needs memory of three times "
                "the model's size."
            )
            findings.append(
                Finding(
                    "variant-left-out",
                    "info",
                    message,
                    "Use the optimized variant, which has the same graph.",
                )
            )
        if known:
            variants = [each for each in variants if not each.embeds]
            findings.append(slow_build_finding(target, cold))
            builds = len(variants) if target.provider.builds_engine else 0
            if builds:
                announce(
                    f"{target.label} took {duration(cold.building_ms)} to build. Up to "
                    f"{counted(builds, 'more build')} will follow: about "
                    f"{duration(builds * cold.building_ms)}."
                )
        with steps_bar("Compiling", len(variants)) as bar:
            for variant in variants:
                try:
                    artifacts[variant.name] = obtain(experiment, verified, variant, key)
                except NotCompiledError as refusal:
                    findings.append(refusal.finding)
                bar.update()
        if target.provider.caches_by_path and artifacts:
            findings.append(cache_by_path_finding(target, graph.path))
        if not target.provider.writes_context:
            findings.append(compiles_nothing(target.label))
        if others and not target.provider.writes_context:
            message = (
                f"Only EPContext models can share weights, and {target.label} does not create them."
            )
            findings.append(Finding("sharing-failed", "error", message, "Use `--provider qnn`."))
        elif others:
            sharing, finding = share(experiment, verified, others, key)
            findings.append(finding)
        measured = _measure(experiment, target, artifacts, known)

    best = summary.best_of(measured)
    context = artifacts.get("compiled") or artifacts.get("embedded")
    shipped = artifacts.get(best) or context
    main = context or shipped or next(iter(artifacts.values()), None)
    useful = [each for each in (shipped, context) if each]
    result = Compilation(
        environment=experiment.environment(target),
        model=experiment.workload.record,
        provider=target.provider.name,
        evidence=verified.process.evidence,
        artifact=str(context.variant.model(context.entry.folder, Path())) if context else None,
        ep_context_nodes=context.manifest.ep_context_nodes if context else 0,
        cache=main.cache if main else "miss",
        cache_reason=main.reason if main else "nothing was compiled",
        variants=tuple(
            _kept_if_useful(each, artifacts.get(each.name), useful) for each in measured
        ),
        nodes=verified.nodes,
        best=best,
        sharing=sharing,
    )
    if output and artifacts:
        exported = _export(output, shipped, graph)
        is_context = shipped and shipped.variant.route
        result = replace(
            result, exported=exported, artifact=exported if is_context else result.artifact
        )
    return result.with_findings([*startup_findings(result, bool(output)), *findings])


def _kept_if_useful(variant: Variant, artifact: Artifact | None, useful: list[Artifact]) -> Variant:
    if artifact is None or artifact in useful or variant.file_bytes < _ALWAYS_KEPT_BYTES:
        return variant
    with locked(artifact.entry.folder), contextlib.suppress(OSError):
        discard(artifact.entry.folder)
    return replace(
        variant, artifact=None, cache_reason="not cached, because it is not the recommended variant"
    )


def _export(output: Output, artifact: Artifact | None, source: Graph) -> str:
    """The variant to load, which is the source model where nothing starts sooner."""
    with output.draft() as draft:
        if artifact is None:
            copy_model(source, draft)
            return str(output.folder / source.path.name)
        shutil.copytree(artifact.entry.folder, draft, dirs_exist_ok=True)
        return str(output.folder / (artifact.variant.file or ""))


def _choose(
    experiment: Experiment, ranges: Pairs, allow_unavailable: bool
) -> tuple[VerifiedSession, list[Finding]]:
    workload = experiment.workload
    read = read_ranges(ranges, workload)
    missing = {each.label: shape_findings(each, workload, read) for each in experiment.targets}
    warnings = [f for each in missing.values() for f in each if f.severity == "warning"]
    for finding in warnings if experiment.named else ():
        announce(f"{finding.message} {finding.remedy}")  # Compiling can take minutes.
    profiled = {each.label: with_profiles(each, workload, read) for each in experiment.targets}
    try:
        verified, findings = choose(
            experiment, _NEED, allow_unavailable, lambda each: profiled.get(each.label, each)
        )
    except ProviderError as error:
        error.remedy = warnings[0].remedy if warnings and error.code == "no-nodes" else error.remedy
        raise
    is_refused = any(each.id == "profiles-refused" for each in findings)
    return verified, [*findings, *(() if is_refused else missing.get(verified.target.label, ()))]


def _measure(
    experiment: Experiment, target: Target, artifacts: dict[str, Artifact], known: dict[str, Start]
) -> list[Variant]:
    path = experiment.workload.path
    loaders = {"source": VariantLoader(target, path)}
    for name, each in artifacts.items():
        loaders[name] = VariantLoader(
            each.variant.loader(target, each.usable), each.variant.model(each.usable, path)
        )
    starts = time_starts(experiment, loaders, known)
    source = summary.summarise("source", starts["source"], experiment.workload.record.file_bytes)
    measured = {"source": source}
    for name, each in artifacts.items():
        variant = summary.summarise(name, starts[name], folder_bytes(each.entry.folder))
        measured[name] = summary.compared(variant, source, each, target)
    # In a further process, since logging would slow the timed ones.
    for name in {"source", summary.best_of(list(measured.values()))}:
        if is_slow(target, starts[name][0]):
            continue
        with experiment.launch(loaders[name].target) as process:
            creation = traced_creation(process, loaders[name].model)
        measured[name] = summary.with_creation(measured[name], creation)
    return list(measured.values())
