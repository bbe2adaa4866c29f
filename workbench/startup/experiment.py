"""Compile a model, then time fresh processes from the source and from the compiled model."""

import random
import time
from pathlib import Path
from statistics import median
from typing import Unpack

from msgspec.structs import replace

from workbench.files import PathLike, folder_bytes
from workbench.measure import statistics
from workbench.measure.candidates import Candidates, Target
from workbench.measure.choosing import Need, choose
from workbench.measure.experiment import Experiment, Settings
from workbench.models.locate import DEFAULT_MODEL
from workbench.progress import steps_bar
from workbench.startup.compiling import Artifact, NotCompiledError, compiles_nothing, obtain
from workbench.startup.findings import startup_findings
from workbench.startup.result import Compilation, Start, Variant

_MOST_STARTS = 7
_NEED = Need(lambda provider: provider.writes_context, "EPContext compilation")


def compile(
    model: PathLike = DEFAULT_MODEL,
    provider: Candidates = None,
    *,
    allow_unavailable: bool = False,
    **settings: Unpack[Settings],
) -> Compilation:
    """What does a compiled EPContext model save between process start and first result?

    Of several providers, the first that compiles is used. With `allow_unavailable`, one that
    cannot run gives a finding and the CPU's figures instead of an error. Settings: as `select`.
    """
    with Experiment(model, provider, settings) as experiment:
        trial, findings = choose(experiment, _NEED, allow_unavailable)
        trial.child.close()
        target, artifact = trial.target, None
        try:
            if not target.provider.writes_context:
                raise NotCompiledError(compiles_nothing(target.label))
            artifact = obtain(experiment, trial)
        except NotCompiledError as refusal:
            findings.append(refusal.finding)
        models = {"source": experiment.workload.path}
        models.update({"compiled": artifact.entry.model} if artifact else {})
        starts = _time_starts(experiment, target, models)

    result = Compilation(
        environment=target.runtime.environment,
        model=experiment.workload.record,
        provider=target.provider.name,
        evidence=trial.child.evidence,
        artifact=None,
        ep_context_nodes=0,
        cache="miss",
        cache_reason="nothing was compiled",
        variants=(_variant("source", starts["source"], experiment.workload.record.file_bytes),),
        nodes=trial.nodes,
    )
    if artifact:
        result = _with_artifact(result, artifact, starts["compiled"])
    return result.with_findings([*startup_findings(result), *findings])


def _time_starts(
    experiment: Experiment, target: Target, models: dict[str, Path]
) -> dict[str, list[Start]]:
    starts: dict[str, list[Start]] = {name: [] for name in models}
    deadline, shuffler = time.monotonic() + experiment.budget, random.Random(0)
    with steps_bar("Starting fresh processes", _MOST_STARTS * len(models)) as bar:
        for count in range(1, _MOST_STARTS + 1):
            for name in shuffler.sample(list(models), len(models)):
                with experiment.launch(target) as child:
                    create_ms = child.open(models[name])
                    _, first_run_ms = child.run(experiment.inputs[0])
                loading = child.python_ms, child.import_ms, child.provider_ms
                starts[name].append(Start(*loading, create_ms, first_run_ms))
                bar.update()
            if count >= statistics.LEAST_ROUNDS and time.monotonic() > deadline:
                break
    return starts


def _variant(name: str, starts: list[Start], file_bytes: int) -> Variant:
    creations, totals = [s.create_ms for s in starts], [s.total_ms for s in starts]
    return Variant(
        name=name,
        create_ms=median(creations),
        create_ci_ms=statistics.interval(creations),
        first_result_ms=median(totals),
        first_result_ci_ms=statistics.interval(totals),
        file_bytes=file_bytes,
        starts=tuple(starts),
    )


def _with_artifact(result: Compilation, artifact: Artifact, starts: list[Start]) -> Compilation:
    source = result.variant("source")
    compiled = _variant("compiled", starts, folder_bytes(artifact.entry.folder))
    creations, totals = (
        [[[getattr(start, phase)] for start in each.starts] for each in (compiled, source)]
        for phase in ("create_ms", "total_ms")
    )
    return replace(
        result,
        artifact=str(artifact.entry.model),
        ep_context_nodes=artifact.manifest.ep_context_nodes,
        cache=artifact.cache,
        cache_reason=artifact.reason,
        compile_ms=artifact.manifest.compile_ms,
        agreement=artifact.agreement,
        variants=(source, compiled),
        create_ratio=statistics.compare(*creations),
        first_result_ratio=statistics.compare(*totals),
    )
