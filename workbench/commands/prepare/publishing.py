"""Put prepared models where the user asked."""

import shutil
from pathlib import Path
from typing import Any

import onnx

from workbench.models.graph import Graph
from workbench.models.uses import subgraphs
from workbench.results.output import Output, OutputFile, OutputPart, model_keys


def open_output(destination: Path, originals: list[Path]) -> Output:
    """Claim the destination. `originals` are the model's files, with its graph first."""
    if not originals:
        return _open(destination, destination.stem)
    graph = originals[0]
    keys = model_keys(originals)
    return _open(destination, graph.stem, model=graph.name, keys=keys, protect=originals)


def open_output_for_export(destination: Path, source: tuple[Path, str], exported: Graph) -> Output:
    """Claim the destination for a model that was exported from that file and function.

    The source file does not hold the weights, so the exported model says which version it is.
    """
    file, function = source
    keys = model_keys(exported.files, origin=f"{file.resolve()}:{function}")
    return _open(destination, function, model=f"{file.name}:{function}", keys=keys)


def _open(destination: Path, stem: str, **about: Any) -> Output:
    if destination.suffix == ".onnx":
        return OutputFile(destination, "prepare", **about)
    return OutputPart(destination, "prepare", stem, **about)


def publish(graphs: dict[str, Graph], output: Output) -> dict[str, str]:
    """Copy each step's model to the output, and return their paths. An `OutputFile` takes one."""
    paths = {}
    with output.draft() as draft:
        for step, graph in graphs.items():
            file = draft if isinstance(output, OutputFile) else draft / graph.path.name
            shutil.copyfile(graph.path, file)
            for data in graph.files[1:]:
                location = f"{file.name}.data"
                _point_at(file, location)
                shutil.copyfile(data, file.with_name(location))
            paths[step] = str(output.folder / file.name)
    return paths


def _point_at(file: Path, location: str) -> None:
    """Make a model look for its external weights under that name."""
    model = onnx.load(file, load_external_data=False)
    for graph in subgraphs(model.graph):
        for tensor in graph.initializer:
            for entry in tensor.external_data:
                if entry.key == "location":
                    entry.value = location
    file.write_bytes(model.SerializeToString())
