"""The options that measuring commands share. A field here is also a flag, a notebook
parameter, a key of a sweep file and a setting of the panels."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from workbench.arguments import (
    Paths,
    as_amount,
    as_dim_ranges,
    as_pairs,
    as_paths,
    as_shapes,
    is_unset,
)
from workbench.errors import UnknownArgumentError, WorkbenchError, choices
from workbench.files import absolute
from workbench.measure.metric import as_drop, as_function
from workbench.measure.session_options import as_switch, parse_session_options
from workbench.worker.protocol import CUSTOM_OPS

if TYPE_CHECKING:
    from workbench.models.supplied import Inputs

OPTION_FORM = "PROVIDER.KEY=VALUE"
_LEAST_TIMEOUT = 60.0


@dataclass(frozen=True)
class Setting:
    """How one field is spelt and read. `parse` also takes what it returns."""

    flag: str
    form: str
    about: str
    parse: Callable[[Any], Any]
    is_repeatable: bool


def _setting(flag: str, form: str, about: str, parse: Callable[[Any], Any], default: Any) -> Any:
    """A default that is a type makes an empty collection, and the flag repeatable."""
    metadata = {"setting": Setting(flag, form, about, parse, isinstance(default, type))}
    if isinstance(default, type):
        return dataclasses.field(default_factory=default, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def _whole_path(value: Any) -> Any:
    return str(absolute(value)) if isinstance(value, str | os.PathLike) else value


def _libraries(flag: str) -> Callable[[Paths], list[str]]:
    def parse(given: Paths) -> list[str]:
        files = [str(absolute(each)) for each in as_paths(given)]
        for file in (file for file in files if not os.path.isfile(file)):  # noqa: PTH113
            remedy = f"Give `{flag}` a library: a .so, .dll or .dylib file."
            raise WorkbenchError(f"There is no file {file}.", remedy)
        return files

    return parse


def _amount(what: str, *, zero_allowed: bool = False) -> Callable[[Any], float]:
    return lambda value: as_amount(value, what, zero_allowed=zero_allowed)


def _as_percentage(given: Any) -> str:
    """From a percentage, or from a share below 1."""
    text = str(given).strip()
    amount = as_amount(text.removesuffix("%").strip(), "`--max-changed`", zero_allowed=True)
    if not text.endswith("%"):
        if amount >= 1:
            cause = f"`--max-changed {text}` could be a count or a percentage."
            raise WorkbenchError(cause, "Write a percentage, such as `--max-changed 2%`.")
        amount *= 100
    if amount > 100:
        raise WorkbenchError(f"`--max-changed` cannot be {text}.", "Give at most 100%.")
    return f"{amount:g}%"


@dataclass(frozen=True, eq=False)
class Settings:
    """The options that all measuring functions share. Pass them as keywords, or as `**settings`.

    Attributes:
        dims: The sizes of dynamic dimensions, such as `{"batch": 8}`, or a range: `"8..128"`.
        shapes: The full shapes of inputs, such as `{"image": (1, 3, 224, 224)}`.
        inputs: Real inputs: a file, a folder, a dict, a list of dicts, or a function.
        fixed_shapes: Also fix the dynamic dimensions in the session.
        options: Options of execution providers, such as `{"cuda.device_id": 1}`.
        session_options: Attributes of `SessionOptions`, or session config entries.
        custom_ops: Libraries of custom operators to register.
        tolerance: The largest relative L2 error at which outputs still count as correct.
        max_changed: The share of clear answers that may change, such as `"2%"`. It allows `tune` to
            try fp16 and int8.
        metric: `FILE.py:FUNCTION` that scores the model's quality. Higher is better.
        max_drop: How far the metric may fall, such as 0.01 or `"1%"`.
        python: The Python interpreters whose ONNX Runtime to measure.
        plugins: Libraries of plugin execution providers to register.
        budget: The seconds that each experiment may spend on timing.
        timeout: Stop a provider that does not respond for this many seconds.
    """

    dims: dict[str, int | tuple[int, int]] = _setting(
        "--dim",
        "NAME=SIZE",
        "The size of a dynamic dimension, such as batch=8, or a range, such as sequence=8..128.",
        as_dim_ranges,
        dict,
    )
    shapes: dict[str, tuple[int, ...]] = _setting(
        "--shape", "INPUT=1x3x224x224", "The full shape of one input.", as_shapes, dict
    )
    inputs: "Inputs" = _setting(
        "--inputs",
        "FILE",
        "Real inputs: an .npz file, an .npy file, or a folder of them.",
        _whole_path,
        None,
    )
    fixed_shapes: bool = _setting(
        "--fixed-shapes",
        "",
        "Also fix the dynamic dimensions in the session, so that it accepts only these sizes.",
        lambda value: as_switch(value, "`--fixed-shapes`"),
        False,
    )
    options: dict[str, Any] = _setting(
        "--option",
        OPTION_FORM,
        "An option of an execution provider, such as cuda.device_id=1.",
        lambda v: as_pairs(v, OPTION_FORM),
        dict,
    )
    session_options: dict[str, Any] = _setting(
        "--session-option",
        "KEY=VALUE",
        "An attribute of SessionOptions, or a session config entry.",
        parse_session_options,
        dict,
    )
    custom_ops: list[str] = _setting(
        "--custom-ops",
        "LIBRARY",
        "A library of custom operators to register.",
        _libraries("--custom-ops"),
        list,
    )
    tolerance: float | None = _setting(
        "--tolerance",
        "X",
        "The largest relative L2 error at which outputs still count as correct.",
        _amount("The tolerance", zero_allowed=True),
        None,
    )
    max_changed: str | None = _setting(
        "--max-changed",
        "X%",
        "Allow fp16 and int8 to change this share of the clear answers, such as 2%.",
        _as_percentage,
        None,
    )
    metric: str | None = _setting(
        "--metric",
        "FILE.py:FUNCTION",
        "Your own function that scores the model's quality. Higher is better.",
        as_function,
        None,
    )
    max_drop: str | None = _setting(
        "--max-drop",
        "X",
        "How far your metric may fall, such as 0.01 or 1%. Default: 0.",
        as_drop,
        None,
    )
    python: list[str] = _setting(
        "--python",
        "PATH",
        "Measure the ONNX Runtime that this Python interpreter has.",
        as_paths,
        list,
    )
    plugins: list[str] = _setting(
        "--plugin",
        "LIBRARY",
        "The library of a plugin execution provider to register.",
        _libraries("--plugin"),
        list,
    )
    budget: float = _setting(
        "--budget",
        "SECONDS",
        "The seconds that each experiment may spend on timing. Default: 30.",
        _amount("The budget"),
        30.0,
    )
    timeout: float | None = _setting(
        "--timeout",
        "SECONDS",
        "Stop a provider that does not respond for this many seconds.",
        _amount("The timeout"),
        None,
    )

    def __post_init__(self) -> None:
        if self.max_drop is not None and self.metric is None:
            cause = "`--max-drop` applies to a metric, but no metric is given."
            raise WorkbenchError(cause, "Add `--metric FILE.py:FUNCTION`.")

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """From any spelling that Python, the command line or papermill gives."""
        for name in given.keys() - SETTINGS.keys():
            raise UnknownArgumentError(f"There is no argument '{name}'.", choices(name, SETTINGS))
        return cls(**{k: SETTINGS[k].parse(v) for k, v in given.items() if not is_unset(v)})

    @classmethod
    def from_namespace(cls, namespace: Mapping[str, Any]) -> Self:
        """From a notebook's `globals()`, in which its parameters cell has set them."""
        return cls.parse({name: namespace[name] for name in SETTINGS if name in namespace})

    def keys(self) -> list[str]:
        """The fields that are set."""
        empty = (name for name in SETTINGS if self[name] is None or self[name] is False)
        unset = {*empty, *(n for n, s in SETTINGS.items() if s.is_repeatable and not self[n])}
        return [name for name in SETTINGS if name not in unset]

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    @property
    def max_changed_share(self) -> float | None:
        return None if self.max_changed is None else float(self.max_changed[:-1]) / 100

    @property
    def timeout_seconds(self) -> float:
        return self.timeout or max(_LEAST_TIMEOUT, 4 * self.budget)

    @property
    def all_session_options(self) -> dict[str, Any]:
        return self.session_options | ({CUSTOM_OPS: self.custom_ops} if self.custom_ops else {})


SETTINGS: dict[str, Setting] = {f.name: f.metadata["setting"] for f in dataclasses.fields(Settings)}
