"""From a path, `hf:OWNER/REPO/FILE` or `sample:NAME` to a graph on disk."""

import os
from pathlib import Path, PurePosixPath

from workbench.errors import WorkbenchError, choices
from workbench.files import PathLike, absolute, bundled
from workbench.models.gathering import in_one_folder
from workbench.models.graph import Graph, read_graph
from workbench.results.text import shortened

DEFAULT_MODEL = "sample:refiner"
_LONGEST_REASON = 240  # The hub's errors run to several paragraphs.


def sample_names() -> list[str]:
    """Return the names of the bundled models, as `sample:NAME`."""
    return sorted(f"sample:{file.stem}" for file in (bundled("data") / "samples").glob("*.onnx"))


def open_model(model: PathLike, *, whole: bool = True) -> Graph:
    """Find a model and read its graph. Unless `whole`, a local model's weights may be absent."""
    name = os.fspath(model)
    if name.startswith("hf:"):
        return _from_hub(name)
    path = _sample(name) if name.startswith("sample:") else _local_file(name)
    graph = read_graph(path)
    if whole:
        graph.check_external_data()
    return graph


def _sample(name: str) -> Path:
    if name not in sample_names():
        raise WorkbenchError(f"There is no model '{name}'.", choices(name, sample_names()))
    return bundled("data") / "samples" / f"{name.removeprefix('sample:')}.onnx"


def _local_file(name: str) -> Path:
    path = absolute(name)
    if os.path.isfile(path):  # noqa: PTH113 (pathlib raises on a name that is too long)
        return path
    if os.path.isdir(path):  # noqa: PTH112
        cause = f"{path} is a folder, not a model file."
        folder = path
    else:
        cause = f"There is no file {path}."
        folder = path.parent
    nearby = sorted(file.name for file in folder.glob("*.o[nr]*"))
    if nearby:
        raise WorkbenchError(cause, f"Check the model's name. {choices(path.name, nearby)}")
    remedy = "Give the path of an .onnx file, `hf:OWNER/REPO/FILE` or `sample:NAME`."
    raise WorkbenchError(cause, remedy)


def _from_hub(name: str) -> Graph:
    parts = name.removeprefix("hf:").split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise WorkbenchError(
            f"'{name}' names no file.",
            "Write hf:OWNER/REPO/FILE, such as hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx.",
        )
    repository = "/".join(parts[:2])
    file = PurePosixPath(parts[2])
    graph = read_graph(_download(repository, file))
    for location in graph.external_data:
        _download(repository, file.parent / location)
    graph.check_external_data()
    return in_one_folder(graph)


def _download(repository: str, file: PurePosixPath) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        # The cached copy first: every lesson then measures the same file, and offline is quick.
        cached = try_to_load_from_cache(repository, str(file))
        if isinstance(cached, str):
            return Path(cached)
        return Path(hf_hub_download(repository, str(file)))
    except Exception as error:  # the hub's errors share no base class
        why = shortened(" ".join(str(error).split()), _LONGEST_REASON)
        raise WorkbenchError(
            f"Could not download {file} from {repository} on Hugging Face: {why}",
            "Check the name and the network; a private repository needs HF_TOKEN.",
        ) from None
