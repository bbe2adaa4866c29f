"""Errors that are the user's to fix: each states the fact, then the remedy."""

import difflib
from collections.abc import Iterable

from workbench.spelling import plain_python

_MOST_CHOICES = 30  # A model may have thousands of names, which nobody would read.


class WorkbenchError(Exception):
    """The input or the request is not valid. The command line exits with status 2.

    Attributes:
        cause: What is wrong.
        remedy: What to do about it, written with the flags of the command line.
    """

    def __init__(self, cause: str, remedy: str, *, code: str = "", reason: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy
        self.code = code  # what code branches on, where the class does not say enough
        self.reason = reason or cause.rstrip(".")  # for a row that already names the provider

    def __str__(self) -> str:
        # `cause` and `remedy` keep the flags, for the command line and for saved results.
        return plain_python(f"{self.cause}\n{self.remedy}")

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a traceback through code that is not at fault.
        return [f"{type(self).__name__}: {plain_python(self.cause)}", plain_python(self.remedy)]


class UnknownArgumentError(WorkbenchError, TypeError):
    """A keyword that the function does not take."""


class ProviderError(WorkbenchError):
    """A provider does not run the model.

    Attributes:
        log: What ONNX Runtime logged while it tried.
    """

    def __init__(self, cause: str, remedy: str, log: str = "", **details: str) -> None:
        super().__init__(cause, remedy, **details)
        self.log = log


class ProviderUnavailableError(ProviderError):
    """A provider cannot run any model on this machine."""


class UnloadableError(WorkbenchError):
    """ONNX Runtime refuses the model, whatever the provider and the inputs."""


class DescriptionError(WorkbenchError):
    """Code of the user's that ran in a child is at fault: a pipeline, or its wiring."""


def choices(given: str, known: Iterable[str]) -> str:
    """Word the remedy for an unknown name: the nearest known one, and then the list."""
    names = list(dict.fromkeys(known))
    listed = ", ".join(names[:_MOST_CHOICES])
    if len(names) > _MOST_CHOICES:
        listed += ", …"
    by_lower_case = {name.lower(): name for name in names}
    nearest = difflib.get_close_matches(given.lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean '{by_lower_case[nearest[0]]}'? Choose from: {listed}."
    return f"Choose from: {listed}."
