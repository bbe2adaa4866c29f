"""Declare a command: its arguments and options become the keywords of a public function."""

import sys
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer
from typer.core import TyperCommand

import workbench as wb
from workbench.errors import WorkbenchError
from workbench.measure.settings import SETTINGS
from workbench.options import Option

if TYPE_CHECKING:
    from workbench.results.base import Result

# Exit statuses
GATE_FAILED = 1
NOTEBOOK_FAILED = 3
GATE_UNDECIDED = 4

REQUIRED = Parameter.empty


def _parameter(name: str, kind: Any, info: Any, default: Any) -> Parameter:
    name = name.removeprefix("--").replace("-", "_")
    return Parameter(
        name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, info]
    )


def argument(
    name: str, about: str | None, default: Any = None, form: str | None = None
) -> Parameter:
    return _parameter(name, str | None, typer.Argument(help=about, metavar=form), default)


def arguments(name: str, about: str, form: str | None = None) -> Parameter:
    return _parameter(name, list[str] | None, typer.Argument(help=about, metavar=form), None)


def option(
    flag: str, form: str, about: str, default: str | None = None, name: str = ""
) -> Parameter:
    """It stays text, which the function checks. `name` is its keyword, if not the flag's own."""
    return _parameter(
        name or flag, str | None, typer.Option(flag, metavar=form, help=about), default
    )


def repeatable(flag: str, form: str, about: str, name: str = "") -> Parameter:
    info = typer.Option(flag, metavar=form, help=f"{about} Repeatable.".strip())
    return _parameter(name or flag, list[str] | None, info, None)


def switch(flag: str, about: str, default: bool = False, name: str = "") -> Parameter:
    """One that is on by default is turned off with --no-FLAG."""
    info = typer.Option(f"{flag}/--no-{flag[2:]}" if default else flag, help=about)
    return _parameter(name or flag, bool, info, default)


def _for_setting(name: str, setting: Option) -> Parameter:
    if not setting.form:
        return switch(setting.flags[0], setting.about, name=name)
    declare: Callable[..., Parameter] = repeatable if setting.is_repeatable else option
    return declare(setting.flags[0], setting.form, setting.about, name=name)


SHARED = {name: _for_setting(name, setting) for name, setting in SETTINGS.items()}
_JSON = switch("--json", "Write the saved result, and nothing else.")


class OnceEach(TyperCommand):
    """Click keeps the last value of a repeated option, which would drop inputs in silence."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for each in given:
            takes_one = not (each.multiple or getattr(each, "is_flag", False))
            if each.name in ("inputs", "calibration") and takes_one and given.count(each) > 1:
                remedy = "Put the files in one folder, and give that."
                raise WorkbenchError(f"`{each.opts[0]}` is given more than once.", remedy)
        return super().parse_args(ctx, args)


def calling(function: str, *parameters: Parameter) -> Callable[..., Any]:
    """For typer: a function with these parameters that calls that one and shows its result."""

    def run(json: bool, csv: str | None = None, **arguments: Any) -> Any:
        given = {name: value for name, value in arguments.items() if value is not None}
        result = getattr(wb, function)(**given)
        if csv:
            result.save_csv(csv)
        show(result, json, sys.stdout)
        if getattr(result, "failed", None):
            raise typer.Exit(NOTEBOOK_FAILED)
        if status := gate_status(result):
            raise typer.Exit(status)
        return result

    vars(run)["__signature__"] = Signature([*parameters, _JSON])
    run.__annotations__ = {each.name: each.annotation for each in (*parameters, _JSON)}
    return run


def gate_status(result: "Result") -> int:
    """The exit status for the checks that were asked for."""
    if getattr(result, "gate", None) == "undecided":
        return GATE_UNDECIDED
    if any(getattr(result, check, None) is False for check in ("passed", "fits")):
        return GATE_FAILED
    return 0


def show(result: "Result", as_json: bool, stream: TextIO) -> None:
    if as_json:
        sys.stdout.buffer.write(result.to_json() + b"\n")
        sys.stdout.flush()
        return
    from rich.console import Console

    # In a pipe, a wide line serves better than a wrapped cell.
    console = Console(file=stream, width=None if stream.isatty() else 140, highlight=False)
    console.print(result, crop=False)
