"""A pipeline as the user describes it: a Python file, or one model with outputs fed back."""

from __future__ import annotations

import contextlib
import inspect
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..protocol import LOOPED_MODEL, File, UserCodeError

_SHAPE_OF_FILE = "It needs `MODELS = {name: path}`, `inputs(random)` and `pipeline(run, …)`."
_RESERVED = ("constant", "host", "token")


class Loop:
    """One model, called `steps` times. `feed` maps an output to the input that it becomes."""

    def __init__(self, feed: dict[str, str], steps: int) -> None:
        self.feed = feed
        self.steps = steps

    def __call__(self, run: Any, inputs: dict[str, Any]) -> Any:
        """Run all steps, and return the outputs of the last."""
        model = getattr(run, LOOPED_MODEL)
        outputs = {}
        for _ in range(self.steps):
            outputs = model(inputs)
            for source, target in self.feed.items():
                inputs[target] = outputs[source]
        return outputs


class PipelineFile:
    """A user's file that defines `MODELS`, `inputs` and `pipeline`. Calling it runs one pass."""

    def __init__(self, file: File, parameters: dict[str, int]) -> None:
        self.file = str(file)
        self.parameters = parameters
        sys.dont_write_bytecode = True  # Its folder is the user's.
        sys.path.append(str(Path(file).parent))
        with self._explaining_failures():
            names = runpy.run_path(self.file, run_name="pipeline")
        for name in ("inputs", "pipeline"):
            if not callable(names.get(name)):
                raise UserCodeError(f"it defines no function `{name}`", _SHAPE_OF_FILE)
        self._inputs = names["inputs"]
        self._pipeline = names["pipeline"]
        self.models = _checked_models(names.get("MODELS"))
        self._pipeline_parameters = self._parameters_of(self._pipeline)

    def describe(self) -> tuple[dict[str, str], dict[str, int]]:
        """Return its models, and the whole numbers that `--dim` and `--steps` may set."""
        return self.models, {**_defaults(self._inputs), **_defaults(self._pipeline)}

    def _parameters_of(self, function: Callable[..., Any]) -> dict[str, int]:
        defaults = _defaults(function)
        return {name: self.parameters.get(name, default) for name, default in defaults.items()}

    def inputs(self, seed: int) -> dict[str, Any]:
        """Return the arrays that the file's `inputs` makes from this seed."""
        with self._explaining_failures():
            made = self._inputs(np.random.default_rng(seed), **self._parameters_of(self._inputs))
            if not isinstance(made, dict):
                raise TypeError(f"`inputs` must return a dict, not a {type(made).__name__}")
            return {name: np.asarray(value) for name, value in made.items()}

    def __call__(self, run: Any, inputs: dict[str, Any]) -> Any:
        """Run the file's `pipeline` once, and return its results."""
        with self._explaining_failures():
            return self._pipeline(run, **inputs, **self._pipeline_parameters)

    @contextlib.contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == self.file]
            where = ""
            remedy = _SHAPE_OF_FILE
            if lines:
                where = f"line {lines[-1]}: "
                remedy = "Fix that line."
            if isinstance(error, UserCodeError):
                raise UserCodeError(where + error.cause, error.remedy) from error
            cause = f"{where}{type(error).__name__}: {error}"
            raise UserCodeError(cause, remedy) from error


def _defaults(function: Callable[..., Any]) -> dict[str, int]:
    """Return the function's defaults that are whole numbers."""
    defaults = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if type(parameter.default) is int:  # A bool is none.
            defaults[name] = parameter.default
    return defaults


def _checked_models(models: Any) -> dict[str, str]:
    if not isinstance(models, dict) or not models:
        raise UserCodeError("it names no models", _SHAPE_OF_FILE)
    for name in models:
        if not str(name).isidentifier() or name in _RESERVED or name.startswith("_"):
            raise UserCodeError(
                f"a model cannot be called '{name}'",
                f"Give it a name that can follow `run.`, other than {', '.join(_RESERVED)}.",
            )
    return {name: str(path) for name, path in models.items()}
