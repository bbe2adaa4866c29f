"""What a compilation means for the user."""

from collections.abc import Iterator
from pathlib import Path

from workbench.commands.compile.result import LIBRARY_PHASES, Compilation, Start, Variant
from workbench.measure.candidates import Target
from workbench.results.records import Finding
from workbench.results.text import counted, duration, number

# Each partition costs a trip to the CPU and back. Two or three are common, and not worth a warning.
_MANY_FRAGMENTS = 4


def startup_findings(result: Compilation, export_asked: bool) -> Iterator[Finding]:
    """Yield the findings that follow from the finished result."""
    best = result.variant(result.best)
    if best.name != "source":
        yield _pays(result, best)
    elif len(result.variants) > 1:
        yield _not_worth_it(result, best)
    if result.artifact:
        yield _cached(result)
    if export_asked and not result.exported:
        message = "Nothing was exported, because no start-up variant could be created and verified."
        yield Finding("nothing-exported", "error", message, "Ship the source model.")
    if result.ep_context_nodes >= _MANY_FRAGMENTS:
        yield _many_fragments(result)
    if best.name != "source":
        yield from _libraries_dominate(best)
    if result.evidence == "emulated":
        yield _emulated(result)


def _pays(result: Compilation, best: Variant) -> Finding:
    assert best.saved_ms and best.create_ratio and best.compile_ms and best.pays_after_starts
    create_speedup = 1 / best.create_ratio.ratio
    message = (
        f"The {best.name} variant saves {duration(best.saved_ms)} at each start, and its session "
        f"is created {number(create_speedup)}× as fast. Building it took "
        f"{duration(best.compile_ms)}, which you gain back after "
        f"{counted(best.pays_after_starts, 'start')}."
    )
    remedy = (
        "Build it once on each kind of machine, and then always load it instead of the original "
        "model"
    )
    if best.load_with:
        options = ", ".join(f"{key}={value}" for key, value in best.load_with.items())
        remedy += f", with `{options}`"
    remedy += f". The file is `{result.exported or best.artifact}`."
    data = {
        "saved_ms": best.saved_ms,
        "create_speedup": create_speedup,
        "compile_ms": best.compile_ms,
        "pays_after_starts": best.pays_after_starts,
    }
    return Finding("compile-pays", "info", message, remedy, subject=best.name, data=data)


def _not_worth_it(result: Compilation, source: Variant) -> Finding:
    message = f"{result.headline} Saving a compiled or optimized model is not worth it here."
    remedy = "Keep loading the original model."
    data = {"first_result_ms": source.first_result_ms}
    return Finding(
        "compile-not-worth-it", "info", message, remedy, subject=result.provider, data=data
    )


def _cached(result: Compilation) -> Finding:
    message = (
        f"Cache {result.cache}: {result.cache_reason}. The compiled model has "
        f"{counted(result.ep_context_nodes, 'EPContext node')}; it loaded in a new process "
        "and gave the outputs of its source."
    )
    remedy = (
        f"The compiled model is `{result.artifact}`, and it needs the files in the same "
        "folder. `--out DIR` exports them all."
    )
    data = {"ep_context_nodes": result.ep_context_nodes}
    return Finding(f"cache-{result.cache}", "info", message, remedy, data=data)


def _many_fragments(result: Compilation) -> Finding:
    cpu_nodes = result.nodes.get("cpu", 0)
    message = (
        f"The model was compiled into {result.ep_context_nodes} separate partitions, with "
        f"{counted(cpu_nodes, 'node')} on the CPU between them."
    )
    remedy = (
        "`workbench select` lists the nodes that split the model. Fixed shapes often remove them."
    )
    data = {"partitions": result.ep_context_nodes, "cpu_nodes": cpu_nodes}
    return Finding("many-fragments", "warning", message, remedy, subject=result.provider, data=data)


def _libraries_dominate(best: Variant) -> Iterator[Finding]:
    loading_ms = sum(phase.ms for phase in best.phases if phase.name in LIBRARY_PHASES)
    longest_other_ms = max(phase.ms for phase in best.phases if phase.name not in LIBRARY_PHASES)
    if loading_ms <= max(longest_other_ms, best.create_ms):
        return
    message = (
        f"Even with the {best.name} variant, loading libraries takes {duration(loading_ms)} of "
        f"the {duration(best.first_result_ms)} to the first result. A cache cannot shorten that."
    )
    remedy = "Keep the process alive, or start loading before the model is needed."
    data = {"loading_ms": loading_ms, "first_result_ms": best.first_result_ms}
    yield Finding("libraries-dominate", "info", message, remedy, subject=best.name, data=data)


def _emulated(result: Compilation) -> Finding:
    message = (
        f"{result.provider} ran on an emulated device. The compile and load times are real. "
        "The first run, and so the time to the first result, says nothing about real hardware."
    )
    remedy = "Compile again on the device that you ship to, or name its chip with `--option`."
    return Finding("emulated", "info", message, remedy, subject=result.provider)


def compiles_nothing_finding(target: Target) -> Finding:
    """Say that the provider makes no EPContext model of this model."""
    message = (
        f"{target.label} compiles nothing for this model, so there is no EPContext model to save."
    )
    remedy = (
        "Use an EPContext model only with a provider that compiles, such as QNN, OpenVINO or "
        "TensorRT."
    )
    return Finding("compiles-nothing", "info", message, remedy, subject=target.label)


def ort_left_out_finding() -> Finding:
    """Say that the model is too large to be saved in the .ort format."""
    message = (
        "The .ort format was not tried, because writing it needs memory of three times "
        "the model's size."
    )
    remedy = "Use the optimized variant, which has the same graph."
    return Finding("variant-left-out", "info", message, remedy, subject="ort")


def slow_build_finding(target: Target, start: Start) -> Finding:
    """Say that the source model is started only once, since that is slow."""
    message = (
        f"{target.label} took {duration(start.building_ms)} to build, so the source was started "
        "only once, and its times have no interval."
    )
    if target.provider.writes_context:
        message += " The embedded variant was left out, since it would build the same engine again."
    remedy = "Read the source's times as rough."
    data = {"building_ms": start.building_ms}
    return Finding("one-cold-start", "info", message, remedy, subject=target.label, data=data)


def cache_by_path_finding(target: Target, model: Path) -> Finding:
    """Warn that the provider's own cache does not notice a changed model."""
    message = (
        f"{target.label} finds its cache by the model's path, {model}, and does not notice when "
        "that file changes."
    )
    remedy = "Load the model by that same path, and empty the cache folder when the model changes."
    data = {"model_file": str(model)}
    return Finding("cache-by-path", "warning", message, remedy, subject=target.label, data=data)


def weights_compiled_in_finding() -> Finding:
    """Say that the weights which the source lists as inputs are constants of the context."""
    message = "The source lists its weights as inputs. In the compiled model they are constants."
    remedy = "If your program feeds any of those weights, load the source model."
    return Finding("weights-compiled-in", "info", message, remedy)
