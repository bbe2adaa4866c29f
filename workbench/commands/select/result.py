"""The answer of `select`."""

from typing import Any, Literal

from workbench.results.base import OnInputs
from workbench.results.gains import Gain, GainContext, ModelCosts, as_fast, quality_text
from workbench.results.gates import GateOutcome, outcome_words
from workbench.results.records import (
    Agreement,
    Comparison,
    Device,
    Evidence,
    Interval,
    Measurement,
    Record,
    Rounds,
    Stop,
    named_options,
)
from workbench.results.text import Row, duration, number, span

CandidateStatus = Literal["ok", "unavailable", "failed", "wrong", "skipped"]
_STANDINGS = {
    "faster": "faster",
    "slower": "slower",
    "same": "about the same",
    "undecided": "too close to call",
}


class CpuNode(Record, frozen=True, kw_only=True):
    """A node that a provider left to the CPU."""

    name: str
    operator: str
    why: Literal["shape", "operator", "opset", "type", "declined", "unknown"]
    detail: str
    bytes_crossing: int  # in one run, to and from the provider's nodes


class Partition(Record, frozen=True, kw_only=True):
    """Nodes that follow one another on one provider."""

    provider: str
    nodes: int
    operators: str


class Choice(Record, frozen=True, kw_only=True):
    """What ONNX Runtime picks for the embedded sample, asked in one way."""

    way: Literal["list", "device", "policy", "delegate"]
    asked: str
    picks: str | None  # the provider that took most nodes; None if the session failed
    evidence: Evidence | None = None
    is_fastest: bool | None = None  # None where nothing was timed to compare with
    note: str = ""


class CandidateResult(Record, frozen=True, kw_only=True):
    """One model file on one provider: whether it ran, where, how right and how fast."""

    label: str
    provider: str
    status: CandidateStatus
    runtime: str = ""  # the wheel and its version
    reason: str = ""
    remedy: str = ""
    evidence: Evidence | None = None
    median_ms: float | None = None
    ci_ms: Interval | None = None
    p99_ms: float | None = None
    against_fastest: Comparison | None = None
    create_ms: float | None = None
    first_run_ms: float | None = None
    nodes: dict[str, int] = {}
    operators: dict[str, dict[str, int]] = {}
    partitions: tuple[Partition, ...] = ()
    cpu_nodes: tuple[CpuNode, ...] = ()
    agreement: Agreement | None = None
    device: Device | None = None
    options: dict[str, str] = {}
    session_options: dict[str, Any] = {}
    rounds: Rounds = ()  # for each pass through the mix, the mean time for one input
    model: str | None = None  # where there are several
    against_first: Comparison | None = None  # the first model on the same provider
    fastest_against_first: Comparison | None = None  # their fastest calls, on a busy machine
    fixed_shapes: bool = False  # its session overrode the open sizes
    needs_fixed_shapes: bool = False  # and that was not asked for
    new_shape_ms: float | None = None  # extra, for the first run at a shape
    new_shape_charge_ms: float = 0  # the part of `median_ms` that new shapes cost
    log: str = ""
    is_lossy: bool = False  # a model file that may lose accuracy against the first


class SizeResult(Record, frozen=True, kw_only=True):
    """The timed inputs of one shape, once that is no longer new."""

    sizes: dict[str, int]  # of the dimensions that vary
    elements: int
    sets: int
    median_ms: dict[str, float]  # by candidate
    winner: str | None

    @property
    def name(self) -> str:
        """The sizes, as in "batch=1, sequence=16"."""
        return ", ".join(f"{name}={size}" for name, size in self.sizes.items())


class Selection(OnInputs, frozen=True, kw_only=True, tag="select"):
    """The candidates of a model, and the fastest of them."""

    winner: str | None
    candidates: tuple[CandidateResult, ...]
    stopped: Stop | None = None
    choices: tuple[Choice, ...] = ()
    passed: bool | None = None  # whether the gates were shown to be met; None without one
    gate: GateOutcome | None = None
    by_size: tuple[SizeResult, ...] = ()
    max_regression: float | None = None

    def candidate(self, label: str) -> CandidateResult:
        """Return the candidate with this label."""
        by_label = {candidate.label: candidate for candidate in self.candidates}
        return by_label[label]

    @property
    def timed(self) -> list[CandidateResult]:
        """The ranked candidates, fastest first."""
        timed = [candidate for candidate in self.candidates if candidate.against_fastest]
        return sorted(timed, key=_ratio_to_fastest)

    @property
    def contenders(self) -> list[CandidateResult]:
        """The fastest, and those that could not be told from it."""
        contenders = []
        for candidate in self.timed:
            if candidate.against_fastest and candidate.against_fastest.verdict != "slower":
                contenders.append(candidate)
        return contenders

    @property
    def headline(self) -> str:
        wrong = [candidate.label for candidate in self.candidates if candidate.status == "wrong"]
        sentences = [self._gate_sentence]
        if wrong and self.max_regression is not None:
            sentences.append(f"These give different outputs: {', '.join(wrong)}.")
        else:
            sentences.append(self.ranking)
        sentences += self._losses()
        return " ".join(filter(None, sentences))

    @property
    def _gate_sentence(self) -> str:
        if self.max_regression is not None:
            limit = f"{self.max_regression * 100:g}%"
            return f"The regression check {outcome_words(self)} (limit: {limit} slower)."
        if self.gate in ("failed", "undecided"):
            return f"The check of the required provider {outcome_words(self)}."
        return ""

    def _losses(self) -> list[str]:
        """A sentence for each lossy file, on the provider where most of its answers changed."""
        worst: dict[str | None, tuple[str, Agreement]] = {}
        for candidate in self.candidates:
            agreement = candidate.agreement
            if not (candidate.is_lossy and agreement):
                continue
            _, so_far = worst.setdefault(candidate.model, (candidate.label, agreement))
            if (agreement.answers_changed or 0) > (so_far.answers_changed or 0):
                worst[candidate.model] = (candidate.label, agreement)
        sentences = []
        for label, agreement in worst.values():
            sentences.append(f"With {label}, {agreement.loss_text}.")
            if agreement.verdict == "unproven":
                sentences.append(f"It is unproven: {agreement.detail}.")
        return sentences

    @property
    def ranking(self) -> str:
        """The sentence that says which candidate is fastest."""
        if not self.timed:
            return "No provider could be timed."
        best = self.timed[0]
        pace = duration(best.median_ms or 0)
        if self.by_size:
            pace += " per input, averaged over all inputs"
        else:
            pace += " per run"
        if best.needs_fixed_shapes:
            pace += ", with fixed shapes"

        if len(self.timed) == 1:
            kind = "candidate" if best.model else "provider"
            return (
                f"{best.label} takes {pace}. It is the only {kind} that was timed on real hardware."
            )
        if self.winner is None:
            others = [
                f"{candidate.label} {duration(candidate.median_ms or 0)}"
                for candidate in self.contenders[1:]
            ]
            return (
                f"Too close to call: {best.label} takes {pace}, and {', '.join(others)}. None "
                "is clearly the fastest."
            )
        second = self.timed[1]
        ratio = number(_ratio_to_fastest(second))
        return f"{best.label} is fastest: {pace}. It is {ratio}× as fast as {second.label}."

    def rows(self) -> list[Row]:
        runtimes = {candidate.runtime for candidate in self.candidates}
        rows = []
        for candidate in self.candidates:
            nodes = ", ".join(f"{name} {count}" for name, count in candidate.nodes.items())
            row: Row = {
                "candidate": candidate.label,
                "runtime": candidate.runtime,
                "status": candidate.status,
                "evidence": candidate.evidence,
                "nodes": nodes or None,
                "outputs": candidate.agreement.verdict if candidate.agreement else None,
                "median (ms)": candidate.median_ms,
                "95% interval": span(candidate.ci_ms),
                "note": self._note(candidate),
            }
            if len(runtimes) == 1:
                del row["runtime"]
            rows.append(row)
        return rows

    def cpu_node_rows(self) -> list[Row]:
        """Return a row for each node left on the CPU, those that cause most copying first."""
        rows: list[Row] = []
        for candidate in self.candidates:
            for node in sorted(candidate.cpu_nodes, key=lambda node: -node.bytes_crossing):
                rows.append(
                    {
                        "candidate": candidate.label,
                        "node": node.name,
                        "operator": node.operator,
                        "reason": node.detail,
                        "bytes copied per run": node.bytes_crossing,
                    }
                )
        return rows

    def choice_rows(self) -> list[Row]:
        """Return a row for each way in which ONNX Runtime was asked to choose."""
        return [
            {
                "way": choice.way,
                "asked for": choice.asked,
                "provider chosen": choice.picks,
                "evidence": choice.evidence,
                "fastest": choice.is_fastest,
                "note": choice.note,
            }
            for choice in self.choices
        ]

    def _size_rows(self) -> list[Row]:
        rows = []
        for at_size in self.by_size:
            row: Row = {"size": at_size.name, "input sets": at_size.sets}
            for label, ms in at_size.median_ms.items():
                row[f"{label} (ms)"] = ms
            if len(at_size.median_ms) > 1:
                row["fastest"] = at_size.winner or "too close"
            rows.append(row)
        return rows

    def measurements(self) -> list[Measurement]:
        tried = [candidate for candidate in self.candidates if candidate.status != "skipped"]
        return [self._latency(candidate) for candidate in tried]

    def _latency(self, candidate: CandidateResult) -> Measurement:
        options = named_options(
            candidate.provider, candidate.options, candidate.session_options, candidate.fixed_shapes
        )
        return self._timed(
            candidate.label,
            "latency_ms",
            candidate.median_ms,
            candidate.ci_ms,
            candidate.rounds,
            provider=candidate.provider,
            evidence=candidate.evidence,
            status=candidate.status,
            nodes=candidate.nodes,
            options=options,
        )

    def unchanged_costs(self, provider: str) -> ModelCosts:
        """Return the time of a run on that provider, if it was timed."""
        candidate = self._fastest_on(provider)
        if candidate is None:
            return ModelCosts()
        return ModelCosts.of_run(candidate.median_ms)

    def measured_gain(self, context: GainContext) -> Gain | None:
        """Return the gain of moving to the fastest provider, if the present one is slower."""
        present = self._fastest_on(context.baseline)
        if not (present and present.median_ms and present.against_fastest):
            return None
        if present.against_fastest.verdict != "slower":
            return None
        best = self.timed[0]
        if best.evidence != "measured" or present.evidence != "measured":
            return None
        speedup = present.against_fastest.ratio
        after_ms = present.median_ms / speedup
        return Gain(
            advice=f"Run it on {best.label}.",
            text=as_fast("A run", present.median_ms, after_ms),
            speedup=speedup,
            changes="provider",
            shortens="runs",
            section=context.section,
            provider=best.provider,
            before=ModelCosts.of_run(present.median_ms, context.file_bytes),
            after=ModelCosts.of_run(after_ms, context.file_bytes),
            quality=quality_text(best.agreement),
            caveat="The session then takes only one input size." if best.needs_fixed_shapes else "",
        )

    def _fastest_on(self, provider: str) -> CandidateResult | None:
        for candidate in self.timed:
            if candidate.provider == provider:
                return candidate
        return None

    def more_tables(self) -> dict[str, list[Row]]:
        return {
            "Time by input size": self._size_rows(),
            "Nodes left on the CPU": self.cpu_node_rows(),
            "Ways to choose a provider": self.choice_rows(),
        }

    def _note(self, candidate: CandidateResult) -> str:
        notes = []
        if candidate.needs_fixed_shapes:
            notes.append("needs fixed shapes")
        notes.append(candidate.reason or self._standing(candidate))
        if candidate.new_shape_charge_ms:
            notes.append(f"includes {duration(candidate.new_shape_charge_ms)} for new shapes")
        return "; ".join(filter(None, notes))

    def _standing(self, candidate: CandidateResult) -> str:
        comparison = candidate.against_fastest
        if comparison is None or len(self.timed) == 1:
            return ""
        if candidate is self.timed[0]:
            return "winner" if self.winner else "too close to call"
        return (
            f"{number(1 / comparison.ratio)}× as fast as {self.timed[0].label} "
            f"({_STANDINGS[comparison.verdict]})"
        )


def _ratio_to_fastest(timed: CandidateResult) -> float:
    assert timed.against_fastest is not None
    return timed.against_fastest.ratio
