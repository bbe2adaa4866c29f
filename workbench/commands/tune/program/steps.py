"""What is tried on a program: first how it uses its sessions, then each main model's own steps."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator

from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.model_steps import CONVERSION_STAGES, ConversionSteps, ModelStep
from workbench.commands.tune.program.sessions import ModelBench, RecordedSession
from workbench.commands.tune.program.subject import ProgramConfiguration, ReplayedProgram
from workbench.commands.tune.search import EMULATED, SearchStep, Stage
from workbench.commands.tune.steps import FLUSHED, LEVEL, SPINNING, THREADS
from workbench.commands.watch.saved import writes_files
from workbench.convert.variants import ModelConverter
from workbench.eps.options import release
from workbench.errors import WorkbenchError
from workbench.measure.candidates import Target
from workbench.progress import announce
from workbench.recorder.interception import FLUSH_DENORMALS
from workbench.results.text import counted
from workbench.traces.model_facts import has_denormal_weights

ProgramStep = SearchStep[ProgramConfiguration]
ModelStage = Callable[[RecordedSession, ModelBench, Configuration], Iterable[ModelStep]]

# Between all spinning and none. A pool that spins between the nodes of a call, and rests after it,
# leaves the cores to the next session or to the program. One that spins for a millisecond is also
# awake for a call that follows at once.
_LESS_SPINNING = (  # a name, a config entry with its value, and the first release that has it
    ("no spinning after a call", "session.force_spinning_stop", "1", (1, 13)),
    ("spinning for 1 ms", "session.intra_op.spin_duration_us", "1000", (1, 26)),
)
_LONGEST_SMALL_CALL_MS = 2  # A longer call gains more from threads than waking them costs.
# A saved graph spares about half of a start, so a start that takes less of a run cannot gain 3%.
_LEAST_SHARE_OF_START = 0.06
_THREAD_PROBLEMS = ("threads-oversubscribed", "threads-spin")
_CURED_BY_REUSE = ("session-recreated",)
_LOWERED_LEVELS = ("ORT_DISABLE_ALL", "ORT_ENABLE_BASIC")


class ProgramSteps:
    """The stages for a program. Each takes the best configuration so far, and yields steps.

    `has_ended` says when a model is no longer worth the seconds that it takes to open.
    """

    def __init__(
        self, program: ReplayedProgram, has_ended: Callable[[], bool], stack: contextlib.ExitStack
    ) -> None:
        self.converters: list[ModelConverter] = []  # of the models opened so far
        self.unopened: list[str] = []  # the main models whose own steps could not be tried
        self._program = program
        self._work = program.work
        self._has_ended = has_ended
        self._stack = stack
        self._sessions = list(self._work.setup.sessions)
        self._main: list[RecordedSession] = []
        for watched in self._work.recording.main_sessions:
            self._main += [session for session in self._sessions if session.watched is watched]
        problems = {finding.id for finding in self._work.recording.findings}
        self._has_thread_problem = bool(problems.intersection(_THREAD_PROBLEMS))
        self._spinning_tried_on: ProgramConfiguration | None = None
        self._asked_to_open: set[int] = set()

    @property
    def stages(self) -> list[Stage[ProgramConfiguration]]:
        """The stages, with the likeliest large gain first, as the budget may end at any point."""
        first = [self.reuse, self.denormals]
        threads = [self.threads, self.spinning]
        conversions = [functools.partial(_conversions, stage) for stage in CONVERSION_STAGES]
        large = self._for_each_model(_providers, _default_optimization, *conversions)
        small = self._for_each_model(
            self._single_thread,
            lambda _, bench, best: bench.steps.options(best),
            lambda _, bench, best: bench.steps.optimization(best),
            lambda _, bench, best: bench.steps.session_options(best),
            self._precompiled,
        )
        if self._is_crowded:  # Threads that fight for the cores blur every other comparison.
            return [*first, *threads, *large, *small]
        return [*first, *large, *threads, *small]

    # Steps for several sessions at once

    def reuse(self, best: ProgramConfiguration) -> Iterator[ProgramStep]:
        """Reuse the sessions that the program makes again and again."""
        places = []
        for session in self._sessions:
            if not session.watched.recreated:
                continue
            if reason := session.why_not_reused():
                yield SearchStep(f"reuse of {session.name}", left_out=reason)
            else:
                places.append(session.place)
        if places:
            make = functools.partial(best.with_reuse, places=places)
            yield SearchStep("sessions reused", make, is_essential=True, cures=_CURED_BY_REUSE)

    def threads(self, best: ProgramConfiguration) -> Iterator[ProgramStep]:
        """Try smaller pools, beginning with an equal share of the cores for each session."""
        use = self._work.recording.threads
        cores = max(int(use.cores), 1)
        share = max(cores // max(use.most_sessions, self._most_callers), 1)
        for count in sorted({share, max(share // 2, 1), 1}, reverse=True):
            name = counted(count, "thread")
            larger = [session for session in self._pooled(best) if session.watched.threads > count]
            sessions = larger
            if count == 1:
                sessions = [session for session in larger if not session.needs_pool]
            if sessions and (reason := self._why_not_fewer_threads(count)):
                yield SearchStep(name, left_out=reason)
            elif sessions:
                yield self._for_all(best, name, sessions, {THREADS: count})
            elif larger:
                reason = "the program calls run_async, which needs a pool of threads"
                yield SearchStep(name, left_out=reason)
        yield from self.spinning(best)

    @property
    def _most_callers(self) -> int:
        return max(1, *(session.watched.callers for session in self._sessions))

    @property
    def _is_crowded(self) -> bool:
        """Whether one call's threads may be in the way of another's, or CPU time counts."""
        overlaps = max(self._work.recording.threads.most_sessions, self._most_callers) > 1
        return overlaps or self._has_thread_problem or self._work.goal.objective == "cpu"

    def _why_not_fewer_threads(self, count: int) -> str | None:
        largest = max(self._main, key=lambda session: session.watched.run_ms, default=None)
        if self._is_crowded or largest is None or largest.place not in self._program.benches:
            return None
        prospects = self._program.benches[largest.place].steps.prospects
        return prospects.why_not_fewer_threads(count, of=largest.watched.threads)

    def spinning(self, best: ProgramConfiguration) -> Iterator[ProgramStep]:
        """Stop the pools' spinning: beside the counts of threads, and on top of an adopted one."""
        sessions = []
        for session in self._pooled(best):
            options = best.sessions[session.place].target.session_options
            if not _spins_less(options):
                sessions.append(session)
        if not sessions or best is self._spinning_tried_on:
            return
        self._spinning_tried_on = best
        is_one_pool = len(sessions) == 1 and sessions[0].watched.instances == 1
        if is_one_pool and not self._is_crowded:
            yield SearchStep("less spinning", left_out="no other call waits for the cores")
            return
        if self._is_crowded:  # Then any spinning is in the way.
            yield self._for_all(best, "no spinning", sessions, {SPINNING: "0"})
            return
        version = release(sessions[0].defaults.target.runtime.version)
        for name, key, value, since in _LESS_SPINNING:
            if version >= since:
                yield self._for_all(best, name, sessions, {key: value})

    def denormals(self, best: ProgramConfiguration) -> Iterator[ProgramStep]:
        """Treat denormals as zero in every session. Only the first reaches the calling thread."""
        on_cpu = [session for session in self._main if session.defaults.target.provider.is_cpu]
        if not any(has_denormal_weights(session.graph) for session in on_cpu):
            return
        if self._work.goal.denormals_as_zero:
            step = self._for_all(best, FLUSHED, self._sessions, {FLUSH_DENORMALS: "1"})
            yield dataclasses.replace(step, is_essential=True, cures=("denormal-weights",))
        else:
            reason = "it would reach the program's own code; `--denormals-as-zero` allows that"
            yield SearchStep(FLUSHED, left_out=reason)

    def _pooled(self, best: ProgramConfiguration) -> list[RecordedSession]:
        """Return the sessions that compute on a pool of their own, of more than one thread."""
        pooled = []
        for session in self._sessions:
            configuration = best.sessions[session.place]
            options = configuration.target.session_options
            if session.has_pool(configuration) and options.get("use_per_session_threads", True):
                pooled.append(session)
        return pooled

    def _for_all(
        self,
        best: ProgramConfiguration,
        name: str,
        sessions: list[RecordedSession],
        options: dict[str, object],
    ) -> ProgramStep:
        places = [session.place for session in sessions]
        make = functools.partial(best.with_options, places=places, options=options)
        return SearchStep(name, make, is_essential=self._has_thread_problem, cures=_THREAD_PROBLEMS)

    # Steps for one model

    def _for_each_model(self, *model_stages: ModelStage) -> list[Stage[ProgramConfiguration]]:
        stages: list[Stage[ProgramConfiguration]] = []
        for model_stage in model_stages:
            for session in self._main:
                stages.append(functools.partial(self._model_steps, session, model_stage))
        return stages

    def _model_steps(
        self, session: RecordedSession, stage: ModelStage, best: ProgramConfiguration
    ) -> Iterator[ProgramStep]:
        """Yield the steps of one model's stage, as steps of the program."""
        place = session.place
        if place not in self._asked_to_open:
            self._asked_to_open.add(place)
            yield from self._open(session)
        bench = self._program.benches.get(place)
        if bench is None:
            return

        def make(step: ModelStep, _name_in_program: str) -> ProgramConfiguration:
            assert step.make is not None
            return best.with_session(place, step.make(step.name))

        model = best.names.get(place)
        unseen = self._why_loss_is_unseen(session, best.sessions[place])
        for step in stage(session, bench, best.sessions[place]):
            yield SearchStep(
                name=f"{step.name} for {model}" if model else step.name,
                make=functools.partial(make, step),
                left_out=step.left_out or (unseen if step.is_lossy else None),
                family=step.family,
                is_lossy=step.is_lossy,
                is_cheap=step.is_cheap,
                model=session.name,
                is_essential=step.is_essential,
                cures=step.cures,
            )

    def _open(self, session: RecordedSession) -> Iterator[ProgramStep]:
        """Open the session's bench, or yield a step that says why its model is not tuned."""
        name = f"other settings for {session.name}"
        self.unopened.append(session.name)
        if reason := session.why_model_stays():
            yield SearchStep(name, left_out=reason)
            return
        if self._has_ended():
            yield SearchStep(name)  # The search lists it as untried.
            return
        announce(f"Running {session.name} on its recorded inputs, for the right outputs.")
        try:
            bench = session.open_bench(
                self._work.request, self._work.share_of_calls(session.place), self._stack
            )
        except WorkbenchError as error:
            yield SearchStep(name, left_out=f"its outputs cannot be checked: {error.reason}")
            return
        self.unopened.remove(session.name)
        self._program.benches[session.place] = bench
        self.converters.append(bench.converter)

    def _precompiled(
        self, session: RecordedSession, bench: ModelBench, best: Configuration
    ) -> Iterator[ModelStep]:
        if any(map(writes_files, session.watched.options)):
            yield SearchStep("precompiled", left_out="the program keeps a cache of its own")
            return
        is_remade = session.watched.recreated and session.why_not_reused()
        counts_start = bool(self._work.start_matters or is_remade)
        conversions = bench.steps.conversions
        if not best.target.provider.is_cpu or conversions.why_not_converted():
            yield from bench.steps.precompiled(best, counts_start)
            return
        # The program has the original, so the folder needs only the optimized graph.
        reason = None if counts_start else "it only shortens start-up"
        if session.watched.create_ms < _LEAST_SHARE_OF_START * self._work.recording.wall_ms:
            reason = "its start is too small a part of the run"
        steers_optimizers = any("optimization." in key for key in best.target.session_options)
        if _is_lowered(best) or steers_optimizers or session.watched.disabled_optimizers:
            reason = "the program limits how the graph is optimized"
        make = functools.partial(conversions.optimized, best)
        yield SearchStep(
            "saved optimized graph", make, left_out=reason, cures=("slow-session-start",)
        )

    def _why_loss_is_unseen(self, session: RecordedSession, best: Configuration) -> str | None:
        """Say why a lossy step could do harm that no check would show, if so."""
        if not (session.has_plain_calls and session.watched.inputs):
            return "its inputs are bound or were not saved, so their range cannot be checked"
        if best.target.provider.is_cpu and (reader := self._reader_of(session)):
            return f"its output goes into {reader}, where a loss would not be seen"
        return None

    def _reader_of(self, session: RecordedSession) -> str | None:
        """Return another session that is given this one's output, as a decoder is its encoder's."""
        for other in self._work.recording.sessions:
            if any(habit.source_session == session.name for habit in other.habits):
                return other.name
        return None

    def _single_thread(
        self, session: RecordedSession, _: ModelBench, best: Configuration
    ) -> Iterator[ModelStep]:
        """Try one thread, since a small model may do better so beside a large one."""
        is_small = (session.watched.median_ms or 0) < _LONGEST_SMALL_CALL_MS
        if (
            len(self._sessions) > 1
            and is_small
            and session.has_pool(best)
            and not session.needs_pool
        ):
            yield SearchStep("1 thread", functools.partial(best.with_session, given={THREADS: 1}))


def _providers(
    session: RecordedSession, bench: ModelBench, best: Configuration
) -> Iterator[ModelStep]:
    """Try the other providers that run the model."""
    providers = bench.recipes.sort_providers()
    for label, error in providers.refused.items():
        yield SearchStep(label, left_out=error.reason)
    recorded_label = bench.recipes.experiment.targets[0].label
    provider = best.target.provider
    has_device_buffers = not (session.has_plain_calls or provider.is_cpu)
    for target in (*providers.hardware, *providers.emulated):
        if target.label == recorded_label:
            continue
        reason = None
        if target in providers.emulated:
            reason = EMULATED
        elif session.has_pointers or has_device_buffers:
            reason = f"the program's own buffers or stream are on {provider.name}"
        elif target.runtime.paths or target.fixes_shapes:
            reason = "the program's Python lacks it, or it needs fixed shapes"
        make = functools.partial(_on_other_provider, best, target)
        yield SearchStep(target.label, make, left_out=reason, is_essential=True)


def _conversions(
    stage: Callable[[ConversionSteps, Configuration], Iterable[ModelStep]],
    session: RecordedSession,
    bench: ModelBench,
    best: Configuration,
) -> Iterator[ModelStep]:
    """Yield the steps of a stage that converts the session's model."""
    may_bind_weights = session.graph.replaceable_weights and not session.has_plain_calls
    for step in stage(bench.steps.conversions, best):
        if may_bind_weights:
            step = dataclasses.replace(step, left_out="the program may bind some of its weights")
        yield step


def _on_other_provider(best: Configuration, target: Target, name: str) -> Configuration:
    """Return the configuration on that provider. The program's session options stay."""
    target = dataclasses.replace(target, session_options=best.target.session_options)
    return best.changed(name, "provider", target=target)


def _spins_less(options: dict[str, object]) -> bool:
    return options.get(SPINNING) == "0" or any(key in options for _, key, _, _ in _LESS_SPINNING)


def _is_lowered(configuration: Configuration) -> bool:
    return configuration.target.session_options.get(LEVEL) in _LOWERED_LEVELS


def _default_optimization(
    _session: RecordedSession, _bench: ModelBench, best: Configuration
) -> Iterator[ModelStep]:
    """Try the default level. Outputs are held against those at the program's own."""
    if _is_lowered(best) and not best.target.provider.builds_engine:
        make = functools.partial(best.with_session, given={LEVEL: "ORT_ENABLE_ALL"})
        yield SearchStep("graph optimization on", make, cures=("optimization-off",))
