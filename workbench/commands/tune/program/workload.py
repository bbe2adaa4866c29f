"""From a recording to what a replay needs: the sessions that can be made again, and a script."""

import dataclasses
import time
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from workbench.commands.tune.goal import Goal, TuningRequest
from workbench.commands.tune.plans import ModelPlan, empty_plan, identify
from workbench.commands.tune.program.arrival import is_server, read_arrival
from workbench.commands.tune.program.estimate import Estimator, Per
from workbench.commands.tune.program.replay import ReplaySetup, try_out
from workbench.commands.tune.program.scenes import write_script
from workbench.commands.tune.program.sessions import RecordedSession, measured_arguments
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
# Longer turns play more of the recording, and leave room for fewer candidates.
_TURNS_IN_BUDGET = 60
_SHORTEST_TURN_MS = 400  # Below this, a ratio is mostly noise.
_LONGEST_TURN_MS = 2000
# Above this share of the time inside ONNX Runtime, every turn times a start.
_START_MATTERS_SHARE = 0.15
_SLOW_START_MS = 1000  # Such a start is timed once for each candidate.


class RecordedWork:
    """What can be replayed of a recording, and why the rest is left alone.

    `recorded` is the cost of one pass, if the program is a pipeline's.
    """

    # These exist only if it `can_be_replayed`.
    setup: ReplaySetup
    estimator: Estimator

    def __init__(
        self,
        recording: Watch,
        request: TuningRequest,
        scratch: Path,
        recorded: ProgramCost | None = None,
    ) -> None:
        self.recording = recording
        self.request = request
        self.left_alone: dict[int, str] = {}  # why, by the session's place
        self.goal = _goal_for(recording, request)
        self._scratch = scratch
        self._recorded = recorded
        self._builds = Builds()
        self._events = _with_listed_shapes(load_events(recording), recording)
        self._sessions = list(self._replayable())
        while self._sessions:
            refused = self._lay_out()
            if refused is None:
                break
            self._sessions.remove(refused)

    @property
    def can_be_replayed(self) -> bool:
        """Whether any of its sessions runs here."""
        return bool(self._sessions)

    @property
    def start_matters(self) -> bool:
        """Whether making the first sessions is much of the time."""
        return self.estimator.start_share > _START_MATTERS_SHARE

    def share_of_calls(self, place: int) -> float:
        """Return the part of the tuned cost that the calls of one session take."""
        recording = self.recording
        share = recording.sessions[place].run_ms / sum(
            session.run_ms for session in recording.sessions
        )
        if self.estimator.per == "run" and self.goal.objective != "cpu":
            share *= recording.calls_ms / recording.wall_ms
        return share

    @property
    def needs_warm_up(self) -> bool:
        """Whether the slow first calls would otherwise stand for many later ones."""
        return self.setup.script.coverage < 1 and not self.setup.restarts

    def digests_beside(self, place: int, *, all_of_them: bool) -> list[str]:
        """Return the digests of the models that the program held together with that session."""
        sessions = self.recording.sessions
        together: Collection[int] = range(len(sessions))
        if not all_of_them:
            together = _alive_together(self._events, place)
        digests = {sessions[other].digest for other in (place, *together)}
        return sorted(digests - {""})

    def unreplayed_plans(self) -> Iterator[ModelPlan]:
        """Yield plans that change nothing, so that `run` can say why a session is left alone."""
        for place, reason in sorted(self.left_alone.items()):
            session = self.recording.sessions[place]
            if session.digest and not session.has_own_weights:
                known_by = identify(Path(session.model))
                provider = describe_provider(session.provider).ort_name
                plan = empty_plan(known_by, measured_arguments(session), provider)
                plan["left_alone"] = reason
                yield plan

    def _replayable(self) -> Iterator[RecordedSession]:
        """Yield the sessions that take the most time, as far as they can be made again."""
        sessions = self.recording.sessions
        by_time = sorted(range(len(sessions)), key=lambda place: -sessions[place].total_ms)
        main = self.recording.main_sessions[0]
        machine = survey_machine(baseline(main)["python"], self.request.settings.plugins)
        for place in sorted(by_time[:_MOST_SESSIONS]):
            if reason := _why_not_replayed(sessions[place], main):
                self.left_alone[place] = reason
                continue
            try:
                yield RecordedSession(place, sessions[place], machine)
            except WorkbenchError as error:
                self._refuse(place, error)
        for place in by_time[_MOST_SESSIONS:]:
            self.left_alone[place] = "other sessions take more of the time"

    def _refuse(self, place: int, error: WorkbenchError) -> None:
        reason = error.reason[:1].lower() + error.reason[1:]
        self.left_alone[place] = f"it cannot be replayed: {reason}"

    def _lay_out(self) -> RecordedSession | None:
        """Make `setup` and `estimator`. Return the first session that turns out not to run here."""
        settings = self.request.settings
        places = [session.place for session in self._sessions]
        arrival = read_arrival(self.recording, self._events, places)
        turn_ms = 1000 * settings.budget / _TURNS_IN_BUDGET
        turn_ms = float(np.clip(turn_ms, _SHORTEST_TURN_MS, _LONGEST_TURN_MS))
        script = write_script(arrival.work, arrival.closes, arrival.remade, turn_ms)
        per = self._per(keeps_time=arrival.keeps_time)
        self.estimator = Estimator(arrival, per, script.coverage, self._recorded)

        inputs = {}
        for session in self._sessions:
            shapes = {call.shape for call in script.calls(session.place)}
            try:
                inputs[session.place] = session.input_files(shapes, self._scratch)
            except WorkbenchError as error:
                self._refuse(session.place, error)
                return session

        start_ms = sum(session.watched.first_create_ms for session in self._sessions)
        self.setup = ReplaySetup(
            sessions=self._sessions,
            script=script,
            inputs=inputs,
            remade=arrival.remade,
            keeps_time=arrival.keeps_time,
            busy_share=arrival.busy_share,
            restarts=self.start_matters and start_ms < _SLOW_START_MS,
            timeout=settings.timeout_seconds,
            builds=self._builds,
        )
        for session in self._sessions:
            try:
                try_out(self.setup, session)
            except ProviderError as error:
                self._refuse(session.place, error)
                return session
        return None

    def _per(self, *, keeps_time: bool) -> Per:
        """Return the unit of work whose cost says how fast the program is."""
        if self._recorded:
            return "pass"
        ends_by_the_clock = keeps_time and self.goal.objective != "cpu"
        if is_server(self.recording) or ends_by_the_clock:
            return "call"
        return "run"


def _goal_for(recording: Watch, request: TuningRequest) -> Goal:
    """Return the goal with one of a program's two objectives: `cpu` or `latency`."""
    goal = dataclasses.replace(request.goal, began=time.monotonic())  # The program has run by now.
    problems = {finding.id for finding in recording.findings}
    # A paced program takes the same time whatever is done; what it wastes is CPU time.
    spins = "threads-spin" in problems and "threads-oversubscribed" not in problems
    if goal.objective == "cpu" or (spins and not request.names_objective):
        return dataclasses.replace(goal, objective="cpu")
    return dataclasses.replace(goal, objective="latency")


def _why_not_replayed(session: WatchedSession, main: WatchedSession) -> str | None:
    if not session.digest:
        return "the recording does not have its model"
    if session.has_own_weights:
        return "the program gives it weights of its own"
    if session.python != main.python:
        return "it runs in another Python than the main model"
    return None


def _with_listed_shapes(events: Array, recording: Watch) -> Array:
    """Give each call past the limit on shapes, which has none, its session's most frequent one."""
    for place, session in enumerate(recording.sessions):
        is_call = (events["session"] == place) & (events["kind"] < journal.FAILED)
        is_unlisted = (events["shape"] < 0) | (events["shape"] >= len(session.shapes))
        runs = [shape.runs for shape in session.shapes]
        events["shape"][is_call & is_unlisted] = np.argmax(runs) if runs else 0
    return events


def _alive_together(events: Array, place: int) -> set[int]:
    """Return the places of the sessions that one process ever held together with that one."""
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
