"""What the measurements of one request share: the workload, the targets and the reference."""

import contextlib
import dataclasses
import functools
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from workbench.arguments import as_list
from workbench.eps import CPU
from workbench.eps.provider import Precision
from workbench.errors import ProviderError, ProviderUnavailableError, WorkbenchError
from workbench.files import PathLike, scratch_folder
from workbench.measure.agreement import TOLERANCES, Allowance
from workbench.measure.builds import Builds
from workbench.measure.candidates import Candidates, Target, resolve
from workbench.measure.findings import fp16_findings, input_findings
from workbench.measure.fingerprint import fingerprint
from workbench.measure.input_sets import InputSet
from workbench.measure.probe import check_runs_anything
from workbench.measure.process import Process
from workbench.measure.reference import Reference, outputs_file
from workbench.measure.reference_run import ReferenceRecorder, ReferenceRun
from workbench.measure.runner import SessionRunner
from workbench.measure.settings import Settings
from workbench.measure.sharing import TAKES_EMULATORS, FactName, SharedFacts
from workbench.measure.verify import VerifiedSession, verify
from workbench.measure.yardstick import Yardstick
from workbench.models.workload import Workload, workload
from workbench.results.base import InputCounts
from workbench.results.records import Environment, Finding, named_options
from workbench.runtime.machine import Machine, survey_machine
from workbench.runtime.runtimes import Runtime
from workbench.runtime.turns import cell_turn
from workbench.worker import arrays
from workbench.worker.protocol import Outputs

# Times on a software device say nothing about hardware, so precision would be wasted on them.
_EMULATED_SECONDS = 0.75
# Fused kernels sum in another order, so they round differently.
_FUSED_TOLERANCE = 10 * TOLERANCES["fp32"]

Resource = TypeVar("Resource")


class Experiment:
    """The setting in which the candidates of one request are run and judged.

    Creating it checks the request. Entering it settles the workload and records the reference.
    Leaving it ends every process that it started. Callers read its attributes, and never set them.

    Args:
        is_thorough: Generate enough inputs to judge a lossy conversion.
        reuses_engines: Let later sessions use what a provider has built. Otherwise all start cold.
        prefers_unoptimized: Take the reference from the unoptimized graph, if an optimizer turns
            out to change the outputs.
        min_cosine: The least cosine similarity at which outputs still count as correct.
        shared: What the sections of a report share. By default, that of the report which started
            this process, if any.
    """

    def __init__(
        self,
        model: PathLike,
        candidates: Candidates,
        settings: Settings,
        *,
        is_thorough: bool = False,
        reuses_engines: bool = True,
        prefers_unoptimized: bool = False,
        min_cosine: float | None = None,
        shared: SharedFacts | None = None,
    ) -> None:
        self.shared = shared or SharedFacts.of_this_process()
        self._is_thorough = is_thorough
        self._reuses_engines = reuses_engines
        self._prefers_unoptimized = prefers_unoptimized
        self._min_cosine = min_cosine
        self.settings = settings
        self.budget = settings.budget
        self.timeout = settings.timeout_seconds
        self.builds = Builds()
        self.yardstick = Yardstick()
        self.workload = workload(
            model, dims=settings.dims, shapes=settings.shapes, inputs=settings.inputs
        )
        _check_not_compiled(self.workload)
        self.machine = survey_machine(settings.python, settings.plugins)
        self.runtime = self.machine.main
        self.named = bool(as_list(candidates))  # Otherwise the targets are all that is installed.
        self.targets = _targets(candidates, settings, self.machine)
        self.cpu = reference_target(self.runtime, settings)
        self.takes_emulators = self.named or self.shared.recall(TAKES_EMULATORS) is not False
        self._requested = self.workload.record

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as self._stack:
            self._stack.enter_context(cell_turn())
            self.scratch = self._stack.enter_context(scratch_folder())
            self._record_reference()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _record_reference(self) -> None:
        run = self._reference_run()
        self.reference = run.reference
        self.inputs = run.inputs
        self.run_ms = run.run_ms
        self.supplied = run.supplied
        self.is_reference_unoptimized = run.is_unoptimized
        self._reference_findings = run.findings

        tolerance = self.allowance(self.cpu, is_fused=True).tolerance
        record = replace(run.workload.record, fingerprint=fingerprint(self.reference, tolerance))
        self.workload = dataclasses.replace(run.workload, record=record)

    def _reference_run(self) -> ReferenceRun:
        """Record the reference, or take it from an earlier section of the report."""
        recorder = ReferenceRecorder(
            self.workload,
            self.settings,
            launch_cpu=lambda: self.launch(self.cpu),
            is_thorough=self._is_thorough,
            prefers_unoptimized=self._prefers_unoptimized,
        )
        name = self.fact_name("reference", self.cpu)
        known = self.shared.recall(name)
        if known and recorder.can_build_on(known):
            return recorder.building_on(known, self.scratch)
        if self.shared.folder is None or self._is_thorough or not self._has_named_inputs:
            return recorder.record(self.scratch)
        run = recorder.record(Path(tempfile.mkdtemp(dir=self.shared.folder)))
        if not run.is_unoptimized:
            self.shared.first(name, run.portable())
        return run

    @property
    def _has_named_inputs(self) -> bool:
        """Arrays have no name, so no other experiment can be known to have the same."""
        return isinstance(self.settings.inputs, str | None)

    def fact_name(self, fact: str, target: Target) -> FactName:
        """Name a fact about the unchanged model on these inputs, as it runs on that target."""
        settings = self.settings
        inputs = settings.inputs if self._has_named_inputs else self.scratch
        workload = (self.workload.path, self._requested, settings.dims, inputs, settings.metric)
        runtime = (target.runtime.interpreter.python, target.runtime.folder)
        options = (sorted(target.options.items()), sorted(target.session_options.items()))
        session = (target.provider.name, target.device_index, target.fixes_shapes, options)
        return (fact, workload, runtime, session)

    def baseline_ms(self, target: Target, measured_ms: float) -> float:
        """Return the time of a run of the unchanged model, against which others are stated.

        A machine's speed drifts, so a report keeps to the time that its first section measured.
        """
        return self.shared.first(self.fact_name("latency", target), measured_ms)

    def keep_open(self, resource: contextlib.AbstractContextManager[Resource]) -> Resource:
        """Enter a context manager, and leave it when the experiment ends."""
        return self._stack.enter_context(resource)

    @property
    def engines(self) -> Path | None:
        """The folder in which providers keep what they build, for later sessions."""
        if not self._reuses_engines:
            return None
        return self.scratch / "engines"

    def launch(self, target: Target) -> Process:
        """Start a process with the target's provider loaded."""
        dims = self.workload.record.dims
        self.raise_if_known_unavailable(target)
        with self._sharing_unavailability(target):
            process = self.keep_open(Process(target, dims, self.timeout, self.builds, self.engines))
        self.shared.first(_device_fact("evidence", target), process.evidence)
        return process

    def raise_if_known_unavailable(self, target: Target) -> None:
        """Raise the error with which an earlier section of the report found it unavailable."""
        error = self.shared.recall(_device_fact("unavailable", target))
        if error and not self.named:
            raise error

    @contextlib.contextmanager
    def _sharing_unavailability(self, target: Target) -> Iterator[None]:
        try:
            yield
        except ProviderUnavailableError as error:
            self.shared.first(_device_fact("unavailable", target), error)
            raise

    def is_known_emulator(self, target: Target) -> bool:
        """Say whether an earlier section of the report found the target's device emulated."""
        return bool(self.shared.recall(_device_fact("evidence", target)) == "emulated")

    def runner(self, target: Target, model: Path | None = None, **options: Any) -> SessionRunner:
        """Return a runner in a process of its own. It is not yet activated."""
        return SessionRunner(self.launch(target), model or self.workload.path, **options)

    def budget_on(self, process: Process) -> float:
        """Return the seconds to spend on timing in that process."""
        if process.evidence == "emulated":
            return min(self.budget, _EMULATED_SECONDS)
        return self.budget

    def reference_for(
        self, process: Process, *, all_shapes: bool = False, reference: Reference | None = None
    ) -> Reference:
        """Return the part of the reference, or of another one, that the process is checked on.

        A software device is slow, so it gets no further generated sets. Unless `all_shapes`, a
        session with fixed shapes gets only the sets that it can take.
        """
        reference = reference or self.reference
        first_sets = reference.sets[:2]
        is_slow = process.evidence == "emulated"
        has_one_shape = process.target.fixes_shapes and not all_shapes and self.workload.record.dims

        def is_wanted(input_set: InputSet) -> bool:
            if has_one_shape and input_set.shapes != first_sets[0].shapes:
                return False
            if is_slow:
                return input_set.is_supplied or input_set.is_typical or input_set in first_sets
            return True

        return reference.only(is_wanted)

    def allowance(
        self,
        target: Target,
        others: Iterable[Precision] = (),
        is_fused: bool = False,
        is_lossy: bool = False,
    ) -> Allowance:
        """Return how far the target's outputs may be from the reference.

        The coarsest precision decides: the target's, the model's or one of `others`.
        """
        precisions = (target.precision, self.workload.graph.precision, *others)
        coarsest = max(precisions, key=TOLERANCES.__getitem__)
        tolerance = TOLERANCES[coarsest]
        if is_fused or self.is_reference_unoptimized:
            tolerance = max(tolerance, _FUSED_TOLERANCE)
        if self.settings.tolerance is not None:
            tolerance = self.settings.tolerance
        return Allowance(
            tolerance=tolerance,
            is_given=self.settings.tolerance is not None,
            min_cosine=self._min_cosine,
            is_lossy=is_lossy,
            precision=coarsest,
            max_changed=self.settings.max_changed_share,
        )

    def verify(
        self,
        runner: SessionRunner,
        *,
        all_shapes: bool = False,
        keeps_outputs: bool = False,
        others: Iterable[Precision] = (),
    ) -> VerifiedSession:
        """Check the runner against the reference.

        A failure is put down to the machine if the provider cannot run the built-in sample either.
        """
        keep = _save_outputs if keeps_outputs else None
        try:
            reference = self.reference_for(runner.process, all_shapes=all_shapes)
            return verify(runner, reference, self.allowance(runner.target, others), keep)
        except ProviderError as error:
            runner.deactivate()
            with self._sharing_unavailability(runner.target):
                check_runs_anything(runner.target, error, self.timeout)
                raise

    def environment(self, target: Target | None = None) -> Environment:
        """Describe the machine for a result. Call it after timing, which measures its speed."""
        if target is None:
            return replace(self.runtime.environment, speed=self.yardstick.speed)
        options = named_options(
            target.provider.name, target.options, target.session_options, target.fixes_shapes
        )
        return replace(target.runtime.environment, speed=self.yardstick.speed, options=options)

    def counts(self, reference: Reference | None = None) -> InputCounts:
        """Count the sets of inputs that were supplied, checked and timed."""
        reference = reference or self.reference
        supplied_and_checked = sum(input_set.is_supplied for input_set in reference.sets)
        return InputCounts(
            inputs_supplied=self.supplied,
            inputs_checked=supplied_and_checked or len(reference.sets),
            inputs_timed=len(set(reference.timed)),
        )

    @property
    def findings(self) -> list[Finding]:
        """A new list of the findings about the model, its inputs and the reference."""
        return [
            *self.workload.findings,
            *self._reference_findings,
            *self._fp16_findings,
            *input_findings(self.workload, self.reference, self.counts()),
        ]

    @functools.cached_property
    def _fp16_findings(self) -> list[Finding]:
        return fp16_findings(self.workload, self.reference, lambda: self.launch(self.cpu))


def reference_target(runtime: Runtime, settings: Settings) -> Target:
    """Return the CPU provider, with whatever options the model may need in order to load."""
    session_options = settings.all_session_options
    session_options.pop("session.disable_cpu_ep_fallback", None)
    return Target("cpu", CPU, runtime, session_options=session_options)


def _device_fact(fact: str, target: Target) -> FactName:
    """Name a fact about the target that holds for any model."""
    device = (target.provider.name, target.device_index, sorted(target.options.items()))
    return (fact, target.runtime.interpreter.python, target.runtime.folder, device)


def _targets(candidates: Candidates, settings: Settings, machine: Machine) -> list[Target]:
    """The candidates with the shared settings, each followed by its provider's alternative."""
    targets = []
    for resolved in resolve(candidates, settings.options, machine):
        target = dataclasses.replace(
            resolved,
            session_options=settings.all_session_options | resolved.session_options,
            fixed_shapes=settings.fixed_shapes or None,
        )
        targets.append(target)
        if alternative := target.variation(target.provider.alternative_options()):
            targets.append(alternative)
    return targets


def _check_not_compiled(work: Workload) -> None:
    if not work.graph.compiled_for:
        return
    cause = (
        f"{work.path.name} is already compiled, for {work.graph.compiled_for}, so the CPU cannot "
        "run it to check the outputs."
    )
    missing = [context for context in work.graph.contexts if context.binary == "missing"]
    if missing:
        cause += f" Its file {missing[0].file or missing[0].partition} is missing too."
    remedy = (
        "Give the model that it was compiled from. To examine the compiled model, use "
        "`workbench inspect`."
    )
    raise WorkbenchError(cause, remedy)


def _save_outputs(input_set: InputSet, outputs: Outputs) -> None:
    arrays.save(outputs_file(input_set, "source"), outputs)
