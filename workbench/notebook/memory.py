"""What a panel last measured, kept beside the notebook, for when its cell runs in a new kernel."""

import contextlib
import hashlib
import os
from pathlib import Path

import msgspec

from workbench.errors import WorkbenchError
from workbench.files import absolute, write_file
from workbench.notebook.answer import RESULTS_FOLDER
from workbench.notebook.outputs import running_cell


class LastRun(msgspec.Struct):
    """A panel's controls as they were for its last result, and that result's files."""

    controls: dict[str, str | bool]
    providers: list[str]
    call: str
    files: list[str]  # The saved result comes first. They are named from the notebook's folder.


class PanelMemory:
    """The last run of one panel. It is known by its notebook, its cell and its question."""

    def __init__(self, question: str) -> None:
        notebook = Path(os.environ.get("JPY_SESSION_NAME", "")).name
        cell = running_cell()
        self._file = None
        if notebook and cell:
            key = hashlib.sha256(f"{notebook} {cell} {question}".encode(errors="replace"))
            self._file = absolute(RESULTS_FOLDER) / ".panels" / f"{key.hexdigest()[:16]}.json"

    def recall(self) -> LastRun | None:
        """Return the last run, if there was one."""
        if self._file is None:
            return None
        try:
            return msgspec.json.decode(self._file.read_bytes(), type=LastRun)
        except (OSError, msgspec.DecodeError):
            return None

    def remember(self, run: LastRun) -> None:
        """Keep this run, unless the folder cannot be written to."""
        if self._file is not None:
            with contextlib.suppress(OSError, WorkbenchError):
                write_file(self._file, msgspec.json.encode(run))
