"""An option is declared once, in the signature and the docstring of a public function.

    def profile(
        model: PathLike = DEFAULT_MODEL,                # a positional argument
        *,
        runs: Annotated[int | None, Flag("N")] = None,  # --runs N
        aliasing: bool = False,                         # --aliasing
        **settings: SharedOptions,                      # the fields of `Settings`
    ) -> Profile:

The command line and the panels are built from `options_of(function)`. An option's help is its
entry under `Args:`, up to the words "In Python:", after which it speaks only to callers in Python.
After any change to these, run `python tools/api.py`.
"""

import re
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from inspect import Parameter

_ONLY_FOR_PYTHON = "In Python:"


class Flag:
    """How a parameter is given on the command line and in a panel, where that is not obvious.

    Attributes:
        form: How a value is written, such as `DIR`, `NAME=SIZE` or `linux|windows`.
        name: The flag, if it is not the parameter's own name with dashes.
        label: What a panel calls it, if not the parameter's own name with spaces.
        repeatable: It may be given several times, and the function then gets a list.
        is_check: It asks for a check, whose result is the command's exit status.
        choices: The values that a panel offers, if `form` does not list them.
    """

    def __init__(
        self,
        form: str = "",
        *,
        name: str = "",
        label: str = "",
        repeatable: bool = False,
        is_check: bool = False,
        choices: Collection[str] = (),
    ) -> None:
        self.form = form
        self.name = name
        self.label = label
        self.repeatable = repeatable
        self.is_check = is_check
        self.choices = choices

    def __repr__(self) -> str:
        return self.form or "..."  # It shows in `help(function)`, where the rest is noise.


class Positional(Flag):
    """Marks a positional argument of the command. A plain parameter before `*` is one already."""


class PythonOnly(Flag):
    """Marks a parameter that the command line does not offer."""


class FieldsOf:
    """Marks a `**keywords` parameter that takes the fields of these dataclasses."""

    def __init__(self, *classes: type) -> None:
        self.classes = classes

    def __repr__(self) -> str:
        return " and ".join(cls.__name__ for cls in self.classes)


# Flags that several commands have.
PROVIDER_FLAG = Flag("NAME", name="--provider", repeatable=True)
PYTHON_FLAG = Flag("PATH", label="Python interpreter")
OUT_FOLDER_FLAG = Flag("DIR", label="Output path")
OUT_FILE_FLAG = Flag("FILE", label="Output path")
REQUIRE_FLAG = Flag("NAME", label="Required providers", repeatable=True, is_check=True)


class Option(NamedTuple):
    """All that the command line, a panel or a remedy needs to know about one parameter."""

    name: str
    default: Any  # None if it is required.
    is_required: bool
    is_positional: bool
    flag: str | None  # None for a positional argument, and for what only Python offers.
    form: str
    label: str
    about: str
    is_repeatable: bool
    is_check: bool
    choices: list[str]

    @property
    def is_switch(self) -> bool:
        """Whether it is on or off, and takes no value."""
        return isinstance(self.default, bool)

    @property
    def flags(self) -> list[str]:
        """Its flag, followed by `--no-FLAG` for a switch that is on by default."""
        if self.flag is None:
            return []
        if self.default is True:
            return [self.flag, f"--no-{self.flag.removeprefix('--')}"]
        return [self.flag]


def options_of(function: Callable[..., Any]) -> dict[str, Option]:
    """Return the options of a public function or of a dataclass, by name and in their order."""
    return _options(function, {})


def summary_of(function: Callable[..., Any]) -> str:
    """Return the first line of a function's docstring, which is its command's help."""
    return (function.__doc__ or "").partition("\n")[0]


def _options(function: Callable[..., Any], outer_help: dict[str, str]) -> dict[str, Option]:
    import inspect  # `workbench run` imports this module, and its program would wait for this.

    help_texts = _help_texts(inspect.getdoc(function) or "") | outer_help
    options: dict[str, Option] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        [marker, *_] = getattr(parameter.annotation, "__metadata__", [None])
        if isinstance(marker, FieldsOf):
            for cls in marker.classes:
                options |= _options(cls, help_texts)
        elif parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            if marker is None:
                marker = _implied_marker(function, parameter)
            options[name] = _option(parameter, marker, help_texts.get(name, ""))
    return options


def _implied_marker(function: Callable[..., Any], parameter: "Parameter") -> Flag:
    is_field = isinstance(function, type)
    if is_field or parameter.kind is parameter.KEYWORD_ONLY:
        return Flag()
    return Positional()


def _option(parameter: "Parameter", marker: Flag, about: str) -> Option:
    name = parameter.name
    is_required = parameter.default is parameter.empty
    flag = None
    if not isinstance(marker, Positional | PythonOnly):
        flag = marker.name or "--" + name.replace("_", "-")
    choices = list(marker.choices)
    if re.fullmatch(r"[a-z]+(\|[a-z]+)+", marker.form):
        choices = marker.form.split("|")
    return Option(
        name=name,
        default=None if is_required else parameter.default,
        is_required=is_required,
        is_positional=isinstance(marker, Positional),
        flag=flag,
        form=marker.form,
        label=marker.label or name.replace("_", " ").capitalize(),
        about=about,
        is_repeatable=marker.repeatable,
        is_check=marker.is_check,
        choices=choices,
    )


def _help_texts(docstring: str) -> dict[str, str]:
    """Return the entries under `Args:` or `Attributes:`, without what is only for Python."""
    section = re.search(r"^(?:Args|Attributes):\n((?:    .*\n?)+)", docstring, re.MULTILINE)
    if section is None:
        return {}
    help_texts = {}
    # An entry starts at four spaces, and goes on in the lines that are indented further.
    for name, entry in re.findall(r"^    (\w+): (.*(?:\n     .*)*)", section[1], re.MULTILINE):
        one_line = " ".join(entry.split())
        help_texts[name] = one_line.partition(_ONLY_FOR_PYTHON)[0].strip()
    return help_texts
