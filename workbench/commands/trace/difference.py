"""The answer of `read_trace` for two recordings."""

from typing import ClassVar, Literal

from workbench.results.base import Result
from workbench.results.records import Interval, Record
from workbench.results.text import Row, counted, duration, number, plain
from workbench.traces.records import Totals

ChangeVerdict = Literal[
    "slower", "faster", "with the rest", "noise", "unproven", "added", "removed"
]
_VERDICT_WORDS = {"with the rest": "changed like the other nodes", "noise": "within the noise"}


class Side(Record, frozen=True):
    source: str
    runs: int
    totals: Totals


class Change(Record, frozen=True, kw_only=True):
    """The mean time in a run, in each recording, with slow runs counted as usual ones."""

    name: str
    operator: str = ""
    providers: str = ""
    before_us: float
    after_us: float
    ci_us: Interval | None  # of the difference; None with too few runs
    verdict: ChangeVerdict

    @property
    def change_us(self) -> float:
        return self.after_us - self.before_us


class TraceDifference(Result, frozen=True, kw_only=True, tag="trace-difference"):
    _plots: ClassVar[str] = ".difference_plots"

    before: Side
    after: Side
    run: Change
    common_factor: float | None  # by which the typical node changed
    nodes: tuple[Change, ...]  # real changes first, each group by size
    operators: tuple[Change, ...]

    @property
    def slower(self) -> list[Change]:
        return [each for each in self.nodes if each.verdict == "slower"]

    @property
    def headline(self) -> str:
        run = self.run
        text = (
            f"A run went from {duration(run.before_us / 1000)} to {duration(run.after_us / 1000)}"
        )
        text += f" ({number(run.after_us / run.before_us)}× as long)" if run.before_us else ""
        if run.ci_us is None:
            return f"{text}, with too few runs to tell change from noise."
        text += ", which is within the noise" if run.verdict == "noise" else ""
        if not self.slower:
            most = max(self.operators, key=lambda each: each.change_us)
            if most.verdict == "noise" or run.verdict != "slower":
                return f"{text}. No node slowed down more than the others."
            how = ", in line with the other nodes" if most.verdict == "with the rest" else ""
            times = f"from {duration(most.before_us / 1000)} to {duration(most.after_us / 1000)}"
            return f"{text}. {most.name} slowed down most{how}: {times}."
        worst = self.slower[0]
        return (
            f"{text}. {counted(len(self.slower), 'node')} got slower. The largest increase is in "
            f"'{worst.name}' (+{duration(worst.change_us / 1000)})."
        )

    @property
    def context(self) -> str:
        sides = (
            f"{each.source} ({counted(each.runs, 'run')})" for each in (self.before, self.after)
        )
        return " → ".join(sides) + " · recorded"

    def rows(self) -> list[Row]:
        return [
            {"node": plain(each.name), "operator": plain(each.operator)}
            | {"provider": plain(each.providers), **_row(each)}
            for each in self.nodes
        ]

    def more_tables(self) -> dict[str, list[Row]]:
        return {"By operator": [{"operator": plain(c.name), **_row(c)} for c in self.operators]}


def _row(change: Change) -> Row:
    return {
        "before (µs)": change.before_us,
        "after (µs)": change.after_us,
        "change": change.change_us,
        "± µs (99% interval)": (change.ci_us[1] - change.ci_us[0]) / 2 if change.ci_us else None,
        "verdict": _VERDICT_WORDS.get(change.verdict, change.verdict),
    }
