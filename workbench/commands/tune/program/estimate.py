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
PartTimes = dict[WorkPart, float]  # in milliseconds

# CPU time that the recording cannot explain is put down to ONNX Runtime only as far as the replay
# bears that out. The rest may be another process's, such as a client's.
_UNEXPLAINED_CPU_RATIO = 1.25
# The recording does not time the freeing of sessions, so at most this share of its time outside
# ONNX Runtime is put down to that.
_MOST_CLOSING_SHARE = 0.5
NEARLY_ZERO_MS = 1e-9  # in place of a time of zero that is divided by


@dataclass
class Turn:
    """What one playing of the script took."""

    # The sum for each part; for a close, the mean.
    ms: PartTimes = field(default_factory=lambda: defaultdict(float))
    start_cpu_ms: float = 0
    cpu_ms: float = 0  # of the scenes, their pauses included
    elapsed_ms: float = 0


def typical_turn(turns: list[Turn]) -> Turn:
    """Return a turn that has the median of each time."""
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
    """Scales a recording's times by those of a replay."""

    arrival: Arrival
    per: Per
    coverage: float  # the share of the work that the script plays
    recorded: ProgramCost | None = None  # for each `per`, where the recording does not hold that

    @property
    def start_share(self) -> float:
        """The start's share of the time in ONNX Runtime. It counts only for a whole run."""
        if self.per != "run":
            return 0
        shares = self.arrival.wall_share_ms
        return sum(_starts(shares).values()) / sum(shares.values())

    def cost(self, turn: Turn, plain: Turn) -> ProgramCost:
        """Return the program's cost if its parts changed as they did from `plain` to `turn`."""
        wall_ms = self._wall_ms(turn, plain)
        cpu_ms = self._cpu_ms(turn, plain)
        if self.recorded is None:
            parts = self.arrival.wall_share_ms
            calls = {part: ms for part, ms in parts.items() if part.kind == "call"}
            making = {part: ms for part, ms in parts.items() if part.kind != "call"}
            return ProgramCost(
                wall_ms,
                cpu_ms,
                calls_ms=_scaled(calls, turn, plain),
                sessions_ms=_scaled(making, turn, plain),
            )
        wall_ratio = wall_ms / self._wall_ms(plain, plain)
        cpu_ratio = cpu_ms / self._cpu_ms(plain, plain)
        return self.recorded.scaled(wall_ratio, cpu_ratio)

    @property
    def _calls(self) -> int:
        return max(int((self.arrival.work["kind"] != journal.CREATE).sum()), 1)

    def _wall_ms(self, turn: Turn, plain: Turn) -> float:
        arrival = self.arrival
        # Freeing a session takes time too, which the recording has among the pauses.
        closing = {}
        for place in arrival.remade:
            closing[WorkPart("close", place)] = self._closing_ms(place, plain)
        if self.per == "call":
            return _scaled(_without_starts(arrival.spent_ms) | closing, turn, plain) / self._calls

        if self.per == "run":
            recorded = arrival.wall_share_ms
            whole_ms = arrival.wall_ms
        else:
            recorded = _without_starts(arrival.wall_share_ms)
            whole_ms = arrival.span_ms

        if arrival.keeps_time and self.per == "run":  # It ends later only if it falls behind.
            starts = _starts(recorded)
            behind_ms = arrival.span_ms * max(_ratio(turn.elapsed_ms, plain.elapsed_ms) - 1, 0)
            return whole_ms - sum(starts.values()) + _scaled(starts, turn, plain) + behind_ms

        outside_ms = max(whole_ms - sum(recorded.values()), 0)
        most_closing_ms = outside_ms * _MOST_CLOSING_SHARE
        fitting_share = min(most_closing_ms / max(sum(closing.values()), NEARLY_ZERO_MS), 1)
        closing = {part: ms * fitting_share for part, ms in closing.items()}
        outside_ms -= sum(closing.values())
        return outside_ms + _scaled(recorded | closing, turn, plain)

    def _closing_ms(self, place: int, plain: Turn) -> float:
        """Return the time that the program spent freeing that session's instances."""
        arrival = self.arrival
        is_creation = (arrival.work["kind"] == journal.CREATE) & (arrival.work["session"] == place)
        is_close = arrival.closes["session"] == place
        count = min(int(is_creation.sum()), int(is_close.sum()))
        closing_ms = plain.ms[WorkPart("close", place)] * count
        if self.per == "call":
            return closing_ms
        # Closes are taken to overlap as the creations did.
        creating = WorkPart("create", place)
        return closing_ms * (arrival.wall_share_ms[creating] / arrival.spent_ms[creating])

    def _cpu_ms(self, turn: Turn, plain: Turn) -> float:
        arrival = self.arrival
        # The recorded starts are taken to have kept as many cores busy as the replayed ones.
        recorded_start_ms = float(arrival.starts["ns"].sum()) / 1e6
        replayed_start_ms = sum(_starts(plain.ms).values())
        start_ms = recorded_start_ms * plain.start_cpu_ms / max(replayed_start_ms, NEARLY_ZERO_MS)

        unexplained_ms = arrival.cpu_ms - arrival.own_cpu_ms - start_ms
        replayed_ms = plain.cpu_ms / self.coverage
        work_ms = max(min(unexplained_ms, _UNEXPLAINED_CPU_RATIO * replayed_ms), 0)
        new_work_ms = work_ms * _ratio(turn.cpu_ms, plain.cpu_ms)

        if self.per != "run":
            busy_ms = sum(_without_starts(arrival.wall_share_ms).values())
            own_ms = arrival.busy_share * max(arrival.span_ms - busy_ms, 0)
            if not new_work_ms:
                new_work_ms = turn.cpu_ms / self.coverage
            return (own_ms + new_work_ms) / self._calls
        start_ms = min(start_ms, arrival.cpu_ms - work_ms)
        new_start_ms = start_ms * _ratio(turn.start_cpu_ms, plain.start_cpu_ms)
        return arrival.cpu_ms - work_ms - start_ms + new_work_ms + new_start_ms


def _starts(times: PartTimes) -> PartTimes:
    return {part: ms for part, ms in times.items() if part.kind == "start"}


def _without_starts(times: PartTimes) -> PartTimes:
    return {part: ms for part, ms in times.items() if part.kind != "start"}


def _scaled(recorded: PartTimes, turn: Turn, plain: Turn) -> float:
    """Return the sum of the recorded times, each changed as that part did in the replay."""
    return sum(ms * _ratio(turn.ms[part], plain.ms[part]) for part, ms in recorded.items())


def _ratio(new: float, old: float) -> float:
    if old > 0:
        return new / old
    return 1  # A part that the replay did not play, or could not time, stays as it was.
