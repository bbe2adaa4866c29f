"""Commands that take a model towards shipping."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

import workbench as wb
from workbench.cli.options import (
    GATE_FAILED,
    SAMPLE,
    CustomOps,
    Json,
    MinCosine,
    Model,
    Providers,
    Python,
    show,
    text,
    with_settings,
)

app = typer.Typer()


@app.command()
def inspect(
    model: Model = SAMPLE,
    python: Python = None,
    custom_ops: CustomOps = None,
    as_json: Json = False,
) -> None:
    """Describe a model, and say why it would not load."""
    show(wb.inspect(model, python=python, custom_ops=custom_ops), as_json)


@app.command()
@with_settings
def prepare(
    model: Annotated[str, Argument(help="A model, or FILE.py:FUNCTION to export.")] = SAMPLE,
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
def tune(
    model: Model = SAMPLE,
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
        raise typer.Exit(GATE_FAILED)
