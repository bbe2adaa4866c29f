"""Why creating the session takes far longer than a run."""

from collections.abc import Iterator

from workbench.commands.trace.causes.evidence import Known, cost_of_a_run
from workbench.eps import PROVIDERS, describe_provider
from workbench.eps.options import release
from workbench.results.records import Finding, Severity
from workbench.results.text import counted, duration, number
from workbench.traces.analysis import Analysis
from workbench.traces.events import Kind

# Nearly every session takes longer to create than to run, so it must be long in itself too.
_LONG_US, _VERY_LONG_US, _MANY_RUNS = 1e6, 5e6, 5
_LARGE_FOREST, _SMALL_FOREST = 250_000, 5_000  # tree nodes
_US_PER_TREE_NODE = 4  # A load whose time is linear in the nodes takes about 1 µs for each.
_ONCE = "Create the session once, and reuse it."
_QUADRATIC = (
    "ONNX Runtime 1.21 to 1.26 loads trees that split on categories in a time that grows with "
    "the square of their size."
)


def start_up_causes(analysis: Analysis, known: Known) -> Iterator[Finding]:
    events, reading, preparing = analysis.events, 0.0, 0.0
    for row in events.rows_of(Kind.LOADING):
        if events.labels[events.label[row]].name.startswith("model_loading"):
            reading += events.duration[row]
        else:
            preparing += events.duration[row]
    whole = reading + preparing
    run_us = cost_of_a_run(analysis).whole_us if len(analysis.runs) else 0
    is_forest = known.model is not None and known.model.tree_nodes >= _LARGE_FOREST
    if not whole or whole < _MANY_RUNS * run_us or (whole < _LONG_US and not is_forest):
        return
    seen = f"Creating the session took {duration(whole / 1000)}"
    seen += f", as long as {number(whole / run_us)} runs" if run_us else ""
    if reading and preparing:
        seen += f": {duration(reading / 1000)} to read the model, and "
        seen += f"{duration(preparing / 1000)} to initialize it"
    severity: Severity = "warning" if whole >= _VERY_LONG_US else "info"
    if trees := _trees(analysis, known, preparing):
        severity = "warning" if whole >= _LONG_US else "info"
        yield Finding("large-tree-ensemble", severity, f"{seen}. {trees[0]}", trees[1])
    else:
        why, remedy = _likely(analysis, known, reading > preparing)
        yield Finding("slow-start-up", severity, f"{seen}.{why}", f"{_ONCE}{remedy}")


def _compile(provider: str) -> str:
    """Without a provider, `compile` would pick one that compiles."""
    return f"`workbench compile MODEL --provider {provider} --out DIR`"


def _trees(analysis: Analysis, known: Known, preparing_us: float) -> tuple[str, str] | None:
    model = known.model
    may_be_quadratic = not known.version or (1, 21) <= release(known.version) < (1, 27)
    upgrade = "upgrade it to 1.27 or later."
    if model is None or model.is_ort_format:
        if not any(each.operator.startswith("TreeEnsemble") for each in analysis.nodes):
            return None
        why = "The likely cause is the model's tree ensemble, which is built node by node."
        if may_be_quadratic:
            return f"{why} {_QUADRATIC}", f"If you use one of those versions, {upgrade} {_ONCE}"
        return why, f"{_ONCE} Fewer or shallower trees load faster."
    why = f"The model's trees have {counted(model.tree_nodes, 'node')}"
    is_beyond_linear = preparing_us > _US_PER_TREE_NODE * model.tree_nodes
    if may_be_quadratic and is_beyond_linear and model.categorical_splits >= _SMALL_FOREST:
        why += f", of which {model.categorical_splits:,} split on a category. {_QUADRATIC}"
        if known.version:
            return why, f"This is ONNX Runtime {known.version}: {upgrade}"
        return why, f"If you use one of those versions, {upgrade} {_ONCE}"
    if model.tree_nodes < _LARGE_FOREST:
        return None
    remedy = (
        f"{_ONCE} The .ort format can load a little faster: {_compile('cpu')} measures that. "
        "To save more, train fewer or shallower trees."
    )
    return f"{why}, and each is read and built whenever a session is created.", remedy


def _likely(analysis: Analysis, known: Known, is_reading: bool) -> tuple[str, str]:
    """A trace does not divide the initialization, so this lists what it holds."""
    if is_reading:
        why = " The likely causes are a large file or a slow disk."
        return why, " Keep the model on a local disk."
    described = map(describe_provider, sorted({each.provider for each in analysis.nodes} - {"cpu"}))
    providers = sorted(described, key=lambda each: not each.builds_engine)
    name = providers[0].name if providers else "cpu"
    # No node says where a session without runs is, and `compile` takes only known providers.
    is_known = analysis.nodes and name in {each.name for each in PROVIDERS}
    command = _compile(name if is_known else "NAME")
    if providers and providers[0].builds_engine:
        why = f" That is when {name} compiles the model, or loads a compiled one."
        return why, f" If it is not compiled yet, {command} does that, and measures the gain."
    why = " Initializing includes optimizing the graph and preparing the weights"
    if name != "cpu" or not analysis.nodes:
        why += ", and a provider may start its device or compile the model then."
    elif known.skips_optimization or (known.model and known.model.is_ort_format):
        return "", ""
    else:
        why += "."
    return why, f" {command} saves the model in a form that starts faster, if there is one."
