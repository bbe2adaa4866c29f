"""Bring a graph and its weights together, where Hugging Face's cache keeps them apart.

That cache puts each Xet download in a folder named after its hash, behind a link. ONNX Runtime 1.24
and later follow the links, and refuse weights that are not under the graph's folder.
"""

import contextlib
import hashlib
import os
import shutil
import time
from pathlib import Path

from workbench.files import cache_folder, cache_root, scratch_folder
from workbench.models.graph import Graph, read_graph

_FOLDER = "hub-models"
# Long enough for a project, after which a model that left the hub's cache frees its space too.
_KEPT_DAYS = 30
_SECONDS_IN_A_DAY = 86_400


def in_one_folder(graph: Graph) -> Graph:
    """Return the graph if ONNX Runtime accepts it where it is, or else a copy in our cache."""
    real_files = {file: file.resolve() for file in graph.files}
    homes = [graph.path.parent.resolve(), real_files[graph.path].parent]

    def is_at_home(real: Path) -> bool:
        return any(real.is_relative_to(home) for home in homes)

    if all(is_at_home(real) for real in real_files.values()):
        return graph
    by_name = {file.relative_to(graph.path.parent): real for file, real in real_files.items()}
    # The hub names each real file after its content.
    key = hashlib.sha256(ascii(by_name).encode()).hexdigest()[:24]
    folder = cache_folder(_FOLDER) / key
    for name, real in by_name.items():
        if not (folder / name).is_file():
            _link_or_copy(real, folder / name)
    os.utime(folder)  # Pruning goes by the last use.
    prune_hub_models(_KEPT_DAYS)
    return read_graph(folder / graph.path.name)


def _link_or_copy(source: Path, target: Path) -> None:
    """Make the target appear whole or not at all, since another process may want it too."""
    with scratch_folder(cache_folder(_FOLDER)) as scratch:
        draft = scratch / "draft"
        try:
            draft.hardlink_to(source)  # It takes no further space.
        except OSError:  # The two caches are on different disks, or this one has no such links.
            shutil.copyfile(source, draft)
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.replace(target)


def prune_hub_models(unused_days: float) -> None:
    """Delete the gathered models that have not been used for that many days."""
    for folder in (cache_root() / _FOLDER).glob("[!.]*"):
        with contextlib.suppress(FileNotFoundError):  # Another process may be pruning too.
            if folder.stat().st_mtime <= time.time() - unused_days * _SECONDS_IN_A_DAY:
                shutil.rmtree(folder, ignore_errors=True)
