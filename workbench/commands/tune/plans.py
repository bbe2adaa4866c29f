"""Turn a configuration into a plan: its difference from the session that was measured."""

import math
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict, cast

import numpy as np

from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.goal import Goal
from workbench.commands.tune.recipes import Recipes
from workbench.eps import PROVIDERS
from workbench.measure.candidates import Target
from workbench.measure.experiment import Experiment
from workbench.models.graph import Graph
from workbench.recorder.arguments import ASSIGNMENT
from workbench.recorder.interception import (
    FLUSH_DENORMALS,
    content_digest,
    file_stamp,
    weights_of,
)
from workbench.worker import arrays
from workbench.worker.protocol import CUSTOM_OPS

# An input may pass each end of the checked range by this share of its width. That is room for the
# rare large value of like data, and about twice the size for values around zero.
_RANGE_MARGIN = 0.5
# At an eighth of the smallest peak that was checked, int8 has lost three of its bits.
_LEAST_PEAK_SHARE = 1 / 8
_LIMIT_DIGITS = 2  # The limits are shared with the recipe, and should not quote the user's data.
NOTHING_FASTER = "`tune` found nothing faster for it"


class KnownBy(TypedDict):
    name: str
    digest: str
    file_bytes: int
    data_files: list[str]
    stamp: str


class ModelPlan(KnownBy):
    """The head of tuned.py explains these keys."""

    measured: dict[str, Any]
    provider: str
    skipped: list[str]
    left_alone: NotRequired[str]
    omitted: NotRequired[str]
    session_options: NotRequired[dict[str, Any]]
    provider_options: NotRequired[dict[str, str]]
    recipe: NotRequired[str]
    interface: NotRequired[dict[str, Any]]
    changes_provider: NotRequired[bool]
    one_run_at_a_time: NotRequired[bool]
    input_limits: NotRequired[dict[str, tuple[float, float, float]]]
    reuse: NotRequired[Literal["shared", "when freed"]]
    kept_beside: NotRequired[list[str]]


def identify(model: Path) -> KnownBy:
    weights = [file.relative_to(model.parent).as_posix() for file in weights_of(model)]
    return KnownBy(
        name=model.name,
        digest=content_digest(model, model.parent),
        file_bytes=model.stat().st_size,
        data_files=weights,
        stamp=file_stamp(model, weights),
    )


def empty_plan(known_by: KnownBy, measured: dict[str, Any], provider: str) -> ModelPlan:
    skipped = [other.ort_name for other in PROVIDERS if other.skip]
    plan = {**known_by, "measured": measured, "provider": provider, "skipped": skipped}
    return cast(ModelPlan, plan)


def arguments_of(target: Target) -> dict[str, Any]:
    """Those with which a program would make this target's session."""
    provider = target.provider
    fallback_options = target.session_plan({}).fallback_options
    options = {provider.ort_name: target.options}
    options |= dict.fromkeys(provider.fallbacks, fallback_options)
    session_options = _as_ort_takes(target.session_options)
    return {
        "asked": [provider.ort_name, *provider.fallbacks],
        "provider_options": {name: values for name, values in options.items() if values},
        "custom_ops": [Path(file).name for file in session_options.pop(CUSTOM_OPS, ())],
        "session_options": session_options,
    }


def needs_recipe(defaults: Configuration, chosen: Configuration) -> bool:
    is_converted = chosen.model.graph.path != defaults.model.graph.path
    return bool(is_converted or chosen.saved or _changes_provider(defaults.target, chosen.target))


def plan_for(
    known_by: KnownBy,
    measured: dict[str, Any],
    defaults: Configuration,
    chosen: Configuration,
    goal: Goal,
    recipes: Recipes | None,
    script: str,
) -> ModelPlan:
    """`recipes` and `script`, the recipe's place in the tuned folder, are for `needs_recipe`."""
    old = defaults.target
    new = chosen.target
    plan = empty_plan(known_by, measured, new.provider.ort_name)
    if chosen.takes_one_shape or chosen.callers > 1:
        plan["left_alone"] = "its recipe needs other calls or fixed shapes, so use recipe.py itself"
        return plan

    session_options = _changes(old.session_options, new.session_options)
    if FLUSH_DENORMALS in session_options and not goal.denormals_as_zero:
        del session_options[FLUSH_DENORMALS]
        plan["omitted"] = (
            "denormals as zero is not applied, since it reaches the program's own code; "
            "`tune --denormals-as-zero` allows it"
        )
    if _changes_provider(old, new):
        plan["changes_provider"] = True
        plan["one_run_at_a_time"] = new.provider.one_run_at_a_time
        session_options = {**new.provider.session_options, **session_options, ASSIGNMENT: "1"}
    elif provider_options := _changes(old.options, new.options):
        plan["provider_options"] = provider_options
    if session_options:
        plan["session_options"] = _as_ort_takes(session_options)

    if needs_recipe(defaults, chosen):
        assert recipes is not None
        plan["recipe"] = script
        plan["interface"] = recipes.interface
    elif not (session_options or "provider_options" in plan):
        plan["left_alone"] = plan.pop("omitted", NOTHING_FASTER)
    if chosen.is_lossy:
        assert recipes is not None
        plan["input_limits"] = input_limits(recipes.experiment)
    return plan


def _changes_provider(old: Target, new: Target) -> bool:
    return (old.provider.name, old.device_index) != (new.provider.name, new.device_index)


def _changes(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in new.items() if old.get(key) != value}


def _as_ort_takes(session_options: dict[str, Any]) -> dict[str, Any]:
    """A config entry is text."""
    converted = dict(session_options)
    for key, value in session_options.items():
        if "." in key:
            converted[key] = str(int(value) if isinstance(value, bool) else value)
    return converted


def input_limits(experiment: Experiment) -> dict[str, tuple[float, float, float]]:
    """For each input: the least and the greatest value, and the least peak, of a like input."""
    graph = experiment.workload.graph
    ranges: dict[str, list[tuple[float, float]]] = {}
    for input_set in experiment.reference.sets:
        for name, value in arrays.load(input_set.file).items():
            if isinstance(value, np.ndarray) and _holds_amounts(graph, name, value):
                finite = value[np.isfinite(value)]
                if finite.size:
                    ranges.setdefault(name, []).append((float(finite.min()), float(finite.max())))

    limits = {}
    for name, extremes in ranges.items():
        low = min(smallest for smallest, _ in extremes)
        high = max(largest for _, largest in extremes)
        margin = _RANGE_MARGIN * max(high - low, abs(low), abs(high))
        peaks = [max(-smallest, largest) for smallest, largest in extremes]
        least_peak = _LEAST_PEAK_SHARE * min(filter(None, peaks), default=0)
        limits[name] = (_rough(low - margin), _rough(high + margin), _rough(least_peak))
    return limits


def _holds_amounts(graph: Graph, name: str, value: arrays.Array) -> bool:
    """Not ids, masks or sizes. Nor a cache, which is the model's own output, and large."""
    use = graph.uses[name]
    if use.role != "data" or "mask" in name.lower() or "past" in name.lower():
        return False
    if value.dtype.kind in "iu" and value.dtype.itemsize > 2:
        return any(node.operator == "Cast" and name in node.inputs for node in graph.nodes)
    return value.dtype.kind in "iuf"


def _rough(value: float) -> float:
    """Rounded. It stays finite, since it is written as a literal."""
    rounded = float(f"{value:.{_LIMIT_DIGITS}g}")
    return rounded if math.isfinite(rounded) else math.copysign(np.finfo(float).max, value)
