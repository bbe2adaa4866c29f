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
_VARIABLES = ("PYTHON", "PATH", "LD_", "DYLD_", "VIRTUAL_ENV", "CONDA_PREFIX")


def _stamps(places: list[str]) -> dict[str, list[int]]:
    """Installing or removing a package changes the folder that holds it."""
    stamps: dict[str, list[int]] = {place: [] for place in places}
    for place in places:
        with contextlib.suppress(OSError):
            found = Path(place).stat()
            stamps[place] = [found.st_mtime_ns, found.st_ctime_ns, found.st_ino]
    return stamps


def remembered(python: str, question: object, ask: Callable[[], tuple[T, list[str]]]) -> T:
    """`ask` gives the answer and the places that it depends on, the interpreter first."""
    variables = sorted(pair for pair in os.environ.items() if pair[0].startswith(_VARIABLES))
    searched = [str(Path(e).absolute()) for e in os.getenv("PYTHONPATH", "").split(os.pathsep) if e]
    key = json.dumps([__version__, platform.node(), python, question, variables, searched])
    file = cache_root() / "surveys" / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.json"
    with contextlib.suppress(OSError, ValueError, TypeError):
        answer, stamps = json.loads(file.read_bytes())
        if stamps == _stamps(list(stamps)):
            return cast(T, answer)
    fresh, places = ask()
    # A shim or a wrapper script may start another interpreter next time.
    with contextlib.suppress(OSError, WorkbenchError):
        if Path(python).samefile(places[0]):
            write_file(file, json.dumps([fresh, _stamps(places)]).encode())
    return fresh
