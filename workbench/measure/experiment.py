"""One experiment's setting: the model, its inputs, the targets and the right outputs."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from workbench.arguments import as_list
from workbench.eps import CPU
from workbench.eps.provider import Precision
from workbench.errors import ProviderError, UnloadableError, WorkbenchError
from workbench.files import PathLike, scratch_folder
from workbench.measure.agreement import (
    TOLERANCES,
    Allowance,
    find_random,
    has_nan,
    read_roles,
    sets_needed,
)
from workbench.measure.builds import Builds
from workbench.measure.candidates import Candidates, Target, resolve
from workbench.measure.failures import diagnose
from workbench.measure.fingerprint import fingerprint
from workbench.measure.inner_tensors import open_exposed
from workbench.measure.input_sets import InputSet, StoredOutputs, size_ranges, spool
from workbench.measure.metric import Metric
from workbench.measure.probe import check_runs_anything
from workbench.measure.process import Process
from workbench.measure.reference import Reference, outputs_file, record_outputs, timed_mix
from workbench.measure.runner import SessionRunner, try_loading
from workbench.measure.self_checks import (
    LEVEL,
    OPTIMIZER_FINDING,
    UNOPTIMIZED,
    SelfCheck,
    checking_session,
)
from workbench.measure.settings import Settings
from workbench.measure.verify import VerifiedSession, verify
from workbench.measure.workload_findings import fp16_findings, input_findings
from workbench.measure.yardstick import Yardstick
from workbench.models.graph import Graph
from workbench.models.workload import Workload, workload
from workbench.results.base import InputCounts
from workbench.results.records import Environment, Finding, named_options
from workbench.runtime.failure import InputFailure, LoadFailure, NodeFailure
from workbench.runtime.machine import survey_machine
from workbench.runtime.runtimes import Runtime
from workbench.runtime.turns import cell_turn
from workbench.worker import arrays
from workbench.worker.protocol import CUSTOM_OPS, Outputs

if TYPE_CHECKING:
    from workbench.diagnosis.inputs import InputDiagnosis

_EMULATED_SECONDS = 0.75
_GENERATING_MS, _MS_FOR_EACH_SET = 1500, 3


class Experiment:
    """Making one checks the request. Entering it settles the workload and its reference outputs,
    and leaving it ends every process that it started."""

    def __init__(
        self,
        model: PathLike,
        candidates: Candidates,
        settings: Settings,
        *,
        is_thorough: bool = False,
        reuses_engines: bool = True,
        prefers_unoptimized: bool = False,
    ) -> None:
        """`is_thorough` generates enough inputs to judge a lossy conversion. Without
        `reuses_engines`, every session starts cold. With `prefers_unoptimized`, the unoptimized
        graph gives the reference if an optimizer turns out to change the outputs."""
        self._prefers_unoptimized = prefers_unoptimized
        self.is_reference_unoptimized = False
        self._self_findings: list[Finding] = []
        self.builds, self._reuses_engines = Builds(), reuses_engines
        self._is_thorough, self.supplied = is_thorough, 0
        self.min_cosine: float | None = None
        self.yardstick = Yardstick()
        self.settings, self.budget, self.timeout = (
            settings,
            settings.budget,
            settings.timeout_seconds,
        )
        self.workload = workload(
            model, dims=settings.dims, shapes=settings.shapes, inputs=settings.inputs
        )
        if source := self.workload.graph.compiled_for:
            absent = [
                c.file or c.partition for c in self.workload.graph.contexts if c.binary == "missing"
            ]
            raise WorkbenchError(
                f"{self.workload.path.name} is already compiled, for {source}, so the CPU cannot "
                f"run it to check the outputs."
                + "".join(f" Its file {name} is missing too." for name in absent[:1]),
                "Give the model that it was compiled from. To examine the compiled model, use "
                "`workbench inspect`.",
            )
        self.machine = survey_machine(settings.python, settings.plugins)
        self.runtime, self.named = self.machine.main, bool(as_list(candidates))
        self.targets = [
            dataclasses.replace(
                each,
                session_options=settings.all_session_options | each.session_options,
                fixed_shapes=settings.fixed_shapes or None,
            )
            for target in resolve(candidates, settings.options, self.machine)
            for each in (target, target.variation(target.provider.alternative))
            if each
        ]
        self.cpu = reference_target(self.runtime, settings)

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as self.stack:
            self.stack.enter_context(cell_turn())
            self.scratch = self.stack.enter_context(scratch_folder())
            # Two different sets of one shape, for what does not go through them all.
            self.inputs = [self.scratch / "first.npz", self.scratch / "second.npz"]
            self.workload, self.reference = self._settle()
            seen = fingerprint(self.reference, self.allowance(self.cpu, is_fused=True).tolerance)
            record = replace(self.workload.record, fingerprint=seen)
            self.workload = dataclasses.replace(self.workload, record=record)
            self.stack = self.stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.stack.close()

    def environment(self, target: Target | None = None) -> Environment:
        """For a result, once it is timed: with the machine's speed and the target's options."""
        if target is None:
            return replace(self.runtime.environment, speed=self.yardstick.speed)
        options = named_options(
            target.provider.name, target.options, target.session_options, target.fixes_shapes
        )
        return replace(target.runtime.environment, speed=self.yardstick.speed, options=options)

    @property
    def engines(self) -> Path | None:
        """Where providers keep what they build, for the experiment's later sessions."""
        return self.scratch / "engines" if self._reuses_engines else None

    def launch(self, target: Target) -> Process:
        process = Process(
            target, self.workload.record.dims, self.timeout, self.builds, self.engines
        )
        return self.stack.enter_context(process)

    def runner(self, target: Target, model: Path | None = None, **options: Any) -> SessionRunner:
        """In a process of its own, and not yet activated."""
        return SessionRunner(self.launch(target), model or self.workload.path, **options)

    def _settle(self) -> tuple[Workload, Reference]:
        """The first guess at inputs that runs, and the CPU provider's outputs for it."""
        with self.runner(self.cpu) as runner:
            try:
                runner.activate()
            except ProviderError as error:
                if not runner.process.worker.is_alive:
                    raise  # A crash or a hang is the provider's, whatever the model.
                raise _unloadable(self.workload, runner.process, error) from None
            settled, outputs = self._first_that_runs(runner)
            random = find_random(settled.graph, outputs[0], lambda: runner.infer(self.inputs[0])[0])
            sets, mix = self._record(runner, settled, outputs[0])
            stored = StoredOutputs([outputs_file(each) for each in sets])
            roles = dataclasses.replace(read_roles(settled.graph), ranked=self._ranked_scores)
            reference = Reference(sets, stored, random, mix, self._metric(runner), roles)
            reference = self._checked(runner, reference)
        record = replace(settled.record, ranges=size_ranges(settled.graph, sets))
        return dataclasses.replace(settled, record=record), reference

    def _checked(self, runner: SessionRunner, reference: Reference) -> Reference:
        """Check the reference against the same model, run in other ways. That ends its session."""
        process, graph = runner.process, self.workload.graph
        check = SelfCheck(process, graph, reference.judged_sets, _recorded, reference.random)
        of_batch = check.batch_finding(runner, self.run_ms)
        if not process.worker.is_alive:
            return reference
        runner.remote.close()  # Two sessions of a large model may not fit in memory.
        of_session = check.session_finding()
        self._self_findings = [each for each in (of_session, of_batch) if each]
        if not (self._prefers_unoptimized and of_session and of_session.id == OPTIMIZER_FINDING):
            return reference
        self.is_reference_unoptimized = True
        with checking_session(process, graph.path, **{LEVEL: UNOPTIMIZED}) as unoptimized:
            return self.recorded_by(unoptimized, reference)

    def recorded_by(self, runner: SessionRunner, reference: Reference) -> Reference:
        """The reference with that runner's outputs, which replace the stored ones."""
        for each in reference.sets:
            try:
                outputs = runner.infer(each.file)[0]
            except ProviderError:
                if not each.is_probe:
                    raise
                outputs = {}
            arrays.save(outputs_file(each), outputs)
        return dataclasses.replace(reference, metric=self._metric(runner))

    def causes_of_difference(self, verified: VerifiedSession, graph: Graph) -> list[Finding]:
        """Whether an optimizer or this CPU changes the outputs of a candidate on the CPU."""
        target = verified.target
        is_reference = (
            graph.path == self.workload.path
            and target.runtime == self.runtime
            and target.session_options == self.cpu.session_options
        )
        if is_reference or not target.provider.is_cpu:
            return []

        def usual_outputs(each: InputSet) -> Outputs:
            return verified.runner.infer(each.file)[0]

        sets, random = self.reference.judged_sets, self.reference.random
        found = SelfCheck(verified.process, graph, sets, usual_outputs, random).session_finding()
        return [found] if found else []

    @functools.cached_property
    def _with_ranked_scores(self) -> SessionRunner:
        names = {each.scores for each in read_roles(self.workload.graph).rankings.values()}
        return open_exposed(self.launch(self.cpu), self.workload.graph, names)

    def _ranked_scores(self, set_name: str) -> Outputs:
        """What ArgMax and TopK chose from, which tells a tie from a mistake."""
        for each in (each for each in self.reference.sets if each.name == set_name):
            with contextlib.suppress(ProviderError):
                return self._with_ranked_scores.infer(each.file)[0]
        return {}

    def _record(
        self, runner: SessionRunner, work: Workload, first: Outputs
    ) -> tuple[list[InputSet], list[InputSet]]:
        """The sets that are checked, and those that are timed."""
        sets, self.supplied = spool(work.supplied_sets(), self.scratch)
        own = self.supplied or len(work.request.mix)  # Further ones only help to check.
        generated = itertools.islice(enumerate(work.generated_sets()), len(sets), None)

        def generate(count: int) -> list[InputSet]:
            return [
                InputSet.saved(name, feeds, self.scratch / f"set-{n}.npz", False, n < own)
                for n, (name, feeds) in itertools.islice(generated, max(count, 0))
            ]

        def explain(each: InputSet, error: ProviderError) -> WorkbenchError:
            return diagnose(InputFailure(work, error, each.file, each.name)).error()

        sets, self.run_ms = record_outputs(
            runner, sets + generate(max(own, 2) - max(len(sets), self.supplied)), explain
        )
        if self.supplied == 1:
            sets[1:] = [_as_probe(each) for each in sets[1:]]
        if self._is_thorough and not self.supplied:
            affordable = int(_GENERATING_MS / (self.run_ms + _MS_FOR_EACH_SET))
            needed = sets_needed(first, read_roles(work.graph))
            if more := generate(min(needed, affordable) - len(sets)):
                sets += record_outputs(runner, more, explain)[0]
        shares = work.request.sets.shares if work.request.sets else None
        return sets, timed_mix(sets, self.run_ms, self.budget, shares)

    def _metric(self, runner: SessionRunner) -> Metric | None:
        if (function := self.settings.metric) is None:
            return None
        try:
            score = runner.score(function)
        except ProviderError as error:
            cause = f"The model fails on the inputs that the metric gives it: {error.reason}."
            remedy = "Give `run` a dict that maps input names to arrays."
            if found := diagnose(NodeFailure(self.workload.graph, error)):
                cause, remedy = f"{cause} {found.message}", found.remedy
            raise WorkbenchError(cause, remedy) from None
        if not math.isfinite(score):
            raise WorkbenchError(
                f"The metric is {score} for the original model.", "Return a finite number."
            )
        return Metric(function, score, self.settings.max_drop or "0")

    def reference_for(self, process: Process, *, all_shapes: bool = False) -> Reference:
        """Without further generated sets for a software device, which is slow. Unless
        `all_shapes`, a session with fixed shapes gets only the sets that it can take."""
        first, is_slow = self.reference.sets[:2], process.evidence == "emulated"
        one_shape = process.target.fixes_shapes and not all_shapes and self.workload.record.dims

        def is_wanted(each: InputSet) -> bool:
            is_extra = not (each.is_supplied or each.is_typical or each in first)
            return not (is_slow and is_extra) and not (one_shape and each.shapes != first[0].shapes)

        return self.reference.only(is_wanted)

    def counts(self, reference: Reference | None = None) -> InputCounts:
        sets = (reference := reference or self.reference).sets
        checked = sum(each.is_supplied for each in sets) or len(sets)
        return InputCounts(
            inputs_supplied=self.supplied,
            inputs_checked=checked,
            inputs_timed=len(set(reference.timed)),
        )

    def _save(self, work: Workload) -> None:
        for file, feeds in zip(self.inputs, (work.feeds, work.other_feeds), strict=True):
            arrays.save(file, feeds)

    def _first_that_runs(self, runner: SessionRunner) -> tuple[Workload, list[Outputs]]:
        """Try one guess after another. One that gives NaN is kept only if none does better."""
        original, attempts, fallback = self.workload, 0, None
        failed: list[InputDiagnosis] = []
        fitting = (work for each in failed for work in each.fitting_guesses())
        for work in itertools.chain([original], original.other_guesses(), fitting):
            is_remedy_for_nan = work.record.assumed == original.record.assumed
            if fallback and not is_remedy_for_nan:
                continue
            self._save(work)
            outputs = list[Outputs]()
            try:
                for file in self.inputs:
                    outputs.append(runner.infer(file)[0])
            except ProviderError as error:
                if not runner.process.worker.is_alive:
                    raise
                attempts += 1
                if not failed:
                    name = _supplied_name(work, len(outputs))
                    failed.append(
                        diagnose(InputFailure(work, error, self.inputs[len(outputs)], name))
                    )
                    # A second set may be our rearrangement, which a later guess leaves out.
                    if failed[0].is_certain and not (fallback or outputs):
                        break
                continue
            if not any(map(has_nan, outputs)):
                return work, outputs
            fallback = fallback or (work, outputs)
        if fallback is None:
            raise failed[0].error(attempts)
        self._save(fallback[0])
        return fallback

    def budget_on(self, process: Process) -> float:
        """Precision is wasted on times that say nothing about hardware."""
        return (
            min(self.budget, _EMULATED_SECONDS) if process.evidence == "emulated" else self.budget
        )

    def allowance(
        self,
        target: Target,
        others: Iterable[Precision] = (),
        is_fused: bool = False,
        is_lossy: bool = False,
    ) -> Allowance:
        precisions = (target.precision, self.workload.graph.precision, *others)
        is_fused = is_fused or self.is_reference_unoptimized
        least = 10 * TOLERANCES["fp32"] if is_fused else 0  # Fused kernels sum in another order.
        usual, given = (
            max(least, *(TOLERANCES[each] for each in precisions)),
            self.settings.tolerance,
        )
        return Allowance(
            usual if given is None else given,
            given is not None,
            self.min_cosine,
            is_lossy,
            max(precisions, key=TOLERANCES.__getitem__),
            self.settings.max_changed_share,
        )

    def verify(
        self,
        runner: SessionRunner,
        *,
        all_shapes: bool = False,
        keeps_outputs: bool = False,
        others: Iterable[Precision] = (),
    ) -> VerifiedSession:
        """A failure is put down to the machine if the provider cannot run the sample either."""
        try:
            reference = self.reference_for(runner.process, all_shapes=all_shapes)
            return verify(
                runner,
                reference,
                self.allowance(runner.target, others),
                _keep if keeps_outputs else None,
            )
        except ProviderError as error:
            runner.deactivate()
            check_runs_anything(runner.target, error, self.timeout)
            raise

    @functools.cached_property
    def _fp16_findings(self) -> list[Finding]:
        return fp16_findings(self.workload, self.reference, lambda: self.launch(self.cpu))

    @property
    def findings(self) -> list[Finding]:
        of_inputs = input_findings(self.workload, self.reference, self.counts())
        return [*self.workload.findings, *self._self_findings, *self._fp16_findings, *of_inputs]


def _unloadable(work: Workload, process: Process, error: ProviderError) -> UnloadableError:
    failure = LoadFailure(
        workload=work,
        error=error,
        runtime_version=process.target.runtime.version,
        has_custom_ops=CUSTOM_OPS in process.target.session_options,
        worker=process.worker,
        try_loading=functools.partial(try_loading, process),
    )
    cause = diagnose(failure)
    return UnloadableError(cause.message, cause.remedy)


def _supplied_name(work: Workload, place: int) -> str | None:
    """Of the first or the second set, where the user gave several."""
    head = work.request.sets.head if work.request.sets else []
    return head[place][0] if len(head) > 1 and place < len(work.request.alike) else None


def _as_probe(each: InputSet) -> InputSet:
    return dataclasses.replace(each, name="the supplied set, rearranged", is_probe=True)


def _recorded(each: InputSet) -> Outputs:
    outputs: Outputs = arrays.load(outputs_file(each))
    return outputs


def _keep(each: InputSet, outputs: Outputs) -> None:
    arrays.save(outputs_file(each, "source"), outputs)


def reference_target(runtime: Runtime, settings: Settings) -> Target:
    """The CPU, with whatever the model may need in order to load."""
    shared = settings.all_session_options
    shared.pop("session.disable_cpu_ep_fallback", None)
    return Target("cpu", CPU, runtime, session_options=shared)
