"""Put prepared models where the user asked."""

import shutil
from pathlib import Path

import onnx

from workbench.models.graph import Graph
from workbench.models.uses import subgraphs
from workbench.results.output import Output, OutputFile


def open_output(destination: Path, originals: list[Path]) -> Output:
    if destination.suffix == ".onnx":
        return OutputFile(destination, "prepare", protect=originals)
    return Output(destination, "prepare", protect=originals, keep=True)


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
