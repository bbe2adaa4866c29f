"""Store the text that nbval compares: python tools/refresh_notebooks.py [NOTEBOOK ...]

A cell tagged `nbval-ignore-output` depends on the machine, and is stored without output.
No compared text may depend on the budget, so a small one is used here.
"""

import copy
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


def code_cells(notebook: nbformat.NotebookNode) -> list[nbformat.NotebookNode]:
    """Return the cells that hold code."""
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def refresh(path: Path) -> None:
    """Run a notebook, and store in its file the text that it printed."""
    notebook = nbformat.read(path, 4)
    executed = copy.deepcopy(notebook)
    code_cells(executed)[0].source += "\nbudget = 0.5"
    with TemporaryDirectory() as folder:
        NotebookClient(executed, record_timing=False, coalesce_streams=True).execute(cwd=folder)
    for cell, run in zip(code_cells(notebook), code_cells(executed), strict=True):
        if "nbval-ignore-output" in cell.metadata.get("tags", ()):
            cell.outputs = []
        else:
            cell.outputs = [output for output in run.outputs if output.get("name") == "stdout"]
        cell.execution_count = run.execution_count
    nbformat.write(notebook, path)


if __name__ == "__main__":
    os.environ.update(
        WORKBENCH_PROGRESS="0", WORKBENCH_EMBED_PLOTLY="0", JUPYTER_PREFER_ENV_PATH="1"
    )
    for file in sys.argv[1:] or sorted(NOTEBOOKS.glob("*.ipynb")):
        refresh(Path(file))
