"""One command for each public function."""

import sys
from inspect import Parameter
from typing import Annotated

import typer
from typer import Argument, Option

import workbench as wb
from workbench.cli import programs
from workbench.cli.options import (
    REQUIRED,
    SHARED,
    OnceEach,
    argument,
    arguments,
    calling,
    option,
    repeatable,
    switch,
)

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
    # nbformat imports jsonschema, which would spend seconds on this optional parser of IRIs.
    # Notebooks have no IRI to check, and None is how Python is told that a module is absent.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]


def _command(name: str, about: str, *parameters: Parameter, function: str = "") -> None:
    app.command(name, help=about, cls=OnceEach)(calling(function or name, *parameters))


_SAMPLE = "sample:refiner"
_SETTINGS = SHARED.values()
_MODEL = argument("model", "The model: a path, hf:OWNER/REPO/FILE or sample:NAME.", _SAMPLE)
_MODEL_OR_RECORDING = argument("model", "A model, or the folder that `watch` wrote.", _SAMPLE)
_PROVIDER = repeatable(
    "--provider", "NAME", "An execution provider, such as cpu, cuda, webgpu or qnn."
)
_PROVIDERS = _PROVIDER.replace(name="providers")
_PYTHON = option("--python", "PATH", "Use the ONNX Runtime that this Python interpreter has.")
_CSV = option("--csv", "DIR", "Write every table to this folder, as CSV.")
_MIN_COSINE = option(
    "--min-cosine",
    "X",
    "Allow fp16 and int8 if the outputs keep their answers, and this cosine similarity.",
)
_KEEP_PRIVATE = switch(
    "--keep-private", "Do not remove home folders, user names and host names from the output."
)
_PIPELINE = (
    option("--pipeline", "FILE.py", "A Python file that connects several models, as for `copies`."),
    option("--steps", "N", "The number of steps of the pipeline."),
)
_LOOP = (
    repeatable(
        "--feed", "OUT=IN", "Run the model in a loop, and feed this output back to this input."
    ),
    option("--steps", "N", "The number of steps of the loop. Default: 30."),
    option(
        "--pipeline",
        "FILE.py",
        "A Python file that connects several models. Their copies are counted together.",
    ),
)

_command(
    "report",
    "Measure a model or a recorded program, and write an HTML report.",
    _MODEL_OR_RECORDING,
    option("--out", "DIR", "Where to write the output.", "workbench-report"),
    switch("--fetch", "First download the providers that this machine needs."),
    _PROVIDERS,
    *_LOOP,
    option("--notebooks", "DIR", "Run these notebooks, not the built-in ones."),
    repeatable("--lesson", "NAME", "Run only the section with this name.", "lessons"),
    repeatable(
        "--parameter",
        "NAME=VALUE",
        "Set any other parameter that a notebook declares.",
        "parameters",
    ),
    _MIN_COSINE,
    switch("--teaching", "Also run the longer demonstrations."),
    _KEEP_PRIVATE,
    *_SETTINGS,
)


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


app.command(context_settings={"allow_interspersed_args": False})(programs.watch)
app.command()(programs.run)
_command(
    "sweep",
    "Run a grid of notebooks, models, providers, shapes and runtimes.",
    argument("file", "A YAML file that lists the grid.", REQUIRED),
    option("--out", "DIR", "Where to write the results. Default: FILE-results."),
    option("--scheduler", "ADDRESS", "The address of a Dask scheduler, to run on a cluster."),
    switch("--every-machine", "Do every run on every worker of the cluster."),
    switch("--retry-failed", "Repeat the runs that failed."),
    switch("--dry-run", "Check the file and list the runs, but do not run them."),
    _KEEP_PRIVATE,
)
_command(
    "compare",
    "Say what changed between two saved runs.",
    argument(
        "before",
        "The earlier run: a saved result, or the folder of a report, sweep or recording.",
        REQUIRED,
    ),
    argument("after", "The later run, of the same kind.", REQUIRED),
    option(
        "--max-regression",
        "5%",
        "Exit 1 if anything stopped working, or became slower by more than this. Exit 4 if that "
        "cannot be decided.",
    ),
    switch(
        "--same-outputs", "Also exit 1 if the outputs changed. Exit 4 if that cannot be decided."
    ),
    option("--out", "FILE.html", "Also write the comparison as a page that opens offline."),
    _CSV,
)
_command(
    "providers",
    "List the execution providers that run here, or download or remove one.",
    argument("action", None, form="[add|remove]"),
    argument("name", "What to add or remove, such as qnn, software-gpu, openvino or cuda."),
    _PYTHON,
    switch("--force", "Download even if this machine has no NVIDIA driver."),
)
_command(
    "doctor",
    "Check the ONNX Runtime installation, even one that does not load.",
    _PYTHON,
    repeatable(
        "--provider",
        "NAME",
        "Check this provider even if its GPU is not on this machine.",
        "providers",
    ),
)
_command(
    "selftest",
    "Check that the workbench works on this machine's providers. Exit 1 if a check fails.",
    repeatable("--provider", "NAME", "Check only this provider.", "providers"),
    option("--out", "FILE", "The file to write, for a bug report.", "workbench-selftest.json"),
    repeatable("--check", "NAME", "Run only this check, such as copies.", "checks"),
)
_command(
    "explain",
    "Say what an error or a log of ONNX Runtime means.",
    argument("file", "A log file, or - for standard input.", "-"),
    option("--model", "MODEL", "The model that failed, to trace the failing node in."),
)
_command(
    "footprint",
    "List the libraries and GPU architectures of a build, and how to build a smaller one.",
    argument("path", "A wheel, folder or library; by default the installed build."),
    repeatable(
        "--gpu", "GPU", "A GPU to check the build for, such as 8.6, sm_86 or 'RTX 3090'.", "gpus"
    ),
    _PROVIDERS,
    option("--system", "linux|windows", "The operating system that the build command is for."),
    option("--model", "MODEL", "Run this model, to see which libraries it loads."),
    *_SETTINGS,
)
_command(
    "select",
    "Find which provider really runs a model, and which is fastest.",
    _MODEL,
    arguments(
        "others",
        "More model files. Each is checked against the first, and timed in the same rounds.",
    ),
    _PROVIDERS,
    option(
        "--max-regression",
        "5%",
        "Exit 1 if another model gives different outputs, or is slower by more than this. Exit 4 "
        "if that cannot be decided.",
    ),
    repeatable("--require", "NAME", "Exit 1 unless this provider runs the model."),
    option(
        "--max-cpu-nodes",
        "N",
        "Exit 1 if a required provider leaves more than this many nodes on the CPU.",
    ),
    switch("--allow-emulated", "Let a required provider pass on a software device."),
    switch("--policies", "Also show what ONNX Runtime would choose by itself."),
    *_SETTINGS,
)
_command(
    "compile",
    "Compile a model, and measure how much start-up time each kind of saved model saves.",
    _MODEL,
    _PROVIDER,
    option("--out", "DIR", "Export the compiled model and its files to this folder."),
    option("--route", "compiler|keys|tensorrt", "How the EPContext model is made."),
    repeatable(
        "--range",
        "NAME=MIN..MAX",
        "The range of a dimension, for TensorRT's shape profiles.",
        "ranges",
    ),
    repeatable("--share-with", "MODEL", "Share weights with this model."),
    *_SETTINGS,
)
_command(
    "cache",
    "List the compiled models in the cache, or remove them.",
    argument("action", None, form="[prune]"),
    option(
        "--older-than", "DAYS", "Remove only the entries that were not used for this many days."
    ),
)
_command(
    "copies",
    "Count host-device copies with and without IO binding.",
    _MODEL,
    _PROVIDER,
    *_LOOP,
    switch("--aliasing", "Also time the operators that only change a shape."),
    *_SETTINGS,
)
_command(
    "profile",
    "Record a profiling trace and analyse it.",
    _MODEL,
    _PROVIDER,
    option("--runs", "N", "The number of runs to record. Default: up to 100."),
    option("--out", "FILE", "Save the raw trace to this file."),
    *_PIPELINE,
    _CSV,
    *_SETTINGS,
)
_command(
    "trace",
    "Analyse a profiling trace, or compare two traces.",
    argument("file", "A trace from ONNX Runtime, trtexec or Nsight Systems.", REQUIRED),
    argument("other", "A later trace, to compare with the first."),
    option("--model", "MODEL", "The model of the trace, to map fused nodes back to its own nodes."),
    option("--html", "FILE", "Write the trace viewer as a page that opens in any browser."),
    option("--perfetto", "FILE", "Write a cleaned trace for ui.perfetto.dev."),
    _CSV,
    function="read_trace",
)
_command(
    "inspect",
    "Describe a model, its limits, and why it would not load.",
    _MODEL,
    _PYTHON,
    SHARED["custom_ops"],
)
_command(
    "prepare",
    "Write converted copies of a model, each checked against the original.",
    argument("model", "A model, or FILE.py:FUNCTION to export one from PyTorch.", _SAMPLE),
    option("--out", "DIR|FILE.onnx", "Where to write the output.", "workbench-prepared"),
    _PROVIDER,
    switch(
        "--repair", "Fix the problems that stop the model from loading, and free a fixed batch."
    ),
    option("--ir", "N", "Set the model's IR version to this number."),
    option("--opset", "N", "Convert to this opset."),
    switch("--fix-shapes", "Replace dynamic dimensions with the sizes given for the inputs."),
    switch("--fold", "Fold constants and shape operators."),
    switch("--fuse", "Fuse transformer blocks."),
    switch("--fp16", "Convert to fp16. Nodes that would overflow stay in fp32."),
    switch("--keep-io-types", "Leave inputs and outputs in fp32.", default=True),
    repeatable("--keep-fp32", "NODE|OPERATOR", "Keep this node, or this operator type, in fp32."),
    repeatable("--int8", "dynamic|static", "Quantize to int8 with this method."),
    option("--calibration", "PATH", "Real inputs on which to calibrate static quantization."),
    switch(
        "--retry",
        "If fp16 or int8 is too inaccurate, try again with the nodes that cause it in fp32.",
        default=True,
    ),
    switch("--per-channel", "Quantize weights with a separate scale for each channel."),
    switch(
        "--reduce-range",
        "Quantize weights to 7 bits, which avoids saturation on CPUs without VNNI.",
    ),
    repeatable(
        "--dynamic",
        "INPUT.AXIS=NAME",
        "Make this axis dynamic when exporting from PyTorch, or in a repair.",
        "dynamic_axes",
    ),
    *_SETTINGS,
)
_command(
    "diverge",
    "Find the first node at which two models, or two providers, disagree.",
    _MODEL.replace(default=REQUIRED),
    argument("other", "A converted copy of the model."),
    _PROVIDER,
    *_SETTINGS,
)
_TUNE = calling(
    "tune",
    _MODEL_OR_RECORDING,
    arguments(
        "command", "A program, after two dashes. It runs once, to be recorded.", "[-- COMMAND…]"
    ),
    switch(
        "--rerun",
        "Also run the command several times, with and without the result, to measure the whole "
        "and compare its output.",
    ),
    _PROVIDERS,
    option("--out", "DIR", "The folder to write the recipe to.", "workbench-recipe"),
    option(
        "--objective",
        "NAME",
        "What to improve: latency (the default), p99, throughput, cpu, startup or memory.",
    ),
    option("--max-p99", "MS", "A limit on the p99 latency of a request. Exit 1 if it is not met."),
    _MIN_COSINE,
    option("--fps", "N", "Exit 1 unless 99% of the frames finish in time at this frame rate."),
    option("--pre", "FILE.py:FUNCTION", "The function that makes the inputs of each frame."),
    option("--post", "FILE.py:FUNCTION", "The function that receives the outputs of each frame."),
    switch(
        "--denormals-as-zero",
        "Let `run` treat denormal numbers as zero, which also reaches the program's own code.",
    ),
    *_PIPELINE,
    *_SETTINGS,
)
app.command(
    "tune",
    help="Find the best way to run a model or a program, and write it as plain code.",
    cls=programs.TuneCommand,
)(_TUNE)
