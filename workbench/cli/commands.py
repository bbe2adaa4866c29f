"""One command for each public function, with the options that the function declares."""

import sys
from collections.abc import Callable, Container, Iterable
from typing import Annotated, Any

import typer

import workbench as wb
from workbench.cli import programs
from workbench.cli.outcome import NOTEBOOK_FAILED, gate_status, show
from workbench.cli.parameters import CSV, JSON, JSON_OF_WATCH, OnceEach, parameters_of, taking
from workbench.options import Option, options_of, summary_of
from workbench.spelling import command_index

# Each command with its function, in the order of `workbench --help`.
COMMANDS = {
    "report": "report",
    "lab": "lab",
    "watch": "watch",
    "run": "run",
    "sweep": "sweep",
    "compare": "compare",
    "providers": "providers",
    "doctor": "doctor",
    "selftest": "selftest",
    "explain": "explain",
    "footprint": "footprint",
    "select": "select",
    "compile": "compile",
    "cache": "cache",
    "copies": "copies",
    "profile": "profile",
    "trace": "read_trace",
    "inspect": "inspect",
    "prepare": "prepare",
    "diverge": "diverge",
    "tune": "tune",
}
_WRITE_CSV = ("compare", "profile", "trace")


def make_app(loaded: Container[str] = COMMANDS, *, only_for_help: bool = False) -> typer.Typer:
    """Build the command line.

    Only the commands in `loaded` are imported and can be run. The others are just listed.
    Help needs no import at all, since the index of commands holds it.
    """
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(_about)
    for name in COMMANDS:
        indexed = command_index()[name]
        if name not in loaded:
            app.command(name, help=indexed.summary)(lambda: None)
        elif only_for_help:
            _add_command(app, name, indexed.summary, indexed.options)
        else:
            function = getattr(wb, COMMANDS[name])
            _add_command(app, name, summary_of(function), options_of(function).values())
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print(f"ort-workbench {wb.__version__}")
        raise typer.Exit


_VERSION = typer.Option(
    "--version", callback=_print_version, is_eager=True, help="Show the version."
)


def _about(version: Annotated[bool, _VERSION] = False) -> None:
    """Measure a model on ONNX Runtime: providers, start-up, copies and traces."""


def _add_command(app: typer.Typer, name: str, summary: str, options: Iterable[Option]) -> None:
    parameters = parameters_of(options)
    if name == "lab":
        passing_on = {"allow_extra_args": True, "ignore_unknown_options": True}
        app.command(name, help=summary, context_settings=passing_on)(_lab)
    elif name == "watch":
        options_first = {"allow_interspersed_args": False}
        watch = taking([*parameters, JSON_OF_WATCH], programs.watch)
        app.command(name, help=summary, context_settings=options_first)(watch)
    elif name == "run":
        app.command(name, help=summary)(taking(parameters, programs.run))
    else:
        if name in _WRITE_CSV:
            parameters.append(CSV)
        if name == "selftest":  # Its checks need no flag, whose help would say this.
            summary += " Exit 1 if a check fails."
        parser = programs.TuneCommand if name == "tune" else OnceEach
        answer = taking([*parameters, JSON], _showing_result_of(COMMANDS[name]))
        app.command(name, help=summary, cls=parser)(answer)


def _showing_result_of(function_name: str) -> Callable[..., Any]:
    """Make a command that calls that public function, shows its result and sets the status."""

    def run(json: bool, csv: str | None = None, **arguments: Any) -> Any:
        result = getattr(wb, function_name)(**arguments)
        if csv:
            result.save_csv(csv)
        show(result, json, sys.stdout)
        if getattr(result, "failed", None):
            raise typer.Exit(NOTEBOOK_FAILED)
        if status := gate_status(result):
            raise typer.Exit(status)
        return result

    return run


_LAB_WORDS = typer.Argument(
    metavar="[DIR] [JUPYTER OPTIONS]", help="DIR is workbench-notebooks by default."
)


def _lab(words: Annotated[list[str] | None, _LAB_WORDS] = None) -> None:
    words = words or []
    if words and not words[0].startswith("-"):
        wb.lab(words[0], jupyter_options=words[1:])
    else:
        wb.lab(jupyter_options=words)
