"""Put prepared models where the user asked."""

import shutil
from pathlib import Path
from typing import Any

import onnx

from workbench.models.graph import Graph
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
        return OutputFile(destination, "prepare", **about)
    return OutputPart(destination, "prepare", stem, **about)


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
