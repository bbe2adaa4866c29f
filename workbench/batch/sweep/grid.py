"""From a sweep file to its runs. All of it is checked before anything runs."""

import contextlib
import hashlib
import itertools
import json
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.arguments import as_dim_ranges, as_list, as_pairs, as_paths, as_shape
from workbench.batch.execution import declared_parameters, find_notebook, read_notebook
from workbench.batch.sweep.located_yaml import Located, LocatedError, read_yaml
from workbench.batch.sweep.result import Cell
from workbench.eps import find_provider
from workbench.errors import WorkbenchError, choices
from workbench.files import digest
from workbench.measure.settings import OPTION_FORM, SETTINGS, Settings
from workbench.models.graph import Graph
from workbench.models.locate import open_model

MOST_RUNS = 100_000  # Every run is planned before the first starts.
_AXES = ("notebooks", "models", "providers", "shapes", "runtimes")
_KEYS = (*_AXES, "parameters", "out")
_DEFAULT_NOTEBOOK = "01_provider_selection"
_SET_BY_AXES = {
    "model": "models",
    "providers": "providers",
    "python": "runtimes",
    "output_dir": "out",
}

# For a dimension, a size or a range such as "8..128". For an input, its shape.
_Sizes = dict[str, int | str | list[int]]


@dataclass(frozen=True)
class PlannedRun:
    """A run that is still to be made, with all that it needs."""

    run: Cell
    notebook: Path
    parameters: dict[str, Any]
    model_files: tuple[Path, ...]  # none for a sample, which every machine has
    other_files: tuple[Path, ...]

    def obstacle(self, why_unavailable: Callable[[str | None, str], str]) -> str:
        """Return why its first provider cannot run, or "" if any of them can."""
        python = self.parameters.get("python")
        providers = self.parameters.get("providers")
        if not providers or "plugins" in self.parameters:  # Only running tries such a plugin.
            providers = ["cpu"]
        reasons = []
        for provider in providers:
            reason = why_unavailable(python, provider.partition(":")[0])
            if not reason:
                return ""
            reasons.append(reason)
        return reasons[0]


@dataclass(frozen=True)
class _SweptNotebook:
    path: Path
    declared: set[str]  # its parameters
    source_digest: str


@dataclass(frozen=True)
class _SweptModel:
    name: str  # as the sweep file has it
    graph: Graph
    digests: list[str]


@dataclass(frozen=True, kw_only=True)
class _Shared:
    """What all runs of a grid have in common."""

    home: Path  # the folder of the sweep file
    parameters: dict[str, Any]
    files: tuple[Path, ...]  # that the parameters name
    file_digests: list[str]
    options: dict[str, dict[str, Any]]  # see `_options_by_provider`


@contextlib.contextmanager
def _at(place: Located) -> Iterator[None]:
    """Add the line of that place to any error in the block."""
    try:
        yield
    except LocatedError:
        raise
    except WorkbenchError as error:
        place.refuse(error.cause, error.remedy)


def read_grid(file: Path) -> tuple[list[PlannedRun], Path]:
    """Return the runs that a sweep file describes, and the folder for them."""
    root = read_yaml(file)
    home = file.parent
    given = root.mapping("key", _KEYS)
    axes = _axes(root, given)

    notebooks = [_notebook(entry, home) for entry in axes["notebooks"]]
    declared = set().union(*(notebook.declared for notebook in notebooks))
    models = [_model(entry, home) for entry in axes["models"]]
    parameters, files = _parameters(given.get("parameters"), declared, home)
    graphs = [model.graph for model in models]
    sizes = [_sizes(entry, graphs) for entry in axes["shapes"]]
    providers = [_providers(entry, "plugins" in parameters) for entry in axes["providers"]]
    runtimes = [entry.text for entry in axes["runtimes"]]
    options = _options_by_provider(given, parameters, providers)

    file_digests = []
    for path in files:
        file_digests += [digest(file) for file in files_under(path)]
    shared = _Shared(
        home=home, parameters=parameters, files=files, file_digests=file_digests, options=options
    )

    # A notebook may ignore an axis. The points that then give the same run are one.
    plans: dict[str, PlannedRun] = {}
    grid = itertools.product(notebooks, models, providers or [[]], sizes or [{}], runtimes or [""])
    for point in grid:
        plan = _plan(shared, *point)
        plans.setdefault(plan.run.id, plan)

    out = given["out"].text if "out" in given else f"{file.stem}-results"
    return list(plans.values()), home / Path(out).expanduser()


def _axes(root: Located, given: dict[str, Located]) -> dict[str, list[Located]]:
    """The entries along each axis. Only the models must be given."""
    axes: dict[str, list[Located]] = {}
    for key in _AXES:
        axes[key] = given[key].items if key in given else []
    if not axes["models"]:
        given.get("models", root).refuse("no model is named.", "Add `models: [model.onnx]`.")
    if not axes["notebooks"]:
        axes["notebooks"] = [Located(_DEFAULT_NOTEBOOK, root.line, root.file)]
    count = math.prod(len(entries) or 1 for entries in axes.values())
    if count > MOST_RUNS:
        root.refuse(f"the grid has {count:,} runs; the limit is {MOST_RUNS:,}.", "Split it.")
    return axes


def _plan(
    shared: _Shared,
    notebook: _SweptNotebook,
    model: _SweptModel,
    providers: list[str],
    sizes: _Sizes,
    runtime: str,
) -> PlannedRun:
    """The run for one point of the grid."""
    is_sample = model.name.startswith("sample:")
    offered = dict(shared.parameters)
    if providers:
        offered["providers"] = providers
    if runtime:
        offered["python"] = _runtime(runtime, shared.home)
    offered |= _size_parameters(sizes, model.graph, shared.parameters)
    names = {provider.partition(":")[0] for provider in providers}
    if shared.options.keys() - names:
        offered["options"] = {
            name: shared.options[name] for name in shared.options if name in names
        }
    offered["model"] = model.name if is_sample else str(model.graph.path)
    parameters = {name: value for name, value in offered.items() if name in notebook.declared}

    run = Cell(
        id=_run_id(shared, notebook, model, parameters),
        notebook=notebook.path.stem,
        model=model.name,
        providers=", ".join(parameters.get("providers", ())),
        shapes=_sizes_text(parameters) if sizes else "",
        runtime=runtime if "python" in parameters else "",
    )
    model_files = [] if is_sample else model.graph.files
    return PlannedRun(
        run=run,
        notebook=notebook.path,
        parameters=parameters,
        model_files=tuple(model_files),
        other_files=shared.files,
    )


def _size_parameters(sizes: _Sizes, graph: Graph, shared: dict[str, Any]) -> dict[str, Any]:
    """`dims` and `shapes`, with the sizes that this model has added to those of all runs."""
    dims: _Sizes = {}
    shapes: _Sizes = {}
    for name, size in sizes.items():
        if isinstance(size, list):
            if name in graph.uses:
                shapes[name] = size
        elif name in graph.dim_names:
            dims[name] = size

    parameters = {}
    if dims:
        parameters["dims"] = as_pairs(shared.get("dims"), SETTINGS["dims"].form) | dims
    if shapes:
        parameters["shapes"] = as_pairs(shared.get("shapes"), SETTINGS["shapes"].form) | shapes
    return parameters


def _sizes_text(parameters: dict[str, Any]) -> str:
    texts = []
    for name, size in (parameters.get("dims", {}) | parameters.get("shapes", {})).items():
        sides = "x".join(map(str, as_list(size)))
        texts.append(f"{name}={sides}")
    return ", ".join(texts)


def _run_id(
    shared: _Shared, notebook: _SweptNotebook, model: _SweptModel, parameters: dict[str, Any]
) -> str:
    """It goes by content, so that a changed file is redone and a moved folder is not."""
    identity = json.dumps({**parameters, "model": model.name}, sort_keys=True)
    home_in_json = json.dumps(str(shared.home))[1:-1]
    identity = identity.replace(home_in_json, "")
    return _digest(
        [notebook.path.stem, notebook.source_digest, model.digests, shared.file_digests, identity]
    )


def _digest(parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def files_under(path: Path) -> list[Path]:
    """Return all files in a folder. For a file, return that file."""
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.rglob("*") if file.is_file())


def _notebook(entry: Located, home: Path) -> _SweptNotebook:
    with _at(entry):
        path = home / Path(entry.text).expanduser()
        if path.suffix != ".ipynb" or not path.is_file():
            path = find_notebook(entry.text)
        if path.stem == "cell":
            raise WorkbenchError("A sweep needs that name for itself.", "Rename the notebook.")
        notebook = read_notebook(path)
    source_digest = _digest([cell.source for cell in notebook.cells])
    return _SweptNotebook(path, declared_parameters(notebook), source_digest)


def _model(entry: Located, home: Path) -> _SweptModel:
    with _at(entry):
        if entry.text.startswith(("hf:", "sample:")):
            graph = open_model(entry.text)
        else:
            graph = open_model(home / Path(entry.text).expanduser())
        return _SweptModel(entry.text, graph, [digest(file) for file in graph.files])


def _providers(entry: Located, has_plugins: bool) -> list[str]:
    """The providers of one run. A list within the list competes in one run."""
    names = []
    for item in entry.items:
        with _at(item):
            name, colon, device = item.text.partition(":")
            if not has_plugins:  # A plugin may bring a provider that we do not know.
                name = find_provider(name).name
            names.append(name + colon + device)
    return names


def _options_by_provider(
    given: dict[str, Located], shared: dict[str, Any], providers: list[list[str]]
) -> dict[str, dict[str, Any]]:
    """Group the options, so that a run gets only those of its providers. Empty if all get all."""
    if not providers or "options" not in shared:
        return {}
    swept = {provider.partition(":")[0] for provider in itertools.chain(*providers)}
    grouped: dict[str, dict[str, Any]] = {}
    with _at(given["parameters"].mapping("parameter")["options"]):
        for key, value in as_pairs(shared["options"], OPTION_FORM).items():
            name, _, option = key.partition(".")
            if not option and not isinstance(value, dict):
                cause = f"The option '{key}' names no provider."
                raise WorkbenchError(cause, f"Write it as {OPTION_FORM}.")
            if name not in swept:
                if "plugins" in shared:
                    return {}  # Only a run can tell which provider a library holds.
                name = find_provider(name).name
            if name not in swept:
                cause = f"An option is given for {name}, which is not among the providers."
                raise WorkbenchError(cause, f"Add {name} to `providers`, or leave the option out.")
            options = grouped.setdefault(name, {})
            if option:
                options[option] = value
            else:
                options.update(value)
    return grouped


def _runtime(name: str, home: Path) -> str:
    """A path on another machine need not exist here."""
    beside = home / Path(name).expanduser()
    if os.path.lexists(beside) and not name.startswith("~"):
        return str(beside)
    return name


def _sizes(entry: Located, graphs: list[Graph]) -> _Sizes:
    """Each name must be in some model, and applies to those that have it."""
    dims: set[str] = set()
    inputs: set[str] = set()
    for graph in graphs:
        dims.update(graph.dim_names)
        inputs.update(tensor.name for tensor in graph.inputs)

    sizes: _Sizes = {}
    for name, size in entry.mapping("dimension or input", sorted(dims | inputs)).items():
        with _at(size):
            value = size.plain if isinstance(size.value, list) else str(size.plain)
            # Where a dimension and an input share a name, the form of the value decides.
            is_one_size = isinstance(size.value, int) or ".." in value
            if name in dims and (name not in inputs or is_one_size):
                sizes[name] = _dimension_size(name, str(value))
            else:
                sizes[name] = list(as_shape(value, name))
    return sizes


def _dimension_size(name: str, text: str) -> int | str:
    size = as_dim_ranges({name: text})[name]
    if isinstance(size, int):
        return size
    return f"{size[0]}..{size[1]}"


def _parameters(
    section: Located | None, declared: set[str], home: Path
) -> tuple[dict[str, Any], tuple[Path, ...]]:
    """The parameters that all runs share, with whole paths, and the files that they name."""
    if section is None:
        return {}, ()
    values = {}
    files: list[Path] = []
    for name, entry in section.mapping("parameter").items():
        with _at(entry):
            if name in _SET_BY_AXES:
                remedy = f"Use `{_SET_BY_AXES[name]}`."
                raise WorkbenchError(f"'{name}' is set by the sweep.", remedy)
            if name not in declared:
                remedy = choices(name, sorted(declared))
                raise WorkbenchError(f"No notebook here has a parameter '{name}'.", remedy)
            value = entry.plain
            if value is not None and _names_a_file(name):
                texts = []
                for given in as_paths(value):
                    text, file = _whole_path(given, home, has_function=_names_a_function(name))
                    texts.append(text)
                    if file:
                        files.append(file)
                value = texts if isinstance(value, list) else texts[0]
            if name in SETTINGS:
                Settings.parse({name: value})
            values[name] = value
    return values, tuple(files)


def _names_a_function(parameter: str) -> bool:
    if parameter in SETTINGS:
        return SETTINGS[parameter].form.endswith(":FUNCTION")
    return parameter in ("pre", "post")


def _names_a_file(parameter: str) -> bool:
    if _names_a_function(parameter):
        return True
    if parameter in SETTINGS:
        return SETTINGS[parameter].form in ("FILE", "LIBRARY")
    return parameter in ("calibration", "pipeline", "recording")


def _whole_path(text: str, home: Path, *, has_function: bool) -> tuple[str, Path | None]:
    """The text with a whole path in it, and the file that it names. A sample has none."""
    if text.startswith("sample:"):
        return text, None
    file = text
    if has_function:
        file, _, function = text.rpartition(":")
    path = home / Path(file).expanduser()
    if not path.exists():
        raise WorkbenchError(f"There is no file {path}.", "Paths start from the sweep file.")
    if has_function:
        return f"{path}:{function}", path
    return str(path), path
