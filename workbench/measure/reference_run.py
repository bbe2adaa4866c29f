"""Record the reference: find inputs that the model accepts, and run them all on the CPU."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from workbench.errors import ProviderError, UnloadableError, WorkbenchError
from workbench.measure import input_sets
from workbench.measure.agreement import find_random, has_nan, read_roles, sets_needed
from workbench.measure.continuations import continued_sets
from workbench.measure.failures import diagnose
from workbench.measure.inner_tensors import open_exposed
from workbench.measure.input_sets import InputSet, StoredOutputs
from workbench.measure.metric import Metric
from workbench.measure.process import Process
from workbench.measure.reference import Reference, outputs_file, timed_mix
from workbench.measure.runner import SessionRunner, try_loading
from workbench.measure.self_checks import (
    LEVEL,
    OPTIMIZER_FINDING,
    UNOPTIMIZED,
    SelfCheck,
    checking_session,
)
from workbench.measure.settings import Settings
from workbench.models.graph import Graph
from workbench.models.workload import Workload
from workbench.progress import steps_bar
from workbench.results.records import Finding
from workbench.runtime.failure import InputFailure, LoadFailure, NodeFailure
from workbench.worker import arrays
from workbench.worker.protocol import CUSTOM_OPS, Outputs

if TYPE_CHECKING:
    from workbench.diagnosis.inputs import InputDiagnosis

# One set cannot show that the outputs follow the inputs.
_LEAST_SETS = 2
# The time for further generated sets. More would judge a conversion better, and start later.
_GENERATING_MS = 1500
# What a set costs beside its run: it is generated, saved and sent to the worker.
_MS_FOR_EACH_SET = 3


@dataclass(frozen=True)
class ReferenceRun:
    """The reference, and what was learned while it was recorded."""

    workload: Workload  # with the guess at the inputs that ran
    reference: Reference
    inputs: list[Path]  # two different sets of one shape, for work that does not need them all
    run_ms: float  # the mean time of one run on the CPU
    supplied: int  # the number of sets that the user gave
    findings: list[Finding]  # from checking the model against itself
    is_unoptimized: bool = False  # The outputs are those of the unoptimized graph.

    def portable(self) -> "ReferenceRun":
        """Return a copy that another process can build on. Roles may hold a session."""
        return dataclasses.replace(self, reference=dataclasses.replace(self.reference, roles=None))


class ReferenceRecorder:
    """Runs a workload on the CPU, and keeps its inputs and outputs in a folder.

    `is_thorough` and `prefers_unoptimized` are as for `Experiment`.
    """

    def __init__(
        self,
        work: Workload,
        settings: Settings,
        *,
        launch_cpu: Callable[[], Process],
        is_thorough: bool,
        prefers_unoptimized: bool,
    ) -> None:
        self._requested = work
        self._graph = work.graph
        self._settings = settings
        self._launch_cpu = launch_cpu
        self._is_thorough = is_thorough
        self._prefers_unoptimized = prefers_unoptimized

    def record(self, folder: Path) -> ReferenceRun:
        """Record the reference in a process of its own, which then ends."""
        self._folder = folder
        self._inputs = [folder / "first.npz", folder / "second.npz"]
        with SessionRunner(self._launch_cpu(), self._requested.path) as runner:
            self._activate(runner)
            work, first_outputs = self._first_guess_that_runs(runner)
            run = self._run_usual_sets(runner, work, first_outputs)
            if self._is_thorough:
                run = self._with_further_sets(runner, run)
            return self._with_ranked_scores(self._self_checked(runner, run))

    def can_build_on(self, run: ReferenceRun) -> bool:
        """Say whether a reference that was recorded earlier has the outputs that are wanted."""
        is_optimizer_wrong = any(finding.id == OPTIMIZER_FINDING for finding in run.findings)
        return not (self._prefers_unoptimized and is_optimizer_wrong)

    def building_on(self, run: ReferenceRun, folder: Path) -> ReferenceRun:
        """Return an earlier reference, with any further sets in this folder."""
        self._folder = folder
        if self._is_thorough:
            with SessionRunner(self._launch_cpu(), self._requested.path) as runner:
                run = self._with_further_sets(runner.activate(), run)
        return self._with_ranked_scores(run)

    def _activate(self, runner: SessionRunner) -> None:
        try:
            runner.activate()
        except ProviderError as error:
            if not runner.process.worker.is_alive:
                raise  # A crash or a hang is the provider's, whatever the model.
            raise _unloadable(self._requested, runner.process, error) from None

    def _first_guess_that_runs(self, runner: SessionRunner) -> tuple[Workload, Outputs]:
        """Try one guess after another. One that gives NaN is kept only if none does better."""
        failures: list[InputDiagnosis] = []  # Only the first is explained.
        attempts = 0
        with_nan: tuple[Workload, Outputs] | None = None
        for work in self._guesses(failures):
            may_cure_nan = work.record.assumed == self._requested.record.assumed
            if with_nan and not may_cure_nan:
                continue
            self._save_inputs(work)
            outputs: list[Outputs] = []
            try:
                for file in self._inputs:
                    outputs.append(runner.infer(file)[0])
            except ProviderError as error:
                if not runner.process.worker.is_alive:
                    raise
                attempts += 1
                if not failures:
                    place = len(outputs)
                    name = _supplied_name(work, place)
                    failures.append(diagnose(InputFailure(work, error, self._inputs[place], name)))
                    # A second set may be our rearrangement, which a later guess leaves out.
                    if failures[0].is_certain and not with_nan and place == 0:
                        break
                continue
            if not any(map(has_nan, outputs)):
                return work, outputs[0]
            if with_nan is None:
                with_nan = (work, outputs[0])
        if with_nan is None:
            raise failures[0].error(attempts)
        self._save_inputs(with_nan[0])
        return with_nan

    def _guesses(self, failures: "list[InputDiagnosis]") -> Iterator[Workload]:
        """The last ones come from `failures`, which the caller fills meanwhile."""
        yield self._requested
        yield from self._requested.other_guesses()
        for failure in failures:
            yield from failure.fitting_guesses()

    def _save_inputs(self, work: Workload) -> None:
        arrays.save(self._inputs[0], work.feeds)
        arrays.save(self._inputs[1], work.other_feeds)

    def _run_usual_sets(
        self, runner: SessionRunner, work: Workload, first_outputs: Outputs
    ) -> ReferenceRun:
        random = find_random(work.graph, first_outputs, lambda: runner.infer(self._inputs[0])[0])

        sets, supplied = input_sets.spool(work.supplied_sets(), self._folder)
        typical = supplied or len(work.request.mix)
        generated = self._generated_sets(work, start=len(sets), typical=typical)
        missing = max(typical, _LEAST_SETS) - max(len(sets), supplied)
        sets += itertools.islice(generated, max(missing, 0))
        sets, run_ms = _record_outputs(runner, work, sets)
        if supplied == 1:
            sets[1:] = [_as_probe(input_set) for input_set in sets[1:]]

        shares = work.request.sets.shares if work.request.sets else None
        reference = Reference(
            sets=sets,
            outputs=StoredOutputs([outputs_file(input_set) for input_set in sets]),
            random=random,
            timed=timed_mix(sets, run_ms, self._settings.budget, shares),
            metric=self._metric(runner),
            roles=read_roles(work.graph),
            model=self._requested.path,
            target=runner.target,
        )
        return ReferenceRun(
            workload=_with_ranges(work, sets),
            reference=reference,
            inputs=self._inputs,
            run_ms=run_ms,
            supplied=supplied,
            findings=[],
        )

    def _with_further_sets(self, runner: SessionRunner, run: ReferenceRun) -> ReferenceRun:
        """Add the sets that it takes to judge a lossy conversion. They are not timed."""
        work = run.workload
        reference = run.reference
        sets = list(reference.sets)
        if run.supplied:
            further = list(continued_sets(runner, work.graph, sets, self._folder))
        else:
            affordable = int(_GENERATING_MS / (run.run_ms + _MS_FOR_EACH_SET))
            needed = sets_needed(reference.outputs[0], read_roles(work.graph))
            missing = max(min(needed, affordable) - len(sets), 0)
            generated = self._generated_sets(work, start=len(sets), typical=len(work.request.mix))
            further = list(itertools.islice(generated, missing))
        if not further:
            return run
        sets += _record_outputs(runner, work, further)[0]
        outputs = StoredOutputs([outputs_file(input_set) for input_set in sets])
        reference = dataclasses.replace(reference, sets=sets, outputs=outputs)
        return dataclasses.replace(run, workload=_with_ranges(work, sets), reference=reference)

    def _with_ranked_scores(self, run: ReferenceRun) -> ReferenceRun:
        scores = _RankedScores(self._launch_cpu, self._graph, run.reference.sets)
        roles = dataclasses.replace(read_roles(self._graph), ranked=scores.on_set)
        return dataclasses.replace(run, reference=dataclasses.replace(run.reference, roles=roles))

    def _generated_sets(self, work: Workload, start: int, typical: int) -> Iterator[InputSet]:
        """Each is saved when it is asked for. Those past the `typical` ones only help to check."""
        numbered = enumerate(work.generated_sets())
        for number, (name, feeds) in itertools.islice(numbered, start, None):
            file = self._folder / f"set-{number}.npz"
            yield InputSet.saved(name, feeds, file, is_supplied=False, is_typical=number < typical)

    def _metric(self, runner: SessionRunner) -> Metric | None:
        function = self._settings.metric
        if function is None:
            return None
        score = _reference_score(runner, function, self._graph)
        return Metric(function, score, self._settings.max_drop or "0")

    def _self_checked(self, runner: SessionRunner, run: ReferenceRun) -> ReferenceRun:
        """Check the reference against the same model, run in other ways. That ends its session."""
        process = runner.process
        reference = run.reference
        check = SelfCheck(process, self._graph, reference.judged_sets, _recorded, reference.random)
        batch_finding = check.batch_finding(runner, run.run_ms)
        if not process.worker.is_alive:
            return run
        runner.remote.close()  # Two sessions of a large model may not fit in memory.
        session_finding = check.session_finding()
        findings = [finding for finding in (session_finding, batch_finding) if finding]
        run = dataclasses.replace(run, findings=findings)

        is_optimizer_wrong = session_finding and session_finding.id == OPTIMIZER_FINDING
        if not (self._prefers_unoptimized and is_optimizer_wrong):
            return run
        with checking_session(process, self._graph.path, **{LEVEL: UNOPTIMIZED}) as unoptimized:
            reference = recorded_again(reference, unoptimized, self._graph, whose="reference")
        return dataclasses.replace(run, reference=reference, is_unoptimized=True)


def recorded_again(
    reference: Reference, runner: SessionRunner, graph: Graph, whose: str
) -> Reference:
    """Return a reference with the same inputs, and with that runner's outputs and score.

    The outputs go to the files that `outputs_file` names for `whose`.
    """
    files = []
    for input_set in reference.sets:
        try:
            outputs = runner.infer(input_set.file)[0]
        except ProviderError:
            if not input_set.is_probe:
                raise
            outputs = {}
        file = outputs_file(input_set, whose)
        arrays.save(file, outputs)
        files.append(file)
    metric = reference.metric
    if metric:
        score = _reference_score(runner, metric.function, graph)
        metric = dataclasses.replace(metric, reference=score)
    return dataclasses.replace(reference, outputs=StoredOutputs(files), metric=metric)


class _RankedScores:
    """What ArgMax and TopK chose from, which tells a tie from a mistake.

    That takes a second session, so it is opened only when a ranking differs.
    """

    def __init__(
        self, launch_cpu: Callable[[], Process], graph: Graph, sets: Sequence[InputSet]
    ) -> None:
        self._launch_cpu = launch_cpu
        self._graph = graph
        self._sets = sets

    @functools.cached_property
    def _runner(self) -> SessionRunner:
        names = {ranking.scores for ranking in read_roles(self._graph).rankings.values()}
        return open_exposed(self._launch_cpu(), self._graph, names)

    def on_set(self, set_name: str) -> Outputs:
        for input_set in self._sets:
            if input_set.name == set_name:
                with contextlib.suppress(ProviderError):
                    return self._runner.infer(input_set.file)[0]
        return {}


def _with_ranges(work: Workload, sets: Sequence[InputSet]) -> Workload:
    record = replace(work.record, ranges=input_sets.size_ranges(work.graph, sets))
    return dataclasses.replace(work, record=record)


def _record_outputs(
    runner: SessionRunner, work: Workload, sets: Sequence[InputSet]
) -> tuple[list[InputSet], float]:
    """Run the sets whose outputs fit on disk, covering the sizes. Return them and the mean time."""
    done: set[int] = set()
    spent_ms = 0.0
    stored_bytes = 0
    with steps_bar("Running the reference", len(sets)) as bar:
        for place in input_sets.by_coverage(sets):
            if stored_bytes > input_sets.MOST_BYTES and len(done) > _LEAST_SETS:
                break
            input_set = sets[place]
            try:
                outputs, run_ms = runner.infer(input_set.file)
            except ProviderError as error:
                if not runner.process.worker.is_alive:
                    raise
                failure = InputFailure(work, error, input_set.file, input_set.name)
                raise diagnose(failure).error() from None
            file = outputs_file(input_set)
            arrays.save(file, outputs)
            done.add(place)
            spent_ms += run_ms
            stored_bytes += file.stat().st_size
            bar.update()
    return [sets[place] for place in sorted(done)], spent_ms / len(done)


def _reference_score(runner: SessionRunner, function: str, graph: Graph) -> float:
    """The user's metric for the original model."""
    try:
        score = runner.score(function)
    except ProviderError as error:
        cause = f"The model fails on the inputs that the metric gives it: {error.reason}."
        remedy = "Give `run` a dict that maps input names to arrays."
        if in_model := diagnose(NodeFailure(graph, error)):
            cause = f"{cause} {in_model.message}"
            remedy = in_model.remedy
        raise WorkbenchError(cause, remedy) from None
    if not math.isfinite(score):
        cause = f"The metric is {score} for the original model."
        raise WorkbenchError(cause, "Return a finite number.")
    return score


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
    """The name of the first or the second set, where the user gave several."""
    supplied = work.request.sets
    if supplied and len(supplied.head) > 1 and place < len(work.request.alike):
        return supplied.head[place][0]
    return None


def _as_probe(input_set: InputSet) -> InputSet:
    return dataclasses.replace(input_set, name="the supplied set, rearranged", is_probe=True)


def _recorded(input_set: InputSet) -> Outputs:
    outputs: Outputs = arrays.load(outputs_file(input_set))
    return outputs
