"""Why creating the session takes far longer than a run."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from workbench.commands.trace.causes.evidence import Known, cost_of_a_run
from workbench.commands.trace.costing import duration_us
from workbench.eps import PROVIDERS, describe_provider
from workbench.eps.options import release
from workbench.results.records import Finding, Severity
from workbench.results.text import counted, number
from workbench.traces.analysis import Analysis
from workbench.traces.events import Events, Kind

# Nearly every session takes longer to create than to run. So it must take as long as many runs,
# and be long in itself too. Without a known cause, only a very long one is a warning.
_MANY_RUNS = 5
_LONG_US = 1e6
_VERY_LONG_US = 5e6
_US_PER_TREE_NODE = 4  # A load whose time is linear in the nodes takes about 1 µs for each.
# In tree nodes. Below these, the trees are not blamed: by their number, or by their categories.
_LARGE_FOREST = 250_000
_MANY_CATEGORICAL_SPLITS = 5_000

_ONCE = "Create the session once, and reuse it."
_QUADRATIC = (
    "ONNX Runtime 1.21 to 1.26 loads trees that split on categories in a time that grows with "
    "the square of their size."
)
_UPGRADE = "upgrade it to 1.27 or later."
_MAYBE_UPGRADE = f"If you use one of those versions, {_UPGRADE} {_ONCE}"


@dataclass(frozen=True)
class _Explanation:
    why: str
    remedy: str
    data: dict[str, int] = field(default_factory=dict)


def start_up_causes(analysis: Analysis, known: Known) -> Iterator[Finding]:
    """Yield a finding, with the likely cause, if the session was slow to create."""
    reading_us, preparing_us = _loading_times(analysis.events)
    whole_us = reading_us + preparing_us
    run_us = cost_of_a_run(analysis).whole_us if len(analysis.runs) else 0
    is_forest = known.model is not None and known.model.tree_nodes >= _LARGE_FOREST
    if not whole_us or whole_us < _MANY_RUNS * run_us:
        return
    if whole_us < _LONG_US and not is_forest:
        return

    seen = f"Creating the session took {duration_us(whole_us)}"
    data = {"create_us": whole_us}
    if run_us:
        seen += f", as long as {number(whole_us / run_us)} runs"
        data["runs"] = whole_us / run_us
    if reading_us and preparing_us:
        seen += f": {duration_us(reading_us)} to read the model, and "
        seen += f"{duration_us(preparing_us)} to initialize it"
        data |= {"read_us": reading_us, "initialize_us": preparing_us}

    if explanation := _trees(analysis, known, preparing_us):
        identifier = "large-tree-ensemble"
        warning_from_us = _LONG_US
    else:
        explanation = _likely(analysis, known, is_reading=reading_us > preparing_us)
        identifier = "slow-start-up"
        warning_from_us = _VERY_LONG_US
    severity: Severity = "warning" if whole_us >= warning_from_us else "info"
    message = f"{seen}. {explanation.why}".rstrip()
    yield Finding(identifier, severity, message, explanation.remedy, data=data | explanation.data)


def _loading_times(events: Events) -> tuple[float, float]:
    """Return the microseconds spent reading the model, and those spent initializing the session."""
    reading = 0.0
    preparing = 0.0
    for row in events.rows_of(Kind.LOADING):
        if events.labels[events.label[row]].name.startswith("model_loading"):
            reading += events.duration[row]
        else:
            preparing += events.duration[row]
    return reading, preparing


def _compile(provider: str) -> str:
    """Return the command, with a provider: without one, `compile` would pick one that compiles."""
    return f"`workbench compile MODEL --provider {provider} --out DIR`"


def _trees(analysis: Analysis, known: Known, preparing_us: float) -> _Explanation | None:
    """Explain the start-up by the model's tree ensembles, if they can be the cause."""
    model = known.model
    may_be_quadratic = not known.version or (1, 21) <= release(known.version) < (1, 27)
    if model is None or model.is_ort_format:  # The trees cannot be counted.
        if not any(node.operator.startswith("TreeEnsemble") for node in analysis.nodes):
            return None
        why = "The likely cause is the model's tree ensemble, which is built node by node."
        if may_be_quadratic:
            return _Explanation(f"{why} {_QUADRATIC}", _MAYBE_UPGRADE)
        return _Explanation(why, f"{_ONCE} Fewer or shallower trees load faster.")

    why = f"The model's trees have {counted(model.tree_nodes, 'node')}"
    data = {"tree_nodes": model.tree_nodes}
    is_beyond_linear = preparing_us > _US_PER_TREE_NODE * model.tree_nodes
    is_categorical = model.categorical_splits >= _MANY_CATEGORICAL_SPLITS
    if may_be_quadratic and is_beyond_linear and is_categorical:
        why += f", of which {model.categorical_splits:,} split on a category. {_QUADRATIC}"
        data["categorical_splits"] = model.categorical_splits
        if known.version:
            return _Explanation(why, f"This is ONNX Runtime {known.version}: {_UPGRADE}", data)
        return _Explanation(why, _MAYBE_UPGRADE, data)
    if model.tree_nodes < _LARGE_FOREST:
        return None
    why += ", and each is read and built whenever a session is created."
    remedy = (
        f"{_ONCE} The .ort format can load a little faster: {_compile('cpu')} measures that. "
        "To save more, train fewer or shallower trees."
    )
    return _Explanation(why, remedy, data)


def _likely(analysis: Analysis, known: Known, is_reading: bool) -> _Explanation:
    """List what the slow step holds, since a trace does not divide it."""
    if is_reading:
        why = "The likely causes are a large file or a slow disk."
        return _Explanation(why, f"{_ONCE} Keep the model on a local disk.")

    names = sorted({node.provider for node in analysis.nodes} - {"cpu"})
    providers = [describe_provider(name) for name in names]
    providers.sort(key=lambda provider: not provider.builds_engine)  # Those that compile first.
    name = providers[0].name if providers else "cpu"
    # No node says where a session without runs is, and `compile` takes only known providers.
    is_known = analysis.nodes and any(provider.name == name for provider in PROVIDERS)
    command = _compile(name if is_known else "NAME")
    if providers and providers[0].builds_engine:
        why = f"That is when {name} compiles the model, or loads a compiled one."
        remedy = f"{_ONCE} If it is not compiled yet, {command} does that, and measures the gain."
        return _Explanation(why, remedy)

    why = "Initializing includes optimizing the graph and preparing the weights"
    remedy = f"{_ONCE} {command} saves the model in a form that starts faster, if there is one."
    if name != "cpu" or not analysis.nodes:
        why += ", and a provider may start its device or compile the model then."
        return _Explanation(why, remedy)
    if known.skips_optimization or (known.model and known.model.is_ort_format):
        return _Explanation(why="", remedy=_ONCE)  # There is no optimization to save.
    return _Explanation(f"{why}.", remedy)
