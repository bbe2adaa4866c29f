"""The gain that a result shows, in a form that a report can rank beside those of other results."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from workbench.results.records import Agreement, Comparison
from workbench.results.text import duration, number

# What the user changes to get a gain. A recipe sets the provider and the model together.
UserChange = Literal["recipe", "provider", "model", "loading", "calls"]


@dataclass(frozen=True, kw_only=True)
class ModelCosts:
    """What it costs to run a model. A cost that was not measured is None."""

    latency_ms: float | None = None
    input_ms: float | None = None
    start_ms: float | None = None
    peak_bytes: float | None = None
    file_bytes: float | None = None

    @classmethod
    def of_run(cls, run_ms: float | None, file_bytes: float | None = None) -> "ModelCosts":
        """Return the costs of a model that takes one input in each run, one run at a time."""
        return cls(latency_ms=run_ms, input_ms=run_ms, file_bytes=file_bytes)

    def completed_by(self, other: "ModelCosts") -> "ModelCosts":
        """Return these costs, with those that are missing taken from `other`."""
        measured = {name: value for name, value in vars(self).items() if value}
        return replace(other, **measured)


@dataclass(frozen=True, kw_only=True)
class Gain:
    """An improvement that was measured on hardware, with the outputs checked."""

    advice: str  # what to do
    text: str  # what it gains
    speedup: float
    changes: UserChange
    shortens: Literal["runs", "start-up", "other"]
    section: str
    provider: str
    before: ModelCosts
    after: ModelCosts
    quality: str
    how: str = ""  # the command that brings it about, in a sentence
    caveat: str = ""
    is_lossy: bool = False
    recipe: str | None = None  # its path in the report's folder
    create_speedup: float = 1  # of creating a session


@dataclass(frozen=True, kw_only=True)
class GainContext:
    """What a result must know about the report around it to state its gain."""

    section: str  # the one that holds the result
    folder: Path  # of the report
    baseline: str  # the provider that the model runs on now
    file_bytes: int | None  # of the model as it is
    min_cosine: float | None  # the user's own limit
    allows_changes: bool  # The user gave `--max-changed`.

    def loss_caveat(self, agreement: Agreement | None, are_inputs_real: bool) -> str:
        """Return the warning that goes with a lossy gain."""
        if agreement is None:
            sentences = ["It is lossy."]
        else:
            sentences = [f"It is lossy: {agreement.loss_text}."]
        if agreement and agreement.cosine and self.min_cosine:
            sentences.append(
                f"The cosine similarity is {agreement.cosine:.4f} at worst, and the limit was "
                f"{self.min_cosine:g}."
            )
        if not are_inputs_real:
            sentences.append(
                "It was checked on generated inputs only: give real ones with `--inputs`."
            )
        return " ".join(sentences)


def proven_speedup(comparison: Comparison | None) -> float | None:
    """Return the speed-up in a comparison, or None unless its verdict is "faster"."""
    if comparison and comparison.verdict == "faster":
        return 1 / comparison.ratio
    return None


def as_fast(subject: str, before_ms: float, after_ms: float) -> str:
    """Return a sentence such as "A run is 2.00× as fast: 1.00 ms instead of 2.00 ms."."""
    times = f"{duration(after_ms)} instead of {duration(before_ms)}"
    return f"{subject} is {number(before_ms / after_ms)}× as fast: {times}."


def quality_text(
    agreement: Agreement | None, *, is_lossy: bool = False, cosine: float | None = None
) -> str:
    """Say in a few words how well the outputs were kept. The user's own metric comes first."""
    if agreement and agreement.metric is not None and agreement.reference_metric is not None:
        return f"your metric {agreement.metric:.4g}, from {agreement.reference_metric:.4g}"
    if agreement and is_lossy and agreement.labels_changed is not None:
        return f"{agreement.labels_changed:.1%} of labels change"
    if is_lossy and cosine is not None:
        return f"cosine {cosine:.4f}"
    if agreement and agreement.verdict == "match":
        return "outputs match"
    return "not proven"
