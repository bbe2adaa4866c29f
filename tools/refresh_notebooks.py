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


def code_cells(notebook: nbformat.NotebookNode) -> list[nbformat.NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, 4)
    executed = copy.deepcopy(notebook)
    code_cells(executed)[0].source += "\nbudget = 0.5"
    with TemporaryDirectory() as folder:
        NotebookClient(executed, record_timing=False, coalesce_streams=True).execute(cwd=folder)
    for cell, run in zip(code_cells(notebook), code_cells(executed), strict=True):
        varies = "nbval-ignore-output" in cell.metadata.get("tags", ())
        cell.outputs = [each for each in run.outputs if each.get("name") == "stdout" and not varies]
        cell.execution_count = run.execution_count
    nbformat.write(notebook, path)


if __name__ == "__main__":
    os.environ.update(
        WORKBENCH_PROGRESS="0", WORKBENCH_EMBED_PLOTLY="0", JUPYTER_PREFER_ENV_PATH="1"
    )
    for each in sys.argv[1:] or sorted(
        (Path(__file__).parent.parent / "notebooks").glob("*.ipynb")
    ):
        refresh(each)
