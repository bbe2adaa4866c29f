"""Help for the lessons' own cells: a place for their files, and `%%explain` for pasted text."""

import re
from pathlib import Path
from typing import Any

from IPython.core.magic import no_var_expand

from workbench.errors import WorkbenchError

_MODEL_FLAG = re.compile(r"""\s*--model[ =]+(?P<quote>["']?)(?P<model>.+?)(?P=quote)\s*""")


def new_folder(name: str) -> Path:
    """Make `workbench-results/NAME` beside the notebook, or `NAME-2` and so on if it exists."""
    parent = Path("workbench-results")
    try:
        parent.mkdir(exist_ok=True)
        folder = parent / name
        number = 1
        while not _claim(folder):
            number += 1
            folder = parent / f"{name}-{number}"
    except OSError as error:
        cause = f"Cannot make a folder in {parent.absolute()}: {error.strerror}."
        raise WorkbenchError(cause, "Set `output_dir` in the first cell.") from None
    return folder


def _claim(folder: Path) -> bool:
    try:
        folder.mkdir()
    except FileExistsError:
        return False
    return True


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext workbench.notebook.lessons` calls this, and gains `%%explain`."""

    def explain(line: str, cell: str) -> Any:
        """Explain the error or log in this cell. It is not read as Python, so needs no quotes.

        It takes --model MODEL, as `workbench explain` does.
        """
        from workbench.commands.explain.run import explain as explain_text

        if flag := _MODEL_FLAG.fullmatch(line):
            return explain_text(cell, model=flag["model"])
        return explain_text(f"{line}\n{cell}".lstrip("\n"))

    # Or IPython would replace $name and {name} in text that is pasted on the first line.
    shell.register_magic_function(no_var_expand(explain), "cell")
