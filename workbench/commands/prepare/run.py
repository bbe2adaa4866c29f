"""Convert a model step by step, checking each step's result against the original."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from workbench.arguments import is_unset
from workbench.commands.prepare.plan import Plan
from workbench.commands.prepare.publishing import open_output, open_output_for_export
from workbench.commands.prepare.result import Preparation
from workbench.commands.prepare.steps import StepRun
from workbench.convert import rewrites
from workbench.convert.exporting import DEFAULT_OPSET, export, torch_source
from workbench.convert.free_batch import with_free_batch
from workbench.convert.variants import ModelConverter, ModelVariant
from workbench.diagnosis.obstacles import REPAIRABLE, obstacles, runtime_limits
from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute, scratch_folder
from workbench.measure.candidates import Candidates
from workbench.measure.choosing import Need, choose
from workbench.measure.experiment import Experiment, reference_target
from workbench.measure.process import Process
from workbench.measure.settings import Settings
from workbench.models.graph import Graph, read_graph
from workbench.models.locate import DEFAULT_MODEL, open_model
from workbench.options import PROVIDER_FLAG, FieldsOf, Flag, PythonOnly
from workbench.results.records import Finding
from workbench.runtime.conversion import ConversionProcess
from workbench.runtime.machine import survey_machine

_ON_CALIBRATION = Finding(
    "judged-on-calibration",
    "info",
    "With no `--inputs`, some of the calibration inputs were kept back to check the answers.",
    "To calibrate on all of them, give other real inputs with `--inputs`.",
)


def prepare(
    model: PathLike = DEFAULT_MODEL,
    provider: Annotated[Candidates, PROVIDER_FLAG] = None,
    *,
    out: Annotated[
        PathLike | None, Flag("DIR|FILE.onnx", label="Output path")
    ] = "workbench-prepared",
    allow_unavailable: Annotated[bool, PythonOnly()] = False,
    **arguments: Annotated[Any, FieldsOf(Plan, Settings)],
) -> Preparation:
    """Write converted copies of a model, each checked against the original.

    The steps run in this order: `repair`, `ir`, `opset`, `fuse`, `fix_shapes`, `fold`. Then `fp16`
    and `int8` each convert that result. If you name no step, `repair` and `fold` run.

    `repair` frees a batch that the inputs declare as dynamic and the export fixed, if the result is
    right row by row. `dynamic_axes` then names the inputs whose declared batch to free.

    Args:
        model: A model, or FILE.py:FUNCTION to export one from PyTorch.
        provider: The execution provider on which to check and time the copies. By default, the CPU.
        out: A folder, or an .onnx file to keep only the last step. In Python: None keeps nothing.
        allow_unavailable: If the provider cannot run, measure the CPU and add a finding, instead of
            raising an error.
        repair: Fix the problems that stop the model from loading, and free a fixed batch.
        ir: Set the model's IR version to this number.
        opset: Convert to this opset.
        fuse: Fuse transformer blocks.
        fix_shapes: Replace dynamic dimensions with the sizes given for the inputs.
        fold: Fold constants and shape operators.
        fp16: Convert to fp16. Nodes that would overflow stay in fp32.
        keep_io_types: With fp16, leave inputs and outputs in fp32. In Python: True by default.
        keep_fp32: With fp16, keep this node, or this operator type, in fp32.
        int8: Quantize to int8 with this method. In Python: `"dynamic"`, `"static"`, or a list of
            both.
        calibration: Real inputs on which to calibrate static quantization.
        per_channel: Quantize weights with a separate scale for each channel.
        reduce_range: Quantize weights to 7 bits, which avoids saturation on CPUs without VNNI.
        retry: If fp16 or int8 is too inaccurate, try again with the nodes that cause it in fp32.
            In Python: True by default.
        dynamic_axes: Make this axis dynamic when exporting from PyTorch, or in a repair. In Python:
            `{"x.0": "batch"}`.
        **arguments: The shared options, such as `dims`, `inputs` and `budget`. See `Settings`.

    Returns:
        The size, time and accuracy of the model after each step.
    """
    plan = Plan.take_from(arguments)
    settings, source = Settings.parse(arguments), torch_source(model)
    # Noise says little about a model that was calibrated on real data.
    borrows = isinstance(plan.calibration, str | Path) and not (
        settings.inputs is not None or settings.dims or settings.shapes
    )
    if borrows:
        settings = Settings.parse({**arguments, "inputs": plan.calibration})
    destination = None if out is None or is_unset(out) else absolute(out)
    if destination and destination.suffix == ".onnx" and plan.fp16 + len(plan.int8) > 1:
        raise WorkbenchError("These steps give several models.", "Give `--out` a folder.")
    with scratch_folder() as scratch, ConversionProcess() as convert:
        stem = source[1] if source else open_model(model).path.stem
        output = None
        if source:
            original, start = None, _exported(source, scratch, plan, settings, convert)
            plan = dataclasses.replace(plan, opset=None)
            if destination:
                output = open_output_for_export(destination, source, start.graph)
        else:
            original = open_model(model)
            if original.is_ort_format:
                raise WorkbenchError(
                    "The .ort format cannot be converted.", "Give the .onnx model."
                )
            if destination:
                output = open_output(destination, original.files)
            may_free = plan.repair
            if plan.is_empty:
                is_half = original.precision == "fp16"
                plan = dataclasses.replace(plan, repair=is_half, fold=not is_half)
            start = _loadable(original, scratch, plan, settings, convert)
            if may_free and start.name == "repaired":
                start = with_free_batch(start, scratch, plan.dynamic_axes, settings, convert)
            elif plan.dynamic_axes:
                message = (
                    "The dynamic axes were not applied: an .onnx model needs a repair for that."
                )
                start.findings.append(
                    Finding("dynamic-ignored", "warning", message, "Add `--repair`.")
                )
        path = model if start.name == "original" else start.graph.path
        is_lossy = bool(plan.fp16 or plan.int8)
        with (
            _saying_why_not_freed(start),
            Experiment(path, provider or "cpu", settings, is_thorough=is_lossy) as experiment,
        ):
            target, findings = experiment.targets[0], experiment.findings
            if any(not each.provider.is_cpu for each in experiment.targets):
                verified, findings = choose(experiment, Need(lambda _: True), allow_unavailable)
                target = verified.target
                verified.process.close()
            if borrows and len(experiment.reference.judged_sets) > 1:
                findings = [*findings, _ON_CALIBRATION]
            converter = ModelConverter(
                experiment, stem, convert, target=target, may_retry=plan.retry
            )
            run = StepRun(converter, target, original, findings)
            result = run.all_steps(start, plan)
            return run.published(result, plan, output)


@contextlib.contextmanager
def _saying_why_not_freed(start: ModelVariant) -> Iterator[None]:
    """The usual remedy for a fixed batch is this very command."""
    try:
        yield
    except WorkbenchError as error:
        for each in (each for each in start.findings if each.id == "batch-not-freed"):
            raise WorkbenchError(f"{error.cause} {each.message}", each.remedy) from None
        raise


def _exported(
    source: tuple[Path, str],
    folder: Path,
    plan: Plan,
    settings: Settings,
    convert: ConversionProcess,
) -> ModelVariant:
    runtime, raw = survey_machine(settings.python).main, folder / "raw.onnx"
    error = export(source, raw, runtime, plan.opset or DEFAULT_OPSET, plan.dynamic_axes)
    target = folder / f"{source[1]}.exported.onnx"
    convert(rewrites.repair, str(raw), str(target), 999)
    made = ModelVariant(
        "exported", read_graph(target), f"differs from PyTorch by {error:.1e}, checked at two sizes"
    )
    if not error <= 1e-3:
        message = (
            f"The outputs of the exported model differ from PyTorch's by {error:.2g} (relative L2 "
            "error)."
        )
        remedy = "Look for Python branches on tensor values, and for layers that stay random."
        made.findings.append(Finding("export-differs", "error", message, remedy))
    return made


def _loadable(
    graph: Graph, folder: Path, plan: Plan, settings: Settings, convert: ConversionProcess
) -> ModelVariant:
    """The original or, if that would not load or repair is asked for, its repaired copy."""
    runtime = survey_machine(settings.python).main
    with Process(reference_target(runtime, settings), {}, settings.timeout_seconds) as child:
        known = runtime_limits(child.worker, runtime.version)
    found = {each.id for each in obstacles(graph, known, bool(settings.custom_ops))}
    if not (plan.repair or found) or found - REPAIRABLE or graph.contexts:
        return ModelVariant("original", graph)  # What cannot be repaired is reported as it loads.
    target = folder / f"{graph.path.stem}.repaired.onnx"
    note = convert(rewrites.repair, str(graph.path), str(target), known.ir)
    return ModelVariant("repaired", read_graph(target), note)
