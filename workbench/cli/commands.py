"""The commands."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

import workbench as wb
from workbench.cli.options import (
    Csv,
    CustomOps,
    Feed,
    Json,
    KeepPrivate,
    MinCosine,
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
def inspect(
    model: Model = _SAMPLE,
    python: Python = None,
    custom_ops: CustomOps = None,
    as_json: Json = False,
) -> None:
    """Describe a model, and say why it would not load."""
    show(wb.inspect(model, python=python, custom_ops=custom_ops), as_json)


@app.command()
@with_settings
def prepare(
    model: Annotated[str, Argument(help="A model, or FILE.py:FUNCTION to export.")] = _SAMPLE,
    out: Annotated[
        str, Option(metavar="DIR|FILE.onnx", help="Where it goes.")
    ] = "workbench-prepared",
    provider: Providers = None,
    repair: Annotated[bool, Option("--repair", help="Mend what keeps it from loading.")] = False,
    ir: Annotated[str | None, text("--ir", "N", "Restamp the IR version.")] = None,
    opset: Annotated[str | None, text("--opset", "N", "Convert to this opset.")] = None,
    fix_shapes: Annotated[bool, Option("--fix-shapes", help="To --dim and --shape.")] = False,
    fold: Annotated[bool, Option("--fold", help="Fold constants and shape operators.")] = False,
    fuse: Annotated[bool, Option("--fuse", help="Fuse transformer blocks.")] = False,
    fp16: Annotated[bool, Option("--fp16", help="In fp32 only where it would overflow.")] = False,
    keep_io_types: Annotated[bool, Option(help="Leave inputs and outputs in fp32.")] = True,
    keep_fp32: Annotated[
        list[str] | None, text("--keep-fp32", "NODE|OPERATOR", "Repeatable.")
    ] = None,
    int8: Annotated[list[str] | None, text("--int8", "dynamic|static", "Repeatable.")] = None,
    calibration: Annotated[str | None, text("--calibration", "PATH", "Real inputs.")] = None,
    per_channel: Annotated[bool, Option("--per-channel", help="A scale for each channel.")] = False,
    reduce_range: Annotated[bool, Option("--reduce-range", help="For CPUs without VNNI.")] = False,
    dynamic_axes: Annotated[
        list[str] | None, text("--dynamic", "INPUT.AXIS=NAME", "Left open by an export.")
    ] = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Write converted copies of a model, each checked against the original."""
    settings.update(repair=repair, ir=ir, opset=opset, fix_shapes=fix_shapes, fold=fold, fuse=fuse)
    settings.update(fp16=fp16, keep_io_types=keep_io_types, keep_fp32=keep_fp32, int8=int8)
    settings.update(calibration=calibration, per_channel=per_channel, reduce_range=reduce_range)
    show(wb.prepare(model, provider, out=out, dynamic_axes=dynamic_axes, **settings), as_json)


@app.command()
@with_settings
def diverge(
    model: Model,
    other: Annotated[str | None, Argument(help="A converted copy of it.")] = None,
    provider: Providers = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Find the first node at which two models, or two providers, disagree."""
    show(wb.diverge(model, other, provider, **settings), as_json)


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
@with_settings
def tune(
    model: Model = _SAMPLE,
    provider: Providers = None,
    out: Annotated[str, Option(metavar="DIR", help="Where the recipe goes.")] = "workbench-recipe",
    objective: Annotated[
        str | None, text("--objective", "NAME", "latency, p99, throughput, startup or memory.")
    ] = None,
    min_cosine: MinCosine = None,
    fps: Annotated[
        str | None, text("--fps", "N", "Exit 1 unless p99 fits this frame rate.")
    ] = None,
    pre: Annotated[str | None, text("--pre", "FILE.py:FUNCTION", "Makes a frame's inputs.")] = None,
    post: Annotated[str | None, text("--post", "FILE.py:FUNCTION", "Takes its outputs.")] = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Find the best way to run a model, and write it as verified plain code."""
    settings.update(objective=objective, min_cosine=min_cosine, fps=fps, pre=pre, post=post)
    result = wb.tune(model, provider, out=out, **settings)
    show(result, as_json)
    if result.fits is False:
        raise typer.Exit(_GATE_FAILED)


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
        raise typer.Exit(_NOTEBOOK_FAILED)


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
        raise typer.Exit(_GATE_FAILED)
