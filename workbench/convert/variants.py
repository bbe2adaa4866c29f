"""Make variants of one model, and check each against the original.

This is what commands call. It has a child process run the functions of `rewrites`.
"""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Concatenate, NamedTuple, ParamSpec

import numpy as np
from msgspec.structs import replace as replace_fields

from workbench.convert import quantized, rewrites, unpadding
from workbench.convert.calibration import Calibration, calibration_for
from workbench.convert.child import ConversionError, ConversionProcess
from workbench.convert.float_nodes import FloatNodes, first_blocks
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
from workbench.worker import arrays
from workbench.worker.protocol import Outputs

P = ParamSpec("P")
_LEAST_OPSET = 11  # for quantizing
_PER_CHANNEL_OPSET = 13  # DequantizeLinear has an axis from here on.
# More time would check more sets for an overflow, and rank the nodes in smaller groups.
_RANGES_SECONDS = 60
_RANKING_SECONDS = 10
_LARGEST_SWITCHABLE = 10**9  # bytes: a switchable model holds both the float and the int8 weights
_MOST_NODES_NAMED = 12  # in one remedy
_ROOM = 0.9  # of the allowance: the sets that the search does not see need some too
_SHARES_KEPT = (1 / 8, 1 / 4, 1 / 2)  # of the heavy nodes, on each further try


@dataclass(frozen=True)
class ModelVariant:
    """A model's file, and what was done to make it."""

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
    has_passed: bool = False  # Its lossy step was found right on every set, as it was made.


class _Try(NamedTuple):
    """One lossy conversion, and how its outputs compare with the original's."""

    variant: ModelVariant
    agreement: Agreement


class ModelConverter:
    """Makes variants in the experiment's scratch folder, so they go when it ends.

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
        self.experiment = experiment
        self._stem = stem
        self._count = 0
        self._deadline = math.inf
        self._target = target
        self._may_retry = may_retry
        self._choosing_sets: set[str] = set()  # on which the latest float nodes were chosen
        self._judged: dict[Path, VerifiedSession] = {}  # on `target`, until `verify` asks for them
        self._expected: dict[tuple[Path, Path], Outputs] = {}  # the latest inner tensors
        if convert is None:
            convert = experiment.keep_open(ConversionProcess(experiment.timeout))
        self.convert = convert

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
        """Judge on this target, for a caller that needs no session of the variants."""
        self._target = target
        try:
            yield
        finally:
            self._target = None
            while self._judged:
                _, checked = self._judged.popitem()
                checked.process.close()

    def make(
        self,
        name: str,
        source: ModelVariant,
        function: Callable[Concatenate[str, str, P], str],
        *arguments: P.args,
        **keywords: P.kwargs,
    ) -> ModelVariant:
        """Return the variant that one of the `rewrites` makes of `source`."""
        self._count += 1
        folder = self.experiment.scratch / f"variant-{self._count}"
        folder.mkdir()
        target = folder / f"{self._stem}.{name}.onnx"
        note = self.convert(function, str(source.graph.path), str(target), *arguments, **keywords)
        graph = read_graph(target)
        changed = _outline(graph) != _outline(source.graph)
        return replace(source, name=name, graph=graph, note=note, findings=[], changed=changed)

    def restamped(self, source: ModelVariant, version: int) -> ModelVariant:
        """Return the variant that declares this IR version."""
        return self.make("restamped", source, rewrites.restamp, version)

    def with_opset(self, source: ModelVariant, version: int) -> ModelVariant:
        """Return the variant that is converted to this opset."""
        return self.make("opset", source, rewrites.convert_opset, version)

    def fused(
        self, source: ModelVariant, quickly: bool = False, for_cpu: bool = False
    ) -> ModelVariant:
        """Return the variant whose transformer blocks are fused."""
        inputs = str(self.input_for(source.graph, self.experiment.inputs[0]))
        made = self.make("fused", source, rewrites.fuse, inputs, self._libraries, quickly, for_cpu)
        return replace(made, is_fused=True)

    @property
    def _libraries(self) -> list[str]:
        return list(self.experiment.settings.custom_ops)

    def with_constant_weights(self, source: ModelVariant) -> ModelVariant:
        """Return the variant whose weights are not listed as inputs."""
        return self.make("constant-weights", source, rewrites.make_weights_constant)

    def with_own_weights(self, source: ModelVariant) -> ModelVariant:
        """Return the variant whose branches and loops hold the weights that they multiply by."""
        return self.make("own-weights", source, rewrites.own_weights)

    def optimized(self, source: ModelVariant) -> ModelVariant:
        """Return the variant that ONNX Runtime has optimized for the CPU, to start sooner."""
        return self.make("optimized", source, rewrites.optimize, self._libraries)

    def unpadded(self, source: ModelVariant) -> ModelVariant:
        """Return the variant that runs each row of a batch alone, without its padding."""
        original = self.experiment.workload.graph
        if reason := unpadding.why_not_unpadded(original):
            raise ConversionError(f"{reason}.", "Leave that step out.")
        mask = unpadding.padding_mask(original)
        assert mask is not None
        if source.graph.opsets.get("", 0) < unpadding.LEAST_OPSET:
            source = self.with_opset(source, unpadding.LEAST_OPSET)
        made = self.make("unpadded", source, unpadding.unpad, mask.name)
        return replace(made, is_fused=True)  # Its sums are taken in another order too.

    def unsigned(self, source: ModelVariant) -> ModelVariant:
        """Return the variant whose signed int8 activations are unsigned."""
        return self.make("unsigned", source, quantized.to_unsigned)

    def in_blocks(self, source: ModelVariant, bits: int) -> ModelVariant:
        """Return the variant whose float products have their weights in blocks of so many bits."""
        made = self.make(f"blocks-{bits}bit", source, quantized.to_blocks, bits)
        return replace(made, is_lossy=True, changed=made.note != rewrites.NOTHING_QUANTIZED)

    def in_int8_columns(self, source: ModelVariant) -> ModelVariant:
        """Return the variant whose products are quantized dynamically, with no second try."""
        made = self.make("int8-dynamic", source, quantized.to_int8_columns, self.products_saturate)
        return replace(made, is_lossy=True, changed=made.note != rewrites.NOTHING_QUANTIZED)

    @functools.cached_property
    def products_saturate(self) -> bool:
        """Whether int8 weights need a reduced range on this CPU."""
        return self.convert(quantized.products_saturate)

    def fixed(self, source: ModelVariant) -> ModelVariant:
        """Return the variant whose inputs have the workload's sizes, and no others."""
        record = self.experiment.workload.record
        shapes = {fed.name: list(fed.shape) for fed in record.inputs}
        made = self.make("fixed", source, rewrites.fix_shapes, shapes, record.dims)
        return replace(made, has_fixed_shapes=True)

    def folded(self, source: ModelVariant) -> ModelVariant:
        """Return the variant whose constants are folded."""
        return self.make("folded", source, rewrites.fold, self._libraries)

    def ranges(self, graph: Graph, sets: Sequence[InputSet]) -> Ranges:
        """Measure the largest value of each tensor on these sets, on the CPU."""
        fitting = self._sets_for(graph, sets)
        with self.experiment.launch(self.experiment.cpu) as child:
            return measure_ranges(child, graph, fitting, min(self._seconds_left, _RANGES_SECONDS))

    @property
    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def fp16(
        self, source: ModelVariant, keep_io_types: bool = True, keep: tuple[str, ...] = ()
    ) -> ModelVariant:
        """Return the fp16 variant, with fp32 where it would overflow and where `keep` says.

        `keep` names nodes or operators.
        """
        if source.graph.precision == "fp16":
            raise ConversionError("it is in fp16 already.", "Give the fp32 model.")
        asked = _nodes_named(source.graph, keep)
        ranges = self.ranges(source.graph, self.experiment.reference.sets)
        needed = list(dict.fromkeys([*ranges.needing_fp32, *asked]))

        def convert(kept: list[str]) -> ModelVariant:
            return self.make("fp16", source, rewrites.to_fp16, keep_io_types, kept)

        made = self._with_least_damage(source, convert, needed, with_readers=True)
        made.findings.extend(_range_findings(source.graph, ranges, needed))
        if overflow := self._remaining_overflow(made, ranges, keep_io_types):
            made.findings.append(overflow)
        return made

    def _remaining_overflow(
        self, made: ModelVariant, before: Ranges, keep_io_types: bool
    ) -> Finding | None:
        """Run the fp16 variant on the sets that gave the largest values, and report an infinity."""
        sets = self.experiment.reference.sets
        peak_names = set(before.reached_on.values())
        peak_sets = [input_set for input_set in sets if input_set.name in peak_names]
        after = self.ranges(made.graph, peak_sets or sets[:1])
        infinite = {name: value for name, value in after.largest.items() if value == np.inf}
        remedy = "Name more nodes with `--keep-fp32`."
        if not keep_io_types:
            remedy = "Keep the inputs and outputs in fp32."
        return replace(after, largest=infinite).finding("error", remedy)

    def int8(
        self,
        source: ModelVariant,
        kind: str,
        per_channel: bool = False,
        reduce_range: bool = False,
        calibration: Inputs = None,
        *,
        keep: Sequence[str] = (),
        with_tables: bool = True,
        clips: bool = True,
    ) -> ModelVariant:
        """Return the quantized variant. `kind` is "dynamic" or "static".

        The nodes in `keep` stay in float from the first try on. `rewrites.to_int8` has the rest.
        """
        calibrating = Calibration()
        if kind == "static":
            calibrating = calibration_for(self.experiment, calibration)
        files = [str(file) for file in calibrating.files]
        source = replace(source, seen_sets=calibrating.seen_sets)
        least_opset = _PER_CHANNEL_OPSET if files and per_channel else _LEAST_OPSET
        opset_note = ""
        if source.graph.opsets.get("", least_opset) < least_opset:
            source = self.with_opset(source, least_opset)
            opset_note = source.note
        ranges_file = str(self.experiment.scratch / f"ranges-{self._count}.json")
        symmetric = self._judge_on.provider.needs_symmetric_int8

        def convert(kept: list[str]) -> ModelVariant:
            return self.make(
                f"int8-{kind}",
                source,
                rewrites.to_int8,
                calibration=files,
                per_channel=per_channel,
                reduce_range=reduce_range,
                keep=kept,
                ranges_file=ranges_file,
                symmetric=symmetric,
                with_tables=with_tables,
                clips=clips,
            )

        made = self._with_least_damage(source, convert, [*keep], with_readers=kind == "static")
        if made.note == rewrites.NOTHING_QUANTIZED:
            made = replace(made, changed=False)
        made = replace(made, note=rewrites.joined_notes(opset_note, made.note))
        for finding in calibrating.findings:
            made.findings.append(replace_fields(finding, message=f"Calibration: {finding.message}"))
        if files and calibration is None and self.experiment.workload.generated:
            made.findings.append(_generated_calibration_finding(made))
        return made

    def _with_least_damage(
        self,
        source: ModelVariant,
        convert: Callable[[list[str]], ModelVariant],
        kept: list[str],
        with_readers: bool,
    ) -> ModelVariant:
        """Return the first try that agrees with the original or, if none does, the plain one."""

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
        try:
            first = _Try(plain, self._judge(plain))
            if first.agreement.verdict != "differ" or self._seconds_left < try_seconds:
                return replace(plain, has_passed=first.agreement.verdict == "match")
            return self._retry(source, first, attempt, with_readers)
        except (ProviderError, ConversionError):
            return plain  # `verify` will report it.

    def _retry(
        self,
        source: ModelVariant,
        first: _Try,
        attempt: Callable[[list[str]], ModelVariant],
        with_readers: bool,
    ) -> ModelVariant:
        """Keep more and more nodes in float, until a try agrees or the suspects or time run out."""
        plain = first.variant
        tries = [first]
        with contextlib.closing(self._suspects(source, tries, with_readers)) as suspects:
            for nodes in suspects:
                if set(nodes) <= set(tries[-1].variant.kept_float):
                    continue
                start = time.monotonic()
                made = attempt(nodes)
                agreement = self._judge(made)
                try_seconds = time.monotonic() - start  # Only the first try had to calibrate.
                tries.append(_Try(made, agreement))
                if agreement.verdict != "differ":
                    self._forget(plain)
                    made.findings.append(_kept_finding(made, first.agreement))
                    return replace(made, has_passed=agreement.verdict == "match")
                self._forget(made)
                if self._seconds_left < try_seconds:
                    return plain
        note = "keeping up to half of it in fp32 does not help enough"
        return replace(plain, note=rewrites.joined_notes(plain.note, note))

    def _suspects(
        self, source: ModelVariant, tries: list[_Try], with_readers: bool
    ) -> Generator[list[str], None, None]:
        """Yield the nodes to keep in float on the next try, which the caller adds to `tries`."""
        graph = source.graph
        float_nodes = FloatNodes(graph, with_readers)
        plain = tries[0]

        def by_tensors(share: float) -> list[str]:
            made, agreement = tries[-1]
            self._choosing_sets.add(self.worst_set(agreement).name)
            tensors = self.differences(graph, made, self._judge_on, agreement)
            only_ruin = agreement.cause == "slices"
            return float_nodes.more(list(made.kept_float), tensors, only_ruin, share)

        shares = list(_SHARES_KEPT)
        if plain.agreement.cause == "slices":  # The whole is close, so one place does the damage.
            yield by_tensors(shares.pop(0))
        elif with_readers and plain.variant.graph.precision == "int8":
            for nodes in first_blocks(graph):
                yield list(dict.fromkeys([*nodes, *plain.variant.kept_float]))
        sensitivity = self._sensitivity(graph, plain.variant.graph)
        if sensitivity is None:
            for share in shares:
                yield by_tensors(share)
            return
        with contextlib.closing(sensitivity):
            yield from self._by_sensitivity(sensitivity, tries, most_tries=len(shares))

    def _by_sensitivity(
        self, sensitivity: Sensitivity, tries: list[_Try], most_tries: int
    ) -> Iterator[list[str]]:
        """Yield the fewest nodes that meet a goal, which gets stricter after each failed try."""
        allowance = self.allowance(tries[0].variant, self._judge_on)
        goal = 1.0  # the share of the allowance that may be used
        for _ in range(most_tries):
            agreement = tries[-1].agreement
            goal *= _ROOM
            spent = allowance.spent_by(agreement)
            if spent <= 1:  # Answers or the user's metric failed, though the error was allowed.
                goal = min(goal, spent / 2)
            seconds = min(_RANKING_SECONDS, self._seconds_left / 4)
            nodes = sensitivity.fewest(self.worst_set(agreement), allowance, goal, seconds)
            self._choosing_sets.update(input_set.name for input_set in sensitivity.used_sets)
            if nodes is None:
                return
            yield list(dict.fromkeys([*tries[0].variant.kept_float, *nodes]))

    def _sensitivity(self, source: Graph, converted: Graph) -> Sensitivity | None:
        is_small = source.file_bytes < _LARGEST_SWITCHABLE
        if converted.precision == "int8" and is_small and not source.bodies:
            with contextlib.suppress(ProviderError, ConversionError):
                return Sensitivity(self.experiment, self.convert, source, converted)
        return None

    def worst_set(self, agreement: Agreement) -> InputSet:
        """Return the set of inputs on which the outputs were worst, or else the first."""
        sets = self.experiment.reference.sets
        for input_set in sets:
            if input_set.name == agreement.worst_set:
                return input_set
        return sets[0]

    @property
    def _judge_on(self) -> Target:
        return self._target or self.experiment.cpu

    def _judge(self, variant: ModelVariant) -> Agreement:
        checked = self.verify(variant, self._judge_on)
        self._judged[variant.graph.path] = checked
        if self._target is None:
            self._forget(variant)
        return checked.agreement

    def _forget(self, variant: ModelVariant) -> None:
        if checked := self._judged.pop(variant.graph.path, None):
            checked.process.close()

    def differences(
        self, original: Graph, variant: ModelVariant, target: Target, agreement: Agreement
    ) -> list[tensor_errors.TensorDifference]:
        """Compare the two tensor by tensor, on the set where the outputs were worst."""
        experiment = self.experiment
        names = tensor_errors.counterparts(original, variant.graph)
        file = self.worst_set(agreement).file
        key = (original.path, file)
        if key not in self._expected:
            every_name = list(computed(original))
            on_cpu = experiment.launch(experiment.cpu)
            self._expected = {key: tensor_errors.sample_tensors(on_cpu, original, every_name, file)}
        actual = tensor_errors.sample_tensors(
            experiment.launch(target),
            variant.graph,
            list(names.values()),
            self.input_for(variant.graph, file),
        )
        allowance = self.allowance(variant, target)
        return tensor_errors.differences(original, self._expected[key], actual, names, allowance)

    def allowance(self, variant: ModelVariant, target: Target) -> Allowance:
        """Return how far the variant's outputs may be from the reference, on that target."""
        precisions = [variant.graph.precision]
        usual = self.experiment.allowance(target, precisions, variant.is_fused, variant.is_lossy)
        return replace(usual, seen_sets=variant.seen_sets)

    def input_for(self, graph: Graph, file: Path) -> Path:
        """Return the file of that set of inputs, in fp16 where this variant takes it so."""
        if _input_types(graph) == _input_types(self.experiment.workload.graph):
            return file
        types = {info.name: numpy_type(info) for info in graph.inputs if info.container == "tensor"}
        feeds = dict(arrays.load(file))
        for name in feeds.keys() & types.keys():
            feeds[name] = feeds[name].astype(types[name])
        narrow = file.with_suffix(".narrow.npz")
        arrays.save(narrow, feeds)
        return narrow

    def _sets_for(self, graph: Graph, sets: Sequence[InputSet]) -> list[InputSet]:
        return [
            replace(input_set, file=self.input_for(graph, input_set.file)) for input_set in sets
        ]

    def verify(
        self,
        variant: ModelVariant,
        target: Target,
        *,
        all_shapes: bool = False,
        reference: Reference | None = None,
    ) -> VerifiedSession:
        """Check the variant on the target, against the experiment's reference or the given one."""
        experiment = self.experiment
        graph = variant.graph
        if target == self._target and not all_shapes and graph.path in self._judged:
            return self._judged.pop(graph.path)
        allowance = self.allowance(variant, target)
        runner = experiment.runner(target, graph.path)
        reference = experiment.reference_for(
            runner.process, all_shapes=all_shapes, reference=reference
        )
        sets = self._sets_for(graph, reference.sets)
        timed = self._sets_for(graph, reference.timed)
        try:
            return verify(runner, replace(reference, sets=sets, timed=timed), allowance)
        except ProviderError:
            runner.deactivate()
            raise


def difference_data(agreement: Agreement) -> dict[str, object]:
    """Return the data of a finding that quotes the `detail` of a failed check."""
    data: dict[str, object] = {"cause": agreement.cause}
    if agreement.cause == "error":
        data["error"] = agreement.error
    return data


def _nodes_named(graph: Graph, names: Sequence[str]) -> list[str]:
    """Return the nodes that have one of these names or operators. Raise on an unknown name."""
    known = [*graph.operators, *(node.title for node in graph.nodes)]
    for name in names:
        if name not in known:
            cause = f"The model has no node or operator '{name}'."
            raise WorkbenchError(cause, choices(name, known))
    return [node.title for node in graph.nodes if node.title in names or node.operator in names]


def _range_findings(graph: Graph, ranges: Ranges, kept: list[str]) -> list[Finding]:
    every_node = {node.title for node in computed(graph).values()}
    if every_node <= set(ranges.needing_fp32):
        remedy = (
            "Every node would have to stay in fp32. Scale the inputs down, or keep the fp32 model."
        )
        return ranges.findings("error", remedy)
    remedy = f"The fp16 model keeps these in fp32: {', '.join(kept[:_MOST_NODES_NAMED])}."
    return ranges.findings("warning", remedy)


def _generated_calibration_finding(variant: ModelVariant) -> Finding:
    message = (
        "The static int8 model was calibrated on generated inputs, whose value ranges differ from "
        "real data."
    )
    remedy = "Give real inputs with `--inputs` before you ship it."
    return Finding("calibration-generated", "warning", message, remedy, subject=variant.name)


def _kept_finding(variant: ModelVariant, plain: Agreement) -> Finding:
    count = len(variant.kept_float)
    message = (
        f"The {variant.name} model keeps {counted(count, 'node')} in fp32, "
        f"because converting every node fails the accuracy check: {plain.detail}."
    )
    remedy = "If you convert it yourself, exclude the nodes in `kept_float`."
    data = {"kept_nodes": count, **difference_data(plain)}
    return Finding("kept-in-float", "info", message, remedy, subject=variant.name, data=data)


def _input_types(graph: Graph) -> list[int]:
    return [info.element_type for info in graph.inputs]


def _outline(graph: Graph) -> tuple[object, ...]:
    """Return what shows that a model changed. No rewrite changes a weight and none of this."""
    nodes = sorted((node.operator, node.inputs, node.outputs) for node in graph.nodes)
    ends = graph.inputs, graph.outputs, graph.overridable
    return nodes, ends, graph.parameters, graph.ir_version, graph.opsets.get("")
