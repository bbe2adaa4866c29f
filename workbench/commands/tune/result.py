"""The answer of `tune`."""

from statistics import median
from typing import Literal

from workbench.results.base import OnInputs
from workbench.results.records import Comparison, Evidence, Interval, Measurement, Record
from workbench.results.text import Row, duration, number, span

# The unit of each cost, and how a gain in it is worded.
OBJECTIVES = {
    "latency": ("ms a run", "as fast as"),
    "p99": ("ms at p99", "as fast at p99 as"),
    "throughput": ("ms for each batch of yours", "the throughput of"),
    "startup": ("ms to the first result", "as quick to start as"),
    "memory": ("MB at the peak", "as lean as"),
}


class Attempt(Record, frozen=True, kw_only=True):
    """One thing that the search tried, on top of the best before it, or left out."""

    name: str
    outcome: Literal["start", "adopted", "no better", "worse", "wrong", "failed", "left out"]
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


class Frames(Record, frozen=True, kw_only=True):
    fps: float
    p99_ms: float
    missed: int
    fits: bool
    ends_ms: tuple[tuple[float, ...], ...]  # from each tick: after pre, the model and post

    @property
    def parts_ms(self) -> dict[str, float]:
        spans = [(pre, ran - pre, done - ran) for pre, ran, done in self.ends_ms]
        names = ("pre-processing", "the model", "post-processing")
        return dict(zip(names, map(median, zip(*spans, strict=True)), strict=True))


class Tuning(OnInputs, frozen=True, kw_only=True, tag="tune"):
    objective: str
    provider: str
    baseline: str  # the provider whose defaults it is held against
    evidence: Evidence
    steps: tuple[str, ...]  # the recipe's; none means "keep the defaults"
    speedup: float | None  # of the search's best, measured afresh; None on a software device
    speedup_ci: Interval | None
    pairs: tuple[tuple[float, float], ...]  # that one's cost and the defaults', in fresh processes
    recipe: str
    is_lossy: bool
    error: float | None  # on unseen inputs
    cosine: float | None
    frames: Frames | None
    fits: bool | None  # None without a frame budget
    attempts: tuple[Attempt, ...]
    interrupted: bool
    seconds: float

    @property
    def advice(self) -> str:
        if not self.steps:
            return f"Keep the defaults, on {self.provider}."
        steps = "; ".join(step for step in self.steps if step != self.provider)
        return f"Use {self.provider} with {steps}." if steps else f"Use {self.provider}."

    @property
    def gain(self) -> str:
        if self.speedup is None:
            return "Nothing was timed, since the device is software."
        if not self.pairs:
            tried = sum(each.outcome not in ("start", "left out") for each in self.attempts)
            better = "smaller" if self.objective == "memory" else "faster"
            few = ("No alternative was tried.", f"The one alternative tried was not {better}.")
            return (
                few[tried] if tried < 2 else f"None of the {tried} alternatives tried was {better}."
            )
        unit, wording = OBJECTIVES[self.objective]
        ours, theirs = (number(median(side)) for side in zip(*self.pairs, strict=True))
        ratio = f"{number(self.speedup)}× {wording} the defaults on {self.baseline}"
        if not self.steps:
            return f"The best that was found, measured again, is only {ratio}."
        return f"That is {ratio}: {ours} against {theirs} {unit}."

    @property
    def certainty(self) -> str:
        if not self.pairs:
            return "The recipe was run from a moved copy, and matched the reference."
        return (
            f"95% interval {span(self.speedup_ci)}, from {len(self.pairs)} pairs of fresh "
            "processes, on inputs that the search did not see."
        )

    @property
    def headline(self) -> str:
        text = f"{self.advice} {self.gain}"
        if self.frames:
            verb = "fits" if self.frames.fits else "does not fit"
            p99 = duration(self.frames.p99_ms)
            text += f" It {verb} {self.frames.fps:g} frames a second (p99 {p99})."
        return text

    @property
    def context(self) -> str:
        return f"{self._setting()} · {self.certainty}"

    def rows(self) -> list[Row]:
        return [
            {
                "tried": each.name,
                "outcome": each.outcome,
                OBJECTIVES[self.objective][0]: each.cost,
                "× the best before it": each.against_best.ratio if each.against_best else None,
                "cosine": None if each.cosine is None else f"{each.cosine:.4f}",
                "why": each.reason,
            }
            for each in self.attempts
            if each.outcome != "left out"
        ]

    def measurements(self) -> list[Measurement]:
        return [self._measured(self.objective, "speedup", self.speedup, ci=self.speedup_ci)]

    def more_tables(self) -> dict[str, list[Row]]:
        left_out = (each for each in self.attempts if each.outcome == "left out")
        return {"Left out": [{"what": each.name, "why": each.reason} for each in left_out]}
