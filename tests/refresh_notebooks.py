"""Store the text that nbval compares: python tests/refresh_notebooks.py [NOTEBOOK ...]

A cell tagged `nbval-ignore-output` depends on the machine, and is stored without output.
"""

import os
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient


def refresh(path):
    notebook = nbformat.read(path, 4)
    metadata = notebook.metadata.copy()
    NotebookClient(notebook, record_timing=False, coalesce_streams=True).execute()
    notebook.metadata = metadata
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        varies = "nbval-ignore-output" in cell.metadata.get("tags", ())
        cell.outputs = [
            each for each in cell.outputs if each.get("name") == "stdout" and not varies
        ]
    nbformat.write(notebook, path)


if __name__ == "__main__":
    os.environ.update(WORKBENCH_PROGRESS="0", JUPYTER_PREFER_ENV_PATH="1")
    for each in sys.argv[1:] or sorted(
        (Path(__file__).parent.parent / "notebooks").glob("*.ipynb")
    ):
        refresh(each)
