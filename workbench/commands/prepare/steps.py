"""Take a plan's steps in turn, checking and timing the result of each."""

import contextlib
import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from workbench.commands.prepare.findings import Circumstances, preparation_findings
from workbench.commands.prepare.plan import INT8_KINDS, Plan
from workbench.commands.prepare.publishing import publish
from workbench.commands.prepare.result import Preparation, Status, Step
from workbench.convert import rewrites
from workbench.convert.child import ConversionError
from workbench.convert.variants import ModelConverter, ModelVariant
from workbench.errors import ProviderError, WorkbenchError
from workbench.measure import statistics
from workbench.measure.benchmark import benchmark
from workbench.measure.candidates import Target
from workbench.measure.input_sets import stratified
from workbench.measure.tensor_errors import first_to_diverge
from workbench.measure.verify import VerifiedSession, verify
from workbench.models.graph import Graph
from workbench.progress import steps_bar
from workbench.results.output import Output, OutputFile
from workbench.results.records import Agreement, Finding
from workbench.worker import arrays

# onnx's evaluator is plain numpy, so it gets only a small model and a few sets of inputs.
_LARGEST_TO_EVALUATE = 50 * 10**6
_SETS_TO_EVALUATE = 2
# Timing needs all sessions at once. Beyond this size it is given up, to spare the memory.
_MOST_BYTES_SIDE_BY_SIDE = 4 * 10**9
_SETS_FOR_A_HINT = 16  # Nobody asked for fp16, so its overflows are looked for in only a few sets.
_PRODUCTS = ("MatMul", "Gemm", "Attention", "LSTM")

_Maker = Callable[[ModelVariant], ModelVariant]


class _CheckedVariant(NamedTuple):
    variant: ModelVariant
    session: VerifiedSession


class StepRun:
    """One run through a plan. `original` is None for a model that was exported from PyTorch."""

    def __init__(
        self,
        converter: ModelConverter,
        target: Target,
        original: Graph | None,
        findings: list[Finding],
    ) -> None:
        self.converter = converter
        self.experiment = converter.experiment
        self.target = target
        self.original = original
        self.findings = findings
        self.steps: dict[str, Step] = {}
        self.made: dict[str, _CheckedVariant] = {}

    def all_steps(self, start: ModelVariant, plan: Plan) -> Preparation:
        """Make, check and time the model of each step, beginning from `start`."""
        self._add(start, self.converter.verify(start, self.target))
        if start.name == "repaired":
            agreement = start.checked or self._check_repair()
            self.steps["repaired"] = replace(self.steps["repaired"], agreement=agreement)
        latest = start
        makers = self._makers(plan)
        with steps_bar("Converting", len(makers)) as bar:
            for name, make in makers.items():
                variant = self._try(name, make, latest)
                if variant and not variant.is_lossy:
                    latest = variant
                bar.update()
        if not plan.fp16 and start.graph.precision == "fp32":
            self._hint_at_overflow(start.graph)
        self._time()
        return self._result(start)

    def _hint_at_overflow(self, graph: Graph) -> None:
        remedy = "If you convert it, use `--fp16`, which keeps such nodes in fp32."
        with contextlib.suppress(ProviderError):
            sets = stratified(self.experiment.reference.sets, _SETS_FOR_A_HINT)
            if overflow := self.converter.ranges(graph, sets).finding("info", remedy):
                self.findings.append(overflow)

    def _result(self, start: ModelVariant) -> Preparation:
        record = self.experiment.workload.record
        if self.original and start.name != "original":
            record = replace(record, name=self.original.path.name)
        process = self.made[start.name].session.process
        return Preparation(
            environment=self.experiment.environment(self.target),
            model=record,
            provider=self.target.provider.name,
            evidence=process.evidence,
            steps=tuple(self.steps.values()),
            **self.experiment.counts(self.experiment.reference_for(process)),
        )

    def _makers(self, plan: Plan) -> dict[str, _Maker]:
        """Return the function of each step that was asked for, in the order in which they run."""
        converter = self.converter
        makers: dict[str, _Maker] = {}
        if plan.ir:
            makers["restamped"] = partial(converter.restamped, version=plan.ir)
        if plan.opset:
            makers["opset"] = partial(converter.with_opset, version=plan.opset)
        if plan.fuse:  # Before shapes are folded away, since its patterns look for their nodes.
            makers["fused"] = converter.fused
        if plan.fix_shapes:
            makers["fixed"] = converter.fixed
        if plan.fold:
            makers["folded"] = converter.folded
        if plan.unsigned:
            makers["unsigned"] = converter.unsigned
        if plan.unpad:
            makers["unpadded"] = converter.unpadded
        if plan.blocks:
            makers[f"blocks-{plan.blocks}bit"] = partial(converter.in_blocks, bits=plan.blocks)
        if plan.fp16:
            makers["fp16"] = partial(
                converter.fp16, keep_io_types=plan.keep_io_types, keep=plan.keep_fp32
            )
        for kind in INT8_KINDS:
            if kind in plan.int8:
                makers[f"int8-{kind}"] = partial(
                    converter.int8,
                    kind=kind,
                    per_channel=plan.per_channel,
                    reduce_range=plan.reduce_range,
                    calibration=plan.calibration,
                )
        return makers

    def _try(self, name: str, make: _Maker, source: ModelVariant) -> ModelVariant | None:
        """Take one step, and return its variant if later steps may build on it."""
        try:
            variant = make(source)
            if variant.changed:
                judged, checked = self._check(variant)
            else:
                judged = variant
                checked = self.made[source.name].session
        except (ConversionError, ProviderError) as error:
            self.steps[name] = Step(name=name, status="failed", note=error.reason)
            return None
        self._add(judged, checked)
        if checked.agreement.verdict != "differ":
            return variant
        with contextlib.suppress(ProviderError):
            tensors = self.converter.differences(
                source.graph, variant, self.target, checked.agreement
            )
            node = first_to_diverge(source.graph, tensors, checked.agreement)
            self.steps[name] = replace(self.steps[name], diverges_at=node)
        return None

    def _check(self, variant: ModelVariant) -> _CheckedVariant:
        """Check a variant. One that is exact on paper, yet moves the outputs, counts as lossy."""
        checked = self.converter.verify(variant, self.target)
        allowance = self.converter.allowance(variant, self.target)
        if self.target.provider.is_cpu and allowance.hides_a_loss(checked.agreement):
            checked.process.close()
            return self._check(dataclasses.replace(variant, is_lossy=True))
        return _CheckedVariant(variant, checked)

    def _add(self, variant: ModelVariant, checked: VerifiedSession) -> None:
        graph = variant.graph
        note = variant.note
        if not note and not variant.changed:
            note = "there was nothing to change"
        self.made[variant.name] = _CheckedVariant(variant, checked)
        self.findings += variant.findings
        self.steps[variant.name] = Step(
            name=variant.name,
            status=_status(variant, checked.agreement),
            note=note,
            changed=variant.changed,
            kept_float=variant.kept_float,
            lossy=variant.is_lossy,
            file_bytes=graph.file_bytes,
            nodes=graph.computing_nodes,
            shape_nodes=graph.shape_nodes,
            agreement=checked.agreement,
            cosine=checked.agreement.cosine,
        )
        if sum(step.file_bytes or 0 for step in self.steps.values()) > _MOST_BYTES_SIDE_BY_SIDE:
            for made in self.made.values():
                made.session.process.close()

    def _check_repair(self) -> Agreement:
        """Compare the repaired model with the original, which the CPU or else onnx itself runs.

        The repaired model is the experiment's reference, so something else must vouch for it.
        """
        assert self.original is not None
        experiment = self.experiment
        allowance = experiment.allowance(self.target)
        reference = experiment.reference
        with (
            contextlib.suppress(ProviderError),
            experiment.runner(experiment.cpu, self.original.path) as runner,
        ):
            return verify(runner, reference, allowance).agreement
        if experiment.workload.record.file_bytes <= _LARGEST_TO_EVALUATE:
            few = reference.only(lambda input_set: input_set in reference.sets[:_SETS_TO_EVALUATE])
            inputs = [str(input_set.file) for input_set in few.sets]
            outputs = str(experiment.scratch / "evaluated.npz")
            with contextlib.suppress(ConversionError):
                self.converter.convert(rewrites.evaluate, str(self.original.path), inputs, outputs)
                return few.judge(arrays.load(outputs), allowance)
        detail = "the original model does not run on any provider"
        return Agreement("unproven", None, allowance.tolerance, detail)

    def _time(self) -> None:
        """Time the distinct models side by side, if at least two of them run on hardware."""
        runners = {}
        for name, (variant, session) in self.made.items():
            process = session.process
            if variant.changed and process.evidence == "measured" and process.worker.is_alive:
                runners[name] = session.runner
        if len(runners) < 2:
            return
        timing, _ = benchmark(runners, self.experiment.budget, yardstick=self.experiment.yardstick)
        baseline = next(iter(timing.samples), "")
        is_first_step = baseline == next(iter(self.steps))
        baseline_ms = None
        if baseline == "original":
            measured_ms = statistics.median(timing.samples[baseline])
            baseline_ms = self.experiment.baseline_ms(self.target, measured_ms)
        times = statistics.paired_times(timing.samples, baseline, baseline_ms)
        for name, (median_ms, ci_ms, comparison) in times.items():
            self.steps[name] = replace(
                self.steps[name],
                median_ms=median_ms,
                ci_ms=ci_ms,
                against_first=comparison if is_first_step else None,
                rounds=tuple(timing.samples[name]),
            )

    def published(self, result: Preparation, plan: Plan, output: Output | None) -> Preparation:
        """Write the models, and return the result with their paths and its findings.

        A lossy model is written whatever its error; any other only if it matches.
        """
        graphs = {}
        for name, (variant, _) in self.made.items():
            if name != "original" and (variant.is_lossy or self.steps[name].status == "ok"):
                graphs[name] = variant.graph
        failed = [step for step in result.steps if step.status == "failed"]
        if failed and not graphs:
            cause = f"The {failed[0].name} step failed: {failed[0].note}."
            raise WorkbenchError(cause, "Leave that step out, or export the model again with it.")
        if isinstance(output, OutputFile):
            last = result.steps[-1].name
            graphs = {name: graph for name, graph in graphs.items() if name == last}
        if output and graphs:
            paths = publish(graphs, output)
            steps = tuple(replace(step, path=paths.get(step.name)) for step in result.steps)
            result = replace(result, steps=steps)
        workload = self.experiment.workload
        circumstances = Circumstances(
            plan,
            on_generated_inputs=bool(workload.generated),
            has_products=any(workload.graph.operators[name] for name in _PRODUCTS),
        )
        return result.with_findings([*preparation_findings(result, circumstances), *self.findings])


def _status(variant: ModelVariant, agreement: Agreement) -> Status:
    has_error = any(finding.severity == "error" for finding in variant.findings)
    if agreement.verdict == "differ" or has_error:
        return "differs"
    if agreement.verdict == "unproven" and variant.is_lossy and variant.changed:
        return "unproven"
    return "ok"
