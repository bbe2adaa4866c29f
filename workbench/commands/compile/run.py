"""Make every rung of the provider's ladder, then time fresh processes on each."""

from pathlib import Path
from typing import Unpack

from msgspec.structs import replace

from workbench.arguments import Pairs, Paths, as_paths, is_unset
from workbench.commands.compile import summary as variants
from workbench.commands.compile.compiling import (
    Artifact,
    NotCompiledError,
    cache_key,
    compiles_nothing,
    obtain,
)
from workbench.commands.compile.exporting import export, export_folder
from workbench.commands.compile.findings import startup_findings
from workbench.commands.compile.result import Compilation, Variant
from workbench.commands.compile.shape_ranges import read_ranges, shape_findings, with_profiles
from workbench.commands.compile.sharing import share
from workbench.commands.compile.starts import Loader, time_starts, trace_creations
from workbench.commands.compile.variants import check_route, ladder
from workbench.errors import ProviderError
from workbench.files import PathLike, folder_bytes
from workbench.measure.candidates import Candidates
from workbench.measure.choosing import Need, choose
from workbench.measure.experiment import Experiment, Settings, Trial
from workbench.models.locate import DEFAULT_MODEL, open_model
from workbench.progress import announce, steps_bar
from workbench.results.records import Finding

_NEED = Need(lambda provider: provider.writes_context, "EPContext compilation")


def compile(
    model: PathLike = DEFAULT_MODEL,
    provider: Candidates = None,
    *,
    out: PathLike | None = None,
    route: str | None = None,
    ranges: Pairs = None,
    share_with: Paths = None,
    allow_unavailable: bool = False,
    **settings: Unpack[Settings],
) -> Compilation:
    """Where does start-up time go, and what does each kind of saved model cut from it?

    Of several providers, the first that compiles is used. `out` is a folder to export to. `route`
    is "compiler", "keys" or "tensorrt". `ranges`, as {"batch": (1, 8)}, makes TensorRT's shape
    profiles. `share_with` names models to share weights with. With `allow_unavailable`, a provider
    that cannot run gives a finding and the CPU's figures, not an error. Settings: as `select`.
    """
    check_route(route)
    others = as_paths(share_with)
    for each in others:
        open_model(each)
    with Experiment(model, provider, settings) as experiment:
        folder = None if out is None or is_unset(out) else export_folder(out)
        trial, findings = _choose(experiment, ranges, allow_unavailable)
        driver = trial.child.call("nvidia_driver") if trial.target.provider.uses_cuda else None
        trial.child.close()
        key, artifacts, sharing = cache_key(experiment, trial, driver), {}, None
        rungs = ladder(trial.target, route)
        with steps_bar("Compiling", len(rungs)) as bar:
            for rung in rungs:
                try:
                    artifacts[rung.name] = obtain(experiment, trial, rung, key)
                except NotCompiledError as refusal:
                    findings.append(refusal.finding)
                bar.update()
        if not trial.target.provider.writes_context:
            findings.append(compiles_nothing(trial.target.label))
        if others and not trial.target.provider.writes_context:
            message = f"Only EPContext models share weights, and {trial.target.label} makes none."
            findings.append(Finding("sharing-failed", "error", message, "Use `--provider qnn`."))
        elif others:
            sharing, finding = share(experiment, trial, others, key, settings)
            findings.append(finding)
        measured = _measure(experiment, trial, artifacts)

    best = variants.best_of(measured)
    context = artifacts.get("compiled") or artifacts.get("embedded")
    main = context or artifacts.get(best) or next(iter(artifacts.values()), None)
    result = Compilation(
        environment=trial.target.runtime.environment,
        model=experiment.workload.record,
        provider=trial.target.provider.name,
        evidence=trial.child.evidence,
        artifact=str(context.rung.model(context.entry.folder, Path())) if context else None,
        ep_context_nodes=context.manifest.ep_context_nodes if context else 0,
        cache=main.cache if main else "miss",
        cache_reason=main.reason if main else "nothing was compiled",
        variants=tuple(measured),
        nodes=trial.nodes,
        best=best,
        sharing=sharing,
    )
    if folder and main:
        export(main.entry, folder)
        exported = str(folder / (main.rung.file or ""))
        result = replace(result, exported=exported, artifact=exported if context else None)
    return result.with_findings([*startup_findings(result, bool(folder)), *findings])


def _choose(
    experiment: Experiment, ranges: Pairs, allow_unavailable: bool
) -> tuple[Trial, list[Finding]]:
    experiment.reference  # noqa: B018 (it settles the sizes)
    workload = experiment.workload
    read = read_ranges(ranges, workload)
    missing = {each.label: shape_findings(each, workload, read) for each in experiment.targets}
    warnings = [f for each in missing.values() for f in each if f.severity == "warning"]
    for finding in warnings if experiment.named else ():
        announce(f"{finding.message} {finding.remedy}")  # Compiling can take minutes.
    experiment.targets = [with_profiles(each, workload, read) for each in experiment.targets]
    try:
        trial, findings = choose(experiment, _NEED, allow_unavailable)
    except ProviderError as error:
        error.remedy = warnings[0].remedy if warnings and "none of" in error.cause else error.remedy
        raise
    return trial, [*findings, *missing.get(trial.target.label, ())]


def _measure(experiment: Experiment, trial: Trial, artifacts: dict[str, Artifact]) -> list[Variant]:
    target, path = trial.target, experiment.workload.path
    loaders = {"source": Loader(target, path)}
    for name, each in artifacts.items():
        loaders[name] = Loader(
            each.rung.loader(target, each.usable), each.rung.model(each.usable, path)
        )
    starts = time_starts(experiment, loaders)
    source = variants.summarise("source", starts["source"], experiment.workload.record.file_bytes)
    measured = [source]
    for name, each in artifacts.items():
        variant = variants.summarise(name, starts[name], folder_bytes(each.entry.folder))
        measured.append(variants.against_source(variant, source, each, target))
    traced = {"source", variants.best_of(measured)}
    return [
        variants.with_creations(each, trace_creations(experiment, loaders[each.name]))
        if each.name in traced
        else each
        for each in measured
    ]
