"""Run code from a file or a notebook cell."""

from __future__ import annotations

import contextlib
import inspect
import linecache
import runpy
import sys
from pathlib import Path
from typing import Any

from . import arrays
from .protocol import File, UserCodeError


class UserFunction:
    """`file.py:function`, which may take one argument or none."""

    def __init__(self, named: str) -> None:
        file, _, name = named.rpartition(":")
        self.name, sys.dont_write_bytecode = Path(named).name, True
        sys.path.append(str(Path(file).parent))
        try:
            self._function = runpy.run_path(file)[name]
            self.takes_one = bool(inspect.signature(self._function).parameters)
        except (Exception, SystemExit) as error:
            cause = f"{self.name} cannot be loaded: {type(error).__name__}: {error}"
            raise UserCodeError(cause, "Name a function of that file.") from error

    def __call__(self, argument: Any) -> Any:
        try:
            return self._function(argument) if self.takes_one else self._function()
        except Exception as error:
            cause = f"{self.name} raised {type(error).__name__}: {error}"
            raise UserCodeError(cause, "Fix that function.") from error


def inputs_from(named: str) -> dict[str, Any] | None:
    """What the function gives, unless it needs an argument."""
    function = UserFunction(named)
    made = None if function.takes_one else function(None)
    if not function.takes_one and not (isinstance(made, dict) and arrays.can_save(made)):
        cause = f"{function.name} does not return the model's inputs"
        raise UserCodeError(cause, "Return a dict of arrays by the inputs' names.")
    return made


def call_in_file(file: File, name: str, arguments: Any, keywords: dict[str, Any]) -> Any:
    return runpy.run_path(str(file))[name](*arguments, **keywords)


def run_cell(code: str, variables: dict[str, Any], printed: File, definitions: str = "") -> None:
    """What it prints is in the file even if it then crashes."""
    namespace = {**variables, "scratch": Path(printed).parent, "__name__": "__main__"}
    linecache.cache["<cell>"] = (len(code), None, code.splitlines(True), "<cell>")
    file = Path(printed).open("w", buffering=1, encoding="utf-8")  # noqa: SIM115
    with file, contextlib.redirect_stdout(file):
        exec(compile(definitions, "<functions>", "exec"), namespace)
        exec(compile(code, "<cell>", "exec"), namespace)
