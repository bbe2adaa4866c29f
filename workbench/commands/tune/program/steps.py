"""What is tried on a program: first how it uses its sessions, then each main model's own steps."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator

from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.program.sessions import ModelBench, RecordedSession, on_other_provider
from workbench.commands.tune.program.subject import ProgramConfiguration, ReplayedProgram
from workbench.commands.tune.providers import sort_providers
from workbench.commands.tune.search import EMULATED, SearchStep, Stage
from workbench.commands.tune.steps import FLUSHED, SPINNING, ModelStep
from workbench.commands.watch.saved import writes_files
from workbench.convert.converter import ModelConverter
from workbench.errors import WorkbenchError
from workbench.progress import announce
from workbench.recorder.interception import FLUSH_DENORMALS
from workbench.results.text import counted
from workbench.traces.model_facts import has_denormal_weights

ProgramStep = SearchStep[ProgramConfiguration]
ModelStage = Callable[[RecordedSession, ModelBench, Configuration], Iterable[ModelStep]]
_THREADS = "intra_op_num_threads"
_NEEDS_POOL = "the program calls run_async, which needs a pool of threads"
_UNCHECKED = "its inputs are bound or were not saved, so their range cannot be checked"


class ProgramSteps:
    """`has_ended` says when a model is no longer worth the seconds that it takes to open."""

    def __init__(
        self, program: ReplayedProgram, has_ended: Callable[[], bool], stack: contextlib.ExitStack
    ) -> None:
        self._program = program
        self._work = program.work
        self._has_ended = has_ended
        self._stack = stack
        self._sessions = list(self._work.setup.sessions)
        main = self._work.recording.main_sessions
        self._main = [s for watched in main for s in self._sessions if s.watched is watched]
        faults = {finding.id for finding in self._work.recording.findings}
        self._has_thread_fault = bool(faults & {"threads-oversubscribed", "threads-spin"})
        self._spinning_tried_on: ProgramConfiguration | None = None
        self._unopened: set[int] = set()
        self.converters: list[ModelConverter] = []

    @property
    def stages(self) -> Iterator[Stage[ProgramConfiguration]]:
        """The likeliest large gain first, as the budget may end at any point."""
        of_threads = (self.threads, self.spinning)
        yield from (self.reuse, self.denormals)
        if self._has_thread_fault:
            yield from of_threads
        yield from self._of_each_model(
            self._providers,
            lambda session, bench, best: self._lossy(session, bench.steps.precision(best)),
            lambda _, bench, best: bench.steps.fusion(best),
            self._precompiled,
        )
        if not self._has_thread_fault:
            yield from of_threads
        yield from self._of_each_model(
            self._own_threads,
            lambda _, bench, best: bench.steps.options(best),
            lambda _, bench, best: bench.steps.optimization(best),
            lambda session, bench, best: self._lossy(session, bench.steps.other_precision(best)),
        )

    def _of_each_model(self, *stages: ModelStage) -> Iterator[Stage[ProgramConfiguration]]:
        for stage in stages:
            for session in self._main:
                yield functools.partial(self._of_model, session, stage)

    def reuse(self, best: ProgramConfiguration) -> Iterator[ProgramStep]:
        places = []
        for session in self._sessions:
            if not session.watched.recreated:
                continue
            if why := session.why_not_reused():
                yield SearchStep(f"reuse of {session.name}", left_out=why)
            else:
                places.append(session.place)
        if places:
            make = functools.partial(best.with_reuse, places=places)
            yield SearchStep("sessions reused", make, is_essential=True)

    def _pooled(self, best: ProgramConfiguration) -> list[RecordedSession]:
        """Those that compute on a pool of their own, of more than one thread."""
        pooled = []
        for session in self._sessions:
            target = best.sessions[session.place].target
            threads = target.session_options.get(_THREADS) or session.watched.threads
            has_own_pool = target.session_options.get("use_per_session_threads", True)
            if target.provider.is_cpu and threads > 1 and has_own_pool:
                pooled.append(session)
        return pooled

    def threads(self, best: ProgramConfiguration) -> Iterator[ProgramStep]:
        use = self._work.recording.threads
        cores = max(int(use.cores), 1)
        for_each_caller = max(cores // max(use.most_sessions, 1), 1)
        for count in sorted({for_each_caller, max(for_each_caller // 2, 1), 1}, reverse=True):
            name = counted(count, "thread")
            sessions = [s for s in self._pooled(best) if s.watched.threads > count]
            if count == 1 and any("run_async" in s.watched.calls_by for s in sessions):
                sessions = [s for s in sessions if "run_async" not in s.watched.calls_by]
                if not sessions:
                    yield SearchStep(name, left_out=_NEEDS_POOL)
            if sessions:
                yield self._for_all(best, name, sessions, {_THREADS: count})
        yield from self.spinning(best)

    def spinning(self, best: ProgramConfiguration) -> Iterator[ProgramStep]:
        """It is tried beside the counts of threads, and again on top of one that was adopted."""
        options = {place: chosen.target.session_options for place, chosen in best.sessions.items()}
        sessions = [s for s in self._pooled(best) if options[s.place].get(SPINNING) != "0"]
        if sessions and best is not self._spinning_tried_on:
            self._spinning_tried_on = best
            yield self._for_all(best, "no spinning", sessions, {SPINNING: "0"})

    def _for_all(
        self,
        best: ProgramConfiguration,
        name: str,
        sessions: list[RecordedSession],
        options: dict[str, object],
    ) -> ProgramStep:
        places = [session.place for session in sessions]
        make = functools.partial(best.with_options, places=places, options=options)
        return SearchStep(name, make, is_essential=self._has_thread_fault)

    def denormals(self, best: ProgramConfiguration) -> Iterator[ProgramStep]:
        """In every session, since only the first that is made reaches the calling thread."""
        on_cpu = (s for s in self._main if s.defaults.target.provider.is_cpu)
        if not any(has_denormal_weights(session.graph) for session in on_cpu):
            return
        step = self._for_all(best, FLUSHED, self._sessions, {FLUSH_DENORMALS: "1"})
        why = "it would reach the program's own code; `--denormals-as-zero` allows that"
        if self._work.goal.denormals_as_zero:
            yield dataclasses.replace(step, is_essential=True)
        else:
            yield SearchStep(FLUSHED, left_out=why)

    def _of_model(
        self, session: RecordedSession, stage: ModelStage, best: ProgramConfiguration
    ) -> Iterator[ProgramStep]:
        """The model's steps, as steps of the program."""
        if session.place in self._unopened:
            return
        if session.place not in self._program.benches:
            self._unopened.add(session.place)
            yield from self._open(session)
            if session.place not in self._program.benches:
                return
            self._unopened.remove(session.place)

        def make(step: ModelStep, _: str) -> ProgramConfiguration:
            assert step.make is not None
            return best.with_session(session.place, step.make(step.name))

        model = best.names.get(session.place)
        for step in stage(
            session, self._program.benches[session.place], best.sessions[session.place]
        ):
            yield SearchStep(
                name=f"{step.name} for {model}" if model else step.name,
                make=functools.partial(make, step),
                left_out=step.left_out,
                family=step.family,
                is_lossy=step.is_lossy,
                is_essential=step.is_essential,
            )

    def _open(self, session: RecordedSession) -> Iterator[ProgramStep]:
        """Yields only what says why the model's steps are not tried."""
        name = f"other settings for {session.name}"
        if why := session.why_model_stays():
            yield SearchStep(name, left_out=why)
        elif self._has_ended():
            yield SearchStep(name)
        else:
            announce(f"Running {session.name} on its recorded inputs, for the right outputs.")
            try:
                bench = session.open_bench(self._work.request, self._stack)
            except WorkbenchError as error:
                yield SearchStep(name, left_out=f"its outputs cannot be checked: {error.reason}")
            else:
                self._program.benches[session.place] = bench
                self.converters.append(bench.converter)

    def _providers(
        self, session: RecordedSession, bench: ModelBench, best: Configuration
    ) -> Iterator[ModelStep]:
        hardware, emulated, refused = sort_providers(bench.recipes)
        for label, error in refused.items():
            yield SearchStep(label, left_out=error.reason)
        own_label = bench.recipes.experiment.targets[0].label
        is_tied = session.has_pointers or not (
            session.has_plain_calls or best.target.provider.is_cpu
        )
        for target in (*hardware, *emulated):
            why = None
            if target.label == own_label:
                continue
            if target in emulated:
                why = EMULATED
            elif is_tied:
                why = f"the program's own buffers or stream are on {best.target.provider.name}"
            elif target.runtime.paths or target.fixes_shapes:
                why = "the program's Python lacks it, or it needs fixed shapes"
            make = functools.partial(on_other_provider, best, target)
            yield SearchStep(target.label, make, why, is_essential=True)

    def _lossy(self, session: RecordedSession, steps: Iterable[ModelStep]) -> Iterator[ModelStep]:
        is_checkable = session.has_plain_calls and session.watched.inputs
        for step in steps:
            if is_checkable or step.left_out:
                yield step
            else:
                yield SearchStep(step.name, left_out=_UNCHECKED)

    def _precompiled(
        self, session: RecordedSession, bench: ModelBench, best: Configuration
    ) -> Iterator[ModelStep]:
        if any(map(writes_files, session.watched.options)):
            yield SearchStep("precompiled", left_out="the program keeps a cache of its own")
            return
        is_remade = session.watched.recreated and session.why_not_reused()
        counts_start = bool(self._work.setup.restarts or is_remade)
        yield from bench.steps.precompiled(best, counts_start)

    def _own_threads(
        self, session: RecordedSession, _: ModelBench, best: Configuration
    ) -> Iterator[ModelStep]:
        """A small model may do better on one thread, beside a large one that needs them all."""
        threads = best.target.session_options.get(_THREADS) or session.watched.threads
        is_pooled = best.target.provider.is_cpu and threads > 1
        if len(self._sessions) > 1 and is_pooled and "run_async" not in session.watched.calls_by:
            yield SearchStep("1 thread", functools.partial(best.with_session, given={_THREADS: 1}))
