"""Copy the notebooks to a folder, and open JupyterLab there."""

import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from workbench.files import PathLike, bundled, digest, writable_folder, write_file
from workbench.progress import announce
from workbench.worker.processes import is_root

_RECORD = ".workbench-copies.json"


def lab(folder: PathLike = "workbench-notebooks", *, jupyter_options: Sequence[str] = ()) -> None:
    """Copy the notebooks to `folder`, never over edited ones, and serve JupyterLab until Ctrl-C."""
    from jupyterlab.labapp import LabApp

    target = copy_notebooks(folder)
    options = [f"--ServerApp.root_dir={target}", *jupyter_options]
    if is_root() and "--allow-root" not in options:
        announce("You are root, so the notebooks will run as root too.")
        options.append("--allow-root")
    # Or a `python3` kernel of the user's own, without the workbench, could win.
    os.environ.setdefault("JUPYTER_PREFER_ENV_PATH", "1")
    LabApp.launch_instance(options)  # type: ignore[no-untyped-call]


def copy_notebooks(folder: PathLike) -> Path:
    """A copy is replaced only while it is exactly what an earlier version put there."""
    target = writable_folder(folder)
    try:
        copied = msgspec.json.decode((target / _RECORD).read_bytes(), type=dict[str, str])
    except (OSError, msgspec.DecodeError):
        copied = {}
    for source in sorted(bundled("notebooks").glob("*.ipynb")):
        copy, content = target / source.name, source.read_bytes()
        if not copy.exists() or digest(copy) in (copied.get(source.name), digest(source)):
            copied[source.name] = digest(write_file(copy, content))
        else:
            announce(f"Kept your edited {source.name}.")
    write_file(target / _RECORD, msgspec.json.encode(copied))
    return target
