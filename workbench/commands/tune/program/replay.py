"""A recorded program at work in our own workers, with or without plans."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

from workbench.commands.tune.plans import ModelPlan
from workbench.commands.tune.program.arrival import WorkPart
from workbench.commands.tune.program.estimate import Turn
from workbench.commands.tune.program.scenes import Scene, Script
from workbench.commands.tune.program.sessions import RecordedSession
from workbench.commands.tune.result import ProgramCost
from workbench.measure.agreement import Allowance
from workbench.measure.builds import Builds
from workbench.measure.candidates import Target
from workbench.measure.process import Process
from workbench.measure.reference import Reference
from workbench.measure.runner import Runner
from workbench.measure.verify import verify
from workbench.results.records import Agreement
from workbench.worker import api
from workbench.worker.protocol import Played, Reading

if TYPE_CHECKING:
    from workbench.worker import program_replay


@dataclass(frozen=True)
class ReplaySetup:
    """All that every replay of one recording has in common."""

    sessions: Sequence[RecordedSession]
    script: Script
    inputs: Mapping[int, dict[int, Path]]  # by session and shape
    remade: list[int]
    keeps_time: bool
    busy_share: float
    restarts: bool  # Each turn makes the first sessions again, since that is much of the time.
    timeout: float
    builds: Builds


class _PlayingWorker:
    """A worker that plays one of the program's processes."""

    def __init__(
        self,
        setup: ReplaySetup,
        plans: Mapping[int, ModelPlan],
        folder: Path,
        targets: Sequence[Target],
        stack: contextlib.ExitStack,
    ) -> None:
        # Failures are explained, and builds are waited for, as for the least usual provider.
        process = Process(max(targets, key=_unusualness), None, setup.timeout, setup.builds)
        self.process = stack.enter_context(process)
        by_provider = {target.provider.name: target for target in targets}
        for target in by_provider.values():
            process.call(api.runtime.load_runtime, target.runtime_plan)
        self.replay = process.call(api.program_replay.ProgramReplay, dict(plans), folder)
        for session in setup.sessions:
            provider = process.call(api.sessions.LoadedProvider, session.session_plan)
            sequences = [port.name for port in session.graph.inputs if port.holds_sequence]
            files: dict[int, Any] = setup.inputs[session.place]
            self.replay.add(session.place, provider, session.graph.path, files, sequences)


def _unusualness(target: Target) -> tuple[bool, bool]:
    return target.provider.builds_engine, not target.provider.is_cpu


def try_out(setup: ReplaySetup, session: RecordedSession) -> None:
    """Raise `ProviderError` unless the session runs all of its recorded inputs."""
    alone = replace(setup, sessions=[session])
    with contextlib.ExitStack() as stack:
        player = _PlayingWorker(alone, {}, Path(), [session.defaults.target], stack)
        with player.process.building(len(setup.inputs[session.place]) + 1):
            player.replay.try_out(session.place)


class LiveReplay:
    """One set of plans, in a worker for each of the program's processes.

    `estimate` turns a turn into the program's cost, and `objective` names the one to lower.
    """

    shares_runs = False

    def __init__(
        self,
        setup: ReplaySetup,
        *,
        plans: Mapping[int, ModelPlan],
        folder: Path,
        targets: Sequence[Target],
        estimate: Callable[[Turn], ProgramCost],
        objective: str,
    ) -> None:
        self.readings: list[Reading] = []
        self.peak_bytes = 0
        self.held_bytes = 0
        self.start_ms = 0.0
        self._calls_ms: list[float] = []
        self._setup = setup
        self._estimate = estimate
        self._objective = objective
        self._stack = contextlib.ExitStack()
        self._start: Played | None = None
        self._has_played = False  # since the last start
        self._only: int | None = None
        self._given_start: Played | None = None
        self._players: list[_PlayingWorker] = []
        try:
            for _ in range(setup.script.processes):
                self._players.append(_PlayingWorker(setup, plans, folder, targets, self._stack))
        except BaseException:
            self.deactivate()
            raise
        self.empty_bytes = self._players[0].process.worker.resident_bytes()

    def begin(self) -> None:
        """Make the first sessions, as the program does when it starts."""
        setup = self._setup
        instances = {}
        for session in setup.sessions:
            if session.place in setup.remade:
                instances[session.place] = 1
            else:
                instances[session.place] = setup.script.slots(session.place)
        player = self._players[0]
        with player.process.building(sum(instances.values())):
            self._start = player.replay.start(instances, setup.remade)
        self._has_played = False
        self.start_ms = player.process.import_ms + self._start["elapsed_ms"]

    @property
    def latest_start(self) -> Played | None:
        """The times of making its first sessions."""
        return self._start

    def narrow_to(self, only: int | None, start: Played | None) -> None:
        """From now on play `only` one session, and take `start` as its own. None undoes each."""
        self._only = only
        self._given_start = start
        self._calls_ms.clear()

    def verify(self, place: int, reference: Reference, allowance: Allowance) -> Agreement:
        """Judge the outputs of the very session that the plan makes."""
        runner = _ReplayedRunner(self._players[0], place)
        agreement = verify(runner, reference, allowance).agreement
        runner.remote.release()
        self._has_played = True
        return agreement

    def play(self) -> Turn:
        """Play every scene once, and return the times."""
        restarts = self._setup.restarts and self._has_played and self._given_start is None
        if self._start is None or restarts:
            self.begin()
        start = self._given_start or self._start
        assert start is not None
        self._has_played = True
        turn = Turn(start_cpu_ms=start["cpu_ms"])
        _add_times(turn, start)
        scenes = self._setup.script.scenes
        if self._only is not None:
            turn.ms = defaultdict(
                float, {part: ms for part, ms in turn.ms.items() if part.session == self._only}
            )
            scenes = self._setup.script.scenes_of(self._only)
        closes: Counter[int] = Counter()
        for scene in scenes:
            by_process = self._play_scene(scene)
            turn.elapsed_ms += max(played["elapsed_ms"] for played in by_process)
            for played in by_process:
                turn.cpu_ms += played["cpu_ms"]
                closes.update(played["closes"])
                _add_times(turn, played)
        for place, count in closes.items():
            turn.ms[WorkPart("close", place)] /= count
        self._rest()
        return turn

    def _play_scene(self, scene: Scene) -> list[Played]:
        """Play a scene in all of its processes at once."""
        setup = self._setup
        players = self._players[: len(scene)]

        def play_in(player: _PlayingWorker) -> Played:
            return player.replay.play(setup.keeps_time, setup.busy_share)

        with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(players)) as pool:
            for player, threads in zip(players, scene, strict=True):
                with player.process.building(len(threads) * len(setup.sessions)):
                    player.replay.prepare(threads, setup.remade)
            for player in players:
                stack.enter_context(player.process.running(is_first=False))
            others = [pool.submit(play_in, player) for player in players[1:]]
            first = play_in(players[0])
            return [first, *(future.result() for future in others)]

    def _rest(self) -> None:
        """Wait until the workers' threads are quiet, and read their memory."""
        processes = [player.process for player in self._players]
        for process in processes:
            process.call(api.timing.wait_until_quiet)
        self.held_bytes = sum(process.worker.resident_bytes() for process in processes)
        peak_bytes = sum(process.call(api.processes.peak_memory) or 0 for process in processes)
        self.peak_bytes = max(peak_bytes, self.held_bytes)

    def note(self, cost: ProgramCost) -> Reading:
        """Keep an estimate of the whole program as a reading."""
        reading = Reading(calls_ms=[cost.wall_ms], input_ms=cost.wall_ms, cpu_ms=cost.cpu_ms)
        self.readings.append(reading)
        self._calls_ms.append(cost.calls_ms or 0)
        return reading

    @property
    def typical_calls_ms(self) -> float:
        """What the program's calls would take, by the readings so far."""
        return median(self._calls_ms)

    def read(self) -> Reading:
        """Play one turn, and return what the whole program would take."""
        return self.note(self._estimate(self.play()))

    def cost(self) -> float:
        """Return one sample of the objective."""
        reading = self.read()
        if self._objective == "cpu":
            return reading["cpu_ms"]
        return reading["input_ms"]

    def deactivate(self) -> None:
        """End the workers."""
        self._stack.close()


def _add_times(turn: Turn, played: Played) -> None:
    for kind, by_session in played["ms"].items():
        for place, ms in by_session.items():
            turn.ms[WorkPart(kind, place)] += ms


class _ReplayedRunner(Runner["program_replay.OfReplayedSession"]):
    """One session of a replay, as `verify` takes it."""

    def __init__(self, player: _PlayingWorker, place: int) -> None:
        super().__init__(player.process)
        self._replay = player.replay
        self._place = place

    def _load(self) -> "program_replay.OfReplayedSession":
        return self._replay.runner(self._place)
