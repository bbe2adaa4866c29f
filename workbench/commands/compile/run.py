"""Make every start-up variant of the provider, then time fresh processes on each."""

from typing import Annotated

from workbench.arguments import Pairs, Paths, as_paths
from workbench.commands.compile.compiling import cache_key, make_artifacts
from workbench.commands.compile.findings import startup_findings
from workbench.commands.compile.result import Compilation
from workbench.commands.compile.shape_ranges import choose_provider
from workbench.commands.compile.sharing import share
from workbench.commands.compile.shipping import claim_folder, export, summarize
from workbench.commands.compile.starts import slow_first_start
from workbench.commands.compile.summary import measure_variants
from workbench.commands.compile.variants import check_route
from workbench.files import PathLike
from workbench.measure.candidates import Candidates
from workbench.measure.experiment import Experiment
from workbench.measure.settings import Settings, SharedOptions
from workbench.models.locate import DEFAULT_MODEL, open_model
from workbench.options import OUT_FOLDER_FLAG, PROVIDER_FLAG, Flag, PythonOnly
from workbench.worker import api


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
    other_models = as_paths(share_with)
    for other_model in other_models:
        open_model(other_model)  # A wrong path should fail before the long work.
    experiment = Experiment(model, provider, Settings.parse(settings), reuses_engines=False)
    output = claim_folder(out, experiment)
    with experiment:
        # Run the source model, and learn all that needs its process.
        verified, findings = choose_provider(experiment, ranges, allow_unavailable)
        driver = None
        if verified.target.provider.uses_cuda:
            driver = verified.process.call(api.nvidia.describe_driver)
        slow_start = slow_first_start(verified)
        verified.process.close()

        # Make each variant, or find it in the cache, and time fresh processes on it.
        key = cache_key(experiment, verified, driver)
        artifacts, making_findings = make_artifacts(experiment, verified, key, route, slow_start)
        findings += making_findings
        sharing = None
        if other_models:
            sharing, sharing_finding = share(experiment, verified, other_models, key)
            findings.append(sharing_finding)
        variants = measure_variants(experiment, verified.target, artifacts, slow_start)
        start_name = experiment.fact_name("start-up", verified.target)
        experiment.shared.first(start_name, variants[0].first_result_ms)

    result = summarize(experiment, verified, variants, artifacts, sharing)
    if output and artifacts:
        result = export(result, output, artifacts, experiment.workload.graph)
    return result.with_findings([*startup_findings(result, bool(output)), *findings])
