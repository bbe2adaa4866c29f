"""The answer of `tune`."""

from pathlib import Path
from statistics import median
from typing import ClassVar, Literal

from msgspec.structs import replace

from workbench.results.base import OnInputs
from workbench.results.gains import Gain, GainContext, ModelCosts, quality_text
from workbench.results.gates import GateOutcome
from workbench.results.records import Agreement, Comparison, Evidence, Interval, Measurement, Record
from workbench.results.text import Row, counted, duration, number, size, span

# The column name of each cost, and how a gain in it is worded.
OBJECTIVES = {
    "latency": (
        "time per {per} (ms)",
        "{gain}× as fast as {old}: {now} per {per} instead of {was}",
    ),
    "p99": (
        "p99 latency (ms)",
        "{gain}× as fast as {old}: a p99 latency of {now} instead of {was}",
    ),
    "throughput": (
        "time per input (ms)",
        "{gain}× as fast as {old} in throughput: {now} per input instead of {was}",
    ),
    "cpu": (
        "CPU time per {per} (ms)",
        "{gain}× as efficient as {old}: {now} of CPU time per {per} instead of {was}",
    ),
    "startup": (
        "time to the first result (ms)",
        "{gain}× as fast to start as {old}: {now} to the first result instead of {was}",
    ),
    "memory": (
        "memory (MB, mean of peak and after running)",
        "{gain}× as memory-efficient as {old}: {now} instead of {was}",
    ),
}
_FIELDS = {"p99": "p99_ms", "cpu": "cpu_ms", "startup": "start_ms"}
_OUTCOME_WORDS = {
    "start": "starting point",
    "undecided": "too close to call",
    "wrong": "wrong outputs",
}
_FINAL_REASON = "measured again in new processes, so this is the most reliable time"
TuningVerdict = Literal["faster", "keep-defaults", "inconclusive"]


class Usage(Record, frozen=True, kw_only=True):
    """What a recipe takes on the mix of inputs, under the objective's own load."""

    input_ms: float  # of the clock, for each input
    latency_ms: float  # of a request; with batches or several callers, that is longer
    p99_ms: float
    calls: int  # that p99 rests on
    cpu_ms: float  # of all threads, for each input
    start_ms: float
    peak_bytes: int
    held_bytes: int  # after the inputs have run

    def cost(self, objective: str) -> float:
        if objective == "memory":
            return (self.peak_bytes + self.held_bytes) / 2e6
        return float(getattr(self, _FIELDS.get(objective, "input_ms")))

    def costing(self, objective: str, cost: float) -> "Usage":
        """With the objective's value from the paired ratio, so that it divides to the gain."""
        if objective == "memory":
            scale = cost / self.cost(objective)
            peak, held = round(self.peak_bytes * scale), round(self.held_bytes * scale)
            return replace(self, peak_bytes=peak, held_bytes=held)
        changes = {_FIELDS.get(objective, "input_ms"): cost}
        if "input_ms" in changes and self.latency_ms == self.input_ms:
            changes["latency_ms"] = cost
        return replace(self, **changes)


class Attempt(Record, frozen=True, kw_only=True):
    """One thing that the search tried, on top of the best before it, or left out."""

    name: str
    outcome: Literal[
        "start", "adopted", "no better", "worse", "undecided", "wrong", "failed", "left out"
    ]
    reason: str = ""
    cost: float | None = None
    against_best: Comparison | None = None
    seconds: float | None = None  # into the search, when it was adopted
    # One reading each, for the trade-offs.
    latency_ms: float | None = None
    start_ms: float | None = None
    peak_bytes: int | None = None
    error: float | None = None
    cosine: float | None = None
    metric: float | None = None

    @property
    def gain_over_best(self) -> float | None:
        """How many times as good as the best before it. Higher is better."""
        if self.against_best is None:
            return None
        ratio = self.against_best.ratio
        return 1 / ratio if ratio else ratio


class Frames(Record, frozen=True, kw_only=True):
    fps: float
    p99_ms: float
    missed: int
    fits: bool
    ends_ms: tuple[tuple[float, ...], ...]  # from each tick: after pre, the model and post
    woke_ms: tuple[float, ...] = ()  # from each tick, until the process was awake

    @property
    def spans_ms(self) -> dict[str, list[float]]:
        """Each part of each frame."""
        woke = self.woke_ms or [0.0] * len(self.ends_ms)
        moments = [(0, awake, *ends) for awake, ends in zip(woke, self.ends_ms, strict=True)]
        names = ("waking late", "pre-processing", "the model", "post-processing")
        return {name: [each[n + 1] - each[n] for each in moments] for n, name in enumerate(names)}

    @property
    def parts_ms(self) -> dict[str, float]:
        return {name: median(spans) for name, spans in self.spans_ms.items()}


class ProgramCost(Record, frozen=True):
    wall_ms: float
    cpu_ms: float
    tokens_per_second: float | None = None

    def of(self, objective: str) -> float:
        return self.cpu_ms if objective == "cpu" else self.wall_ms

    def scaled(self, wall_ratio: float, cpu_ratio: float) -> "ProgramCost":
        rate = self.tokens_per_second and self.tokens_per_second / wall_ratio
        return ProgramCost(self.wall_ms * wall_ratio, self.cpu_ms * cpu_ratio, rate)


class TunedProgram(Record, frozen=True, kw_only=True):
    name: str
    per: Literal["run", "call", "pass"]  # of a program, of a server, or of a pipeline
    before: ProgramCost
    after: ProgramCost
    # Estimated from a replay of its recording, or measured by running it again.
    evidence: Literal["estimated", "measured"] = "measured"


class Tuning(OnInputs, frozen=True, kw_only=True, tag="tune"):
    costs_rank: ClassVar[int] = 0  # It measures all of a model's costs under one load.

    objective: str
    provider: str
    baseline: str  # the provider whose defaults it is held against
    evidence: Evidence
    steps: tuple[str, ...]  # the recipe's; none means "keep the defaults"
    speedup: float | None  # of the recipe, measured afresh; None on a software device
    speedup_ci: Interval | None
    pairs: tuple[tuple[float, float], ...]  # its cost and the defaults', in fresh processes
    recipe: str
    is_lossy: bool
    error: float | None  # the worst over all inputs
    cosine: float | None
    frames: Frames | None
    fits: bool | None  # None without a frame budget or a limit on p99
    attempts: tuple[Attempt, ...]
    interrupted: bool
    seconds: float
    verdict: TuningVerdict | None = None
    untried: tuple[str, ...] = ()
    before: Usage | None = None  # of the defaults
    after: Usage | None = None
    period_ms: float | None = None  # between paced calls
    paced_cpu_ms: float | None = None  # of the recipe, for each such call
    max_p99_ms: float | None = None
    agreement: Agreement | None = None
    kept_float: tuple[str, ...] = ()  # the nodes that a lossy conversion left alone

    gate: GateOutcome | None = None  # of `fits`, which is also False if nothing was timed
    program: TunedProgram | None = None  # where a whole program or a pipeline was tuned

    @property
    def unit(self) -> str:
        """The title of the cost that was tuned for."""
        per = self.program.per if self.program else "run"
        return OBJECTIVES[self.objective][0].format(per=per)

    @property
    def advice(self) -> str:
        if self.program and self.steps:
            return f"Run {self.program.name} with {'; '.join(self.steps)}."
        if self.program and self.interrupted:
            return "Interrupted before any improvement was found."
        if self.program:
            doubt = (
                "Inconclusive: no improvement could be shown. "
                if self.verdict == "inconclusive"
                else ""
            )
            return f"{doubt}Keep {self.program.name} as it is."
        if not self.steps and self.verdict == "inconclusive" and self.speedup is not None:
            return (
                "Inconclusive: no improvement could be shown, so the recipe uses the default "
                f"settings of {self.provider}."
            )
        if not self.steps:
            return f"Keep the default settings, on {self.provider}."
        steps = "; ".join(step for step in self.steps if step != self.provider)
        return f"Use {self.provider} with {steps}." if steps else f"Use {self.provider}."

    @property
    def costs(self) -> tuple[float, float] | None:
        """The recipe's and the defaults', which divide to `speedup`."""
        if self.program:
            return self.program.after.of(self.objective), self.program.before.of(self.objective)
        if self.before and self.after:
            return self.after.cost(self.objective), self.before.cost(self.objective)
        theirs = median(each for _, each in self.pairs) if self.pairs else None
        return (theirs / self.speedup, theirs) if theirs and self.speedup else None

    @property
    def gain(self) -> str:
        if self.speedup is None:
            return "Nothing was timed, because the device is emulated."
        if not (self.pairs and (costs := self.costs)):
            tried = sum(each.outcome not in ("start", "left out") for each in self.attempts)
            better = "smaller in memory" if self.objective == "memory" else "faster"
            if self.verdict == "inconclusive":
                return (
                    f"The search tested {counted(tried, 'other configuration')}, and could not "
                    f"confirm that any is {better}."
                )
            few = ("No alternative was tried.", f"The one alternative tried was not {better}.")
            return (
                few[tried] if tried < 2 else f"None of the {tried} alternatives tried was {better}."
            )
        now, was = (size(c * 1e6) if self.objective == "memory" else duration(c) for c in costs)
        gain = OBJECTIVES[self.objective][1].format(
            gain=number(self.speedup),
            old="before" if self.program else f"the default settings on {self.baseline}",
            per=self.program.per if self.program else "run",
            now=now,
            was=was,
        )
        if not self.steps:
            return f"When measured again, the best configuration found was only {gain}."
        if self.program and self.program.evidence == "estimated":
            return f"That is an estimated {gain}."
        return f"That is {gain}."

    @property
    def certainty(self) -> str:
        if self.program and not self.pairs:
            return "The tuned folder changes no session."
        if not self.pairs:
            return (
                "A copy of the recipe was run in another folder, and its outputs matched the "
                "reference."
            )
        source = "new processes"
        if self.program and self.program.evidence == "estimated":
            source = "replays of the recording, with its time outside ONNX Runtime"
        elif self.program:
            source = "runs"
        return (
            f"The 95% interval of the gain is {span(self.speedup_ci)}×, from {len(self.pairs)} "
            f"pairs of {source}."
        )

    @property
    def headline(self) -> str:
        parts = [self.advice, self.gain]
        if self.is_lossy and self.agreement:
            parts.append(f"It is lossy: {self.agreement.loss_text}.")
        if self.objective == "throughput" and self.after:
            parts.append(f"A request takes {duration(self.after.latency_ms)}.")
        if self.program and self.steps and (rate := self.program.after.tokens_per_second):
            was = self.program.before.tokens_per_second or 0
            parts.append(f"Tokens per second go from {number(was)} to {number(rate)}.")
        if self.max_p99_ms and self.after:
            verb = "meets" if self.after.p99_ms <= self.max_p99_ms else "misses"
            p99, limit = duration(self.after.p99_ms), duration(self.max_p99_ms)
            parts.append(f"The p99 latency is {p99}, which {verb} the limit of {limit}.")
        if self.frames:
            verb, p99 = (
                "reaches" if self.frames.fits else "does not reach",
                duration(self.frames.p99_ms),
            )
            parts.append(f"It {verb} {self.frames.fps:g} frames per second (p99 latency {p99}).")
        undecided = [each.name for each in self.attempts if each.outcome == "undecided"]
        for title, names in (("Too close to call", undecided), ("Not tried", self.untried)):
            more = f", and {len(names) - 3} more" if len(names) > 3 else ""
            parts += [f"{title}: {'; '.join(names[:3])}{more}."] if names else []
        return " ".join(parts)

    @property
    def context(self) -> str:
        return f"{self._setting()} · {self.certainty}"

    def rows(self) -> list[Row]:
        rows: list[Row] = [
            {
                "configuration": each.name,
                "outcome": _OUTCOME_WORDS.get(each.outcome, each.outcome),
                self.unit: each.cost,
                "gain over the previous best (×)": each.gain_over_best,
                "cosine similarity": None if each.cosine is None else f"{each.cosine:.4f}",
                **({"your metric": each.metric} if self.attempts[0].metric is not None else {}),
                "reason": each.reason,
            }
            for each in self.attempts
            if each.outcome != "left out"
        ]
        if self.pairs and (costs := self.costs):  # What the search saw is flattered by luck.
            last: Row = {"configuration": "final result", self.unit: costs[0]}
            rows.append(dict.fromkeys(rows[0]) | last | {"reason": _FINAL_REASON})
        return rows

    def measurements(self) -> list[Measurement]:
        return [self._measured(self.objective, "speedup", self.speedup, ci=self.speedup_ci)]

    @property
    def baseline_provider(self) -> str:
        """The provider whose defaults the recipe is held against."""
        return self.baseline

    def unchanged_costs(self, provider: str) -> ModelCosts:
        """Return the costs of the default settings, if they were timed."""
        if self.speedup is None:
            return ModelCosts()
        return _model_costs(self.before, file_bytes=None)

    def measured_gain(self, context: GainContext) -> Gain | None:
        """Return the gain of the recipe, if it was confirmed on hardware."""
        if not (self.steps and self.speedup and self.evidence == "measured"):
            return None
        if self.verdict not in ("faster", None) or self.speedup <= 1:
            return None

        recipe = Path(context.section).with_name("recipe")
        shipped = (context.folder / recipe / "model").rglob("*")
        shipped_bytes = sum(file.stat().st_size for file in shipped if file.is_file())

        shortens: Literal["runs", "start-up", "other"] = "other"
        if self.objective == "startup":
            shortens = "start-up"
        elif self.objective in ("latency", "throughput"):
            shortens = "runs"

        caveat = ""
        if self.is_lossy:
            caveat = context.loss_caveat(self.agreement, self.inputs_supplied)
        return Gain(
            advice=self.advice,
            text=self.gain,
            speedup=self.speedup,
            changes="recipe",
            shortens=shortens,
            section=context.section,
            provider=self.provider,
            before=_model_costs(self.before, context.file_bytes),
            after=_model_costs(self.after, shipped_bytes or None),
            quality=quality_text(self.agreement, is_lossy=self.is_lossy, cosine=self.cosine),
            caveat=caveat,
            is_lossy=self.is_lossy,
            recipe=(recipe / "recipe.py").as_posix(),
            create_speedup=self.speedup if shortens == "start-up" else 1,
        )

    def more_tables(self) -> dict[str, list[Row]]:
        left_out = (each for each in self.attempts if each.outcome == "left out")
        return {
            "Before and after": self._usage_rows(),
            "Not tried": [{"what": each.name, "reason": each.reason} for each in left_out],
        }

    def _usage_rows(self) -> list[Row]:
        if program := self.program:
            sides = {"unchanged": program.before, "tuned": program.after}
            return [
                {
                    "program": name,
                    f"time per {program.per} (ms)": each.wall_ms,
                    f"CPU time per {program.per} (ms)": each.cpu_ms,
                    **(
                        {"tokens per second": each.tokens_per_second}
                        if each.tokens_per_second
                        else {}
                    ),
                }
                for name, each in [*sides.items()][: 2 if self.steps else 1]
            ]
        paced = f", one every {duration(self.period_ms or 0)}" if self.objective == "cpu" else ""
        return [
            {
                "recipe": name,
                "latency (ms)": each.latency_ms,
                "p99 (ms)": each.p99_ms,
                **(
                    {"inputs per second": 1000 / each.input_ms}
                    if self.objective == "throughput"
                    else {}
                ),
                f"CPU time per input{paced} (ms)": each.cpu_ms,
                "start-up (ms)": each.start_ms,
                "peak memory (MB)": each.peak_bytes / 1e6,
                "memory after running (MB)": each.held_bytes / 1e6,
            }
            for name, each in (("defaults", self.before), ("tuned", self.after))
            if each and (self.steps or name == "defaults")
        ]


def _model_costs(usage: Usage | None, file_bytes: int | None) -> ModelCosts:
    if usage is None:
        return ModelCosts(file_bytes=file_bytes)
    return ModelCosts(
        latency_ms=usage.latency_ms,
        input_ms=usage.input_ms,
        start_ms=usage.start_ms,
        peak_bytes=usage.peak_bytes,
        file_bytes=file_bytes,
    )
