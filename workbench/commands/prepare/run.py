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
from workbench.convert.child import ConversionProcess
from workbench.convert.exporting import exported, torch_source
from workbench.convert.free_batch import with_free_batch
from workbench.convert.variants import ModelConverter, ModelVariant
from workbench.diagnosis.obstacles import REPAIRABLE, obstacles, runtime_limits
from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute, scratch_folder
from workbench.measure.candidates import Candidates, Target
from workbench.measure.choosing import Need, choose
from workbench.measure.experiment import Experiment, reference_target
from workbench.measure.process import Process
from workbench.measure.settings import Settings
from workbench.models.graph import Graph, read_graph
from workbench.models.locate import DEFAULT_MODEL, open_model
from workbench.options import PROVIDER_FLAG, FieldsOf, Flag, PythonOnly
from workbench.results.records import Finding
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

    The steps run in this order: `repair`, `ir`, `opset`, `fuse`, `fix_shapes`, `fold`, `unsigned`,
    `unpad`. Then `blocks`, `fp16` and `int8` each convert that result. If you name no step,
    `repair` and `fold` run.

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
        unsigned: Make the signed activations of an int8 model unsigned, which is faster on x86.
        unpad: Run each row of a padded batch by itself, without its padding.
        fp16: Convert to fp16. Nodes that would overflow stay in fp32.
        keep_io_types: With fp16, leave inputs and outputs in fp32. In Python: True by default.
        keep_fp32: With fp16, keep this node, or this operator type, in fp32.
        int8: Quantize to int8 with this method. In Python: `"dynamic"`, `"static"`, or a list of
            both.
        blocks: Quantize the weights of matrix products in blocks of this many bits, as suits a
            language model. Nodes that are in blocks already are made to compute in int8.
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
    settings = Settings.parse(arguments)
    source = torch_source(model)
    checks_on_calibration = _may_check_on_calibration(plan, settings)
    if checks_on_calibration:
        settings = Settings.parse({**arguments, "inputs": plan.calibration})
    destination = _destination(out, plan)

    with scratch_folder() as scratch, ConversionProcess() as convert:
        original = None
        output = None
        if source:
            stem = source.function
            runtime = survey_machine(settings.python).main
            start = exported(
                source, scratch, runtime, convert, opset=plan.opset, dynamic_axes=plan.dynamic_axes
            )
            plan = dataclasses.replace(plan, opset=None)  # The export has that opset already.
            if destination:
                output = open_output_for_export(destination, source, start.graph)
        else:
            original = _open_convertible(model)
            stem = original.path.stem
            if destination:
                output = open_output(destination, original.files)
            start, plan = _ready_to_convert(original, scratch, plan, settings, convert)

        path = model if start.name == "original" else start.graph.path
        is_lossy = plan.lossy_steps > 0
        with (
            _saying_why_not_freed(start),
            Experiment(path, provider or "cpu", settings, is_thorough=is_lossy) as experiment,
        ):
            target, findings = _choose_target(experiment, allow_unavailable)
            if checks_on_calibration and len(experiment.reference.judged_sets) > 1:
                findings = [*findings, _ON_CALIBRATION]
            converter = ModelConverter(
                experiment, stem, convert, target=target, may_retry=plan.retry
            )
            run = StepRun(converter, target, original, findings)
            result = run.all_steps(start, plan)
            return run.published(result, plan, output)


def _may_check_on_calibration(plan: Plan, settings: Settings) -> bool:
    """Say whether the calibration files should stand in for generated inputs.

    Noise says little about a model that was calibrated on real data.
    """
    if settings.inputs is not None or settings.dims or settings.shapes:
        return False
    return isinstance(plan.calibration, str | Path)


def _destination(out: PathLike | None, plan: Plan) -> Path | None:
    if out is None or is_unset(out):
        return None
    destination = absolute(out)
    if destination.suffix == ".onnx" and plan.lossy_steps > 1:
        raise WorkbenchError("These steps give several models.", "Give `--out` a folder.")
    return destination


def _open_convertible(model: PathLike) -> Graph:
    graph = open_model(model)
    if graph.is_ort_format:
        raise WorkbenchError("The .ort format cannot be converted.", "Give the .onnx model.")
    return graph


@contextlib.contextmanager
def _saying_why_not_freed(start: ModelVariant) -> Iterator[None]:
    """Add to an error why the batch was not freed. Its usual remedy is this very command."""
    try:
        yield
    except WorkbenchError as error:
        for finding in start.findings:
            if finding.id == "batch-not-freed":
                raise WorkbenchError(f"{error.cause} {finding.message}", finding.remedy) from None
        raise


def _ready_to_convert(
    original: Graph, folder: Path, plan: Plan, settings: Settings, convert: ConversionProcess
) -> tuple[ModelVariant, Plan]:
    """Return the model that the steps start from, and the plan with its default steps."""
    may_free_batch = plan.repair  # A repair that nobody asked for leaves the batch alone.
    if plan.is_empty:
        is_half = original.precision == "fp16"  # Folding on the CPU would turn it into fp32.
        plan = dataclasses.replace(plan, repair=is_half, fold=not is_half)
    start = _loadable(original, folder, plan, settings, convert)
    if may_free_batch and start.name == "repaired":
        start = with_free_batch(start, folder, plan.dynamic_axes, settings, convert)
    elif plan.dynamic_axes:
        message = "The dynamic axes were not applied: an .onnx model needs a repair for that."
        start.findings.append(Finding("dynamic-ignored", "warning", message, "Add `--repair`."))
    return start, plan


def _choose_target(experiment: Experiment, allow_unavailable: bool) -> tuple[Target, list[Finding]]:
    """Return where to check and time the models, and the findings so far."""
    findings = experiment.findings
    if all(target.provider.is_cpu for target in experiment.targets):
        return experiment.targets[0], findings
    verified, findings = choose(experiment, Need(lambda _: True), allow_unavailable)
    verified.process.close()
    return verified.target, findings


def _loadable(
    graph: Graph, folder: Path, plan: Plan, settings: Settings, convert: ConversionProcess
) -> ModelVariant:
    """Return the original or, if that would not load or repair is asked for, a repaired copy."""
    runtime = survey_machine(settings.python).main
    with Process(reference_target(runtime, settings), {}, settings.timeout_seconds) as child:
        known = runtime_limits(child.worker, runtime.version)
    problems = {finding.id for finding in obstacles(graph, known, bool(settings.custom_ops))}
    if not plan.repair and not problems:
        return ModelVariant("original", graph)
    if problems - REPAIRABLE or graph.contexts:
        return ModelVariant("original", graph)  # What cannot be repaired is reported as it loads.
    target = folder / f"{graph.path.stem}.repaired.onnx"
    note = convert(rewrites.repair, str(graph.path), str(target), known.ir)
    return ModelVariant("repaired", read_graph(target), note)
