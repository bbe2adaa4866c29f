"""Run notebooks through papermill, into the draft of an output folder."""

import logging
import os
import re
import time
from pathlib import Path
from typing import Any, Literal

import nbformat
import papermill
from msgspec.structs import replace
from nbclient.exceptions import DeadKernelError

from workbench.batch.kernel import Kernel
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

_TEXT = (".ipynb", ".json", ".html", ".csv", ".txt", ".md", ".yaml")
_MOST_ERROR_CHARACTERS = 500  # The executed notebook has the whole error.


def read_notebook(path: Path) -> Any:
    """Read a notebook, or raise an error that names it."""
    try:
        return nbformat.read(path, as_version=4)
    except (OSError, ValueError, AttributeError, RecursionError, nbformat.ValidationError) as error:
        cause = f"{path} is not a readable notebook: {shortened(str(error), 160)}"
        raise WorkbenchError(cause, "Fix it, or move it out of that folder.") from None


def declared_parameters(notebook: Any) -> set[str]:
    """Return the names that a notebook's parameters cells set."""
    _quiet_libraries()
    # papermill reads only the first such cell, and skips a line with a second "=" in it.
    source = "\n".join(cell.source for cell in notebook.cells if has_tag(cell, "parameters"))
    assignments = re.sub("=.*", "= 0", source)
    joined = nbformat.v4.new_code_cell(assignments, metadata={"tags": ["parameters"]})
    kernel = {"name": "python3", "language": "python", "display_name": ""}
    bare = nbformat.v4.new_notebook(cells=[joined], metadata={"kernelspec": kernel})
    return set(papermill.inspect_notebook(bare))


def find_notebook(name: str, folder: Path | None = None) -> Path:
    """Return the notebook with this name or number, by default from the built-in ones."""
    folder = folder or bundled("notebooks")
    by_stem = {path.stem: path for path in sorted(folder.glob("*.ipynb"))}
    stem = name.removesuffix(".ipynb")
    if stem in by_stem:
        return by_stem[stem]
    for path in by_stem.values():
        if path.stem.partition("_")[0] == stem.zfill(2):
            return path
    raise WorkbenchError(f"There is no notebook '{name}'.", choices(stem, by_stem))


def execute(
    source: Path,
    draft: Path,
    offered: dict[str, Any],
    extent: Extent,
    kernel: Kernel,
    part: str = "",
) -> Lesson:
    """Write the executed notebook to `part` of the draft, with the parameters it declares."""
    _quiet_libraries()
    notebook = read_notebook(source)
    start = time.monotonic()
    folder = draft / part
    offered = {**offered, "output_dir": str(folder)}
    declared = declared_parameters(notebook)
    parameters = {name: value for name, value in offered.items() if name in declared}
    folder.mkdir(exist_ok=True)
    notebook.cells = [cell for cell in notebook.cells if _is_within(cell, extent)]
    # The longer demonstrations load providers into the kernel itself.
    shares_kernel = source.parent == bundled("notebooks") and extent != "everything"
    # papermill takes the path as a template.
    destination = os.fspath(folder / source.name).replace("{", "{{").replace("}", "}}")
    progress_bar = {"desc": source.stem, "leave": False} if bars_wanted() else False

    error = ""
    try:
        papermill.execute_notebook(
            notebook,
            destination,
            parameters=parameters,
            kernel_name="python3",
            language="python",
            km=kernel.for_notebook(shares_kernel),
            request_save_on_cell_execute=False,
            progress_bar=progress_bar,
        )
        kernel.is_reusable = shares_kernel
    except papermill.PapermillExecutionError as failure:
        error = f"{failure.ename}: {failure.evalue}"
    except OSError:
        raise  # The notebook is not at fault.
    except Exception as failure:  # A dead kernel, say. The other notebooks must still run.
        error = f"{type(failure).__name__}: {failure}"

    one_line = " ".join(plain(_without_draft(error, draft)).split())
    return Lesson(
        name=Path(part, source.stem).as_posix(),
        title=_first_heading(notebook) or source.stem,
        status="failed" if error else "ok",
        seconds=round(time.monotonic() - start, 1),
        error=shortened(one_line, _MOST_ERROR_CHARACTERS),
    )


def _quiet_libraries() -> None:
    """Keep what the report says itself out of the log.

    This is not undone: asyncio logs an abandoned task only when that is collected, maybe at exit.
    """
    logging.getLogger("papermill").setLevel(logging.ERROR)
    logging.getLogger("asyncio").addFilter(_is_not_about_a_dead_kernel)


def _is_not_about_a_dead_kernel(record: logging.LogRecord) -> bool:
    """An interrupt abandons the running cell's task, which would then log the end of its kernel."""
    return not (record.exc_info and isinstance(record.exc_info[1], DeadKernelError))


def _first_heading(notebook: Any) -> str | None:
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    heading = re.search(r"^# (.+)", prose, re.MULTILINE)
    return heading[1] if heading else None


def collect(draft: Path, executed: list[Lesson]) -> tuple[list[Lesson], dict[str, Result]]:
    """Make the draft's files fit to publish, and return the sections with their saved results."""
    folders = {(draft / section.name).parent for section in executed}
    for folder in folders | {draft}:
        _correct_paths(folder, draft)

    sections = []
    results = {}
    for section in executed:
        saved = draft / f"{section.name}.json"
        try:
            if saved.is_file():
                result = load(saved).shareable()
                results[section.name] = result
                section = replace(section, answer=result.headline)
        except WorkbenchError as problem:
            error = section.error or _without_draft(problem.cause, draft)
            section = replace(section, status="failed", error=error)
        sections.append(section)
    return sections, results


def _correct_paths(folder: Path, draft: Path) -> None:
    """Give a folder's text files the paths that will hold once the draft is published."""
    for file in list(folder.iterdir()):
        if file.suffix not in _TEXT or not file.is_file():
            continue
        text = file.read_bytes().decode("latin-1")  # This keeps every byte, whatever the encoding.
        content = _without_draft(text, draft).encode("latin-1")
        if file.suffix == ".ipynb":
            content = Scrubber().json(content)
        write_file(file, content)


def _without_draft(text: str, draft: Path) -> str:
    """A draft lies inside its folder, under a name that occurs nowhere else."""
    if draft.name not in text:
        return text
    return re.sub(rf"[\\/]+{re.escape(draft.name)}", "", text)


def has_tag(cell: Any, tag: str) -> bool:
    """Whether a notebook's cell has this tag."""
    return tag in cell.metadata.get("tags", ())


def _is_within(cell: Any, extent: Extent) -> bool:
    if extent == "measurements" and cell.source.startswith("%%isolated"):
        return False  # Nothing comes out of such a cell but text.
    return extent == "everything" or not has_tag(cell, "teaching")
