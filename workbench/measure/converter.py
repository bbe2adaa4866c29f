"""Make variants of one model, and hold each against the original."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Concatenate, ParamSpec

import numpy as np

from workbench.analysis.convert import converters
from workbench.errors import ProviderError, WorkbenchError, choices
from workbench.measure.candidates import Target
from workbench.measure.experiment import Experiment
from workbench.measure.inner_tensors import Ranges, measure_ranges
from workbench.measure.input_sets import stratified
from workbench.measure.verify import VerifiedSession, verify
from workbench.models.graph import Graph, read_graph
from workbench.models.supplied import Inputs, SuppliedSets
from workbench.models.values import numpy_type
from workbench.results.records import Finding
from workbench.runtime.conversion import ConversionError, ConversionProcess
from workbench.worker import arrays

P = ParamSpec("P")
_SETS_FOR_CALIBRATION = 32


@dataclass(frozen=True)
class ModelVariant:
    name: str
    graph: Graph
    note: str = ""
    is_lossy: bool = False
    is_fused: bool = False
    has_fixed_shapes: bool = False
    findings: list[Finding] = field(default_factory=list)


class ModelConverter:
    """Its files lie in the experiment's scratch folder, and go with it."""

    def __init__(
        self, experiment: Experiment, stem: str, convert: ConversionProcess | None = None
    ) -> None:
        self.experiment, self._stem, self._count = experiment, stem, 0
        self.convert = convert or experiment.stack.enter_context(
            ConversionProcess(experiment.timeout)
        )

    def make(
        self,
        name: str,
        source: ModelVariant,
        function: Callable[Concatenate[str, str, P], str],
        *arguments: P.args,
        **keywords: P.kwargs,
    ) -> ModelVariant:
        self._count += 1
        (folder := self.experiment.scratch / f"variant-{self._count}").mkdir()
        target = folder / f"{self._stem}.{name}.onnx"
        note = self.convert(function, str(source.graph.path), str(target), *arguments, **keywords)
        return replace(source, name=name, graph=read_graph(target), note=note, findings=[])

    def fused(self, source: ModelVariant, quickly: bool = False) -> ModelVariant:
        return replace(self.make("fused", source, converters.fuse, quickly), is_fused=True)

    def fixed(self, source: ModelVariant) -> ModelVariant:
        record = self.experiment.workload.record
        shapes = {put.name: list(put.shape) for put in record.inputs}
        made = self.make("fixed", source, converters.fix_shapes, shapes, record.dims)
        return replace(made, has_fixed_shapes=True)

    def folded(self, source: ModelVariant) -> ModelVariant:
        return self.make("folded", source, converters.fold, self.experiment.settings.custom_ops)

    def ranges(self, graph: Graph) -> Ranges:
        with self.experiment.launch(self.experiment.cpu) as child:
            return measure_ranges(
                child, graph, [self.input_for(graph, f) for f in self.experiment.sample_files]
            )

    def fp16(
        self, source: ModelVariant, keep_io_types: bool = True, keep: tuple[str, ...] = ()
    ) -> ModelVariant:
        """Mixed precision where plain fp16 would overflow. `keep` names nodes or operators."""
        nodes = source.graph.nodes
        if source.graph.precision == "fp16":
            raise ConversionError("it is in fp16 already.", "Give the fp32 model.")
        for name in set(keep) - {word for node in nodes for word in (node.title, node.operator)}:
            remedy = choices(name, [*source.graph.operators, *(node.title for node in nodes)])
            raise WorkbenchError(f"The model has no node or operator '{name}'.", remedy)
        ranges = self.ranges(source.graph)
        asked = [node.title for node in nodes if node.title in keep or node.operator in keep]
        kept = list(dict.fromkeys([*ranges.needing_fp32, *asked]))
        made = replace(
            self.make("fp16", source, converters.to_fp16, keep_io_types, kept), is_lossy=True
        )
        remedy = f"The fp16 model keeps these in fp32: {', '.join(kept[:12])}."
        made.findings.extend(filter(None, [ranges.finding("warning", remedy)]))
        after = self.ranges(made.graph)
        infinite = {name: value for name, value in after.largest.items() if value == np.inf}
        remedy = "Keep the inputs and outputs in fp32, or name more nodes with `--keep-fp32`."
        made.findings.extend(filter(None, [Ranges(made.graph, infinite).finding("error", remedy)]))
        return made

    def int8(
        self,
        source: ModelVariant,
        kind: str,
        per_channel: bool = False,
        reduce_range: bool = False,
        calibration: Inputs = None,
    ) -> ModelVariant:
        files = self._calibration(calibration) if kind == "static" else []
        options = [str(file) for file in files], per_channel, reduce_range
        made = replace(
            self.make(f"int8-{kind}", source, converters.to_int8, *options), is_lossy=True
        )
        if files and calibration is None and self.experiment.workload.generated:
            message = (
                "The static model was calibrated on generated inputs, whose ranges are not real."
            )
            remedy = "Give `--calibration` a folder of real inputs before you ship it."
            made.findings.append(Finding("calibration-generated", "warning", message, remedy))
        return made

    def _calibration(self, given: Inputs) -> list[Path]:
        """Without real ones: every second set, so that the others check it."""
        work, sets = self.experiment.workload, self.experiment.reference.sets
        if given is None:
            return [each.file for each in stratified(sets[::2], _SETS_FOR_CALIBRATION)]
        files = list[Path]()
        for _, each in SuppliedSets(work.graph, given):
            for part in _rows(each, work.feeds):
                files.append(self.experiment.scratch / f"calibration-{len(files)}.npz")
                arrays.save(files[-1], {**work.feeds, **part})
        return files

    def input_for(self, graph: Graph, file: Path) -> Path:
        """That set of inputs, in fp16 where this variant takes it so."""
        original = self.experiment.workload.graph
        if [p.element_type for p in graph.inputs] == [p.element_type for p in original.inputs]:
            return file
        types = {port.name: numpy_type(port) for port in graph.inputs if port.container == "tensor"}
        feeds = {k: v.astype(types[k]) if k in types else v for k, v in arrays.load(file).items()}
        arrays.save(narrow := file.with_suffix(".narrow.npz"), feeds)
        return narrow

    def verify(
        self, variant: ModelVariant, target: Target, *, all_shapes: bool = False
    ) -> VerifiedSession:
        experiment, graph = self.experiment, variant.graph
        allowance = experiment.allowance(
            target, [graph.precision], variant.is_fused, variant.is_lossy
        )
        runner = experiment.runner(target, graph.path)
        reference = experiment.reference_for(runner.process, all_shapes=all_shapes)
        sets, timed = (
            [replace(each, file=self.input_for(graph, each.file)) for each in own]
            for own in (reference.sets, reference.timed)
        )
        try:
            return verify(runner, replace(reference, sets=sets, timed=timed), allowance)
        except ProviderError:
            runner.deactivate()
            raise


def _rows(given: dict[str, Any], like: dict[str, Any]) -> list[dict[str, Any]]:
    """Many examples stacked in one array become runs of the measured batch."""
    first = next(iter(given))
    count = len(given[first]) if np.ndim(given[first]) else 0
    if not all(np.ndim(each) and len(each) == count for each in given.values()):
        return [given]
    if np.ndim(given[first]) > np.ndim(like[first]):
        return [{name: each[row] for name, each in given.items()} for row in range(count)]
    batch = len(like[first]) or 1
    starts = range(0, count - batch + 1, batch)
    return [{name: each[row : row + batch] for name, each in given.items()} for row in starts] or [
        given
    ]
