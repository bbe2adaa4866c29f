"""Take a plan's steps in turn, checking and timing the result of each."""

import contextlib
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from workbench.commands.prepare.findings import preparation_findings
from workbench.commands.prepare.plan import Plan
from workbench.commands.prepare.publishing import publish
from workbench.commands.prepare.result import Preparation, Status, Step
from workbench.convert import rewrites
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
from workbench.runtime.conversion import ConversionError
from workbench.worker import arrays

_LARGEST_TO_EVALUATE = 50 * 10**6  # onnx's evaluator is plain numpy.
_MOST_BYTES_SIDE_BY_SIDE = 4 * 10**9
_SETS_FOR_A_HINT = 16


class StepRun:
    def __init__(
        self,
        converter: ModelConverter,
        target: Target,
        original: Graph | None,
        findings: list[Finding],
    ) -> None:
        self.converter, self.experiment, self.target = converter, converter.experiment, target
        self.original = original
        self.findings = findings
        self.steps: dict[str, Step] = {}
        self.made: dict[str, tuple[ModelVariant, VerifiedSession]] = {}

    def all_steps(self, start: ModelVariant, plan: Plan) -> Preparation:
        self._add(start, self.converter.verify(start, self.target))
        if start.name == "repaired":
            agreement = start.checked or self._by_onnx()
            self.steps["repaired"] = replace(self.steps["repaired"], agreement=agreement)
        latest, makers = start, list(self._makers(plan))
        with steps_bar("Converting", len(makers)) as bar:
            for name, make in makers:
                variant = self._try(name, make, latest)
                latest = variant if variant and not variant.is_lossy else latest
                bar.update()
        if not plan.fp16 and start.graph.precision == "fp32":
            with contextlib.suppress(ProviderError):
                remedy = "If you convert it, use `--fp16`, which keeps such nodes in fp32."
                sets = stratified(self.experiment.reference.sets, _SETS_FOR_A_HINT)
                overflow = self.converter.ranges(start.graph, sets).finding("info", remedy)
                self.findings += filter(None, [overflow])
        self._time()
        record = self.experiment.workload.record
        if self.original and start.name != "original":
            record = replace(record, name=self.original.path.name)
        return Preparation(
            environment=self.experiment.environment(self.target),
            model=record,
            provider=self.target.provider.name,
            evidence=self.made[start.name][1].process.evidence,
            steps=tuple(self.steps.values()),
            **self.experiment.counts(
                self.experiment.reference_for(self.made[start.name][1].process)
            ),
        )

    def _makers(self, plan: Plan) -> Iterator[tuple[str, Callable[[ModelVariant], ModelVariant]]]:
        converter, options = self.converter, (plan.per_channel, plan.reduce_range, plan.calibration)
        makers: dict[str, tuple[object, Callable[[ModelVariant], ModelVariant]]] = {
            "restamped": (
                plan.ir,
                lambda v: converter.make("restamped", v, rewrites.restamp, plan.ir or 0),
            ),
            "opset": (
                plan.opset,
                lambda v: converter.make("opset", v, rewrites.convert_opset, plan.opset or 0),
            ),
            # Before shapes are folded away, since its patterns look for their nodes.
            "fused": (plan.fuse, converter.fused),
            "fixed": (plan.fix_shapes, converter.fixed),
            "folded": (plan.fold, converter.folded),
            "fp16": (plan.fp16, lambda v: converter.fp16(v, plan.keep_io_types, plan.keep_fp32)),
            "int8-dynamic": (
                "dynamic" in plan.int8,
                lambda v: converter.int8(v, "dynamic", *options),
            ),
            "int8-static": ("static" in plan.int8, lambda v: converter.int8(v, "static", *options)),
        }
        return ((name, make) for name, (wanted, make) in makers.items() if wanted)

    def _try(
        self, name: str, make: Callable[[ModelVariant], ModelVariant], source: ModelVariant
    ) -> ModelVariant | None:
        """The variant, if later steps may build on it."""
        try:
            variant = make(source)
            if variant.changed:
                checked = self.converter.verify(variant, self.target)
            else:
                checked = self.made[source.name][1]
        except (ConversionError, ProviderError) as error:
            self.steps[name] = Step(name=name, status="failed", note=error.reason)
            return None
        self._add(variant, checked)
        if checked.agreement.verdict != "differ":
            return variant
        with contextlib.suppress(ProviderError):
            tensors = self.converter.differences(
                source.graph, variant, self.target, checked.agreement
            )
            node = first_to_diverge(source.graph, tensors, checked.agreement)
            self.steps[name] = replace(self.steps[name], diverges_at=node)
        return None

    def _add(self, variant: ModelVariant, checked: VerifiedSession) -> None:
        graph = variant.graph
        verdict = checked.agreement.verdict
        status: Status = "ok"
        if verdict == "differ" or any(each.severity == "error" for each in variant.findings):
            status = "differs"
        elif verdict == "unproven" and variant.is_lossy and variant.changed:
            status = "unproven"
        self.made[variant.name] = variant, checked
        self.findings += variant.findings
        self.steps[variant.name] = Step(
            name=variant.name,
            status=status,
            note=variant.note or ("" if variant.changed else "there was nothing to change"),
            changed=variant.changed,
            kept_float=variant.kept_float,
            lossy=variant.is_lossy,
            file_bytes=sum(file.stat().st_size for file in graph.files),
            nodes=len(graph.nodes) - graph.operators["Constant"],
            shape_nodes=graph.shape_nodes,
            agreement=checked.agreement,
            cosine=checked.agreement.cosine,
        )
        if sum(step.file_bytes or 0 for step in self.steps.values()) > _MOST_BYTES_SIDE_BY_SIDE:
            for _, each in self.made.values():
                each.process.close()

    def _by_onnx(self) -> Agreement:
        """A repaired model is the experiment's reference, so something else must vouch for it."""
        assert self.original is not None
        experiment, file = self.experiment, self.experiment.scratch / "evaluated.npz"
        allowance, reference = experiment.allowance(self.target), experiment.reference
        with (
            contextlib.suppress(ProviderError),
            experiment.runner(experiment.cpu, self.original.path) as runner,
        ):
            return verify(runner, reference, allowance).agreement
        if experiment.workload.record.file_bytes <= _LARGEST_TO_EVALUATE:
            with contextlib.suppress(ConversionError):
                few = reference.only(lambda each: each in reference.sets[:2])
                given = str(self.original.path), [str(each.file) for each in few.sets], str(file)
                self.converter.convert(rewrites.evaluate, *given)
                return few.judge(arrays.load(file), allowance)
        return Agreement(
            "unproven", None, allowance.tolerance, "the original model does not run on any provider"
        )

    def _time(self) -> None:
        timed = {
            name: each.runner
            for name, (variant, each) in self.made.items()
            if variant.changed
            and each.process.evidence == "measured"
            and each.process.worker.is_alive
        }
        if len(timed) < 2:
            return
        timing, _ = benchmark(timed, self.experiment.budget, yardstick=self.experiment.yardstick)
        first = next(iter(timing.samples), "")
        for name, (ms, ci, versus) in statistics.paired_times(timing.samples, first).items():
            against = versus if first == next(iter(self.steps)) else None
            rounds = tuple(timing.samples[name])
            self.steps[name] = replace(
                self.steps[name], median_ms=ms, ci_ms=ci, against_first=against, rounds=rounds
            )

    def published(self, result: Preparation, plan: Plan, output: Output | None) -> Preparation:
        """A lossy model is written whatever its error; any other only if it matches."""
        kept = [
            variant
            for name, (variant, _) in self.made.items()
            if name != "original" and (variant.is_lossy or self.steps[name].status == "ok")
        ]
        graphs = {each.name: each.graph for each in kept}
        if isinstance(output, OutputFile):
            graphs = {
                name: graph for name, graph in graphs.items() if name == result.steps[-1].name
            }
        if not kept and (failed := next((s for s in result.steps if s.status == "failed"), None)):
            cause = f"The {failed.name} step failed: {failed.note}."
            raise WorkbenchError(cause, "Leave that step out, or export the model again with it.")
        paths = publish(graphs, output) if output and graphs else {}
        steps = tuple(replace(step, path=paths.get(step.name)) for step in result.steps)
        result = replace(result, steps=steps)
        generated = bool(self.experiment.workload.generated)
        operators = self.experiment.workload.graph.operators
        has_products = any(operators[name] for name in ("MatMul", "Gemm", "Attention", "LSTM"))
        return result.with_findings(
            [*preparation_findings(result, plan, generated, has_products), *self.findings]
        )
