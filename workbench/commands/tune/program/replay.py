"""A recorded program at work in our own workers, with or without plans."""

import contextlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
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


class _ReplayWorker:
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
        main = max(targets, key=lambda t: (t.provider.builds_engine, not t.provider.is_cpu))
        process = Process(main, None, setup.timeout, setup.builds)
        self.process = stack.enter_context(process)
        for target in {target.provider.name: target for target in targets}.values():
            process.call(api.runtime.load_runtime, target.runtime_plan)
        self.replay = process.call(api.program_replay.ProgramReplay, dict(plans), folder)
        for session in setup.sessions:
            provider = process.call(api.sessions.LoadedProvider, session.session_plan)
            sequences = [port.name for port in session.graph.inputs if port.holds_sequence]
            files: dict[int, Any] = setup.inputs[session.place]
            self.replay.add(session.place, provider, session.graph.path, files, sequences)


def try_out(setup: ReplaySetup, session: RecordedSession) -> None:
    """Raises `ProviderError` unless the session runs all of its recorded inputs."""
    alone = replace(setup, sessions=[session])
    with contextlib.ExitStack() as stack:
        player = _ReplayWorker(alone, {}, Path(), [session.defaults.target], stack)
        with player.process.building(len(setup.inputs[session.place]) + 1):
            player.replay.try_out(session.place)


class LiveReplay:
    """`estimate` turns a turn into the program's cost, and `objective` names the one to lower."""

    shares_runs = False

    def __init__(
        self,
        setup: ReplaySetup,
        plans: Mapping[int, ModelPlan],
        folder: Path,
        targets: Sequence[Target],
        estimate: Callable[[Turn], ProgramCost],
        objective: str,
    ) -> None:
        self._setup = setup
        self._estimate = estimate
        self._objective = objective
        self._stack = contextlib.ExitStack()
        self.readings: list[Reading] = []
        self.peak_bytes = self.held_bytes = 0
        self.start_ms = 0.0
        self._start: Played | None = None
        try:
            self._players = [
                _ReplayWorker(setup, plans, folder, targets, self._stack)
                for _ in range(setup.script.processes)
            ]
        except BaseException:
            self.deactivate()
            raise
        self.empty_bytes = self._players[0].process.worker.resident_bytes()

    def begin(self) -> None:
        """Make the first sessions, as the program does when it starts."""
        setup = self._setup
        player = self._players[0]
        instances = {
            session.place: 1 if session.place in setup.remade else setup.script.slots(session.place)
            for session in setup.sessions
        }
        with player.process.building(sum(instances.values())):
            self._start = player.replay.start(instances, setup.remade)
        self._has_played = False
        self.start_ms = player.process.import_ms + self._start["elapsed_ms"]

    def verify(self, place: int, reference: Reference, allowance: Allowance) -> Agreement:
        """On the very session that the plan makes."""
        runner = _ReplayedRunner(self._players[0], place)
        agreement = verify(runner, reference, allowance).agreement
        runner.remote.release()
        self._has_played = True
        return agreement

    def play(self) -> Turn:
        if self._start is None or (self._setup.restarts and self._has_played):
            self.begin()
        assert self._start is not None
        self._has_played = True
        turn = Turn(start_cpu_ms=self._start["cpu_ms"])
        closes: Counter[int] = Counter()
        _add_times(turn, self._start)
        for scene in self._setup.script.scenes:
            by_process = self._play_scene(scene)
            turn.elapsed_ms += max(played["elapsed_ms"] for played in by_process)
            for played in by_process:
                turn.cpu_ms += played["cpu_ms"]
                closes.update(played["closes"])
                _add_times(turn, played)
        for place, count in closes.items():
            turn.ms[WorkPart("close", place)] /= count

        for player in self._players:
            player.process.call(api.timing.wait_until_quiet)
        self.held_bytes = sum(player.process.worker.resident_bytes() for player in self._players)
        peaks = (player.process.call(api.processes.peak_memory) or 0 for player in self._players)
        self.peak_bytes = max(sum(peaks), self.held_bytes)
        return turn

    def _play_scene(self, scene: Scene) -> list[Played]:
        setup = self._setup
        players = self._players[: len(scene)]
        with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(players)) as threads:
            for player, lanes in zip(players, scene, strict=True):
                with player.process.building(len(lanes) * len(setup.sessions)):
                    player.replay.prepare(lanes, setup.remade)
            for player in players:
                stack.enter_context(player.process.running(is_first=False))
            how = (setup.keeps_time, setup.busy_share)
            others = [threads.submit(player.replay.play, *how) for player in players[1:]]
            return [players[0].replay.play(*how), *(future.result() for future in others)]

    def note(self, cost: ProgramCost) -> Reading:
        reading = Reading(calls_ms=[cost.wall_ms], input_ms=cost.wall_ms, cpu_ms=cost.cpu_ms)
        self.readings.append(reading)
        return reading

    def read(self) -> Reading:
        return self.note(self._estimate(self.play()))

    def cost(self) -> float:
        reading = self.read()
        return reading["cpu_ms"] if self._objective == "cpu" else reading["input_ms"]

    def deactivate(self) -> None:
        self._stack.close()


def _add_times(turn: Turn, played: Played) -> None:
    for kind, by_session in played["ms"].items():
        for place, ms in by_session.items():
            turn.ms[WorkPart(kind, place)] += ms


class _ReplayedRunner(Runner["program_replay.OfReplayedSession"]):
    def __init__(self, player: _ReplayWorker, place: int) -> None:
        super().__init__(player.process)
        self._replay = player.replay
        self._place = place

    def _load(self) -> "program_replay.OfReplayedSession":
        return self._replay.runner(self._place)
