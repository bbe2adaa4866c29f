"""The answer of `tune`."""

from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from statistics import median
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

from msgspec.structs import replace

from workbench.results.base import OnInputs
from workbench.results.gains import Gain, GainContext, ModelCosts, quality_text
from workbench.results.gates import GateOutcome
from workbench.results.records import Agreement, Comparison, Evidence, Interval, Measurement, Record
from workbench.results.text import Row, counted, duration, number, phrase_listing, size, span

if TYPE_CHECKING:
    from workbench.commands.prepare.result import Preparation


class Objective(NamedTuple):
    """How the cost of one objective is shown."""

    column: str
    gain: str  # the words for a gain in it


OBJECTIVES = {
    "latency": Objective(
        column="time per {per} (ms)",
        gain="{gain}× as fast as {old}: {now} per {per} instead of {was}",
    ),
    "p99": Objective(
        column="p99 latency (ms)",
        gain="{gain}× as fast as {old}: a p99 latency of {now} instead of {was}",
    ),
    "throughput": Objective(
        column="time per input (ms)",
        gain="{gain}× as fast as {old} in throughput: {now} per input instead of {was}",
    ),
    "cpu": Objective(
        column="CPU time per {per} (ms)",
        gain="{gain}× as efficient as {old}: {now} of CPU time per {per} instead of {was}",
    ),
    "startup": Objective(
        column="time to the first result (ms)",
        gain="{gain}× as fast to start as {old}: {now} to the first result instead of {was}",
    ),
    "memory": Objective(
        column="memory (MB, mean of peak and after running)",
        gain="{gain}× as memory-efficient as {old}: {now} instead of {was}",
    ),
}
# The field of `Usage` that is an objective's cost. Memory has two.
_COST_FIELDS = {
    "latency": "input_ms",
    "throughput": "input_ms",
    "p99": "p99_ms",
    "cpu": "cpu_ms",
    "startup": "start_ms",
}
_FRAME_PARTS = ("waking late", "pre-processing", "the model", "post-processing")
_MOST_NAMED = 3  # steps in one sentence of the headline; the tables have them all
_NOTABLE_BYTES = 10**6  # A smaller folder holds only code, or a toy.
_OUTCOME_WORDS = {
    "start": "starting point",
    "undecided": "too close to call",
    "wrong": "wrong outputs",
}
_INTERRUPTED = "Interrupted before any improvement was found."
_SHOWS_WHEN_ROUNDED = 0.005  # as a share of a time that has three digits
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
        """Return the objective's value: milliseconds, or the mean of peak and held memory in MB."""
        if objective == "memory":
            return (self.peak_bytes + self.held_bytes) / 2e6
        return float(getattr(self, _COST_FIELDS[objective]))

    def costing(self, objective: str, cost: float) -> "Usage":
        """Return a copy with that cost, so that the costs before and after divide to the gain."""
        if objective == "memory":
            scale = cost / self.cost(objective)
            peak_bytes = round(self.peak_bytes * scale)
            held_bytes = round(self.held_bytes * scale)
            return replace(self, peak_bytes=peak_bytes, held_bytes=held_bytes)
        changes = {_COST_FIELDS[objective]: cost}
        if "input_ms" in changes and self.latency_ms == self.input_ms:
            changes["latency_ms"] = cost
        return replace(self, **changes)

    def restated(self, factor: float, delay_ms: float) -> "Usage":
        """Return a copy whose runs take `factor` times as long, and whose start is that later."""
        return replace(
            self,
            input_ms=factor * self.input_ms,
            latency_ms=factor * self.latency_ms,
            p99_ms=factor * self.p99_ms,
            cpu_ms=factor * self.cpu_ms,
            start_ms=max(self.start_ms + delay_ms, 0),
        )


class ConvertedModel(Record, frozen=True, kw_only=True):
    """The model that an attempt ran, and how close its outputs were."""

    file_bytes: int
    nodes: int
    shape_nodes: int
    is_lossy: bool
    agreement: Agreement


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
    converted: ConvertedModel | None = None  # of the defaults, and of each conversion
    cures: tuple[str, ...] = ()  # the ids of the findings that it answers, or their `cause`
    model: str = ""  # the one that it is for, in a program

    @property
    def gain_over_best(self) -> float | None:
        """How many times as good as the best before it. Higher is better."""
        if self.against_best is None:
            return None
        if not self.against_best.ratio:
            return self.against_best.ratio
        return 1 / self.against_best.ratio


class Frames(Record, frozen=True, kw_only=True):
    """The times of the frames in a loop at the user's frame rate."""

    fps: float
    p99_ms: float
    missed: int
    fits: bool
    ends_ms: tuple[tuple[float, ...], ...]  # from each tick: after pre, the model and post
    woke_ms: tuple[float, ...] = ()  # from each tick, until the process was awake

    @property
    def spans_ms(self) -> dict[str, list[float]]:
        """The time of each part, in each frame."""
        all_woke_ms = self.woke_ms
        if not all_woke_ms:  # Older results lack it.
            all_woke_ms = (0.0,) * len(self.ends_ms)
        spans: dict[str, list[float]] = {part: [] for part in _FRAME_PARTS}
        for woke_ms, ends_ms in zip(all_woke_ms, self.ends_ms, strict=True):
            start_ms = 0.0
            for part, end_ms in zip(_FRAME_PARTS, (woke_ms, *ends_ms), strict=True):
                spans[part].append(end_ms - start_ms)
                start_ms = end_ms
        return spans

    @property
    def parts_ms(self) -> dict[str, float]:
        """The median time of each part of a frame."""
        return {part: median(spans) for part, spans in self.spans_ms.items()}


class ProgramCost(Record, frozen=True):
    """What a program takes for one run, call or pass."""

    wall_ms: float
    cpu_ms: float
    tokens_per_second: float | None = None
    # Of the whole recording, where the cost is estimated from one.
    calls_ms: float | None = None  # the steady work inside ONNX Runtime
    sessions_ms: float | None = None  # making sessions

    def of(self, objective: str) -> float:
        """Return the time that the objective counts."""
        if objective == "cpu":
            return self.cpu_ms
        return self.wall_ms

    def scaled(self, wall_ratio: float, cpu_ratio: float) -> "ProgramCost":
        """Return the cost with its times multiplied by these ratios."""
        rate = self.tokens_per_second
        if rate:
            rate /= wall_ratio
        return ProgramCost(self.wall_ms * wall_ratio, self.cpu_ms * cpu_ratio, rate)


class TunedProgram(Record, frozen=True, kw_only=True):
    """What a whole program takes before and after tuning."""

    name: str
    per: Literal["run", "call", "pass"]  # of a program, of a server, or of a pipeline
    before: ProgramCost
    after: ProgramCost
    # Estimated from a replay of its recording, or measured by running it again.
    evidence: Literal["estimated", "measured"] = "measured"
    untuned: tuple[str, ...] = ()  # the main models that could not be tuned
    recorder_ms: float = 0  # of the recorded run, and not in `before`


class Tuning(OnInputs, frozen=True, kw_only=True, tag="tune"):
    """What `tune` tried, what it chose, and how much that gains."""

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

    recipe_bytes: int | None = None  # of the whole folder

    gate: GateOutcome | None = None  # of `fits`, which is also False if nothing was timed
    program: TunedProgram | None = None  # where a whole program or a pipeline was tuned

    @property
    def unit(self) -> str:
        """The title of the cost that was tuned for."""
        return OBJECTIVES[self.objective].column.format(per=self._per)

    @property
    def _per(self) -> str:
        return self.program.per if self.program else "run"

    @property
    def _is_estimated(self) -> bool:
        return self.program is not None and self.program.evidence == "estimated"

    @property
    def advice(self) -> str:
        """What to do, in one sentence."""
        if self.program:
            return self._program_advice(self.program.name)
        if self.steps:
            # A change of provider is a step under the provider's name. That is said once.
            other_steps = [step for step in self.steps if step != self.provider]
            if other_steps:
                return f"Use {self.provider} with {'; '.join(other_steps)}."
            return f"Use {self.provider}."
        if self.interrupted:
            return _INTERRUPTED
        if self.verdict == "inconclusive" and self.speedup is not None:
            return (
                "Inconclusive: no improvement could be shown, so the recipe uses the default "
                f"settings of {self.provider}."
            )
        return f"Keep the default settings, on {self.provider}."

    def _program_advice(self, name: str) -> str:
        if self.steps:
            return f"Run {name} with {'; '.join(self.steps)}."
        if self.interrupted:
            return _INTERRUPTED
        if self.verdict == "inconclusive":
            return f"Inconclusive: no improvement could be shown. Keep {name} as it is."
        return f"Keep {name} as it is."

    @property
    def costs(self) -> tuple[float, float] | None:
        """The costs of the recipe and of the defaults, which divide to `speedup`."""
        if self.program:
            return self.program.after.of(self.objective), self.program.before.of(self.objective)
        if self.before and self.after:
            return self.after.cost(self.objective), self.before.cost(self.objective)
        # Older results have only the pairs.
        if not (self.pairs and self.speedup):
            return None
        default_cost = median(plain for _, plain in self.pairs)
        if not default_cost:
            return None
        return default_cost / self.speedup, default_cost

    @property
    def gain(self) -> str:
        """How much the recipe gains, in one sentence."""
        if self.speedup is None:
            return "Nothing was timed, because the device is emulated."
        costs = self.costs
        if not (self.pairs and costs):
            return self._no_gain()

        tuned_cost, default_cost = costs
        gain = OBJECTIVES[self.objective].gain.format(
            gain=number(self.speedup),
            old="before" if self.program else f"the default settings on {self.baseline}",
            per=self._per,
            now=self._cost_text(tuned_cost),
            was=self._cost_text(default_cost),
        )
        if not self.steps:
            return f"When measured again, the best configuration found was only {gain}."
        if self._is_estimated:
            return f"That is an estimated {gain}{self._without_recorder}."
        return f"That is {gain}."

    @property
    def _without_recorder(self) -> str:
        """Say why the time before is less than the recording's, if that shows."""
        program = self.program
        if not program or self.objective == "cpu":
            return ""
        if program.recorder_ms < _SHOWS_WHEN_ROUNDED * program.before.wall_ms:
            return ""
        return f", without the {duration(program.recorder_ms)} that recording took"

    def _cost_text(self, cost: float) -> str:
        if self.objective == "memory":
            return size(cost * 1e6)
        return duration(cost)

    def _no_gain(self) -> str:
        tried = sum(attempt.outcome not in ("start", "left out") for attempt in self.attempts)
        better = "smaller in memory" if self.objective == "memory" else "faster"
        if self.verdict == "inconclusive":
            return (
                f"The search tested {counted(tried, 'other configuration')}, and could not "
                f"confirm that any is {better}."
            )
        if tried == 0:
            return "No alternative was tried."
        if tried == 1:
            return f"The one alternative tried was not {better}."
        return f"None of the {tried} alternatives tried was {better}."

    @property
    def certainty(self) -> str:
        """What the gain rests on, in one sentence."""
        if self.program and not self.pairs:
            return "The tuned folder changes no session."
        if not self.pairs:
            return (
                "A copy of the recipe was run in another folder, and its outputs matched the "
                "reference."
            )
        source = "new processes"
        if self._is_estimated:
            source = "replays of the recording, with its time outside ONNX Runtime"
        elif self.program:
            source = "runs"
        return (
            f"The 95% interval of the gain is {span(self.speedup_ci)}×, from {len(self.pairs)} "
            f"pairs of {source}."
        )

    @property
    def headline(self) -> str:
        """The advice and the gain, and then what they cost and leave open."""
        sentences = [self.advice, self.gain]
        if self.program and self.steps:
            sentences += _start_and_work(self.program.before, self.program.after)
        if self.program and self.program.untuned:
            sentences.append(
                f"Could not be tuned: {phrase_listing(self.program.untuned, _MOST_NAMED)}."
            )
        if self.is_lossy and self.agreement:
            sentences.append(f"It is lossy: {self.agreement.loss_text}.")
        if self.objective == "throughput" and self.after:
            sentences.append(f"A request takes {duration(self.after.latency_ms)}.")
        if self.program and self.steps and self.program.after.tokens_per_second:
            old_rate = number(self.program.before.tokens_per_second or 0)
            new_rate = number(self.program.after.tokens_per_second)
            sentences.append(f"Tokens per second go from {old_rate} to {new_rate}.")
        sentences += self._limit_sentences()
        if self.steps and (self.recipe_bytes or 0) >= _NOTABLE_BYTES:
            sentences.append(f"The folder takes {size(self.recipe_bytes or 0)}.")
        undecided = [attempt.name for attempt in self.attempts if attempt.outcome == "undecided"]
        if undecided:
            sentences.append(f"Too close to call: {phrase_listing(undecided, _MOST_NAMED)}.")
        if self.untried:
            sentences.append(f"Not tried: {phrase_listing(self.untried, _MOST_NAMED)}.")
        return " ".join(sentences)

    def _limit_sentences(self) -> Iterator[str]:
        if self.max_p99_ms and self.after:
            verb = "meets" if self.after.p99_ms <= self.max_p99_ms else "misses"
            p99 = duration(self.after.p99_ms)
            limit = duration(self.max_p99_ms)
            yield f"The p99 latency is {p99}, which {verb} the limit of {limit}."
        if self.frames:
            verb = "reaches" if self.frames.fits else "does not reach"
            p99 = duration(self.frames.p99_ms)
            yield f"It {verb} {self.frames.fps:g} frames per second (p99 latency {p99})."

    @property
    def context(self) -> str:
        """Where it was measured, and what the gain rests on."""
        return f"{self._setting()} · {self.certainty}"

    def rows(self) -> list[Row]:
        """Return a row for each configuration that was tried, and one for the final result."""
        tried = [attempt for attempt in self.attempts if attempt.outcome != "left out"]
        rows = [self._attempt_row(attempt) for attempt in tried]
        if self.pairs and self.costs:
            final: Row = dict.fromkeys(rows[0])
            final["configuration"] = "final result"
            final[self.unit] = self.costs[0]
            final["reason"] = self._final_reason
            rows.append(final)
        return rows

    @property
    def _final_reason(self) -> str:
        if self.program is None:
            return "all adopted steps together, measured again in new processes"
        if self.program.evidence == "measured":
            return "the whole program, run again"
        if self.program.per == "run":
            return "replayed again, with the start of `workbench run`"
        return "replayed again"

    def _attempt_row(self, attempt: Attempt) -> Row:
        row: Row = {
            "configuration": attempt.name,
            "outcome": _OUTCOME_WORDS.get(attempt.outcome, attempt.outcome),
            self.unit: attempt.cost,
            "gain over the previous best (×)": attempt.gain_over_best,
            "cosine similarity": None if attempt.cosine is None else f"{attempt.cosine:.4f}",
        }
        if self.attempts[0].metric is not None:
            row["your metric"] = attempt.metric
        row["reason"] = attempt.reason
        return row

    @property
    def conversions(self) -> "Preparation":
        """The conversions that the search tried, in the form in which `prepare` shows its own."""
        from workbench.commands.tune.as_preparation import as_preparation

        return as_preparation(self)

    def measurements(self) -> list[Measurement]:
        """Return the gain, for `compare`."""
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

        folder = Path(context.section).with_name("recipe")
        shipped = (context.folder / folder / "model").rglob("*")
        shipped_bytes = sum(file.stat().st_size for file in shipped if file.is_file())

        shortens: Literal["runs", "start-up", "other"] = "other"
        if self.objective == "startup":
            shortens = "start-up"
        elif self.objective in ("latency", "throughput"):
            shortens = "runs"

        caveat = ""
        if self.is_lossy:
            are_inputs_real = bool(self.inputs_supplied or self.program)
            caveat = context.loss_caveat(self.agreement, are_inputs_real)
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
            recipe=(folder / PureWindowsPath(self.recipe).name).as_posix(),
            create_speedup=self.speedup if shortens == "start-up" else 1,
        )

    def more_tables(self) -> dict[str, list[Row]]:
        """Return the costs before and after, and what was left out."""
        left_out: list[Row] = []
        for attempt in self.attempts:
            if attempt.outcome == "left out":
                left_out.append({"what": attempt.name, "reason": attempt.reason})
        return {"Before and after": self._before_and_after(), "Not tried": left_out}

    def _before_and_after(self) -> list[Row]:
        rows = []
        if self.program:
            rows.append(self._program_row("unchanged", self.program.before))
            if self.steps:
                rows.append(self._program_row("tuned", self.program.after))
            return rows
        if self.before:
            rows.append(self._usage_row("defaults", self.before))
        if self.after and self.steps:
            rows.append(self._usage_row("tuned", self.after))
        return rows

    def _program_row(self, name: str, cost: ProgramCost) -> Row:
        row: Row = {
            "program": name,
            f"time per {self._per} (ms)": cost.wall_ms,
            f"CPU time per {self._per} (ms)": cost.cpu_ms,
        }
        if cost.calls_ms:
            row["all calls (ms)"] = cost.calls_ms
            row["making sessions (ms)"] = cost.sessions_ms
        if cost.tokens_per_second:
            row["tokens per second"] = cost.tokens_per_second
        return row

    def _usage_row(self, name: str, usage: Usage) -> Row:
        row: Row = {"recipe": name, "latency (ms)": usage.latency_ms, "p99 (ms)": usage.p99_ms}
        if self.objective == "throughput":
            row["inputs per second"] = 1000 / usage.input_ms
        pace = ""
        if self.objective == "cpu":
            pace = f", one every {duration(self.period_ms or 0)}"
        row[f"CPU time per input{pace} (ms)"] = usage.cpu_ms
        row["start-up (ms)"] = usage.start_ms
        row["peak memory (MB)"] = usage.peak_bytes / 1e6
        row["memory after running (MB)"] = usage.held_bytes / 1e6
        return row


def _start_and_work(before: ProgramCost, after: ProgramCost) -> Iterator[str]:
    """Tell the steady work from the start-up: a gain in one says nothing of the other."""
    if before.calls_ms and after.calls_ms and before.sessions_ms and after.sessions_ms:
        yield (
            f"Its calls are {number(before.calls_ms / after.calls_ms)}× as fast, and making its "
            f"sessions takes {duration(after.sessions_ms)} instead of "
            f"{duration(before.sessions_ms)}."
        )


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
