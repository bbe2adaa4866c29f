"""Put prepared models where the user asked."""

import contextlib
import shutil
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from workbench.convert.storage import MADE_BY
from workbench.errors import WorkbenchError
from workbench.models.graph import Graph, read_graph
from workbench.models.uses import subgraphs
from workbench.results.output import Output, OutputFile, OutputPart, model_keys


def open_output(destination: Path, originals: list[Path]) -> Output:
    """`originals` are the files of the model that is prepared, with its graph first."""
    if not originals:
        return _open(destination, destination.stem)
    graph, keys = originals[0], model_keys(originals)
    return _open(destination, graph.stem, model=graph.name, keys=keys, protect=originals)


def open_output_for_export(destination: Path, source: tuple[Path, str], exported: Graph) -> Output:
    """The source file does not hold the weights, so the exported model says which version it is."""
    file, function = source
    keys = model_keys(exported.files, origin=f"{file.resolve()}:{function}")
    return _open(destination, function, model=f"{file.name}:{function}", keys=keys)


def _open(destination: Path, stem: str, **about: Any) -> Output:
    if destination.suffix == ".onnx":
        return OutputFile(destination, "prepare", is_same=_is_same_model, **about)
    return OutputPart(destination, "prepare", stem, is_same=_is_same_model, **about)


def _is_same_model(old: Path, new: Path | None) -> bool:
    """Version 0.1 tagged its models and kept no digest, so only the content rules out an edit."""
    with contextlib.suppress(WorkbenchError, DecodeError):
        if MADE_BY in read_graph(old).metadata:
            return new is None or _content(old) == _content(new)
    return False


def _content(file: Path) -> list[object]:
    """Whatever the order of the nodes, and without the shapes that were inferred."""
    model = onnx.load(file, load_external_data=False)
    parts: list[object] = []
    for node in model.graph.node:
        node.domain = node.domain  # Set and empty must equal unset.
    for field in ("node", "initializer"):
        parts.append(sorted(each.SerializeToString() for each in getattr(model.graph, field)))
        model.graph.ClearField(field)
    model.graph.ClearField("value_info")
    return [*parts, model]


def publish(graphs: dict[str, Graph], output: Output) -> dict[str, str]:
    """The path of each model. An `OutputFile` takes one."""
    paths = {}
    with output.draft() as draft:
        for step, graph in graphs.items():
            file = draft if isinstance(output, OutputFile) else draft / graph.path.name
            shutil.copyfile(graph.path, file)
            for data in graph.files[1:]:
                _point_at(file, name := f"{file.name}.data")
                shutil.copyfile(data, file.with_name(name))
            paths[step] = str(output.folder / file.name)
    return paths


def _point_at(file: Path, location: str) -> None:
    model = onnx.load(file, load_external_data=False)
    for tensor in (each for graph in subgraphs(model.graph) for each in graph.initializer):
        for entry in (entry for entry in tensor.external_data if entry.key == "location"):
            entry.value = location
    file.write_bytes(model.SerializeToString())
