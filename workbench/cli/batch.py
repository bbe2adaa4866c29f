"""Commands that run notebooks, and compare what they saved."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

import workbench as wb
from workbench.cli.options import (
    GATE_FAILED,
    NOTEBOOK_FAILED,
    SAMPLE,
    Csv,
    Feed,
    Json,
    KeepPrivate,
    MinCosine,
    Model,
    Pipeline,
    Providers,
    Steps,
    show,
    text,
    with_settings,
)

app = typer.Typer()


@app.command()
@with_settings
def report(
    model: Model = SAMPLE,
    out: Annotated[str, Option(metavar="DIR", help="Where it goes.")] = "workbench-report",
    fetch: Annotated[bool, Option("--fetch", help="First fetch what this machine needs.")] = False,
    provider: Providers = None,
    feed: Feed = None,
    steps: Steps = None,
    pipeline: Pipeline = None,
    notebooks: Annotated[
        str | None, text("--notebooks", "DIR", "Run these notebooks, not the built-in ones.")
    ] = None,
    lessons: Annotated[
        list[str] | None, text("--lesson", "NAME", "Only this one. Repeatable.")
    ] = None,
    parameters: Annotated[
        list[str] | None, text("--parameter", "NAME=VALUE", "Any other that a notebook declares.")
    ] = None,
    min_cosine: MinCosine = None,
    teaching: Annotated[
        bool, Option("--teaching", help="Also run the longer demonstrations.")
    ] = False,
    keep_private: KeepPrivate = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Run every lesson on a model, and write an HTML report."""
    settings.update(feed=feed, steps=steps, pipeline=pipeline, min_cosine=min_cosine)
    settings.update(notebooks=notebooks, lessons=lessons, parameters=parameters, teaching=teaching)
    result = wb.report(model, provider, out=out, fetch=fetch, keep_private=keep_private, **settings)
    show(result, as_json)
    if result.failed:
        raise typer.Exit(NOTEBOOK_FAILED)


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def lab(
    words: Annotated[
        list[str] | None,
        Argument(metavar="[DIR] [JUPYTER OPTIONS]", help="DIR is workbench-notebooks by default."),
    ] = None,
) -> None:
    """Copy the notebooks to a folder and open JupyterLab."""
    words = words or []
    folder = words.pop(0) if words and not words[0].startswith("-") else "workbench-notebooks"
    wb.lab(folder, jupyter_options=words)


@app.command()
def sweep(
    file: Annotated[str, Argument(help="A YAML file that lists the grid.")],
    out: Annotated[
        str | None, text("--out", "DIR", "Where it goes; FILE-results by default.")
    ] = None,
    scheduler: Annotated[str | None, text("--scheduler", "ADDRESS", "Of a Dask cluster.")] = None,
    every_machine: Annotated[
        bool, Option("--every-machine", help="Each worker runs each cell.")
    ] = False,
    retry_failed: Annotated[bool, Option("--retry-failed", help="Run failed cells again.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check, plan and index only.")] = False,
    keep_private: KeepPrivate = False,
    as_json: Json = False,
) -> None:
    """Run a grid of notebooks, models, providers, shapes and runtimes."""
    switches = {"every_machine": every_machine, "retry_failed": retry_failed, "dry_run": dry_run}
    result = wb.sweep(file, out=out, scheduler=scheduler, keep_private=keep_private, **switches)
    show(result, as_json)
    if result.failed:
        raise typer.Exit(NOTEBOOK_FAILED)


@app.command()
def compare(
    before: Annotated[str, Argument(help="A report's or a sweep's folder, or a saved result.")],
    after: Annotated[str, Argument(help="A later one.")],
    max_regression: Annotated[
        str | None, text("--max-regression", "5%", "Exit 1 on anything broken or that much slower.")
    ] = None,
    csv: Csv = None,
    as_json: Json = False,
) -> None:
    """Say what changed between two saved runs."""
    result = wb.compare(before, after, max_regression=max_regression)
    show(result, as_json, csv)
    if result.passed is False:
        raise typer.Exit(GATE_FAILED)
