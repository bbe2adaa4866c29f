"""The answer of `compare`."""

from typing import Literal

from workbench.results.base import Result
from workbench.results.records import Finding, Measurement, Record
from workbench.results.text import Row, counted, number

PairVerdict = Literal[
    "slower", "faster", "noise", "broken", "mended", "changed", "same", "not timed"
]

_WORTH_SAYING = 1.05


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
    machine: float | None = None  # the factor of `ratio` that the machine's speed explains
    is_lost: bool = False  # its provider no longer runs on hardware

    @property
    def left(self) -> float:
        """The rest of `ratio`."""
        return (self.ratio or 1) / (self.machine or 1)

    @property
    def change(self) -> str:
        """For one that got worse."""
        if self.is_lost:
            is_replaced = self.after.provider != self.before.provider
            now = f"replaced by {self.after.provider}" if is_replaced else "a software device"
            now = now if self.after.status == "ok" else self.after.status
            return f"{self.before.provider} ran before, and is now {now}."
        if self.verdict == "broken":
            return f"{self.name} is {self.after.status}."
        text = f"{self.name} takes {number(self.ratio or 0)}× as long"
        if round(machine := self.machine or 1, 2) == 1:
            return f"{text}."
        return f"{text}: the machine explains {number(machine)}×, and {number(self.left)}× is left."


class MachineChange(Record, frozen=True):
    """The fixed workload's time, after over before."""

    where: str
    one_core: float
    all_cores: float
    load: float | None  # on the second run, against free cores; None if both had them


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
    same_outputs: bool = False  # whether the gate asks for them
    outputs: Literal["same", "changed", "unknown"] = "unknown"
    changed_outputs: tuple[str, ...] = ()
    random_outputs: tuple[str, ...] = ()  # not compared
    machine_changes: tuple[MachineChange, ...] = ()  # wherever both recorded their speed
    option_changes: tuple[Difference, ...] = ()
    new_findings: tuple[Finding, ...] = ()

    @property
    def headline(self) -> str:
        ratios = [p.ratio for p in self.pairs if p.ratio and p.before.metric.endswith("_ms")]
        if self.is_repeat and ratios:
            drift = max(max(ratio, 1 / ratio) for ratio in ratios) - 1
            return (
                f"Measured twice with nothing changed, times differ by up to {drift:.1%}. "
                "A gate on this machine must allow more than that."
            )
        aside = ", leaving out random ones" if self.random_outputs else ""
        outputs = {
            "same": f"The outputs are the same{aside}.",
            "changed": "The outputs changed.",
            "unknown": "The outputs cannot be compared.",
        }
        return " ".join(filter(None, (self._gate, self._times, outputs[self.outputs])))

    @property
    def _gate(self) -> str:
        if self.passed is None:
            return ""
        limit = "" if self.max_regression is None else f" of {self.max_regression * 100:g}%"
        return f"The gate{limit} {'passed' if self.passed else 'failed'}."

    @property
    def _times(self) -> str:
        worse = [each for each in self.pairs if each.verdict in ("broken", "slower")]
        compared = counted(len(self.pairs), "metric")
        if not worse:
            faster = sum(each.verdict == "faster" for each in self.pairs)
            gains = f"; {faster} got faster" if faster else ""
            most = max(self.pairs, key=lambda each: each.machine or 0)
            machine = f" {most.change}" if (most.machine or 1) > _WORTH_SAYING else ""
            return f"Of {compared}, none got slower beyond the noise{gains}.{machine}"
        worst, changes = worse[0], (self.environment_changes, self.placement_changes)
        is_explained = any(
            (*changes, self.option_changes, worst.machine, worst.verdict == "broken")
        )
        doubt = "" if is_explained else " No recorded setting differs, so rule out a busy machine."
        return f"{len(worse)} of {compared} got worse. {worst.change}{doubt}"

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
                **({"machine": each.machine} if self.machine_changes else {}),
                **({"left": each.machine and each.left} if self.machine_changes else {}),
                "verdict": each.verdict,
            }
            for each in self.pairs
        ]

    def more_tables(self) -> dict[str, list[Row]]:
        changes = {
            "Environment": self.environment_changes,
            "Placement": self.placement_changes,
            "Options": self.option_changes,
        }
        tables: dict[str, list[Row]] = {
            title: [
                {"of": d.where, "what": d.what, "before": d.before, "after": d.after} for d in found
            ]
            for title, found in changes.items()
        }
        tables["New findings"] = [
            {"id": each.id, "severity": each.severity, "message": each.message}
            for each in self.new_findings
        ]
        return tables
