"""Run code from a file or a notebook cell."""

from __future__ import annotations

import contextlib
import inspect
import linecache
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import arrays
from .protocol import Feeds, File, Outputs, UserCodeError


class UserFunction:
    """The function that `file.py:function` names. It may take one argument or none."""

    def __init__(self, named: str) -> None:
        file, _, name = named.rpartition(":")
        self.name = Path(named).name
        sys.dont_write_bytecode = True  # Its folder is the user's.
        sys.path.append(str(Path(file).parent))
        try:
            self._function = runpy.run_path(file)[name]
            self.takes_one = bool(inspect.signature(self._function).parameters)
        except (Exception, SystemExit) as error:
            cause = f"{self.name} cannot be loaded: {type(error).__name__}: {error}"
            raise UserCodeError(cause, "Name a function of that file.") from error

    def __call__(self, argument: Any) -> Any:
        """Call the function, with the argument if it takes one."""
        try:
            if self.takes_one:
                return self._function(argument)
            return self._function()
        except Exception as error:
            cause = f"{self.name} raised {type(error).__name__}: {error}"
            raise UserCodeError(cause, "Fix that function.") from error


def inputs_from(named: str) -> dict[str, Any] | None:
    """Return the inputs that the function makes, or None if it needs an argument."""
    function = UserFunction(named)
    if function.takes_one:
        return None
    inputs = function(None)
    if not isinstance(inputs, dict) or not arrays.can_save(inputs):
        cause = f"{function.name} does not return the model's inputs"
        raise UserCodeError(cause, "Return a dict of arrays by the inputs' names.")
    return inputs


class _OutputList(list):  # type: ignore[type-arg]
    """Outputs in a list, as `session.run` gives them, that can be indexed by name too."""

    def __init__(self, outputs: Outputs) -> None:
        super().__init__(outputs.values())
        self._by_name = outputs

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self._by_name[key]
        return super().__getitem__(key)


def score(metric: str, run: Callable[[Feeds], Outputs]) -> float:
    """Call the user's metric, `file.py:function`, with `run`, and return its number."""
    function = UserFunction(metric)
    failures = []

    def guarded(feeds: Feeds) -> _OutputList:
        try:
            return _OutputList(run(feeds))
        except Exception as error:
            failures.append(error)
            raise

    try:
        value = function(guarded) if function.takes_one else None
    except UserCodeError:
        if failures:  # The model failed, and not the function.
            raise failures[-1] from None
        raise
    try:
        return float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        remedy = "Write `def metric(run)`, and return a number of which more is better."
        raise UserCodeError(f"{function.name} does not return a number", remedy) from None


def call_in_file(file: File, name: str, arguments: Any, keywords: dict[str, Any]) -> Any:
    """Run a Python file, and return what its function of that name gives."""
    return runpy.run_path(str(file))[name](*arguments, **keywords)


def run_cell(code: str, variables: dict[str, Any], printed: File, definitions: str = "") -> None:
    """Run a notebook cell's code. What it prints is in the file even if it then crashes."""
    namespace = {**variables, "scratch": Path(printed).parent, "__name__": "__main__"}
    # With this, a traceback shows the cell's lines.
    linecache.cache["<cell>"] = (len(code), None, code.splitlines(keepends=True), "<cell>")
    file = Path(printed).open("w", buffering=1, encoding="utf-8")  # noqa: SIM115
    with file, contextlib.redirect_stdout(file):
        exec(compile(definitions, "<functions>", "exec"), namespace)
        exec(compile(code, "<cell>", "exec"), namespace)
