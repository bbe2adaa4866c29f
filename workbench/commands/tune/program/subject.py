"""A recorded program as the subject of a search: each candidate is a set of plans, replayed."""

import dataclasses
import functools
import itertools
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from workbench.commands.tune.configuration import Configuration, TuningStep
from workbench.commands.tune.plans import NOTHING_FASTER, ModelPlan, needs_recipe, plan_for
from workbench.commands.tune.program.estimate import Turn, typical_turn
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

_SLOWER = 1.15  # CPU time is not saved at the price of more wall time than this.
_CALIBRATING_TURNS = 2
# If all of the program's sessions together hold less, none is dropped to make room for another.
_NEGLIGIBLE_BYTES = 50 * 10**6


@dataclass(frozen=True)
class ProgramConfiguration:
    sessions: Mapping[int, Configuration]  # by their places in the recording
    reused: frozenset[int] = frozenset()
    shared_steps: tuple[TuningStep, ...] = ()  # that change several sessions at once
    names: Mapping[int, str] = dataclasses.field(default_factory=dict)  # if there are several

    @property
    def steps(self) -> tuple[TuningStep, ...]:
        steps = list(self.shared_steps)
        for place, configuration in self.sessions.items():
            model = self.names.get(place)
            steps += [dataclasses.replace(step, model=model) for step in configuration.steps]
        return tuple(steps)

    def with_session(self, place: int, configuration: Configuration) -> "ProgramConfiguration":
        return dataclasses.replace(self, sessions={**self.sessions, place: configuration})

    def with_options(
        self, name: str, places: list[int], options: dict[str, object]
    ) -> "ProgramConfiguration":
        sessions = dict(self.sessions)
        for place in places:
            changed = sessions[place].with_session(name, options)
            sessions[place] = dataclasses.replace(changed, steps=sessions[place].steps)
        steps = (*self.shared_steps, TuningStep(name))
        return dataclasses.replace(self, sessions=sessions, shared_steps=steps)

    def with_reuse(self, name: str, places: list[int]) -> "ProgramConfiguration":
        steps = (*self.shared_steps, TuningStep(name, "reuse"))
        return dataclasses.replace(self, reused=frozenset(places), shared_steps=steps)


class ReplayedProgram(SearchSubject[ProgramConfiguration, LiveReplay]):
    def __init__(self, work: RecordedWork, scratch: Path) -> None:
        super().__init__(work.goal, work.request.settings.budget, work.setup.builds)
        self.work = work
        self.benches: dict[int, ModelBench] = {}  # of the sessions whose models may change
        self.qualities: dict[int, Quality] = {}  # from the last check on every input
        self._folders = (scratch / f"plans-{number}" for number in itertools.count())
        self._checked: list[Configuration] = []
        self._scripts: list[tuple[Configuration, Path]] = []
        self._plain: Turn | None = None
        self._is_small = False
        sessions = work.setup.sessions
        self.defaults = ProgramConfiguration(
            sessions={session.place: session.defaults for session in sessions},
            names={s.place: s.name for s in sessions} if len(work.recording.sessions) > 1 else {},
        )

    @property
    def counts_start(self) -> bool:
        return True

    def builds_slowly(self, configuration: ProgramConfiguration) -> bool:
        labels = (chosen.target.label for chosen in configuration.sessions.values())
        return any(map(self.builds.is_slow, labels))

    def objection(self, tried: LiveReplay, best: LiveReplay) -> str | None:
        if self.goal.objective != "cpu":
            return None
        ratio = usage([tried]).input_ms / usage([best]).input_ms
        return f"the program is then only {1 / ratio:.2f}× as fast" if ratio > _SLOWER else None

    def enter(self, configuration: ProgramConfiguration) -> tuple[LiveReplay, Quality | None]:
        """Only a session that differs from every one before it has its outputs checked."""
        live = self.start(configuration, None)
        try:
            if not configuration.steps:
                self._calibrate(live)
            quality = None
            for place, chosen in self._with_own_steps(configuration).items():
                if not any(chosen is checked for checked in self._checked):
                    quality = self._judge(live, place, chosen, every_set=False)
                    self._checked.append(chosen)
            return live, quality
        except BaseException:
            live.deactivate()
            raise

    def _calibrate(self, live: LiveReplay) -> None:
        live.play()
        self._plain = typical_turn([live.play() for _ in range(_CALIBRATING_TURNS)])
        held_by_one = live.peak_bytes / self.work.setup.script.processes
        self._is_small = held_by_one - live.empty_bytes < _NEGLIGIBLE_BYTES

    def _estimate(self, turn: Turn) -> ProgramCost:
        assert self._plain is not None
        return self.work.estimator.cost(turn, self._plain)

    @property
    def recorded_cost(self) -> ProgramCost:
        assert self._plain is not None
        return self._estimate(self._plain)

    def _with_own_steps(self, configuration: ProgramConfiguration) -> dict[int, Configuration]:
        sessions = configuration.sessions.items()
        return {
            place: chosen for place, chosen in sessions if chosen.steps and place in self.benches
        }

    def _judge(
        self, live: LiveReplay, place: int, configuration: Configuration, *, every_set: bool
    ) -> Quality:
        verify = functools.partial(live.verify, place)
        return self.benches[place].recipes.judge(configuration, verify, every_set=every_set)

    def start(self, configuration: ProgramConfiguration, script: Path | None) -> LiveReplay:
        plans = {}
        if configuration.steps:
            scripts = self._shipped_scripts if script else self._trial_scripts
            plans = self._plans(configuration, scripts(configuration))
        targets = [chosen.target for chosen in configuration.sessions.values()]
        targets += [default.target for default in self.defaults.sessions.values()]
        folder = script.parent if script else Path()
        live = LiveReplay(
            self.work.setup, plans, folder, targets, self._estimate, self.goal.objective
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
        """The plain one of the pair sets the scale, so that the machine's drift cancels."""
        if self.work.needs_warm_up:
            for live in (tuned, plain):
                live.play()
        plain_turn = plain.play()
        costs = []
        for live, turn in ((tuned, tuned.play()), (plain, plain_turn)):
            cost = self.work.estimator.cost(turn, plain_turn)
            live.note(cost)
            costs.append(cost.of(self.goal.objective))
        return costs[0], costs[1]

    def ship(self, configuration: ProgramConfiguration) -> Shipped[ProgramConfiguration] | str:
        folder = next(self._folders)
        scripts = self._shipped_scripts(configuration)
        for place, script in scripts.items():
            chosen = configuration.sessions[place]
            written = self.benches[place].recipes.write(chosen, stands_alone=True)
            copy_recipe(written, chosen, (folder / script).parent)
            shutil.rmtree(written.parent)
        plans = [*self._plans(configuration, scripts).values(), *self.work.unreplayed_plans()]
        shipped = Shipped(configuration, write_tuned(folder, plans), None)
        self.qualities = {}
        if not (changed := self._with_own_steps(configuration)):
            return shipped
        try:
            live = self.start(configuration, shipped.script)
            for place, chosen in changed.items():
                self.qualities[place] = self._judge(live, place, chosen, every_set=True)
            live.deactivate()
        except ProviderError as error:
            return error.reason
        faults = (quality.fault for quality in self.qualities.values() if quality.fault)
        return next(faults, shipped)

    def _with_recipes(self, configuration: ProgramConfiguration) -> list[int]:
        defaults = self.defaults.sessions
        return [
            place
            for place, chosen in configuration.sessions.items()
            if needs_recipe(defaults[place], chosen)
        ]

    def _shipped_scripts(self, configuration: ProgramConfiguration) -> dict[int, str]:
        names = {session.place: session.name for session in self.work.setup.sessions}
        places = self._with_recipes(configuration)
        return {place: f"models/{folder_name(names[place])}/{SCRIPT}" for place in places}

    def _trial_scripts(self, configuration: ProgramConfiguration) -> dict[int, str]:
        """Each is written once, so that what it has compiled serves the later trials."""
        scripts = {}
        for place in self._with_recipes(configuration):
            chosen = configuration.sessions[place]
            script = next((script for other, script in self._scripts if other is chosen), None)
            if script is None:
                script = self.benches[place].recipes.write(chosen)
                self._scripts.append((chosen, script))
            scripts[place] = str(script)
        return scripts

    def _plans(
        self, configuration: ProgramConfiguration, scripts: dict[int, str]
    ) -> dict[int, ModelPlan]:
        return {
            session.place: self._plan(session, configuration, scripts.get(session.place, ""))
            for session in self.work.setup.sessions
        }

    def _plan(
        self, session: RecordedSession, configuration: ProgramConfiguration, script: str
    ) -> ModelPlan:
        chosen = configuration.sessions[session.place]
        bench = self.benches.get(session.place)
        measured = measured_arguments(session.watched)
        recipes = bench.recipes if bench else None
        plan = plan_for(
            session.known_by, measured, session.defaults, chosen, self.goal, recipes, script
        )
        if session.watched.first_listed and "changes_provider" not in plan:
            plan["provider"] = describe_provider(session.watched.first_listed).ort_name
        if session.place in configuration.reused:
            if plan.get("left_alone") == NOTHING_FASTER:
                del plan["left_alone"]
            # A session that two threads may be in at once must allow that.
            plan["reuse"] = "shared" if chosen.target.provider.is_cpu else "when freed"
            plan["kept_beside"] = self.work.digests_beside(
                session.place, all_of_them=self._is_small
            )
        return plan
