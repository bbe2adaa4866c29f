"""The answer of `compare`."""

from typing import Literal

from workbench.results.base import Result
from workbench.results.gates import GateOutcome, outcome_words
from workbench.results.records import Finding, Measurement, Record
from workbench.results.text import Row, counted, duration, number

PairVerdict = Literal[
    "slower", "faster", "noise", "broken", "mended", "changed", "same", "not timed"
]

_VERDICT_WORDS = {"mended": "fixed", "noise": "within the noise"}
_WORTH_SAYING = 1.05
_METRICS = {
    "latency_ms": "latency",
    "create_ms": "session creation time",
    "first_result_ms": "time to the first result",
    "pass_ms": "time for one pass",
    "moved_bytes": "bytes copied",
    "file_bytes": "file size",
    "wall_ms": "run time",
    "inside_ms": "time inside ONNX Runtime",
    "cpu_ms": "CPU time",
    "call_ms": "time for one call",
}


def metric_words(metric: str) -> str:
    return _METRICS.get(metric) or metric.removesuffix("_ms").replace("_", " ")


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
    likely: float | None = None  # what a gate holds to its limit: `left`, unless a load blurs it
    at_most: float | None = None  # the largest ratio that the noise and the machine could hide

    @property
    def is_timed(self) -> bool:
        """On hardware, in both runs."""
        is_time = self.before.metric.endswith("_ms")
        return is_time and self.verdict in ("slower", "faster", "noise")

    @property
    def left(self) -> float:
        """The rest of `ratio`."""
        return (self.ratio or 1) / (self.machine or 1)

    @property
    def described(self) -> str:
        """`name`, as a sentence has it."""
        was = self.before
        place = self.name.removesuffix(was.metric).removesuffix(f"{was.subject} · ").strip(" ·")
        if not was.subject:
            return place or "The run"
        return f"The {metric_words(was.metric)} of {was.subject}" + (f" ({place})" if place else "")

    @property
    def change(self) -> str:
        """For one that got worse."""
        if self.is_lost:
            is_replaced = self.after.provider != self.before.provider
            now = f"replaced by {self.after.provider}" if is_replaced else "a software device"
            now = now if self.after.status == "ok" else self.after.status
            return f"{self.before.provider} ran before, and is now {now}."
        if self.verdict == "broken":
            return f"{self.described} was ok before, and its status is now “{self.after.status}”."
        was, now = duration(self.before.value or 0), duration(self.after.value or 0)
        speed = number(1 / (self.ratio or 1))
        text = f"{self.described} went from {was} to {now}, which is {speed}× as fast."
        if round(self.machine or 1, 2) == 1:
            return text
        if round(self.left, 2) == 1:
            return f"{text} A change in the machine's own speed could explain all of that."
        return (
            f"{text} Allowing for the machine's own speed, it is {number(1 / self.left)}× as fast."
        )


class MachineChange(Record, frozen=True):
    """The fixed workload's time, after over before."""

    where: str
    one_core: float
    all_cores: float
    load: float | None  # all cores over one, after over before; None if both had free cores
    fastest_core: float | None = None  # as `one_core`, from each run's least disturbed reading


class RunComparison(Result, frozen=True, kw_only=True, tag="compare"):
    sources: tuple[str, str]
    pairs: tuple[Pair, ...]  # the worst first
    environment_changes: tuple[Difference, ...]
    placement_changes: tuple[Difference, ...]
    only_before: tuple[str, ...]
    only_after: tuple[str, ...]
    max_regression: float | None  # as a share: 0.05
    regressions: tuple[str, ...]  # the pairs that fail that gate
    passed: bool | None  # whether the gate was shown to be met; None without one
    gate: GateOutcome | None = None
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
                f"Two runs with nothing changed differ in time by up to {drift:.1%}. "
                "A regression limit on this machine must be larger than that."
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
        return f"The gate{limit} {outcome_words(self)}."

    @property
    def _times(self) -> str:
        worse = [each for each in self.pairs if each.verdict in ("broken", "slower")]
        compared = counted(len(self.pairs), "metric")
        if not worse and not any(each.is_timed for each in self.pairs):
            return "Nothing was timed on real hardware in both runs."
        if not worse:
            faster = sum(each.verdict == "faster" for each in self.pairs)
            gains = f"; {faster} got faster" if faster else ""
            most = max(self.pairs, key=lambda each: each.machine or 0)
            machine = f" {most.change}" if (most.machine or 1) > _WORTH_SAYING else ""
            if machine and most.left > _WORTH_SAYING:
                return f"No time was shown to be slower{gains}.{machine}"
            start = f"None of the {compared} got" if len(self.pairs) > 1 else "Nothing got"
            return f"{start} slower by more than the noise{gains}.{machine}"
        if lost := dict.fromkeys(each.change for each in worse if each.is_lost):
            rest = [each for each in worse if not each.is_lost]
            return " ".join([*lost, *(each.change for each in rest[:1])])
        worst, changes = worse[0], (self.environment_changes, self.placement_changes)
        is_explained = any(
            (*changes, self.option_changes, worst.machine, worst.verdict == "broken")
        )
        doubt = (
            ""
            if is_explained
            else " No recorded setting differs, so check first for a busy machine."
        )
        return f"{len(worse)} of {compared} got worse. {worst.change}{doubt}"

    @property
    def context(self) -> str:
        return " → ".join(self.sources)

    def rows(self) -> list[Row]:
        return [
            {
                "metric": each.name,
                "before": each.before.value if each.before.status == "ok" else each.before.status,
                "after": each.after.value if each.after.status == "ok" else each.after.status,
                "after ÷ before": each.ratio,
                **({"machine": each.machine} if self.machine_changes else {}),
                **({"left": each.machine and each.left} if self.machine_changes else {}),
                "verdict": _VERDICT_WORDS.get(each.verdict, each.verdict),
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
                {"version of": d.where, "what": d.what, "before": d.before, "after": d.after}
                for d in found
            ]
            for title, found in changes.items()
        }
        tables["New findings"] = [
            {"id": each.id, "severity": each.severity, "message": each.message}
            for each in self.new_findings
        ]
        return tables
