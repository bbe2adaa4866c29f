"""Commands about the machine and its ONNX Runtime."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

import workbench as wb
from workbench.cli.options import (
    Json,
    Providers,
    Python,
    show,
    text,
    with_settings,
)

app = typer.Typer()


@app.command()
def providers(
    action: Annotated[str | None, Argument(metavar="[add|remove]")] = None,
    name: Annotated[str | None, Argument(help="qnn, software-gpu, openvino, cuda, …")] = None,
    python: Python = None,
    force: Annotated[bool, Option("--force", help="Fetch without an NVIDIA driver.")] = False,
    as_json: Json = False,
) -> None:
    """List the providers that run here; fetch or remove one."""
    show(wb.providers(action, name, python=python, force=force), as_json)


@app.command()
def doctor(python: Python = None, as_json: Json = False) -> None:
    """Diagnose this machine's ONNX Runtime, even a broken one."""
    show(wb.doctor(python=python), as_json)


@app.command()
def explain(
    file: Annotated[str, Argument(help="A log's file, or - for standard input.")] = "-",
    as_json: Json = False,
) -> None:
    """Say what an error or a log of ONNX Runtime means."""
    show(wb.explain(file), as_json)


@app.command()
@with_settings
def footprint(
    path: Annotated[
        str | None, Argument(help="A wheel, folder or library; by default the installed build.")
    ] = None,
    gpu: Annotated[
        list[str] | None, text("--gpu", "GPU", "8.6, sm_86 or 'RTX 3090'. Repeatable.")
    ] = None,
    provider: Providers = None,
    system: Annotated[str | None, text("--system", "linux|windows", "For the build line.")] = None,
    model: Annotated[str | None, text("--model", "MODEL", "Run it, to see what loads.")] = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """List a build's libraries and GPU architectures, and give a build line."""
    result = wb.footprint(
        path, gpus=gpu, providers=provider, system=system, model=model, **settings
    )
    show(result, as_json)
