"""Convert a model step by step, checking each step's result against the original."""

import dataclasses
import tempfile
from pathlib import Path
from typing import Any, Unpack, cast

from workbench.arguments import is_unset
from workbench.commands.prepare.exporting import DEFAULT_OPSET, export, torch_source
from workbench.commands.prepare.plan import Plan, Steps
from workbench.commands.prepare.result import Preparation
from workbench.commands.prepare.steps import StepRun
from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute, writable_folder
from workbench.measure.candidates import Candidates
from workbench.measure.choosing import Need, choose
from workbench.measure.converter import ModelConverter, Variant
from workbench.measure.experiment import Experiment, Settings, limits, reference_target
from workbench.measure.limits import runtime_limits
from workbench.measure.process import Child
from workbench.models.graph import Graph, read_graph
from workbench.models.locate import DEFAULT_MODEL, open_model
from workbench.models.obstacles import REPAIRABLE, obstacles
from workbench.results.records import Finding
from workbench.runtime.conversion import Converter
from workbench.runtime.machine import survey_machine


class _Arguments(Steps, Settings, total=False):
    pass


def prepare(
    model: PathLike = DEFAULT_MODEL,
    provider: Candidates = None,
    *,
    out: PathLike | None = "workbench-prepared",
    allow_unavailable: bool = False,
    **arguments: Unpack[_Arguments],
) -> Preparation:
    """Write converted copies of a model, each checked against the original.

    Steps, in this order: `repair`, `ir=N`, `opset=N`, `fuse`, `fix_shapes`, `fold`; then, side by
    side, `fp16` and `int8=["dynamic", "static"]`. With none it repairs and folds. `model` may be
    `FILE.py:FUNCTION`, to export from PyTorch. `out` is a folder, an .onnx file for the last step
    alone, or None to keep nothing. They run on the CPU, or on `provider`. Settings: as `select`.
    """
    rest: dict[str, Any] = dict(arguments)
    plan, settings = Plan.take_from(rest), cast(Settings, rest)
    limits(settings)
    destination = None if out is None or is_unset(out) else absolute(out)
    if destination and destination.suffix == ".onnx" and plan.fp16 + len(plan.int8) > 1:
        raise WorkbenchError("These steps give several models.", "Give `--out` a folder.")
    source, convert = torch_source(model), Converter()
    with tempfile.TemporaryDirectory(prefix="workbench-") as scratch:
        stem = source[1] if source else open_model(model).path.stem
        if source:
            original, start = None, _exported(source, Path(scratch), plan, settings, convert)
            plan = dataclasses.replace(plan, opset=None)
        else:
            original = open_model(model)
            if original.is_ort_format:
                raise WorkbenchError(
                    "The .ort format cannot be converted.", "Give the .onnx model."
                )
            if plan.is_empty:
                is_half = original.precision == "fp16"
                plan = dataclasses.replace(plan, repair=is_half, fold=not is_half)
            start = _loadable(original, Path(scratch), plan, settings, convert)
        if destination:
            writable_folder(destination.parent if destination.suffix == ".onnx" else destination)
        path = model if start.name == "original" else start.graph.path
        with Experiment(path, provider or "cpu", settings) as experiment:
            target, findings = experiment.targets[0], experiment.findings
            if any(not each.provider.is_cpu for each in experiment.targets):
                trial, findings = choose(experiment, Need(lambda _: True), allow_unavailable)
                target = trial.target
                trial.child.close()
            run = StepRun(ModelConverter(experiment, convert, stem), target, original, findings)
            result = run.all_steps(start, plan)
            return run.published(result, destination)


def _exported(
    source: tuple[Path, str], folder: Path, plan: Plan, settings: Settings, convert: Converter
) -> Variant:
    runtime, raw = survey_machine(settings.get("python")).main, folder / "raw.onnx"
    error = export(source, raw, runtime, plan.opset or DEFAULT_OPSET, plan.dynamic_axes)
    target = folder / f"{source[1]}.exported.onnx"
    convert("repair", source=raw, target=target, most_ir=999)
    made = Variant("exported", read_graph(target), f"{error:.1e} off PyTorch, at two sizes")
    if not error <= 1e-3:
        message = f"The export is {error:.2g} off PyTorch's outputs (relative L2 error)."
        remedy = "Look for Python branches on tensor values, and for layers that stay random."
        made.findings.append(Finding("export-differs", "error", message, remedy))
    return made


def _loadable(
    graph: Graph, folder: Path, plan: Plan, settings: Settings, convert: Converter
) -> Variant:
    """The original or, if that would not load or repair is asked for, its repaired copy."""
    runtime = survey_machine(settings.get("python")).main
    with Child(reference_target(runtime, settings), {}, limits(settings)[1]) as child:
        known = runtime_limits(child)
    found = {each.id for each in obstacles(graph, known, not is_unset(settings.get("custom_ops")))}
    if not (plan.repair or found) or found - REPAIRABLE or graph.contexts:
        return Variant("original", graph)  # What cannot be repaired is reported as it loads.
    target = folder / f"{graph.path.stem}.repaired.onnx"
    note = convert("repair", source=graph.path, target=target, most_ir=known.ir)
    return Variant("repaired", read_graph(target), note)
