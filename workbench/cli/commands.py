"""The command, put together from its groups."""

from typing import Annotated

import typer
from typer import Option

import workbench as wb
from workbench.cli import batch, machine, measuring, shipping

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for group in (batch, machine, measuring, shipping):
    app.add_typer(group.app)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"ort-workbench {wb.__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Measure a model on ONNX Runtime: providers, start-up, copies and traces."""
