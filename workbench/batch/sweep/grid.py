"""From a sweep file to its cells. All of it is checked before anything runs."""

import contextlib
import hashlib
import itertools
import json
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.arguments import as_count, as_paths, as_shape
from workbench.batch.execution import declared_parameters, find_lesson, read_notebook
from workbench.batch.sweep.located_yaml import Located, read_yaml
from workbench.batch.sweep.result import Cell
from workbench.eps import find_provider
from workbench.errors import WorkbenchError, choices
from workbench.files import digest
from workbench.measure.experiment import limits
from workbench.models.graph import Graph
from workbench.models.locate import open_model

MOST_CELLS = 100_000
_KEYS = ("notebooks", "models", "providers", "shapes", "runtimes", "parameters", "out")
_SET_BY_AXES = {
    "model": "models",
    "providers": "providers",
    "python": "runtimes",
    "output_dir": "out",
}
_FILES = ("inputs", "calibration", "pipeline", "recording", "custom_ops", "plugins", "pre", "post")


@dataclass(frozen=True)
class Job:
    cell: Cell
    notebook: Path
    parameters: dict[str, Any]
    model_files: tuple[Path, ...]  # none for a sample, which every machine has
    other_files: tuple[Path, ...]

    @property
    def providers(self) -> list[str]:
        return [name.partition(":")[0] for name in self.parameters.get("providers", ())]


@dataclass(frozen=True)
class Grid:
    jobs: list[Job]
    out: Path


@contextlib.contextmanager
def _at(place: Located) -> Iterator[None]:
    try:
        yield
    except WorkbenchError as error:
        if error.cause.startswith(f"{place.file}, line "):
            raise
        place.refuse(error.cause, error.remedy)


def read_grid(file: Path) -> Grid:
    root, home = read_yaml(file), file.parent
    given = root.mapping("key", _KEYS)
    axes = {key: given[key].items if key in given else [] for key in _KEYS[:5]}
    if not axes["models"]:
        given.get("models", root).refuse("no model is named.", "Add `models: [model.onnx]`.")
    if (count := math.prod(len(each) or 1 for each in axes.values())) > MOST_CELLS:
        root.refuse(f"the grid has {count:,} cells; the limit is {MOST_CELLS:,}.", "Split it.")
    default = Located("01_provider_selection", root.line, root.file)
    notebooks = {
        path: declared_parameters(path)
        for path in (_notebook(e, home) for e in axes["notebooks"] or [default])
    }
    models = {each.text: _model(each, home) for each in axes["models"]}
    shared, files = _parameters(given.get("parameters"), set().union(*notebooks.values()), home)
    sizes = [_sizes(each, [graph for graph, _ in models.values()]) for each in axes["shapes"]]
    providers = [_providers(each, "plugins" in shared) for each in axes["providers"]]
    runtimes = [(each.text, _runtime(each.text, home)) for each in axes["runtimes"]]

    contents = [digest(each) for path in files for each in _files_under(path)]
    sources = {path: _digest([c.source for c in read_notebook(path).cells]) for path in notebooks}
    jobs: dict[str, Job] = {}
    for (notebook, declared), (name, (graph, content)), named, size, (
        runtime,
        python,
    ) in itertools.product(
        notebooks.items(),
        models.items(),
        providers or [[]],
        sizes or [{}],
        runtimes or [("", "")],
    ):
        is_sample = name.startswith("sample:")
        dims = {k: v for k, v in size.items() if isinstance(v, int) and k in graph.dim_names}
        shapes = {k: v for k, v in size.items() if isinstance(v, list) and k in graph.uses}
        varied = {"providers": named, "dims": dims, "shapes": shapes, "python": python}
        offered = shared | {key: value for key, value in varied.items() if value}
        offered["model"] = name if is_sample else str(graph.path)
        parameters: dict[str, Any] = {
            key: value for key, value in offered.items() if key in declared
        }
        # By content, so that a changed file is redone and a moved folder is not.
        identity = json.dumps({**parameters, "model": name}, sort_keys=True).replace(
            json.dumps(str(home))[1:-1], ""
        )
        identifier = _digest([notebook.stem, sources[notebook], content, contents, identity])
        own = (
            [*parameters.get("dims", {}).items(), *parameters.get("shapes", {}).items()]
            if size
            else []
        )
        cell = Cell(
            id=identifier,
            notebook=notebook.stem,
            model=name,
            providers=", ".join(named) * ("providers" in parameters),
            shapes=", ".join(
                f"{k}={v if isinstance(v, int) else 'x'.join(map(str, v))}" for k, v in own
            ),
            runtime=runtime * ("python" in parameters),
        )
        jobs.setdefault(
            identifier,
            Job(cell, notebook, parameters, () if is_sample else tuple(graph.files), files),
        )
    return Grid(
        list(jobs.values()),
        home / Path(given["out"].text if "out" in given else f"{file.stem}-results").expanduser(),
    )


def _digest(parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def _files_under(path: Path) -> list[Path]:
    return sorted(each for each in path.rglob("*") if each.is_file()) if path.is_dir() else [path]


def _notebook(entry: Located, home: Path) -> Path:
    with _at(entry):
        own = home / Path(entry.text).expanduser()
        path = own if own.suffix == ".ipynb" and own.is_file() else find_lesson(entry.text)
        read_notebook(path)
        if path.stem == "cell":
            raise WorkbenchError("A sweep needs that name for itself.", "Rename the notebook.")
        return path


def _model(entry: Located, home: Path) -> tuple[Graph, list[str]]:
    with _at(entry):
        name = entry.text
        graph = open_model(
            name if name.startswith(("hf:", "sample:")) else home / Path(name).expanduser()
        )
        return graph, [digest(file) for file in graph.files]


def _providers(entry: Located, has_plugins: bool) -> list[str]:
    """A list within the list competes in one cell."""
    names = []
    for each in entry.items:
        with _at(each):
            name, colon, number = each.text.partition(":")
            names.append(each.text if has_plugins else find_provider(name).name + colon + number)
    return names


def _runtime(name: str, home: Path) -> str:
    """A path on another machine need not exist here."""
    beside = home / Path(name).expanduser()
    return str(beside) if os.path.lexists(beside) and not name.startswith("~") else name


def _sizes(entry: Located, graphs: list[Graph]) -> dict[str, int | list[int]]:
    """Each name must be in some model, and applies to those that have it."""
    dims = {name for graph in graphs for name in graph.dim_names}
    inputs, sizes = (
        {port.name for graph in graphs for port in graph.inputs},
        dict[str, int | list[int]](),
    )
    for name, each in entry.mapping("dimension or input", sorted(dims | inputs)).items():
        with _at(each):
            is_dim = name in dims and (name not in inputs or isinstance(each.value, int))
            whole = each.plain if isinstance(each.value, list) else str(each.plain)
            sizes[name] = as_count(each.plain, name, 0) if is_dim else list(as_shape(whole, name))
    return sizes


def _parameters(
    entry: Located | None, declared: set[str], home: Path
) -> tuple[dict[str, Any], tuple[Path, ...]]:
    values, files = {}, list[Path]()

    def beside(text: str, has_function: bool) -> str:
        file, function = text.rpartition(":")[::2] if has_function else (text, "")
        if text.startswith("sample:"):
            return text
        if not (path := home / Path(file).expanduser()).exists():
            raise WorkbenchError(f"There is no file {path}.", "Paths start from the sweep file.")
        files.append(path)
        return f"{path}:{function}" if has_function else str(path)

    for name, each in (entry.mapping("parameter") if entry else {}).items():
        with _at(each):
            if name in _SET_BY_AXES:
                raise WorkbenchError(
                    f"'{name}' is set by the sweep.", f"Use `{_SET_BY_AXES[name]}`."
                )
            if name not in declared:
                raise WorkbenchError(
                    f"No notebook here has a parameter '{name}'.", choices(name, sorted(declared))
                )
            values[name] = each.plain
            if name in ("budget", "timeout"):
                limits({name: each.plain})  # type: ignore[misc]
            if name in _FILES and each.value is not None:
                found = [beside(text, name in ("pre", "post")) for text in as_paths(each.plain)]
                values[name] = found if isinstance(each.value, list) else found[0]
    return values, tuple(files)
