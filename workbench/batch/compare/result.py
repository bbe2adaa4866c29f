"""The answer of `compare`."""

from typing import Literal

from workbench.results.base import Result
from workbench.results.records import Measurement, Record
from workbench.results.text import Row, counted, number

PairVerdict = Literal[
    "slower", "faster", "noise", "broken", "mended", "changed", "same", "not timed"
]


class Difference(Record, frozen=True):
    where: str
    what: str
    before: str
    after: str


class Pair(Record, frozen=True, kw_only=True):
    name: str
    before: Measurement
    after: Measurement
    ratio: float | None  # after over before
    verdict: PairVerdict


class RunComparison(Result, frozen=True, kw_only=True, tag="compare"):
    sources: tuple[str, str]
    pairs: tuple[Pair, ...]  # the worst first
    environment_changes: tuple[Difference, ...]
    placement_changes: tuple[Difference, ...]
    only_before: tuple[str, ...]
    only_after: tuple[str, ...]
    max_regression: float | None  # as a share: 0.05
    regressions: tuple[str, ...]  # the pairs that fail that gate
    passed: bool | None  # None without a gate
    is_repeat: bool = False

    @property
    def headline(self) -> str:
        ratios = [p.ratio for p in self.pairs if p.ratio and p.before.metric.endswith("_ms")]
        if self.is_repeat and ratios:
            drift = max(max(ratio, 1 / ratio) for ratio in ratios) - 1
            return (
                f"Measured twice with nothing changed, times differ by up to {drift:.1%}. "
                "A gate on this machine must allow more than that."
            )
        worse = [each for each in self.pairs if each.verdict in ("broken", "slower")]
        compared = counted(len(self.pairs), "metric")
        if not worse:
            faster = sum(each.verdict == "faster" for each in self.pairs)
            gains = f"; {faster} got faster" if faster else ""
            return f"Of {compared}, none got slower beyond the noise{gains}."
        worst = worse[0]
        how = (
            f"is {worst.after.status}"
            if worst.verdict == "broken"
            else f"takes {number(worst.ratio or 0)}× as long"
        )
        explained = self.environment_changes or self.placement_changes or worst.verdict == "broken"
        doubt = "" if explained else " No recorded setting differs, so rule out a busy machine."
        return f"{len(worse)} of {compared} got worse. {worst.name} {how}.{doubt}"

    @property
    def context(self) -> str:
        return " → ".join(self.sources)

    def rows(self) -> list[Row]:
        return [
            {
                "figure": each.name,
                "before": each.before.value if each.before.status == "ok" else each.before.status,
                "after": each.after.value if each.after.status == "ok" else each.after.status,
                "after ÷ before": each.ratio,
                "verdict": each.verdict,
            }
            for each in self.pairs
        ]

    def more_tables(self) -> dict[str, list[Row]]:
        changes = {"Environment": self.environment_changes, "Placement": self.placement_changes}
        return {
            title: [
                {"of": d.where, "what": d.what, "before": d.before, "after": d.after} for d in found
            ]
            for title, found in changes.items()
        }
