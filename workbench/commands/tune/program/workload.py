"""From a recording to what a replay needs: the sessions that can be made again, and a script."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from workbench.commands.tune.goal import Goal
from workbench.commands.tune.plans import ModelPlan, empty_plan, identify
from workbench.commands.tune.program.arrival import is_server, read_arrival
from workbench.commands.tune.program.estimate import Estimator, Per
from workbench.commands.tune.program.replay import ReplaySetup, try_out
from workbench.commands.tune.program.scenes import write_script
from workbench.commands.tune.program.sessions import (
    ProgramRequest,
    RecordedSession,
    measured_arguments,
)
from workbench.commands.tune.result import ProgramCost
from workbench.commands.watch.event_files import load_events
from workbench.commands.watch.result import Watch, WatchedSession
from workbench.commands.watch.saved import baseline
from workbench.eps import describe_provider
from workbench.errors import ProviderError, WorkbenchError
from workbench.measure.builds import Builds
from workbench.recorder import journal
from workbench.runtime.machine import survey_machine
from workbench.worker.arrays import Array

_MOST_SESSIONS = 12  # Every candidate holds them all in memory.
_TURNS_IN_BUDGET = 60
_SHORTEST_TURN_MS = 400  # Below this, a ratio is mostly noise.
_LONGEST_TURN_MS = 2000
_START_MATTERS = 0.15  # of the time inside ONNX Runtime; then every turn times a start
_SLOW_START_MS = 5000  # Such a start is timed once for each candidate.


class RecordedWork:
    """`recorded` is the cost of one pass, if the program is a pipeline's."""

    def __init__(
        self,
        recording: Watch,
        request: ProgramRequest,
        scratch: Path,
        recorded: ProgramCost | None = None,
    ) -> None:
        self.recording = recording
        self.request = request
        self.left_alone: dict[int, str] = {}  # why, by the session's place
        self._scratch = scratch
        self._recorded = recorded
        self._builds = Builds()
        self._events = _with_listed_shapes(load_events(recording), recording)
        self.goal = self._goal()
        self._sessions = list(self._replayable())
        while self._sessions and not self._lay_out():
            self._sessions = [s for s in self._sessions if s.place not in self.left_alone]

    @property
    def can_be_replayed(self) -> bool:
        return bool(self._sessions)

    def _goal(self) -> Goal:
        goal = self.request.goal
        # A paced program takes the same time whatever is done; what it wastes is CPU time.
        faults = {finding.id for finding in self.recording.findings}
        spins = "threads-spin" in faults and "threads-oversubscribed" not in faults
        wants_cpu = goal.objective == "cpu" or (spins and not self.request.names_objective)
        return dataclasses.replace(goal, objective="cpu" if wants_cpu else "latency")

    def _replayable(self) -> Iterator[RecordedSession]:
        sessions = self.recording.sessions
        places = sorted(range(len(sessions)), key=lambda place: -sessions[place].total_ms)
        main = self.recording.main_sessions[0]
        machine = survey_machine(baseline(main)["python"], self.request.settings.plugins)
        for place in sorted(places[:_MOST_SESSIONS]):
            try:
                if why := _why_not_replayed(sessions[place], main):
                    self.left_alone[place] = why
                else:
                    yield RecordedSession(place, sessions[place], machine)
            except WorkbenchError as error:
                self._refuse(place, error)
        for place in places[_MOST_SESSIONS:]:
            self.left_alone[place] = "other sessions take more of the time"

    def _refuse(self, place: int, error: WorkbenchError) -> None:
        self.left_alone[place] = (
            f"it cannot be replayed: {error.reason[:1].lower()}{error.reason[1:]}"
        )

    def _lay_out(self) -> bool:
        """False if a session turns out not to run here. It is then in `left_alone`."""
        settings = self.request.settings
        places = [session.place for session in self._sessions]
        arrival = self.arrival = read_arrival(self.recording, self._events, places)
        turn_ms = np.clip(
            1000 * settings.budget / _TURNS_IN_BUDGET, _SHORTEST_TURN_MS, _LONGEST_TURN_MS
        )
        script = write_script(arrival.work, arrival.closes, arrival.remade, float(turn_ms))
        self.estimator = Estimator(arrival, self._per(), script.coverage, self._recorded)

        inputs = {}
        for session in self._sessions:
            shapes = {call.shape for call in script.calls(session.place)}
            try:
                inputs[session.place] = session.input_files(shapes, self._scratch)
            except WorkbenchError as error:
                self._refuse(session.place, error)
                return False

        start_ms = sum(session.watched.first_create_ms for session in self._sessions)
        self.setup = ReplaySetup(
            sessions=self._sessions,
            script=script,
            inputs=inputs,
            remade=arrival.remade,
            keeps_time=arrival.keeps_time,
            busy_share=arrival.busy_share,
            restarts=self.estimator.start_share > _START_MATTERS and start_ms < _SLOW_START_MS,
            timeout=settings.timeout_seconds,
            builds=self._builds,
        )
        return all(map(self._runs, self._sessions))

    def _runs(self, session: RecordedSession) -> bool:
        try:
            try_out(self.setup, session)
        except ProviderError as error:
            self._refuse(session.place, error)
            return False
        return True

    def _per(self) -> Per:
        if self._recorded:
            return "pass"
        ends_by_the_clock = self.arrival.keeps_time and self.goal.objective != "cpu"
        return "call" if is_server(self.recording) or ends_by_the_clock else "run"

    @property
    def needs_warm_up(self) -> bool:
        """The first calls are slow. They must not stand for many later ones."""
        return self.setup.script.coverage < 1 and not self.setup.restarts

    def digests_beside(self, place: int, *, all_of_them: bool) -> list[str]:
        """Of the models that the program itself had in memory together with that session."""
        sessions = self.recording.sessions
        together = range(len(sessions)) if all_of_them else _alive_together(self._events, place)
        return sorted({sessions[other].digest for other in (place, *together)} - {""})

    def unreplayed_plans(self) -> Iterator[ModelPlan]:
        """They change nothing, and let `run` say why."""
        for place, why in sorted(self.left_alone.items()):
            session = self.recording.sessions[place]
            if session.digest and not session.has_own_weights:
                known_by = identify(Path(session.model))
                provider = describe_provider(session.provider).ort_name
                plan = empty_plan(known_by, measured_arguments(session), provider)
                plan["left_alone"] = why
                yield plan


def _why_not_replayed(session: WatchedSession, main: WatchedSession) -> str | None:
    if not session.digest:
        return "the recording does not have its model"
    if session.has_own_weights:
        return "the program gives it weights of its own"
    if session.python != main.python:
        return "it runs in another Python than the main model"
    return None


def _with_listed_shapes(events: Array, recording: Watch) -> Array:
    """A call past the limit on shapes has none, and takes its session's most frequent one."""
    for place, session in enumerate(recording.sessions):
        is_call = (events["session"] == place) & (events["kind"] < journal.FAILED)
        is_unlisted = (events["shape"] < 0) | (events["shape"] >= len(session.shapes))
        runs = [shape.runs for shape in session.shapes]
        events["shape"][is_call & is_unlisted] = np.argmax(runs) if runs else 0
    return events


def _alive_together(events: Array, place: int) -> set[int]:
    together: set[int] = set()
    alive: dict[int, set[tuple[int, int]]] = {}  # by process: sessions and their instances
    changes = events[np.isin(events["kind"], (journal.CREATE, journal.CLOSE))]
    for kind, process, session, instance in changes[["kind", "process", "session", "instance"]]:
        open_sessions = alive.setdefault(int(process), set())
        if kind == journal.CLOSE:
            open_sessions.discard((int(session), int(instance)))
            continue
        open_sessions.add((int(session), int(instance)))
        places = {other for other, _ in open_sessions}
        if place in places:
            together |= places
    return together
