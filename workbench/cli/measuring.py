"""Commands that measure a model as it is."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

import workbench as wb
from workbench.cli.options import (
    GATE_FAILED,
    SAMPLE,
    Csv,
    Feed,
    Json,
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
def select(
    model: Model = SAMPLE,
    provider: Providers = None,
    require: Annotated[
        list[str] | None, text("--require", "NAME", "Exit 1 unless this provider runs the model.")
    ] = None,
    max_cpu_nodes: Annotated[
        str | None, text("--max-cpu-nodes", "N", "Or if it leaves more nodes than this to the CPU.")
    ] = None,
    policies: Annotated[
        bool, Option("--policies", help="Also show what ONNX Runtime would choose by itself.")
    ] = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Find which provider really runs a model, and which is fastest."""
    result = wb.select(
        model, provider, policies=policies, require=require, max_cpu_nodes=max_cpu_nodes, **settings
    )
    show(result, as_json)
    if result.passed is False:
        raise typer.Exit(GATE_FAILED)


@app.command()
@with_settings
def compile(
    model: Model = SAMPLE,
    provider: Providers = None,
    out: Annotated[str | None, text("--out", "DIR", "Export the artifact with its files.")] = None,
    route: Annotated[
        str | None, text("--route", "compiler|keys|tensorrt", "How the EPContext model is made.")
    ] = None,
    ranges: Annotated[
        list[str] | None, text("--range", "NAME=MIN..MAX", "Sizes for TensorRT's shape profiles.")
    ] = None,
    share_with: Annotated[
        list[str] | None, text("--share-with", "MODEL", "Share weights with this model.")
    ] = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Compile a model, and time what each kind of saved model cuts from start-up."""
    settings.update(out=out, route=route, ranges=ranges, share_with=share_with)
    show(wb.compile(model, provider, **settings), as_json)


@app.command()
def cache(
    action: Annotated[str | None, Argument(metavar="[prune]")] = None,
    older_than: Annotated[
        str | None, text("--older-than", "DAYS", "Prune only what was unused that long.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List the compiled artifacts, or remove them."""
    show(wb.cache(action, older_than=older_than), as_json)


@app.command()
@with_settings
def copies(
    model: Model = SAMPLE,
    provider: Providers = None,
    feed: Feed = None,
    steps: Steps = None,
    pipeline: Pipeline = None,
    aliasing: Annotated[
        bool, Option("--aliasing", help="Also time the operators that only change a shape.")
    ] = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Count host-device copies with and without IO binding."""
    settings.update(pipeline=pipeline, feed=feed, steps=steps, aliasing=aliasing)
    show(wb.copies(model, provider, **settings), as_json)


@app.command()
@with_settings
def profile(
    model: Model = SAMPLE,
    provider: Providers = None,
    runs: Annotated[str | None, text("--runs", "N", "Runs to record (up to 100).")] = None,
    out: Annotated[str | None, text("--out", "FILE", "Keep the raw trace there.")] = None,
    csv: Csv = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Record a profiling trace and analyse it."""
    show(wb.profile(model, provider, runs=runs, out=out, **settings), as_json, csv)


@app.command()
def trace(
    file: Annotated[str, Argument(help="From ONNX Runtime, trtexec or Nsight Systems.")],
    other: Annotated[str | None, Argument(help="A later recording, to compare with.")] = None,
    model: Annotated[str | None, text("--model", "MODEL", "Map fused names to its nodes.")] = None,
    perfetto: Annotated[
        str | None, text("--perfetto", "FILE", "Write a cleaned trace for ui.perfetto.dev.")
    ] = None,
    csv: Csv = None,
    as_json: Json = False,
) -> None:
    """Analyse a recording, or compare two."""
    show(wb.read_trace(file, other, model=model, perfetto=perfetto), as_json, csv)
