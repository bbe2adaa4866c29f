"""Write a configuration as a script. The search runs these very scripts."""

import json
import os
import pprint
import shutil
from pathlib import Path
from typing import Any

import jinja2

from workbench.commands.tune.configuration import Configuration
from workbench.measure.candidates import Target
from workbench.results.records import Device
from workbench.worker.protocol import CUSTOM_OPS, ENUM_OPTIONS, Outputs

SCRIPT = "recipe.py"


def literal(value: Any) -> str:
    """Names from a model stay data, whatever they hold."""
    if isinstance(value, str):
        return json.dumps(value) if value.isascii() else ascii(value)
    text = pprint.pformat(value, width=88, sort_dicts=False)
    return text.encode("ascii", "backslashreplace").decode()


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    trim_blocks=True,
    keep_trailing_newline=True,
    undefined=jinja2.StrictUndefined,
)
_templates.filters["literal"] = literal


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
    """Unless it `stands_alone`, the script points at the model and libraries where they lie."""
    target, graph = configuration.target, configuration.model.graph
    provider, plan = target.provider, target.session_plan(dims)
    folder.mkdir(parents=True)

    def placed(file: Path, name: Path) -> str:
        if not stands_alone:
            return str(file)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / name)
        return name.as_posix()

    # Under a folder of their own, so that no name of the user's can meet one of the recipe's.
    files = [placed(file, "model" / file.relative_to(graph.path.parent)) for file in graph.files]
    settings = [_setting(*pair) for pair in plan.session_options.items() if pair[0] != CUSTOM_OPS]
    for library in map(Path, plan.session_options.get(CUSTOM_OPS, ())):
        name = literal(placed(library, Path("libraries") / library.name))
        settings.append(f"register_custom_ops_library(str(HERE / {name}))")
    settings += [
        f"add_free_dimension_override_by_name({literal(k)}, {v})" for k, v in plan.dims.items()
    ]
    if graph.is_ort_format:
        settings.append(_setting("session.load_model_format", "ORT"))
    if not provider.is_cpu:
        settings.append(_setting("session.record_ep_graph_assignment_info", 1))
    last = [] if provider.is_cpu else ["CPUExecutionProvider"]
    on_software = device is not None and device.kind == "CPU"
    text = _templates.get_template(f"{SCRIPT}.j2").render(
        model=files[0],
        files=files,
        provider=provider.ort_name,
        on_cpu=provider.is_cpu,
        wheel=None
        if provider.is_cpu or plan.from_windows_ml
        else target.runtime.wheel_of(provider),
        preloads=provider.preloads if plan.plugin or plan.library else None,
        options={**(plan.emulator_options if on_software else {}), **plan.options},
        fallbacks=[*((n, plan.fallback_options) for n in plan.fallbacks), *last],
        settings=settings,
        is_plugin=device is not None,
        plugin=plan.plugin,
        plugin_libraries={
            key: function
            for key, function in plan.plugin_libraries.items()
            if plan.plugin and key not in plan.options
        },
        library=plan.library,
        from_windows_ml=plan.from_windows_ml,
        device_kind=device and device.kind,
        device_index=plan.device_index,
        device_id=int(plan.options.get("device_id", 0)),
        needs_one_device=plan.allocates_on_first_device and plan.options.get("device_id") != "0",
        uses_cuda=provider.uses_cuda,
        memory=provider.memory,
        session_allocates=provider.session_allocates,
        cache_options=target.cache_options,
        saved=configuration.saved,
        binds=configuration.is_bound,
        locks=configuration.is_bound or provider.one_run_at_a_time,
        fixed=configuration.takes_one_shape,
        callers=configuration.callers,
        batch=configuration.batch,
        batching=configuration.batching,
        runs_many=runs_many,
        environment=needed_environment(target),
        inputs=_layouts(example[0]),
        outputs=_layouts(example[1]),
    )
    (folder / SCRIPT).write_text(text, "ascii")
    return folder / SCRIPT


def copy_recipe(script: Path, configuration: Configuration, folder: Path) -> None:
    # A cache that is keyed by the model's path would never be found from another folder.
    stale = ["compiled-*"] if configuration.target.provider.caches_by_path else []
    ignore = shutil.ignore_patterns(*stale)
    shutil.copytree(script.parent, folder, ignore=ignore, dirs_exist_ok=True)


def needed_environment(target: Target) -> dict[str, str]:
    """The variables with which a plain shell finds the software driver, if one was used."""
    plan = target.runtime_plan
    folders = os.pathsep.join(dict.fromkeys(str(Path(each).parent) for each in plan.libraries))
    return {**plan.environment, "LD_LIBRARY_PATH": folders} if plan.environment else {}


def _setting(key: str, value: Any) -> str:
    if "." in key:
        text = str(int(value) if isinstance(value, bool) else value)
        return f"add_session_config_entry({literal(key)}, {literal(text)})"
    is_enum = key in ENUM_OPTIONS and str(value).isidentifier()
    assert key.isidentifier()
    return f"{key} = ort.{ENUM_OPTIONS[key]}.{value}" if is_enum else f"{key} = {literal(value)}"


def _layouts(values: Outputs) -> dict[str, tuple[str, list[int]]]:
    tensors = {name: each for name, each in values.items() if hasattr(each, "dtype")}
    return {name: (each.dtype.name, list(each.shape)) for name, each in tensors.items()}
