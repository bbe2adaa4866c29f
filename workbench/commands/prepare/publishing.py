"""Put prepared models where the user asked, never over a file that is not an earlier one."""

import contextlib
import shutil
from pathlib import Path

import onnx

from workbench.analysis.convert.storage import MADE_BY
from workbench.errors import WorkbenchError
from workbench.files import workspace, writable_folder
from workbench.models.graph import Graph, read_graph
from workbench.models.uses import subgraphs


def check_free(target: Path, originals: list[Path]) -> None:
    if not target.exists():
        return
    with contextlib.suppress(WorkbenchError):
        is_original = any(target.samefile(each) for each in originals)
        if not is_original and MADE_BY in read_graph(target).metadata:
            return
    cause = f"{target} exists, and is not a copy that an earlier `prepare` wrote."
    raise WorkbenchError(cause, "Give `--out` another name.")


def publish(graph: Graph, target: Path) -> Path:
    """The weights first, so that a model that is there is whole."""
    writable_folder(target.parent)
    try:
        with workspace(target) as folder:
            shutil.copyfile(graph.path, draft := folder / target.name)
            for data in graph.files[1:]:
                _point_at(draft, name := f"{target.name}.data")
                Path(shutil.copyfile(data, folder / name)).replace(target.with_name(name))
            return draft.replace(target)
    except OSError as error:
        cause = f"Cannot write {target}: {error.strerror}."
        raise WorkbenchError(cause, "Free some space, or give `--out` another place.") from None


def _point_at(file: Path, location: str) -> None:
    model = onnx.load(file, load_external_data=False)
    for tensor in (each for graph in subgraphs(model.graph) for each in graph.initializer):
        for entry in (entry for entry in tensor.external_data if entry.key == "location"):
            entry.value = location
    file.write_bytes(model.SerializeToString())
