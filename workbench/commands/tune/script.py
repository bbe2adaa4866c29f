"""Write a configuration as recipe.py. The search runs these very scripts."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

import jinja2

from workbench.commands.tune.configuration import Configuration
from workbench.measure.candidates import Target
from workbench.models.graph import Graph
from workbench.results.records import Device
from workbench.worker.protocol import CUSTOM_OPS, ENUM_OPTIONS, Outputs, SessionPlan

SCRIPT = "recipe.py"
_LITERAL_WIDTH = 80  # This leaves room for a name before it, in a line of 100 characters.


def write_recipe(
    folder: Path,
    configuration: Configuration,
    device: Device | None,
    example: tuple[dict[str, Any], Outputs],
    dims: dict[str, int],
    *,
    stands_alone: bool,
    runs_many: bool,
) -> Path:
    """Write the recipe into a new folder, and return its script.

    Args:
        folder: The folder to make.
        configuration: What the recipe runs, and how.
        device: The device of a plugin provider, or None for a built-in one.
        example: The inputs and outputs of one run, for their types and shapes.
        dims: The sizes of the model's free dimensions.
        stands_alone: Copy the model and libraries in. Otherwise the script points at them.
        runs_many: Add `run_many`.
    """
    target = configuration.target
    graph = configuration.model.graph
    plan = target.session_plan(dims)
    folder.mkdir(parents=True)

    def place(file: Path, name: Path) -> str:
        """Return the path under which the script finds that file."""
        if not stands_alone:
            return str(file)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / name)
        return name.as_posix()

    # Under a folder of their own, so that no name of the user's can meet one of the recipe's.
    files = [place(file, "model" / file.relative_to(graph.path.parent)) for file in graph.files]
    custom_ops = map(Path, plan.session_options.get(CUSTOM_OPS, ()))
    libraries = [place(file, Path("libraries", file.name)) for file in custom_ops]

    inputs, outputs = example
    text = _TEMPLATES.get_template(f"{SCRIPT}.j2").render(
        files=files,
        settings=_session_settings(target, plan, graph, libraries),
        inputs=_types_and_shapes(inputs),
        outputs=_types_and_shapes(outputs),
        runs_many=runs_many,
        **_provider_values(target, plan, device),
        **_call_values(configuration, plan),
    )
    (folder / SCRIPT).write_text(text, "ascii")
    return folder / SCRIPT


def copy_recipe(script: Path, configuration: Configuration, folder: Path) -> None:
    """Copy a recipe's whole folder into `folder`."""
    ignore = None
    if configuration.target.provider.caches_by_path:
        # A cache that is keyed by the model's path would never be found from another folder.
        ignore = shutil.ignore_patterns("compiled-*")
    shutil.copytree(script.parent, folder, ignore=ignore, dirs_exist_ok=True)


def needed_environment(target: Target) -> dict[str, str]:
    """Return the variables with which a plain shell finds the software driver, if one was used."""
    plan = target.runtime_plan
    if not plan.environment:
        return {}
    folders = dict.fromkeys(str(Path(library).parent) for library in plan.libraries)
    return {**plan.environment, "LD_LIBRARY_PATH": os.pathsep.join(folders)}


def _provider_values(target: Target, plan: SessionPlan, device: Device | None) -> dict[str, Any]:
    """Return the template's values that say how to load the provider."""
    provider = target.provider
    options = plan.options
    if device is not None and device.kind == "CPU":
        options = {**plan.emulator_options, **plan.options}

    fallbacks: list[Any] = [(name, plan.fallback_options) for name in plan.fallbacks]
    if not provider.is_cpu:
        fallbacks.append("CPUExecutionProvider")

    wheel = None
    if not (provider.is_cpu or plan.from_windows_ml):
        wheel = target.runtime.wheel_of(provider)

    plugin_libraries = {}
    for key, function in plan.plugin_libraries.items():
        if plan.plugin and key not in plan.options:
            plugin_libraries[key] = function

    return {
        "provider": provider.ort_name,
        "options": options,
        "fallbacks": fallbacks,
        "cache_options": target.cache_options,
        "on_cpu": provider.is_cpu,
        "uses_cuda": provider.uses_cuda,
        "wheel": wheel,
        "is_plugin": device is not None,
        "plugin": plan.plugin,
        "plugin_libraries": plugin_libraries,
        "library": plan.library,
        "from_windows_ml": plan.from_windows_ml,
        "preloads": provider.preloads if plan.plugin or plan.library else None,
        "device_kind": device.kind if device else None,
        "device_index": plan.device_index,
        "environment": needed_environment(target),
    }


def _call_values(configuration: Configuration, plan: SessionPlan) -> dict[str, Any]:
    """Return the template's values that say how to start and to call the session."""
    provider = configuration.target.provider
    return {
        "saved": configuration.saved,
        "fixed": configuration.takes_one_shape,
        "locks": configuration.is_bound or provider.one_run_at_a_time,
        "binds": configuration.is_bound,
        "memory": provider.memory,
        "session_allocates": provider.session_allocates,
        "device_id": int(plan.options.get("device_id", 0)),
        "needs_one_device": plan.allocates_on_first_device and plan.options.get("device_id") != "0",
        "callers": configuration.callers,
        "batch": configuration.batch,
        "batching": configuration.batching,
    }


def _session_settings(
    target: Target, plan: SessionPlan, graph: Graph, libraries: list[str]
) -> list[str]:
    """Return the statements that set the session options, each without its `options.`."""
    lines = []
    for key, value in plan.session_options.items():
        if key != CUSTOM_OPS:
            lines.append(_setting(key, value))
    for library in libraries:
        lines.append(f"register_custom_ops_library(str(HERE / {literal(library)}))")
    for name, size in plan.dims.items():
        lines.append(f"add_free_dimension_override_by_name({literal(name)}, {size})")
    if graph.is_ort_format:
        lines.append(_setting("session.load_model_format", "ORT"))
    if not target.provider.is_cpu:
        lines.append(_setting("session.record_ep_graph_assignment_info", 1))
    return lines


def _setting(key: str, value: Any) -> str:
    if "." in key:
        return f"add_session_config_entry({literal(key)}, {literal(config_text(value))})"
    assert key.isidentifier()
    if key in ENUM_OPTIONS and str(value).isidentifier():
        return f"{key} = ort.{ENUM_OPTIONS[key]}.{value}"
    return f"{key} = {literal(value)}"


def config_text(value: Any) -> str:
    """Return a value as a session config entry takes it: as text, with a bool as 0 or 1."""
    if isinstance(value, bool):
        return str(int(value))
    return str(value)


def _types_and_shapes(values: Outputs) -> dict[str, tuple[str, list[int]]]:
    tensors = {}
    for name, value in values.items():
        if hasattr(value, "dtype"):
            tensors[name] = (value.dtype.name, list(value.shape))
    return tensors


def literal(value: Any, indent: str = "") -> str:
    """Return a value as Python source, in ASCII. Names from a model stay data, whatever they hold.

    A dict, list or tuple that is too long for one line gets a line for each item.
    """
    inner = indent + "    "
    if isinstance(value, dict):
        opening, closing = "{}"
        items = [f"{literal(key)}: {literal(item, inner)}" for key, item in value.items()]
    elif isinstance(value, list | tuple):
        opening, closing = "[]" if isinstance(value, list) else "()"
        items = [literal(item, inner) for item in value]
    elif isinstance(value, str) and value.isascii():
        return json.dumps(value)  # for its double quotes
    else:
        return ascii(value)

    line = ", ".join(items)
    if len(inner + line) > _LITERAL_WIDTH or "\n" in line:
        lines = "".join(f"{inner}{item},\n" for item in items)
        return f"{opening}\n{lines}{indent}{closing}"
    if isinstance(value, tuple) and len(value) == 1:
        line += ","
    return opening + line + closing


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    trim_blocks=True,
    keep_trailing_newline=True,
    undefined=jinja2.StrictUndefined,
)
_TEMPLATES.filters["literal"] = literal
