"""The commands."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

import workbench as wb
from workbench.cli.options import (
    Csv,
    Feed,
    Json,
    Model,
    Pipeline,
    Providers,
    Python,
    Steps,
    show,
    text,
    with_settings,
)

_SAMPLE = "sample:refiner"
_GATE_FAILED, _NOTEBOOK_FAILED = 1, 3

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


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


@app.command()
@with_settings
def report(
    model: Model = _SAMPLE,
    out: Annotated[str, Option(metavar="DIR", help="Where it goes.")] = "workbench-report",
    fetch: Annotated[bool, Option("--fetch", help="First fetch what this machine needs.")] = False,
    provider: Providers = None,
    feed: Feed = None,
    steps: Steps = None,
    pipeline: Pipeline = None,
    notebooks: Annotated[
        str | None, text("--notebooks", "DIR", "Run these notebooks, not the built-in ones.")
    ] = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Run every lesson on a model, and write an HTML report."""
    result = wb.report(
        model,
        provider,
        out=out,
        fetch=fetch,
        feed=feed,
        steps=steps,
        pipeline=pipeline,
        notebooks=notebooks,
        **settings,
    )
    show(result, as_json)
    if result.failed:
        raise typer.Exit(_NOTEBOOK_FAILED)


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


@app.command()
@with_settings
def select(
    model: Model = _SAMPLE,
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
        raise typer.Exit(_GATE_FAILED)


@app.command()
@with_settings
def compile(
    model: Model = _SAMPLE,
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
def inspect(model: Model = _SAMPLE, python: Python = None, as_json: Json = False) -> None:
    """Describe a model, a compiled one too, without running it."""
    show(wb.inspect(model, python=python), as_json)


@app.command()
@with_settings
def copies(
    model: Model = _SAMPLE,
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
    model: Model = _SAMPLE,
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
