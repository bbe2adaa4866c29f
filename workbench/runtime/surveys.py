"""Remember what an interpreter has installed, for as long as nothing of it changes."""

import contextlib
import hashlib
import json
import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

from workbench.errors import WorkbenchError
from workbench.files import cache_root, write_file
from workbench.version import __version__

T = TypeVar("T")
# Variables whose names start like this can change what an interpreter imports.
_VARIABLES = ("PYTHON", "PATH", "LD_", "DYLD_", "VIRTUAL_ENV", "CONDA_PREFIX")


def _stamps(places: list[str]) -> dict[str, list[int]]:
    """Installing or removing a package changes the folder that holds it."""
    stamps: dict[str, list[int]] = {place: [] for place in places}
    for place in places:
        with contextlib.suppress(OSError):
            status = Path(place).stat()
            stamps[place] = [status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
    return stamps


def _survey_file(python: str, question: object) -> Path:
    """Return the file for this question to this interpreter, in this environment."""
    variables = sorted(pair for pair in os.environ.items() if pair[0].startswith(_VARIABLES))
    python_path = os.getenv("PYTHONPATH", "").split(os.pathsep)
    searched = [str(Path(entry).absolute()) for entry in python_path if entry]
    key = json.dumps([__version__, platform.node(), python, question, variables, searched])
    return cache_root() / "surveys" / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.json"


def remembered(python: str, question: object, ask: Callable[[], tuple[T, list[str]]]) -> T:
    """Return the saved answer to the question if it still holds, or else ask and save it.

    `ask` gives the answer and the places that it depends on, the interpreter first.
    """
    file = _survey_file(python, question)
    with contextlib.suppress(OSError, ValueError, TypeError):
        saved_answer, stamps = json.loads(file.read_bytes())
        if stamps == _stamps(list(stamps)):
            return cast(T, saved_answer)
    answer, places = ask()
    with contextlib.suppress(OSError, WorkbenchError):
        # A shim or a wrapper script may start another interpreter next time.
        if Path(python).samefile(places[0]):
            write_file(file, json.dumps([answer, _stamps(places)]).encode())
    return answer
