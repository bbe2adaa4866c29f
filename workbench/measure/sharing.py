"""What the sections of one report share, so that each fact about a model is measured once.

The first section that measures a fact leaves it in a folder, which the report names to its kernels.
A notebook that runs alone has no such folder, and measures everything itself.
"""

import hashlib
import os
import pickle
from pathlib import Path
from typing import Any, Self, TypeVar

FOLDER_VARIABLE = "WORKBENCH_SHARED"
# A fact that only the report itself states: whether emulators that nobody named are worth running.
TAKES_EMULATORS = ("takes emulators",)

Fact = TypeVar("Fact")
FactName = tuple[object, ...]  # Its `repr` must say all that the fact depends on.


class SharedFacts:
    """The facts in a folder of this user's own. With no folder, nothing is kept."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder

    @classmethod
    def of_this_process(cls) -> Self:
        """Return the facts of the report that started this process, if one did."""
        named = os.environ.get(FOLDER_VARIABLE)
        return cls(Path(named) if named else None)

    def recall(self, name: FactName) -> Any:
        """Return the fact of that name, or None if it was not measured yet."""
        if self.folder is None or not self._file(name).is_file():
            return None
        return pickle.loads(self._file(name).read_bytes())

    def first(self, name: FactName, measured: Fact) -> Fact:
        """Return the first measurement of a fact. That is this one, if there was none before."""
        known: Fact | None = self.recall(name)
        if known is not None:
            return known
        if self.folder is not None:
            self._file(name).write_bytes(pickle.dumps(measured))
        return measured

    def _file(self, name: FactName) -> Path:
        assert self.folder is not None
        return self.folder / f"{hashlib.sha256(repr(name).encode()).hexdigest()}.pickle"
