"""Turn a configuration into a plan: its difference from the session that was measured."""

import math
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict, cast

import numpy as np

from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.goal import Goal
from workbench.commands.tune.recipes import Recipes
from workbench.commands.tune.script import config_text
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


class KnownBy(TypedDict):
    """How tuned.py recognizes a model."""

    name: str
    digest: str
    file_bytes: int
    data_files: list[str]
    stamp: str


class ModelPlan(KnownBy):
    """One entry of `MODELS` in tuned.py, whose head explains these keys."""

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
    """Return what tuned.py needs to recognize this model."""
    weights = [file.relative_to(model.parent).as_posix() for file in weights_of(model)]
    return KnownBy(
        name=model.name,
        digest=content_digest(model, model.parent),
        file_bytes=model.stat().st_size,
        data_files=weights,
        stamp=file_stamp(model, weights),
    )


def empty_plan(known_by: KnownBy, measured: dict[str, Any], provider: str) -> ModelPlan:
    """Return a plan that recognizes a session, and changes nothing."""
    skipped = [other.ort_name for other in PROVIDERS if other.skip]
    plan = {**known_by, "measured": measured, "provider": provider, "skipped": skipped}
    return cast(ModelPlan, plan)


def arguments_of(target: Target) -> dict[str, Any]:
    """Return the arguments with which a program would make this target's session."""
    provider = target.provider
    fallback_options = target.session_plan({}).fallback_options
    options = {provider.ort_name: target.options}
    options |= dict.fromkeys(provider.fallbacks, fallback_options)
    session_options = _as_ort_takes(target.session_options)
    custom_ops = session_options.pop(CUSTOM_OPS, ())
    return {
        "asked": [provider.ort_name, *provider.fallbacks],
        "provider_options": {name: values for name, values in options.items() if values},
        "custom_ops": [Path(file).name for file in custom_ops],
        "session_options": session_options,
    }


def needs_recipe(defaults: Configuration, chosen: Configuration) -> bool:
    """Say whether the change is more than options, so that tuned.py must load a recipe."""
    is_converted = chosen.model.graph.path != defaults.model.graph.path
    return bool(is_converted or chosen.saved or _changes_provider(defaults.target, chosen.target))


def plan_for(
    known_by: KnownBy,
    *,
    measured: dict[str, Any],
    defaults: Configuration,
    chosen: Configuration,
    goal: Goal,
    recipes: Recipes | None,
    script: str,
    is_reused: bool = False,
) -> ModelPlan:
    """Return the plan that turns a session made as `defaults` into one made as `chosen`.

    `recipes` and `script`, the recipe's place in the tuned folder, are used if it `needs_recipe`.
    A session that `is_reused` gains even if nothing else changes.
    """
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
        if "omitted" in plan:
            plan["left_alone"] = plan.pop("omitted")
        elif not is_reused:
            plan["left_alone"] = "`tune` found nothing faster for it"
    if chosen.is_lossy:
        assert recipes is not None
        plan["input_limits"] = _input_limits(recipes.experiment)
    return plan


def _changes_provider(old: Target, new: Target) -> bool:
    return old.provider.name != new.provider.name or old.device_index != new.device_index


def _changes(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in new.items() if old.get(key) != value}


def _as_ort_takes(session_options: dict[str, Any]) -> dict[str, Any]:
    """Return the options with each config entry as text."""
    converted = dict(session_options)
    for key, value in session_options.items():
        if "." in key:
            converted[key] = config_text(value)
    return converted


def _input_limits(experiment: Experiment) -> dict[str, tuple[float, float, float]]:
    """Return the least value, the greatest value and the least peak of inputs like the checked."""
    limits = {}
    for name, ranges in _checked_ranges(experiment).items():
        low = min(smallest for smallest, _ in ranges)
        high = max(largest for _, largest in ranges)
        margin = _RANGE_MARGIN * max(high - low, abs(low), abs(high))
        peaks = [max(-smallest, largest) for smallest, largest in ranges]
        least_peak = _LEAST_PEAK_SHARE * min(filter(None, peaks), default=0)
        limits[name] = (_rough(low - margin), _rough(high + margin), _rough(least_peak))
    return limits


def _checked_ranges(experiment: Experiment) -> dict[str, list[tuple[float, float]]]:
    """Return each input's smallest and largest value, in each set."""
    graph = experiment.workload.graph
    ranges: dict[str, list[tuple[float, float]]] = {}
    for input_set in experiment.reference.sets:
        for name, value in arrays.load(input_set.file).items():
            if not (isinstance(value, np.ndarray) and _holds_amounts(graph, name, value)):
                continue
            finite = value[np.isfinite(value)]
            if finite.size:
                ranges.setdefault(name, []).append((float(finite.min()), float(finite.max())))
    return ranges


def _holds_amounts(graph: Graph, name: str, value: arrays.Array) -> bool:
    """Say whether an input's range matters. That of ids, masks, sizes and caches does not."""
    if graph.uses[name].role != "data" or "mask" in name.lower():
        return False
    # A cache is the model's own output, and an encoder's states are normalized. Both are so large
    # that looking at them would take a tenth of a decoder's step.
    if "past" in name.lower() or (graph.has_kv_cache and name.startswith("encoder_")):
        return False
    if value.dtype.kind in "iu" and value.dtype.itemsize > 2:
        # Wide integers are ids, unless the model casts them.
        return any(node.operator == "Cast" and name in node.inputs for node in graph.nodes)
    return value.dtype.kind in "iuf"


def _rough(value: float) -> float:
    """Round a limit. It stays finite, since it is written as a literal."""
    rounded = float(f"{value:.{_LIMIT_DIGITS}g}")
    if math.isfinite(rounded):
        return rounded
    return math.copysign(np.finfo(float).max, value)
