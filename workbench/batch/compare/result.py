"""The answer of `compare`."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from workbench.commands.trace.difference import TraceDifference
from workbench.results.base import Result
from workbench.results.gates import GateOutcome, outcome_words
from workbench.results.records import Finding, Measurement, Record
from workbench.results.text import Row, Value, counted, duration, number

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

PairVerdict = Literal[
    "slower", "faster", "noise", "broken", "mended", "changed", "same", "not timed"
]

_VERDICT_WORDS = {"mended": "fixed", "noise": "within the noise"}
_OUTPUT_SENTENCES = {
    "same": "The outputs are the same.",
    "changed": "The outputs changed.",
    "unknown": "The outputs cannot be compared.",
}
_LESSON = re.compile(r"\b\d\d_\w+\s*$")
_WORTH_SAYING = 1.05  # A smaller factor is left to the table, to keep the headline short.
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
    """Return what a sentence calls a metric."""
    return _METRICS.get(metric) or metric.removesuffix("_ms").replace("_", " ")


def place_words(name: str) -> list[str]:
    """Return the parts of a measurement's place, without the notebook that measured it."""
    words = [_LESSON.sub("", word).strip("/ ") for word in name.split("·")]
    return [word for word in words if word]


class Difference(Record, frozen=True):
    """A setting or a fact that is not the same in the two runs."""

    where: str
    what: str
    before: str
    after: str


class Pair(Record, frozen=True, kw_only=True):
    """One metric in both runs, and the verdict on its change."""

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
        """Whether it is a time that both runs measured on hardware."""
        is_time = self.before.metric.endswith("_ms")
        return is_time and self.verdict in ("slower", "faster", "noise")

    @property
    def left(self) -> float:
        """The part of `ratio` that the machine's speed does not explain."""
        return (self.ratio or 1) / (self.machine or 1)

    @property
    def described(self) -> str:
        """What was measured and where, in ordinary words."""
        metric = self.before.metric
        subject = self.before.subject
        place = place_words(self.name.removesuffix(metric).removesuffix(f"{subject} · "))
        place = [word for word in place if word not in (self.before.kind, subject)]
        if not subject:
            return f"run of {', '.join(place)}" if place else "run"
        text = f"{metric_words(metric)} of {subject}"
        if metric == "speedup":
            text = f"gain from tuning for {subject}"
        if place:
            text += f" ({', '.join(place)})"
        return text

    @property
    def change(self) -> str:
        """A sentence or two on how it got worse."""
        if self.is_lost:
            return f"{self.before.provider} ran before, and is now {self._fate}."
        if self.verdict == "broken":
            return (
                f"The {self.described} was ok before, and its status is now “{self.after.status}”."
            )

        before = duration(self.before.value or 0)
        after = duration(self.after.value or 0)
        speed = number(1 / (self.ratio or 1))
        text = f"The {self.described} went from {before} to {after}, which is {speed}× as fast."
        if round(self.machine or 1, 2) == 1:
            return text
        if round(self.left, 2) == 1:
            return f"{text} A change in the machine's own speed could explain all of that."
        return (
            f"{text} Allowing for the machine's own speed, it is {number(1 / self.left)}× as fast."
        )

    @property
    def _fate(self) -> str:
        """What became of a provider that was lost."""
        if self.after.status != "ok":
            return self.after.status
        if self.after.provider != self.before.provider:
            return f"replaced by {self.after.provider}"
        return "a software device"


class MachineChange(Record, frozen=True):
    """How the time of the fixed workload changed, as factors of after over before."""

    where: str
    one_core: float
    all_cores: float
    load: float | None  # all cores over one, after over before; None if both had free cores
    fastest_core: float | None = None  # as `one_core`, from each run's least disturbed reading


class RunComparison(Result, frozen=True, kw_only=True, tag="compare"):
    """What changed between two runs, and whether that passes the gate."""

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
    by_node: TraceDifference | None = None  # where both runs hold a trace

    @property
    def headline(self) -> str:
        """The outcome of the gate, the worst change in time, and whether the outputs changed."""
        if self.by_node and not self.pairs:  # two raw traces
            return f"{self._gate} {self.by_node.headline}".strip()
        drift = self._drift
        if self.is_repeat and drift is not None:
            return (
                f"Two runs with nothing changed differ in time by up to {drift:.1%}. "
                "A regression limit on this machine must be larger than that."
            )
        outputs = _OUTPUT_SENTENCES[self.outputs]
        if self.outputs == "same" and self.random_outputs:
            outputs = "The outputs are the same, leaving out random ones."
        nodes = self.by_node.what_slowed_down if self.by_node and self.by_node.slower else ""
        return " ".join(filter(None, (self._gate, self._times, nodes, outputs)))

    @property
    def _drift(self) -> float | None:
        """The largest change of any time, in either direction, as a share."""
        changes = []
        for pair in self.pairs:
            if pair.ratio and pair.before.metric.endswith("_ms"):
                changes.append(max(pair.ratio, 1 / pair.ratio) - 1)
        return max(changes, default=None)

    @property
    def _gate(self) -> str:
        if self.passed is None:
            return ""
        if self.max_regression is None:
            return f"The gate {outcome_words(self)}."
        return f"The gate of {self.max_regression * 100:g}% {outcome_words(self)}."

    @property
    def _times(self) -> str:
        worse = [pair for pair in self.pairs if pair.verdict in ("broken", "slower")]
        if worse:
            return self._losses(worse)
        if any(pair.is_timed for pair in self.pairs):
            return self._no_loss()
        return "Nothing was timed on real hardware in both runs."

    def _losses(self, worse: list[Pair]) -> str:
        lost = dict.fromkeys(pair.change for pair in worse if pair.is_lost)
        if lost:
            others = [pair.change for pair in worse if not pair.is_lost]
            return " ".join([*lost, *others[:1]])

        worst = worse[0]
        text = f"{len(worse)} of {counted(len(self.pairs), 'metric')} got worse. {worst.change}"
        has_changes = self.environment_changes or self.placement_changes or self.option_changes
        if not (has_changes or worst.machine or worst.verdict == "broken"):
            text += " No recorded setting differs, so check first for a busy machine."
        return text

    def _no_loss(self) -> str:
        most_slowed = max(self.pairs, key=lambda pair: pair.machine or 0)  # by the machine
        is_machine_slower = (most_slowed.machine or 1) > _WORTH_SAYING
        if is_machine_slower and most_slowed.left > _WORTH_SAYING:
            text = "No time was shown to be slower"
        elif len(self.pairs) > 1:
            compared = counted(len(self.pairs), "metric")
            text = f"None of the {compared} got slower by more than the noise"
        else:
            text = "Nothing got slower by more than the noise"

        faster = sum(pair.verdict == "faster" for pair in self.pairs)
        if faster:
            text += f"; {faster} got faster"
        if is_machine_slower:
            return f"{text}. {most_slowed.change}"
        return f"{text}."

    @property
    def context(self) -> str:
        """The names of the two runs."""
        return " → ".join(self.sources)

    def rows(self) -> list[Row]:
        """Return a row for each metric, the worst first."""
        if self.by_node and not self.pairs:
            return self.by_node.rows()
        rows = []
        for pair, title in zip(self.pairs, self.titles(), strict=True):
            unit = " (ms)" if pair.before.metric.endswith("_ms") else ""
            row: Row = {
                "metric": title + unit,
                "before": _value_or_status(pair.before),
                "after": _value_or_status(pair.after),
                "after ÷ before": pair.ratio,
            }
            if self.machine_changes:
                row["from the machine's speed (×)"] = pair.machine
                row["from all else (×)"] = pair.left if pair.machine else None
            row["verdict"] = _verdict_words(pair)
            rows.append(row)
        return rows

    def titles(self) -> list[str]:
        """Return a title for each pair. Where two would be alike, it names the command too."""
        counts = Counter(pair.described for pair in self.pairs)
        titles = []
        for pair in self.pairs:
            title = pair.described[0].upper() + pair.described[1:]
            if counts[pair.described] > 1 and pair.before.kind:
                title += f", by {pair.before.kind}"
            titles.append(title)
        return titles

    def in_words(self, names: Iterable[str]) -> list[str]:
        """Return these names of pairs or of measurements in ordinary words."""
        described = {pair.name: f"the {pair.described}" for pair in self.pairs}
        return [described.get(name) or _name_in_words(name) for name in names]

    @property
    def views(self) -> tuple[str, ...]:
        """The names that `plot` takes. Those of nodes need two traces."""
        views = ["changes"] if self.pairs else []
        if self.by_node:
            views += self.by_node.views
        return tuple(views)

    def plot(self, view: str | None = None) -> "Figure":
        """Draw one of `views` as a plotly plot. By default, the first."""
        view = view or self.views[0]
        if self.by_node and view in self.by_node.views:
            return self.by_node.plot(view)
        return super().plot(view)

    def more_tables(self) -> dict[str, list[Row]]:
        """Return the tables of what else changed."""
        tables = {}
        if self.by_node:
            if self.pairs:
                tables["By node"] = self.by_node.rows()
            tables |= self.by_node.more_tables()
        return tables | {
            "Environment": _difference_rows(self.environment_changes),
            "Placement": _difference_rows(self.placement_changes),
            "Options": _difference_rows(self.option_changes),
            "New findings": [_finding_row(finding) for finding in self.new_findings],
        }


def _name_in_words(name: str) -> str:
    *place, metric = place_words(name) or [name]
    return f"the {metric_words(metric)} of {', '.join(place)}" if place else metric


def _verdict_words(pair: Pair) -> str:
    if pair.verdict == "not timed" and "emulated" in (pair.before.evidence, pair.after.evidence):
        return "emulated, so not compared"
    return _VERDICT_WORDS.get(pair.verdict, pair.verdict)


def _value_or_status(measured: Measurement) -> Value:
    return measured.value if measured.status == "ok" else measured.status


def _difference_rows(changes: Iterable[Difference]) -> list[Row]:
    rows: list[Row] = []
    for change in changes:
        where = ", ".join(word for word in place_words(change.where) if word not in _METRICS)
        rows.append(
            {"where": where, "what": change.what, "before": change.before, "after": change.after}
        )
    if not any(row["where"] for row in rows):
        for row in rows:
            del row["where"]
    return rows


def _finding_row(finding: Finding) -> Row:
    return {"id": finding.id, "severity": finding.severity, "message": finding.message}
