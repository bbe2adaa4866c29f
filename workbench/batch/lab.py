"""Copy the notebooks to a folder, and open JupyterLab there."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from workbench.files import PathLike, bundled, digest
from workbench.options import PythonOnly
from workbench.progress import announce
from workbench.results.output import Output
from workbench.worker.processes import is_root


def lab(
    folder: PathLike = "workbench-notebooks",
    *,
    jupyter_options: Annotated[Sequence[str], PythonOnly()] = (),
) -> None:
    """Copy the notebooks to a folder and open JupyterLab.

    It runs until you press Ctrl-C.

    Args:
        folder: The folder for the notebooks. Notebooks that you edited are never overwritten.
        jupyter_options: Options to pass on to JupyterLab.
    """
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
    """Copy the built-in notebooks to a folder, and return that folder.

    A copy is replaced only while it is exactly what an earlier version put there.
    """
    output = Output(folder, "lab", keep=True)
    with output.draft() as draft:
        for source in sorted(bundled("notebooks").glob("*.ipynb")):
            copy = output.folder / source.name
            if not os.path.lexists(copy) or output.is_ours(source.name):
                shutil.copyfile(source, draft / source.name)
            elif not copy.is_file() or digest(copy) != digest(source):
                announce(f"Kept your edited {source.name}.")
    return output.folder
