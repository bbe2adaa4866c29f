"""Make variants of one model, and hold each against the original."""

import contextlib
import math
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Concatenate, ParamSpec

import numpy as np
from msgspec.structs import replace as replace_fields

from workbench.convert import rewrites
from workbench.convert.calibration import Calibration, calibration_for
from workbench.convert.float_nodes import FloatNodes
from workbench.convert.sensitivity import Sensitivity
from workbench.errors import ProviderError, WorkbenchError, choices
from workbench.measure import tensor_errors
from workbench.measure.agreement import Allowance
from workbench.measure.candidates import Target
from workbench.measure.experiment import Experiment
from workbench.measure.inner_tensors import Ranges, computed, measure_ranges
from workbench.measure.input_sets import InputSet
from workbench.measure.reference import Reference
from workbench.measure.verify import VerifiedSession, verify
from workbench.models.element_types import numpy_type
from workbench.models.graph import Graph, read_graph
from workbench.models.supplied import Inputs
from workbench.results.records import Agreement, Finding
from workbench.results.text import counted
from workbench.runtime.conversion import ConversionError, ConversionProcess
from workbench.worker import arrays
from workbench.worker.protocol import Outputs

P = ParamSpec("P")
_LEAST_OPSET, _PER_CHANNEL_OPSET = 11, 13  # for quantizing, and for DequantizeLinear's axis
_RANGES_SECONDS, _RANKING_SECONDS = 60, 10
_LARGEST_SWITCHABLE = 10**9
_ROOM = 0.9  # of the allowance: the sets that the search does not see need some too
_SHARES_KEPT = (1 / 8, 1 / 4, 1 / 2)  # of the heavy nodes, on each further try


@dataclass(frozen=True)
class ModelVariant:
    name: str
    graph: Graph
    note: str = ""
    is_lossy: bool = False
    is_fused: bool = False
    has_fixed_shapes: bool = False
    findings: list[Finding] = field(default_factory=list)
    kept_float: tuple[str, ...] = ()  # the nodes that a lossy conversion left alone
    changed: bool = True  # False: the step that made it found nothing to do
    checked: Agreement | None = None  # where the step that made it held it against its source
    seen_sets: frozenset[str] = frozenset()  # that calibrated it, or chose its float nodes


class ModelConverter:
    """Its files lie in the experiment's scratch folder, and go with it.

    A lossy conversion is judged on `target`, or else on the CPU, and tried again with more nodes in
    float if it fails. Without `may_retry`, the first try is the only one.
    """

    def __init__(
        self,
        experiment: Experiment,
        stem: str,
        convert: ConversionProcess | None = None,
        *,
        target: Target | None = None,
        may_retry: bool = True,
    ) -> None:
        self.experiment, self._stem, self._count = experiment, stem, 0
        self._deadline = math.inf
        self._target = target
        self._may_retry = may_retry
        self._choosing_sets: set[str] = set()  # on which the latest float nodes were chosen
        self._judged: dict[Path, VerifiedSession] = {}  # on `target`, until `verify` asks for them
        self._expected: dict[tuple[Path, Path], Outputs] = {}  # the latest inner tensors
        self.convert = convert or experiment.keep_open(ConversionProcess(experiment.timeout))

    @contextlib.contextmanager
    def until(self, deadline: float) -> Generator[None, None, None]:
        """Start no further try that would end after `deadline`, by `time.monotonic`."""
        self._deadline = deadline
        try:
            yield
        finally:
            self._deadline = math.inf

    @contextlib.contextmanager
    def judging_on(self, target: Target) -> Generator[None, None, None]:
        """For a caller that checks the variants in its own way, and needs no session of them."""
        self._target = target
        try:
            yield
        finally:
            self._target = None
            while self._judged:
                self._judged.popitem()[1].process.close()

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
        graph = read_graph(target)
        changed = _outline(graph) != _outline(source.graph)
        return replace(source, name=name, graph=graph, note=note, findings=[], changed=changed)

    def fused(self, source: ModelVariant, quickly: bool = False) -> ModelVariant:
        return replace(self.make("fused", source, rewrites.fuse, quickly), is_fused=True)

    def fixed(self, source: ModelVariant) -> ModelVariant:
        record = self.experiment.workload.record
        shapes = {put.name: list(put.shape) for put in record.inputs}
        made = self.make("fixed", source, rewrites.fix_shapes, shapes, record.dims)
        return replace(made, has_fixed_shapes=True)

    def folded(self, source: ModelVariant) -> ModelVariant:
        return self.make("folded", source, rewrites.fold, self.experiment.settings.custom_ops)

    def ranges(self, graph: Graph, sets: Sequence[InputSet]) -> Ranges:
        fitting = [replace(each, file=self.input_for(graph, each.file)) for each in sets]
        with self.experiment.launch(self.experiment.cpu) as child:
            return measure_ranges(child, graph, fitting, min(self._seconds_left, _RANGES_SECONDS))

    @property
    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()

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
        ranges = self.ranges(source.graph, sets := self.experiment.reference.sets)
        asked = [node.title for node in nodes if node.title in keep or node.operator in keep]

        def convert(kept: list[str]) -> ModelVariant:
            return self.make("fp16", source, rewrites.to_fp16, keep_io_types, kept)

        needed = list(dict.fromkeys([*ranges.needing_fp32, *asked]))
        made = self._with_least_damage(source, convert, needed, with_readers=True)
        if {node.title for node in computed(source.graph).values()} <= set(ranges.needing_fp32):
            remedy = (
                "Every node would have to stay in fp32. Scale the inputs down, or keep the fp32 "
                "model."
            )
            made.findings.extend(ranges.findings("error", remedy))
        else:
            remedy = f"The fp16 model keeps these in fp32: {', '.join(needed[:12])}."
            made.findings.extend(ranges.findings("warning", remedy))
        peaks = set(ranges.reached_on.values())
        after = self.ranges(made.graph, [each for each in sets if each.name in peaks] or sets[:1])
        infinite = {name: value for name, value in after.largest.items() if value == np.inf}
        remedy = "Name more nodes with `--keep-fp32`."
        if not keep_io_types:
            remedy = "Keep the inputs and outputs in fp32."
        made.findings.extend(
            filter(None, [replace(after, largest=infinite).finding("error", remedy)])
        )
        return made

    def int8(
        self,
        source: ModelVariant,
        kind: str,
        per_channel: bool = False,
        reduce_range: bool = False,
        calibration: Inputs = None,
    ) -> ModelVariant:
        calibrating = Calibration()
        if kind == "static":
            calibrating = calibration_for(self.experiment, calibration)
        files = calibrating.files
        source = replace(source, seen_sets=calibrating.seen_sets)
        options = [str(file) for file in files], per_channel, reduce_range
        least, raised = _PER_CHANNEL_OPSET if files and per_channel else _LEAST_OPSET, ""
        if source.graph.opsets.get("", least) < least:
            source = self.make("opset", source, rewrites.convert_opset, least)
            raised = source.note
        ranges_file = str(self.experiment.scratch / f"ranges-{self._count}.json")
        symmetric = self._judge_on.provider.needs_symmetric_int8

        def convert(kept: list[str]) -> ModelVariant:
            return self.make(
                f"int8-{kind}", source, rewrites.to_int8, *options, kept, ranges_file, symmetric
            )

        made = self._with_least_damage(source, convert, [], with_readers=kind == "static")
        if made.note == rewrites.NOTHING_QUANTIZED:
            made = replace(made, changed=False)
        made = replace(made, note="; ".join(filter(None, [raised, made.note])))
        made.findings.extend(
            replace_fields(finding, message=f"Calibration: {finding.message}")
            for finding in calibrating.findings
        )
        if files and calibration is None and self.experiment.workload.generated:
            message = (
                "The static int8 model was calibrated on generated inputs, whose value ranges "
                "differ from real data."
            )
            remedy = "Give `--calibration` a folder of real inputs before you ship it."
            made.findings.append(Finding("calibration-generated", "warning", message, remedy))
        return made

    def _with_least_damage(
        self,
        source: ModelVariant,
        convert: Callable[[list[str]], ModelVariant],
        kept: list[str],
        with_readers: bool,
    ) -> ModelVariant:
        """The first try that agrees with the original or, if none does, the plain one."""

        def attempt(kept: list[str]) -> ModelVariant:
            made = convert(kept)
            seen = made.seen_sets | self._choosing_sets
            return replace(made, is_lossy=True, kept_float=tuple(kept), seen_sets=seen)

        self._choosing_sets = set()
        start = time.monotonic()
        plain = attempt(kept)
        try_seconds = 2 * (time.monotonic() - start)  # Judging takes about as long again.
        if not plain.changed or not self._may_retry or self._seconds_left < try_seconds:
            return plain
        with contextlib.suppress(ProviderError, ConversionError):  # `verify` will report it.
            tries = [(plain, self._judge(plain))]
            if tries[0][1].verdict != "differ" or self._seconds_left < try_seconds:
                return plain
            with contextlib.closing(self._suspects(source, tries, with_readers)) as suspects:
                for more in suspects:
                    if set(more) <= set(tries[-1][0].kept_float):
                        continue
                    tries.append((made := attempt(more), self._judge(made)))
                    if tries[-1][1].verdict != "differ":
                        self._forget(plain)
                        made.findings.append(_kept_finding(made, tries[0][1]))
                        return made
                    self._forget(made)
                    if self._seconds_left < try_seconds:
                        break
                else:
                    note = "keeping up to half of it in fp32 does not help enough"
                    return replace(plain, note="; ".join(filter(None, [plain.note, note])))
        return plain

    def _suspects(
        self, source: ModelVariant, tries: list[tuple[ModelVariant, Agreement]], with_readers: bool
    ) -> Generator[list[str], None, None]:
        """Nodes to keep in float on the next try, which the caller adds to `tries`."""
        graph, choice, plain = source.graph, FloatNodes(source.graph, with_readers), tries[0][0]

        def by_tensors(share: float) -> list[str]:
            made, agreement = tries[-1]
            self._choosing_sets.add(self._worst_set(agreement).name)
            tensors = self.differences(graph, made, self._judge_on, agreement)
            return choice.more([*made.kept_float], tensors, agreement.cause == "slices", share)

        shares = list(_SHARES_KEPT)
        if tries[0][1].cause == "slices":  # The whole is close, so one place does the damage.
            yield by_tensors(shares.pop(0))
        if (sensitivity := self._sensitivity(graph, plain.graph)) is None:
            yield from map(by_tensors, shares)
            return
        with contextlib.closing(sensitivity):
            allowance, goal = self._allowance(plain, self._judge_on), 1.0
            for _ in shares:
                agreement = tries[-1][1]
                # Where answers or the user's metric failed, the allowance may be far from used up.
                spent = allowance.spent_by(agreement)
                goal = min(_ROOM * goal, spent / 2 if spent <= 1 else 1)
                seconds = min(_RANKING_SECONDS, self._seconds_left / 4)
                nodes = sensitivity.fewest(self._worst_set(agreement), allowance, goal, seconds)
                self._choosing_sets.update(each.name for each in sensitivity.used_sets)
                if nodes is None:
                    return
                yield nodes

    def _sensitivity(self, source: Graph, converted: Graph) -> Sensitivity | None:
        is_small = sum(file.stat().st_size for file in source.files) < _LARGEST_SWITCHABLE
        if converted.precision == "int8" and is_small and not source.bodies:
            with contextlib.suppress(ProviderError, ConversionError):
                return Sensitivity(self.experiment, self.convert, source, converted)
        return None

    def _worst_set(self, agreement: Agreement) -> InputSet:
        sets = self.experiment.reference.sets
        return next((each for each in sets if each.name == agreement.worst_set), sets[0])

    @property
    def _judge_on(self) -> Target:
        return self._target or self.experiment.cpu

    def _judge(self, variant: ModelVariant) -> Agreement:
        checked = self._judged[variant.graph.path] = self.verify(variant, self._judge_on)
        if self._target is None:
            self._forget(variant)
        return checked.agreement

    def _forget(self, variant: ModelVariant) -> None:
        if checked := self._judged.pop(variant.graph.path, None):
            checked.process.close()

    def differences(
        self, original: Graph, variant: ModelVariant, target: Target, agreement: Agreement
    ) -> list[tensor_errors.TensorDifference]:
        """Tensor by tensor, on the set where the outputs were worst."""
        experiment, names = self.experiment, tensor_errors.counterparts(original, variant.graph)
        launch, file = experiment.launch, self._worst_set(agreement).file
        if (key := (original.path, file)) not in self._expected:
            every = list(computed(original))
            sampled = tensor_errors.sample_tensors(launch(experiment.cpu), original, every, file)
            self._expected = {key: sampled}
        actual = tensor_errors.sample_tensors(
            launch(target), variant.graph, [*names.values()], self.input_for(variant.graph, file)
        )
        allowance = self._allowance(variant, target)
        return tensor_errors.differences(original, self._expected[key], actual, names, allowance)

    def _allowance(self, variant: ModelVariant, target: Target) -> Allowance:
        precisions = [variant.graph.precision]
        usual = self.experiment.allowance(target, precisions, variant.is_fused, variant.is_lossy)
        return replace(usual, seen_sets=variant.seen_sets)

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
        self,
        variant: ModelVariant,
        target: Target,
        *,
        all_shapes: bool = False,
        reference: Reference | None = None,
    ) -> VerifiedSession:
        """Check the variant on the target, against the experiment's reference or the given one."""
        experiment, graph = self.experiment, variant.graph
        if target == self._target and not all_shapes and graph.path in self._judged:
            return self._judged.pop(graph.path)
        allowance = self._allowance(variant, target)
        runner = experiment.runner(target, graph.path)
        reference = experiment.reference_for(
            runner.process, all_shapes=all_shapes, reference=reference
        )
        sets, timed = (
            [replace(each, file=self.input_for(graph, each.file)) for each in own]
            for own in (reference.sets, reference.timed)
        )
        try:
            return verify(runner, replace(reference, sets=sets, timed=timed), allowance)
        except ProviderError:
            runner.deactivate()
            raise


def _kept_finding(variant: ModelVariant, plain: Agreement) -> Finding:
    message = (
        f"The {variant.name} model keeps {counted(len(variant.kept_float), 'node')} in fp32, "
        f"because converting every node fails the accuracy check: {plain.detail}."
    )
    remedy = "If you convert it yourself, exclude the nodes in `kept_float`."
    return Finding("kept-in-float", "info", message, remedy)


def _outline(graph: Graph) -> tuple[object, ...]:
    """No converter changes a weight and leaves all of this as it was."""
    nodes = sorted((node.operator, node.inputs, node.outputs) for node in graph.nodes)
    ends = graph.inputs, graph.outputs, graph.overridable
    return nodes, ends, graph.parameters, graph.ir_version, graph.opsets.get("")
