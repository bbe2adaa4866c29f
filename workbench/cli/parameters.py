"""Turn the options of a public function into the parameters that typer reads."""

from collections.abc import Callable, Iterable
from inspect import Parameter, Signature
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from workbench.errors import WorkbenchError
from workbench.options import Option

_ABOUT_CHECKS = "Exit 1 if it fails, and 4 if that cannot be decided."


def _parameter(name: str, kind: Any, declaration: Any, default: Any) -> Parameter:
    annotation = Annotated[kind, declaration]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _json(about: str) -> Parameter:
    return _parameter("json", bool, typer.Option("--json", help=about), False)


# These say what to do with the result, so no function takes them.
JSON = _json("Write the saved result, and nothing else.")
JSON_OF_WATCH = _json("Print the result as JSON. The program's own output goes to standard error.")
CSV = _parameter(
    "csv",
    str | None,
    typer.Option("--csv", metavar="DIR", help="Write every table to this folder, as CSV."),
    None,
)


def parameters_of(options: Iterable[Option]) -> list[Parameter]:
    """Return the positional arguments and the flags of a command with these options."""
    parameters = []
    for option in options:
        if option.is_positional or option.flag:
            declaration = _declaration(option)
            parameters.append(_parameter(option.name, _kind(option), declaration, _default(option)))
    return parameters


def _kind(option: Option) -> Any:
    """Return the type for typer. A value stays text, which the function itself checks."""
    if option.is_switch:
        return bool
    if option.is_repeatable:
        return list[str] | None
    return str | None


def _default(option: Option) -> Any:
    """Return the default for typer to show. With None, the function uses its own."""
    if option.is_repeatable:
        return None
    if option.is_required:
        return Parameter.empty
    if isinstance(option.default, str | bool):
        return option.default
    return None


def _declaration(option: Option) -> Any:
    metavar = option.form or None
    if option.is_positional:
        return typer.Argument(metavar=metavar, help=option.about)
    sentences = [option.about]
    if option.is_check:
        sentences.append(_ABOUT_CHECKS)
    if option.is_repeatable:
        sentences.append("Repeatable.")
    return typer.Option("/".join(option.flags), metavar=metavar, help=" ".join(sentences))


def taking(parameters: list[Parameter], action: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function with these parameters, which passes those that are given to `action`."""

    def command(**arguments: Any) -> Any:
        given = {name: value for name, value in arguments.items() if value is not None}
        return action(**given)

    vars(command)["__signature__"] = Signature(parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


class OnceEach(TyperCommand):
    """Refuses a second file of inputs. Click would keep the last, and drop the rest in silence."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for parameter in given:
            if parameter.name in ("inputs", "calibration") and given.count(parameter) > 1:
                remedy = "Put the files in one folder, and give that."
                raise WorkbenchError(f"`{parameter.opts[0]}` is given more than once.", remedy)
        return super().parse_args(ctx, args)
