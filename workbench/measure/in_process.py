"""A plain session in the caller's own process, on the provider asked for or not at all."""

from typing import Any

from workbench.arguments import Pairs, as_dims
from workbench.errors import ProviderUnavailableError, WorkbenchError
from workbench.files import PathLike
from workbench.measure import failures
from workbench.measure.candidates import Candidate, Target, resolve
from workbench.measure.probe import probe, try_model
from workbench.measure.process import check_took_nodes, short_names
from workbench.models.locate import DEFAULT_MODEL, open_model
from workbench.models.shapes import settle_sizes
from workbench.models.workload import workload
from workbench.runtime.client import tidy
from workbench.runtime.machine import survey_machine
from workbench.worker.runtime import load_runtime


def session(
    model: PathLike = DEFAULT_MODEL,
    provider: str = "cpu",
    *,
    options: Pairs = None,
    session_options: Pairs = None,
    dims: Pairs = None,
) -> Any:
    """Create an `onnxruntime.InferenceSession` that really runs on the given provider.

    If the provider cannot run the model, this raises `ProviderError`. It never falls back to the
    CPU.

    Args:
        model: A path, `hf:OWNER/REPO/FILE` or `sample:NAME`.
        provider: The provider's name, such as `"cuda"`.
        options: The provider's options, such as `{"device_id": 1}`.
        session_options: Attributes of `SessionOptions`, or session config entries.
        dims: Fixed sizes for dynamic dimensions. QNN needs fixed shapes, so for QNN the other
            dimensions get the sizes that `workload` assumes.

    Returns:
        The session, in your own process.
    """
    graph = open_model(model)
    fixed = as_dims(dims)
    sizes = settle_sizes(graph, fixed, {})
    candidate = Candidate(provider, options, session_options)
    machine = survey_machine()
    [target] = resolve(candidate, None, machine)
    if target.runtime is not machine.main:
        raise ProviderUnavailableError(
            f"{target.label} is in a separate build of ONNX Runtime, which cannot be loaded into "
            "this process.",
            f"Install {target.runtime.wheel} in this environment, in place of its ONNX Runtime.",
        )
    # A provider that crashes on loading does so in a child.
    if not target.provider.is_cpu and probe(target).limit:
        _check_has_libraries(target, model, dims)
    plan = target.session_plan(sizes.dims)
    plan.dims.update(fixed)
    load_runtime(target.runtime_plan)

    from workbench.worker import sessions  # It imports the ONNX Runtime that was just loaded.

    try:
        loaded = sessions.LoadedProvider(plan)
        opened = loaded.session(str(graph.path))
        placement = sessions.assigned_nodes(opened)
        if not placement and not target.provider.is_cpu:
            feeds = workload(model, dims=dims).feeds
            placement = sessions.profiled_placement(loaded, str(graph.path), feeds)
    except Exception as error:  # ONNX Runtime's errors share no base class
        remedy = "Run `workbench select` to see what runs this model."
        raise failures.failed(target, tidy(str(error)), remedy) from error
    check_took_nodes(target, short_names(placement or {}))
    return opened


def _check_has_libraries(target: Target, model: PathLike, dims: Pairs) -> None:
    """Run the model in a child. A missing library would otherwise show only at the first run."""
    try:
        try_model(target, workload(model, dims=dims))
    except ProviderUnavailableError:
        raise
    except WorkbenchError:
        pass  # The generated inputs may be at fault.
