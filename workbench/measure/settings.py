"""The options that measuring commands share. A field here is also a flag, a notebook
parameter, a key of a sweep file and a setting of the panels."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Self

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
from workbench.options import FieldsOf, Flag, options_of
from workbench.worker.protocol import CUSTOM_OPS

if TYPE_CHECKING:
    from workbench.models.supplied import Inputs

OPTION_FORM = "PROVIDER.KEY=VALUE"
# The default timeout grows with the budget, as a larger budget suggests a slower model. A shorter
# one would notice a hang sooner, and stop a provider that is only slow to start.
_LEAST_TIMEOUT = 60.0
_BUDGETS_IN_A_TIMEOUT = 4


def _setting(parse: Callable[[Any], Any], default: Any) -> Any:
    """Make a field that `parse` reads. `parse` must also take what it returns.

    A default that is a type makes an empty collection.
    """
    if isinstance(default, type):
        return dataclasses.field(default_factory=default, metadata={"parse": parse})
    return dataclasses.field(default=default, metadata={"parse": parse})


def _whole_path(value: Any) -> Any:
    return str(absolute(value)) if isinstance(value, str | os.PathLike) else value


def _libraries(flag: str) -> Callable[[Paths], list[str]]:
    def parse(given: Paths) -> list[str]:
        files = [str(absolute(path)) for path in as_paths(given)]
        for file in files:
            if not os.path.isfile(file):  # noqa: PTH113
                remedy = f"Give `{flag}` a library: a .so, .dll or .dylib file."
                raise WorkbenchError(f"There is no file {file}.", remedy)
        return files

    return parse


def _amount(what: str, *, zero_allowed: bool = False) -> Callable[[Any], float]:
    return lambda value: as_amount(value, what, zero_allowed=zero_allowed)


def _as_percentage(given: Any) -> str:
    """Read a percentage, or a share below 1."""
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

    What the command line takes several times, such as `python`, may be a list.

    Attributes:
        dims: The size of a dynamic dimension, such as batch=8, or a range, such as sequence=8..128.
            In Python: `{"batch": 8, "sequence": "8..128"}`.
        shapes: The full shape of one input. In Python: `{"image": (1, 3, 224, 224)}`.
        inputs: Real inputs: an .npz file, an .npy file, or a folder of them. In Python: also a
            dict, a list of dicts, or a function.
        fixed_shapes: Also fix the dynamic dimensions in the session, so that it accepts only these
            sizes.
        options: An option of an execution provider, such as cuda.device_id=1. In Python:
            `{"cuda.device_id": 1}`.
        session_options: An attribute of SessionOptions, or a session config entry. In Python: a
            dict of them.
        custom_ops: A library of custom operators to register.
        tolerance: The largest relative L2 error at which outputs still count as correct.
        max_changed: Allow fp16 and int8 to change this share of the clear answers, such as 2%.
            In Python: `"2%"`.
        metric: Your own function that scores the model's quality. Higher is better. In Python:
            `"FILE.py:FUNCTION"`.
        max_drop: How far your metric may fall, such as 0.01 or 1%. Default: 0.
        python: Measure the ONNX Runtime that this Python interpreter has.
        plugins: The library of a plugin execution provider to register.
        budget: The seconds that each experiment may spend on timing. Default: 30. For `tune`
            it limits the whole wait, and by default nothing does.
        timeout: Stop a provider that does not respond for this many seconds.
    """

    dims: Annotated[
        dict[str, int | tuple[int, int]],
        Flag("NAME=SIZE", name="--dim", label="Dimensions", repeatable=True),
    ] = _setting(as_dim_ranges, dict)
    shapes: Annotated[
        dict[str, tuple[int, ...]],
        Flag("INPUT=1x3x224x224", name="--shape", label="Input shapes", repeatable=True),
    ] = _setting(as_shapes, dict)
    inputs: Annotated["Inputs", Flag("FILE")] = _setting(_whole_path, None)
    fixed_shapes: bool = _setting(lambda value: as_switch(value, "`--fixed-shapes`"), False)
    options: Annotated[
        dict[str, Any],
        Flag(OPTION_FORM, name="--option", label="Provider options", repeatable=True),
    ] = _setting(lambda value: as_pairs(value, OPTION_FORM), dict)
    session_options: Annotated[
        dict[str, Any], Flag("KEY=VALUE", name="--session-option", repeatable=True)
    ] = _setting(parse_session_options, dict)
    custom_ops: Annotated[list[str], Flag("LIBRARY", label="Custom operators", repeatable=True)] = (
        _setting(_libraries("--custom-ops"), list)
    )
    tolerance: Annotated[float | None, Flag("X")] = _setting(
        _amount("The tolerance", zero_allowed=True), None
    )
    max_changed: Annotated[str | None, Flag("X%")] = _setting(_as_percentage, None)
    metric: Annotated[str | None, Flag("FILE.py:FUNCTION")] = _setting(as_function, None)
    max_drop: Annotated[str | None, Flag("X", label="Max metric drop")] = _setting(as_drop, None)
    python: Annotated[list[str], Flag("PATH", label="Python interpreter", repeatable=True)] = (
        _setting(as_paths, list)
    )
    plugins: Annotated[list[str], Flag("LIBRARY", name="--plugin", repeatable=True)] = _setting(
        _libraries("--plugin"), list
    )
    budget: Annotated[float, Flag("SECONDS", label="Time budget (s)")] = _setting(
        _amount("The budget"), 30.0
    )
    timeout: Annotated[float | None, Flag("SECONDS", label="Timeout (s)")] = _setting(
        _amount("The timeout"), None
    )

    def __post_init__(self) -> None:
        if self.max_drop is not None and self.metric is None:
            cause = "`--max-drop` applies to a metric, but no metric is given."
            raise WorkbenchError(cause, "Add `--metric FILE.py:FUNCTION`.")

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """Read the settings in any spelling that Python, the command line or papermill gives."""
        for name in given:
            if name not in SETTINGS:
                cause = f"There is no argument '{name}'."
                raise UnknownArgumentError(cause, choices(name, SETTINGS))
        parsed = {}
        for name, value in given.items():
            if not is_unset(value):
                parsed[name] = _PARSERS[name](value)
        return cls(**parsed)

    @classmethod
    def from_namespace(cls, namespace: Mapping[str, Any]) -> Self:
        """Read the settings from a notebook's `globals()`, where its parameters cell set them."""
        return cls.parse({name: namespace[name] for name in SETTINGS if name in namespace})

    def keys(self) -> list[str]:
        """Return the names of the fields that are set."""
        names = []
        for name, option in SETTINGS.items():
            value = self[name]
            is_empty = option.is_repeatable and not value
            if value is not None and value is not False and not is_empty:
                names.append(name)
        return names

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    @property
    def max_changed_share(self) -> float | None:
        """`max_changed` as a share of 1."""
        if self.max_changed is None:
            return None
        return float(self.max_changed.removesuffix("%")) / 100

    @property
    def timeout_seconds(self) -> float:
        """The timeout that was given, or the default for this budget."""
        return self.timeout or max(_LEAST_TIMEOUT, _BUDGETS_IN_A_TIMEOUT * self.budget)

    @property
    def all_session_options(self) -> dict[str, Any]:
        """A new dict of the session options, with the libraries of custom operators among them."""
        options = dict(self.session_options)
        if self.custom_ops:
            options[CUSTOM_OPS] = self.custom_ops
        return options


SETTINGS = options_of(Settings)
_PARSERS = {field.name: field.metadata["parse"] for field in dataclasses.fields(Settings)}

# The annotation of `**settings`, in a public function that takes all of them.
SharedOptions = Annotated[Any, FieldsOf(Settings)]
