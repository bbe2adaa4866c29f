"""From the times of a replay to the time of the whole program.

A replay plays only some scenes, on a machine whose speed drifts. So it gives only ratios: each
part of the recorded time is scaled by how that part changed against a replay with no plan. What
the program spent outside ONNX Runtime stays as it was recorded.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import median
from typing import Literal

from workbench.commands.tune.program.arrival import Arrival, WorkPart
from workbench.commands.tune.result import ProgramCost
from workbench.recorder import journal

Per = Literal["run", "call", "pass"]
# CPU time that the recording cannot explain is put down to ONNX Runtime only as far as the replay
# bears that out. The rest may be another process's, such as a client's.
_UNEXPLAINED_CPU = 1.25


@dataclass
class Turn:
    """What one playing of the script took."""

    ms: dict[WorkPart, float] = field(
        default_factory=lambda: defaultdict(float)
    )  # a close: the mean
    start_cpu_ms: float = 0
    cpu_ms: float = 0  # of the scenes, their pauses included
    elapsed_ms: float = 0


def typical_turn(turns: list[Turn]) -> Turn:
    typical = Turn(
        start_cpu_ms=median(turn.start_cpu_ms for turn in turns),
        cpu_ms=median(turn.cpu_ms for turn in turns),
        elapsed_ms=median(turn.elapsed_ms for turn in turns),
    )
    for part in turns[0].ms:
        typical.ms[part] = median(turn.ms[part] for turn in turns)
    return typical


@dataclass(frozen=True)
class Estimator:
    """`recorded` is the program's cost for each `per`, where the recording does not hold it."""

    arrival: Arrival
    per: Per
    coverage: float  # the share of the work that the script plays
    recorded: ProgramCost | None = None

    @property
    def start_share(self) -> float:
        """Of the time inside ONNX Runtime. A server's and a pipeline's start does not count."""
        shares = self.arrival.wall_share_ms
        start_ms = sum(ms for part, ms in shares.items() if part.kind == "start")
        return start_ms / sum(shares.values()) if self.per == "run" else 0

    def cost(self, turn: Turn, plain: Turn) -> ProgramCost:
        wall_ms = self._wall_ms(turn, plain)
        cpu_ms = self._cpu_ms(turn, plain)
        if self.recorded is None:
            return ProgramCost(wall_ms, cpu_ms)
        wall_ratio = wall_ms / self._wall_ms(plain, plain)
        cpu_ratio = cpu_ms / self._cpu_ms(plain, plain)
        return self.recorded.scaled(wall_ratio, cpu_ratio)

    @property
    def _calls(self) -> int:
        return max(int((self.arrival.work["kind"] != journal.CREATE).sum()), 1)

    def _wall_ms(self, turn: Turn, plain: Turn) -> float:
        arrival = self.arrival
        recorded = dict(arrival.spent_ms if self.per == "call" else arrival.wall_share_ms)
        if self.per != "run":
            recorded = {part: ms for part, ms in recorded.items() if part.kind != "start"}
        whole_ms = arrival.wall_ms if self.per == "run" else arrival.span_ms
        outside_ms = max(whole_ms - sum(recorded.values()), 0)

        # Freeing a session takes time too, which the recording has among the pauses.
        closing = {
            WorkPart("close", place): self._closing_ms(place, plain) for place in arrival.remade
        }
        if self.per == "call":
            return _scaled(recorded | closing, turn, plain) / self._calls
        fitting = min(outside_ms / 2 / max(sum(closing.values()), 1e-9), 1)
        closing = {part: ms * fitting for part, ms in closing.items()}
        outside_ms -= sum(closing.values())

        if arrival.keeps_time and self.per == "run":  # It ends later only if it falls behind.
            starts = {part: ms for part, ms in recorded.items() if part.kind == "start"}
            behind_ms = arrival.span_ms * max(_ratio(turn.elapsed_ms, plain.elapsed_ms) - 1, 0)
            return whole_ms - sum(starts.values()) + _scaled(starts, turn, plain) + behind_ms
        return outside_ms + _scaled(recorded | closing, turn, plain)

    def _closing_ms(self, place: int, plain: Turn) -> float:
        arrival = self.arrival
        made = WorkPart("create", place)
        is_made = (arrival.work["kind"] == journal.CREATE) & (arrival.work["session"] == place)
        count = min(int(is_made.sum()), int((arrival.closes["session"] == place).sum()))
        overlap = 1 if self.per == "call" else arrival.wall_share_ms[made] / arrival.spent_ms[made]
        return plain.ms[WorkPart("close", place)] * count * overlap

    def _cpu_ms(self, turn: Turn, plain: Turn) -> float:
        arrival = self.arrival
        recorded_start_ms = float(arrival.starts["ns"].sum()) / 1e6
        replayed_start_ms = sum(ms for part, ms in plain.ms.items() if part.kind == "start")
        start_ms = recorded_start_ms * plain.start_cpu_ms / max(replayed_start_ms, 1e-9)
        replayed_ms = plain.cpu_ms / self.coverage
        work_ms = min(
            arrival.cpu_ms - arrival.own_cpu_ms - start_ms, _UNEXPLAINED_CPU * replayed_ms
        )
        work_ms = max(work_ms, 0)
        new_work_ms = work_ms * _ratio(turn.cpu_ms, plain.cpu_ms)
        if self.per != "run":
            busy_ms = sum(ms for part, ms in arrival.wall_share_ms.items() if part.kind != "start")
            own_ms = arrival.busy_share * max(arrival.span_ms - busy_ms, 0)
            new_work_ms = new_work_ms or turn.cpu_ms / self.coverage
            return (own_ms + new_work_ms) / self._calls
        start_ms = min(start_ms, arrival.cpu_ms - work_ms)
        new_start_ms = start_ms * _ratio(turn.start_cpu_ms, plain.start_cpu_ms)
        return arrival.cpu_ms - work_ms - start_ms + new_work_ms + new_start_ms


def _scaled(recorded: dict[WorkPart, float], turn: Turn, plain: Turn) -> float:
    return sum(ms * _ratio(turn.ms[part], plain.ms[part]) for part, ms in recorded.items())


def _ratio(new: float, old: float) -> float:
    """A part that the replay did not play, or could not time, stays as it was."""
    return new / old if old > 0 else 1
