"""A recorded program as the subject of a search: each candidate is a set of plans, replayed."""

import dataclasses
import functools
import itertools
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from workbench.commands.tune.configuration import Configuration, TuningStep
from workbench.commands.tune.plans import ModelPlan, needs_recipe, plan_for
from workbench.commands.tune.program.estimate import NEARLY_ZERO_MS, Turn, typical_turn
from workbench.commands.tune.program.replay import LiveReplay
from workbench.commands.tune.program.sessions import (
    ModelBench,
    RecordedSession,
    measured_arguments,
)
from workbench.commands.tune.program.workload import RecordedWork
from workbench.commands.tune.result import ProgramCost
from workbench.commands.tune.script import SCRIPT, copy_recipe
from workbench.commands.tune.subject import Costs, Quality, SearchSubject, Shipped, usage
from workbench.commands.tune.tuned_file import write_tuned
from workbench.commands.watch.model_files import folder_name
from workbench.eps import describe_provider
from workbench.errors import ProviderError

_MOST_SLOWDOWN = 1.15  # No other saving is worth work that takes this much longer.
_SHORT_TURN_MS = 1000  # about the start of a process
_CALIBRATING_TURNS = 2  # They set only the search's scale; the confirmation has its own.
# If all of the program's sessions together hold less, none is dropped to make room for another.
_NEGLIGIBLE_BYTES = 50 * 10**6


@dataclass(frozen=True)
class ProgramConfiguration:
    """One way to run a program: a configuration for each session, and which ones are reused."""

    sessions: Mapping[int, Configuration]  # by their places in the recording
    reused: frozenset[int] = frozenset()
    shared_steps: tuple[TuningStep, ...] = ()  # that change several sessions at once
    names: Mapping[int, str] = dataclasses.field(default_factory=dict)  # if there are several

    @property
    def steps(self) -> tuple[TuningStep, ...]:
        """The shared steps, and then those of each session."""
        steps = list(self.shared_steps)
        for place, configuration in self.sessions.items():
            for step in configuration.steps:
                steps.append(dataclasses.replace(step, model=self.names.get(place)))
        return tuple(steps)

    def with_session(self, place: int, configuration: Configuration) -> "ProgramConfiguration":
        """Return a copy in which one session has another configuration."""
        return dataclasses.replace(self, sessions={**self.sessions, place: configuration})

    def with_options(
        self, name: str, places: list[int], options: dict[str, object]
    ) -> "ProgramConfiguration":
        """Return a copy with one shared step, which sets session options in those sessions."""
        sessions = dict(self.sessions)
        for place in places:
            changed = sessions[place].with_session(name, options)
            sessions[place] = dataclasses.replace(changed, steps=sessions[place].steps)
        steps = (*self.shared_steps, TuningStep(name))
        return dataclasses.replace(self, sessions=sessions, shared_steps=steps)

    def with_reuse(self, name: str, places: list[int]) -> "ProgramConfiguration":
        """Return a copy with one shared step, which reuses those sessions."""
        steps = (*self.shared_steps, TuningStep(name, "reuse"))
        return dataclasses.replace(self, reused=frozenset(places), shared_steps=steps)


def _beyond_threads(configuration: Configuration) -> tuple[object, ...]:
    """Return what decides a session's outputs and its start: all but the use of its threads."""
    target = configuration.target
    options = {
        key: value
        for key, value in target.session_options.items()
        if "thread" not in key and "spin" not in key
    }
    return (
        configuration.model.graph.path,
        configuration.saved,
        target.label,
        target.options,
        options,
    )


class ReplayedProgram(SearchSubject[ProgramConfiguration, LiveReplay]):
    """Starts, checks and ships a program's configurations, without ever starting the program."""

    def __init__(self, work: RecordedWork, scratch: Path) -> None:
        super().__init__(work.goal, work.setup.builds)
        self.work = work
        self.benches: dict[int, ModelBench] = {}  # of the sessions whose models may change
        self.qualities: dict[int, Quality] = {}  # from the last check on every input
        self.confirming: list[
            tuple[ProgramCost, ProgramCost]
        ] = []  # of what last shipped, and plain
        self._folders = (scratch / f"plans-{number}" for number in itertools.count())
        self._checked = [
            (session.place, _beyond_threads(session.defaults)) for session in work.setup.sessions
        ]
        self._scripts: list[tuple[Configuration, Path]] = []
        self._plain: Turn | None = None
        self._is_small = False
        self._names = {session.place: session.name for session in work.setup.sessions}
        self.defaults = ProgramConfiguration(
            sessions={session.place: session.defaults for session in work.setup.sessions},
            names=self._names if len(work.recording.sessions) > 1 else {},
        )

    @property
    def counts_start(self) -> bool:
        """A program's time includes making its sessions."""
        return True

    @property
    def recorded_cost(self) -> ProgramCost:
        """What the program takes as it is."""
        assert self._plain is not None
        return self._estimate(self._plain)

    def builds_slowly(self, configuration: ProgramConfiguration) -> bool:
        """Say whether any session's start has to wait for an engine to be built."""
        sessions = configuration.sessions.values()
        return any(self.builds.is_slow(chosen.target.label) for chosen in sessions)

    def narrow_to(self, contestants: list[tuple[ProgramConfiguration, LiveReplay]]) -> None:
        """Leave out what no contestant changes: it would only add time and noise."""
        best, best_live = contestants[0]
        places = set()
        changes_start = False
        for configuration, _ in contestants[1:]:
            changes_start |= configuration.reused != best.reused
            for place, chosen in configuration.sessions.items():
                if chosen is not best.sessions[place]:
                    places.add(place)
                    changes_start |= _beyond_threads(chosen) != _beyond_threads(
                        best.sessions[place]
                    )
        setup = self.work.setup
        # Threads act on other sessions too, and these costs depend on the whole of a turn.
        needs_all = setup.remade or setup.keeps_time or self.goal.objective == "cpu"
        is_of_one_model = len(places) == 1 and changes_start and not needs_all
        for _, live in contestants:
            live.narrow_to(
                only=min(places) if is_of_one_model else None,
                start=None if changes_start else best_live.latest_start,
            )

    def objection(self, tried: LiveReplay, best: LiveReplay) -> str | None:
        """Refuse a quicker start, or a saving of CPU time, that makes the work much slower."""
        if self.goal.objective != "cpu":
            ratio = tried.typical_calls_ms / max(best.typical_calls_ms, NEARLY_ZERO_MS)
            starts_sooner = tried.start_ms < best.start_ms
            if ratio > _MOST_SLOWDOWN and starts_sooner and not self.work.setup.remade:
                return f"its calls are only {1 / ratio:.2f}× as fast"
            return None
        ratio = usage([tried]).input_ms / usage([best]).input_ms
        if ratio > _MOST_SLOWDOWN:
            return f"the program is then only {1 / ratio:.2f}× as fast"
        return None

    def enter(self, configuration: ProgramConfiguration) -> tuple[LiveReplay, Quality | None]:
        """Start it, and check the outputs of a session that differs from every one before it."""
        live = self.start(configuration, None)
        try:
            if not configuration.steps:
                self._calibrate(live)
            quality = None
            for place, chosen in self._with_own_steps(configuration).items():
                computing = (place, _beyond_threads(chosen))
                if computing not in self._checked:
                    quality = self._judge(live, place, chosen, every_set=False)
                    if not quality.fault:
                        self._checked.append(computing)
            return live, quality
        except BaseException:
            live.deactivate()
            raise

    def start(self, configuration: ProgramConfiguration, script: Path | None) -> LiveReplay:
        """Start it in new workers, with no check, from a shipped tuned.py if there is one."""
        if not configuration.steps:
            plans = {}
        elif script:
            plans = self._plans(configuration, self._shipped_scripts(configuration))
        else:
            plans = self._plans(configuration, self._trial_scripts(configuration))
        targets = [chosen.target for chosen in configuration.sessions.values()]
        targets += [default.target for default in self.defaults.sessions.values()]
        live = LiveReplay(
            self.work.setup,
            plans=plans,
            folder=script.parent if script else Path(),
            targets=targets,
            estimate=self._estimate,
            objective=self.goal.objective,
        )
        self.stack.callback(live.deactivate)
        try:
            live.begin()
            if script is None and any(chosen.saved for chosen in configuration.sessions.values()):
                live.begin()  # The first start compiles; it is the second that counts.
        except BaseException:
            live.deactivate()
            raise
        return live

    def measure_pair(self, tuned: LiveReplay, plain: LiveReplay) -> Costs:
        """Return both costs. The plain one sets the scale, so that the machine's drift cancels."""
        if self.work.needs_warm_up:
            tuned.play()
            plain.play()
        plain_turns = [plain.play()]
        tuned_turns = [tuned.play()]
        # A second turn is cheap beside a new pair. In this order, a drift favours neither side.
        if self.work.needs_warm_up and plain_turns[0].elapsed_ms < _SHORT_TURN_MS:
            tuned_turns.append(tuned.play())
            plain_turns.append(plain.play())
        plain_turn = typical_turn(plain_turns)
        tuned_cost = self.work.estimator.cost(typical_turn(tuned_turns), plain_turn)
        plain_cost = self.work.estimator.cost(plain_turn, plain_turn)
        self.confirming.append((tuned_cost, plain_cost))
        tuned.note(tuned_cost)
        plain.note(plain_cost)
        return tuned_cost.of(self.goal.objective), plain_cost.of(self.goal.objective)

    def ship(self, configuration: ProgramConfiguration) -> Shipped[ProgramConfiguration] | str:
        """Write the tuned folder, and check it on every input; or say what is wrong."""
        tuned_file = self._write_folder(configuration)
        self.qualities = {}
        self.confirming = []
        if changed := self._with_own_steps(configuration):
            try:
                live = self.start(configuration, tuned_file)
                for place, chosen in changed.items():
                    self.qualities[place] = self._judge(live, place, chosen, every_set=True)
                live.deactivate()
            except ProviderError as error:
                return error.reason
        for quality in self.qualities.values():
            if quality.fault:
                return quality.fault
        return Shipped(configuration, tuned_file, quality=None)

    def _calibrate(self, live: LiveReplay) -> None:
        """Time the program as it is, against which each candidate's turn is held."""
        live.play()  # to warm up
        self._plain = typical_turn([live.play() for _ in range(_CALIBRATING_TURNS)])
        held_by_one = live.peak_bytes / self.work.setup.script.processes
        self._is_small = held_by_one - live.empty_bytes < _NEGLIGIBLE_BYTES

    def _estimate(self, turn: Turn) -> ProgramCost:
        assert self._plain is not None
        unplayed = {part: ms for part, ms in self._plain.ms.items() if part not in turn.ms}
        turn.ms.update(unplayed)
        return self.work.estimator.cost(turn, self._plain)

    def _with_own_steps(self, configuration: ProgramConfiguration) -> dict[int, Configuration]:
        """Return the sessions whose outputs may have changed."""
        changed = {}
        for place, chosen in configuration.sessions.items():
            if chosen.steps and place in self.benches:
                changed[place] = chosen
        return changed

    def _judge(
        self, live: LiveReplay, place: int, configuration: Configuration, *, every_set: bool
    ) -> Quality:
        verify = functools.partial(live.verify, place)
        return self.benches[place].recipes.judge(configuration, verify, every_set=every_set)

    def _write_folder(self, configuration: ProgramConfiguration) -> Path:
        """Write the recipes and tuned.py into a new folder, and return tuned.py."""
        folder = next(self._folders)
        scripts = self._shipped_scripts(configuration)
        for place, script in scripts.items():
            chosen = configuration.sessions[place]
            written = self.benches[place].recipes.write(chosen, stands_alone=True)
            copy_recipe(written, chosen, (folder / script).parent)
            shutil.rmtree(written.parent)
        plans = [*self._plans(configuration, scripts).values(), *self.work.unreplayed_plans()]
        return write_tuned(folder, plans)

    def _shipped_scripts(self, configuration: ProgramConfiguration) -> dict[int, str]:
        """Return where each recipe lies in the tuned folder."""
        scripts = {}
        for place, chosen in configuration.sessions.items():
            if needs_recipe(self.defaults.sessions[place], chosen):
                scripts[place] = f"models/{folder_name(self._names[place])}/{SCRIPT}"
        return scripts

    def _trial_scripts(self, configuration: ProgramConfiguration) -> dict[int, str]:
        scripts = {}
        for place, chosen in configuration.sessions.items():
            if needs_recipe(self.defaults.sessions[place], chosen):
                scripts[place] = str(self._trial_script(place, chosen))
        return scripts

    def _trial_script(self, place: int, chosen: Configuration) -> Path:
        """Write each recipe only once, so that what it has compiled serves the later trials."""
        for configuration, script in self._scripts:
            if configuration is chosen:
                return script
        script = self.benches[place].recipes.write(chosen)
        self._scripts.append((chosen, script))
        return script

    def _plans(
        self, configuration: ProgramConfiguration, scripts: dict[int, str]
    ) -> dict[int, ModelPlan]:
        plans = {}
        for session in self.work.setup.sessions:
            script = scripts.get(session.place, "")
            plans[session.place] = self._plan(session, configuration, script)
        return plans

    def _plan(
        self, session: RecordedSession, configuration: ProgramConfiguration, script: str
    ) -> ModelPlan:
        place = session.place
        chosen = configuration.sessions[place]
        bench = self.benches.get(place)
        is_reused = place in configuration.reused
        plan = plan_for(
            session.known_by,
            measured=measured_arguments(session.watched),
            defaults=session.defaults,
            chosen=chosen,
            goal=self.goal,
            recipes=bench.recipes if bench else None,
            script=script,
            is_reused=is_reused,
        )
        if session.watched.first_listed and "changes_provider" not in plan:
            plan["provider"] = describe_provider(session.watched.first_listed).ort_name
        if is_reused:
            # A session that two threads may be in at once must allow that.
            plan["reuse"] = "shared" if chosen.target.provider.is_cpu else "when freed"
            plan["kept_beside"] = self.work.digests_beside(place, all_of_them=self._is_small)
        return plan
