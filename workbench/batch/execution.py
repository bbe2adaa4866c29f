"""Run one notebook through papermill, in a kernel of this very interpreter."""

import logging
import os
import re
import sys
import time
from pathlib import Path
from typing import Any, Literal

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager

from workbench.batch.report.result import Lesson
from workbench.errors import WorkbenchError, choices
from workbench.files import bundled, write_file
from workbench.privacy import Scrubber
from workbench.progress import bars_wanted
from workbench.results.base import Result
from workbench.results.saved import load
from workbench.results.text import plain, shortened

# Cells tagged `teaching` work on samples, whatever the model.
Extent = Literal["everything", "the model", "measurements"]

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


def declared_parameters(path: Path) -> set[str]:
    cells = [c for c in read_notebook(path).cells if "parameters" in c.metadata.get("tags", ())]
    return {name for cell in cells for name in _ASSIGNED.findall(cell.source)}


def find_lesson(name: str, folder: Path | None = None) -> Path:
    """By its name, or by its number alone."""
    lessons = {path.stem: path for path in sorted((folder or bundled("notebooks")).glob("*.ipynb"))}
    stem = name.removesuffix(".ipynb")
    numbered = [path for key, path in lessons.items() if key.partition("_")[0] == stem.zfill(2)]
    if stem not in lessons and not numbered:
        raise WorkbenchError(f"There is no notebook '{name}'.", choices(stem, lessons))
    return lessons.get(stem) or numbered[0]


def run_lesson(
    source: Path, folder: Path, offered: dict[str, Any], extent: Extent
) -> tuple[Lesson, Result | None]:
    """Write the executed notebook there, given those of the parameters that it declares."""
    notebook, declared, start = read_notebook(source), declared_parameters(source), time.monotonic()
    notebook.cells = [cell for cell in notebook.cells if _is_within(cell, extent)]
    parameters = {name: value for name, value in offered.items() if name in declared}
    error, target = _execute(notebook, folder / source.name, parameters), folder / source.name
    seconds, result = round(time.monotonic() - start, 1), None
    if target.is_file():
        write_file(target, Scrubber().json(target.read_bytes()))
    if (saved := folder / f"{source.stem}.json").is_file():
        try:
            result = load(saved).shareable()
        except WorkbenchError as problem:
            error = error or problem.cause
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    heading = re.search(r"^# (.+)", prose, re.MULTILINE)
    lesson = Lesson(
        name=source.stem,
        title=heading[1] if heading else source.stem,
        status="failed" if error else "ok",
        seconds=seconds,
        answer=result.headline if result else "",
        error=error,
    )
    return lesson, result


def _is_within(cell: Any, extent: Extent) -> bool:
    if extent == "measurements" and cell.source.startswith("%%isolated"):
        return False  # Nothing comes out of such a cell but text.
    return extent == "everything" or "teaching" not in cell.metadata.get("tags", ())


def _execute(notebook: Any, target: Path, parameters: dict[str, Any]) -> str:
    """Returns any error."""
    logging.getLogger("papermill").setLevel(logging.ERROR)
    try:
        papermill.execute_notebook(
            notebook,
            _literal_path(target),
            parameters=parameters,
            kernel_name="python3",
            language="python",
            kernel_manager_class=_Manager,
            progress_bar=bars_wanted() and {"desc": target.stem, "leave": False},
        )
    except papermill.PapermillExecutionError as error:
        return shortened(" ".join(plain(f"{error.ename}: {error.evalue}").split()), 500)
    except Exception as error:  # A dead kernel, say. The other lessons must still run.
        return shortened(" ".join(plain(f"{type(error).__name__}: {error}").split()), 500)
    return ""
