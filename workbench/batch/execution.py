"""Run one notebook through papermill, in a kernel of this very interpreter."""

import logging
import os
import re
import sys
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager

from workbench.errors import WorkbenchError
from workbench.progress import bars_wanted
from workbench.results.text import plain, shortened

_ASSIGNED = re.compile(r"^(\w+)\s*[:=]", re.MULTILINE)


class _OwnKernel(KernelSpecManager):
    """A user's own `python3` kernel may lack the workbench, so no installed one is consulted."""

    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        return KernelSpec(
            # Its own log would put a traceback on the terminal at every Ctrl-C.
            argv=[*command, "--IPKernelApp.log_level=CRITICAL"],
            language="python",
            env={"WORKBENCH_PROGRESS": "0"},
        )


class _Manager(AsyncKernelManager):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings, kernel_spec_manager=_OwnKernel())


def read_notebook(path: Path) -> Any:
    try:
        return nbformat.read(path, as_version=4)
    except (OSError, ValueError, AttributeError, RecursionError, nbformat.ValidationError) as error:
        raise WorkbenchError(
            f"{path} is not a readable notebook: {shortened(str(error), 160)}",
            "Mend it, or move it out of that folder.",
        ) from None


def _literal_path(path: Path) -> str:
    # papermill fills in {braces} in paths.
    return os.fspath(path).replace("{", "{{").replace("}", "}}")


def _declared_parameters(path: Path) -> set[str]:
    cells = [c for c in read_notebook(path).cells if "parameters" in c.metadata.get("tags", ())]
    return {name for cell in cells for name in _ASSIGNED.findall(cell.source)}


def execute(source: Path, target: Path, offered: dict[str, Any]) -> str:
    """Write the executed notebook, given the parameters that it declares. Returns any error."""
    logging.getLogger("papermill").setLevel(logging.ERROR)
    try:
        declared = _declared_parameters(source)
        papermill.execute_notebook(
            _literal_path(source),
            _literal_path(target),
            parameters={name: value for name, value in offered.items() if name in declared},
            kernel_name="python3",
            language="python",
            kernel_manager_class=_Manager,
            progress_bar=bars_wanted() and {"desc": source.stem, "leave": False},
        )
    except papermill.PapermillExecutionError as error:
        return shortened(" ".join(plain(f"{error.ename}: {error.evalue}").split()), 500)
    except Exception as error:  # A dead kernel, say. The other lessons must still run.
        return shortened(" ".join(plain(f"{type(error).__name__}: {error}").split()), 500)
    return ""
