"""The answer of `read_trace` for two recordings."""

import math
from typing import ClassVar, Literal

from workbench.commands.trace.costing import duration_us
from workbench.results.base import Result
from workbench.results.records import Interval, Record
from workbench.results.text import Row, counted, number, plain
from workbench.traces.records import Totals

ChangeVerdict = Literal[
    "slower", "faster", "with the rest", "noise", "small", "unproven", "added", "removed"
]
_VERDICT_WORDS = {
    "with the rest": "changed like the other nodes",
    "noise": "within the noise",
    "small": "too little of a run to matter",
}
_WORTH_SAYING = 0.01  # A smaller difference between two means hardly shows once they are rounded.


class Side(Record, frozen=True):
    """One of the two recordings."""

    source: str
    runs: int
    totals: Totals
    mean_us: float | None = None  # of a run, where the comparison counts slow runs as usual ones


class Change(Record, frozen=True, kw_only=True):
    """The mean time in a run, in each recording. In a raw trace, slow runs count as usual ones."""

    name: str
    operator: str = ""
    providers: str = ""
    before_us: float
    after_us: float
    ci_us: Interval | None  # of the difference; None with too few runs
    verdict: ChangeVerdict

    @property
    def change_us(self) -> float:
        """How much longer it takes in the later recording."""
        return self.after_us - self.before_us


class TraceDifference(Result, frozen=True, kw_only=True, tag="trace-difference"):
    """What got slower or faster between two recordings."""

    _plots: ClassVar[str] = ".difference_plots"

    before: Side
    after: Side
    run: Change
    common_factor: float | None  # by which the typical node changed
    nodes: tuple[Change, ...]  # real changes first, each group by size
    operators: tuple[Change, ...]

    @property
    def slower(self) -> list[Change]:
        """The nodes that got slower by more than the noise, the largest increase first."""
        return [node for node in self.nodes if node.verdict == "slower"]

    @property
    def headline(self) -> str:
        run = self.run
        text = f"A traced run went {_from_to(run)}"
        if run.before_us:
            text += f" ({number(run.after_us / run.before_us)}× as long)"
        if run.ci_us is None:
            return f"{text}, with too few runs to tell change from noise."
        if run.verdict == "noise":
            text += ", which is within the noise"
        return " ".join(filter(None, [f"{text}.", self.what_slowed_down, self._with_slow_runs]))

    @property
    def _with_slow_runs(self) -> str:
        """Say why the times differ from those that each trace gives by itself, if they do."""
        before_us = self.before.mean_us or self.run.before_us
        after_us = self.after.mean_us or self.run.after_us
        is_same_before = math.isclose(before_us, self.run.before_us, rel_tol=_WORTH_SAYING)
        if is_same_before and math.isclose(after_us, self.run.after_us, rel_tol=_WORTH_SAYING):
            return ""
        return (
            "Slow runs are left out here. With them, the means are "
            f"{duration_us(before_us)} and {duration_us(after_us)}."
        )

    @property
    def what_slowed_down(self) -> str:
        """The nodes or the operator that lost most time, in a sentence or two."""
        if self.slower:
            worst = self.slower[0]
            return (
                f"{counted(len(self.slower), 'node')} got slower. The largest increase is in "
                f"'{worst.name}' (+{duration_us(worst.change_us)})."
            )
        worst = max(self.operators, key=lambda operator: operator.change_us)
        if worst.verdict in ("noise", "small") or self.run.verdict != "slower":
            return "No node slowed down more than the others."
        text = f"{worst.name} slowed down most"
        if worst.verdict == "with the rest":
            text += ", in line with the other nodes"
        return f"{text}: {_from_to(worst)}."

    @property
    def context(self) -> str:
        return f"{_described(self.before)} → {_described(self.after)} · recorded"

    def rows(self) -> list[Row]:
        rows = []
        for node in self.nodes:
            names: Row = {
                "node": plain(node.name),
                "operator": plain(node.operator),
                "provider": plain(node.providers),
            }
            rows.append(names | _time_columns(node))
        return rows

    def more_tables(self) -> dict[str, list[Row]]:
        rows = []
        for operator in self.operators:
            rows.append({"operator": plain(operator.name), **_time_columns(operator)})
        return {"By operator": rows}


def _from_to(change: Change) -> str:
    return f"from {duration_us(change.before_us)} to {duration_us(change.after_us)}"


def _described(side: Side) -> str:
    return f"{side.source} ({counted(side.runs, 'run')})"


def _time_columns(change: Change) -> Row:
    margin = None
    if change.ci_us:
        low, high = change.ci_us
        margin = (high - low) / 2
    return {
        "before (µs)": change.before_us,
        "after (µs)": change.after_us,
        "change": change.change_us,
        "± µs (99% interval)": margin,
        "verdict": _VERDICT_WORDS.get(change.verdict, change.verdict),
    }
