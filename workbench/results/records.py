"""The small immutable records that results are made of."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from statistics import median
from typing import Any, Literal

import msgspec

from workbench.results.text import Row

Severity = Literal["info", "warning", "error"]
Evidence = Literal["measured", "emulated", "recorded", "estimated"]
Interval = tuple[float, float]
Rounds = tuple[tuple[float, ...], ...]
Verdict = Literal["faster", "slower", "same", "undecided"]
DisagreementCause = Literal["form", "cosine", "error", "answers", "labels", "slices", "metric"]
AnswerKind = Literal["classes", "lines", "ranks", "detections", "neighbours", "frames", "labels"]
Stop = Literal["tight", "budget", "rounds"]

_ROWS_SHOWN = 40  # about one screen
_URGENCY: dict[Severity, int] = {"error": 0, "warning": 1, "info": 2}


class Record(msgspec.Struct, frozen=True):
    """The base of all that is saved in a result."""


@dataclass(frozen=True, repr=False)
class TitledRows:
    """All that is needed to draw a table."""

    title: str
    rows: list[Row]
    most_shown: int = _ROWS_SHOWN

    @property
    def shown(self) -> list[Row]:
        """The rows that are shown. A DataFrame or a CSV file has them all."""
        return self.rows[: self.most_shown]

    @property
    def footnote(self) -> str:
        """A sentence that counts the rows not shown. It is empty if there are none."""
        hidden = len(self.rows) - len(self.shown)
        if not hidden:
            return ""
        return f"{hidden:,} more rows are not shown. A saved result has them all."


class Finding(Record, frozen=True):
    """Something seen, with its numbers, and the one thing to do about it.

    `message` and `remedy` are for people. Code reads `id`, `subject` and `data`.
    """

    id: str
    severity: Severity
    message: str
    remedy: str
    subject: str = ""  # the candidate, node, input, session or file; empty for the whole result
    data: dict[str, Any] = {}  # the numbers and names behind the message

    def __post_init__(self) -> None:
        # As it will be saved, so that a finding equals its loaded copy.
        saved = msgspec.json.encode(self.data, enc_hook=_as_builtin)
        msgspec.structs.force_setattr(self, "data", msgspec.json.decode(saved))

    def __hash__(self) -> int:
        return hash((self.id, self.message))

    @property
    def urgency(self) -> int:
        """A key that sorts errors first, then warnings, then notes."""
        return _URGENCY[self.severity]


def _as_builtin(value: Any) -> Any:
    """Convert numpy's values, and paths, to what JSON can hold."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return str(value)


def by_urgency(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Sort findings, the most urgent first. Of those that read the same, one is kept."""
    distinct: dict[tuple[str, ...], Finding] = {}
    for finding in findings:
        shown = (finding.id, finding.severity, finding.message, finding.remedy)
        distinct.setdefault(shown, finding)
    return tuple(sorted(distinct.values(), key=lambda finding: finding.urgency))


# The fixed workload's time on all cores, over that on one. Free cores stay below this.
BUSY_LOAD = 1.4


class MachineSpeed(Record, frozen=True):
    """The time of a fixed workload. A slower CPU raises both, and a busy one only the second."""

    one_core_ms: float
    all_cores_ms: float
    readings: tuple[tuple[float, float], ...] = ()

    @property
    def fastest_core_ms(self) -> float:
        """The time on one core, in the reading that was disturbed least."""
        return min((one_core for one_core, _ in self.readings), default=self.one_core_ms)

    @property
    def was_ever_busy(self) -> bool:
        """Whether other programs took the cores during any reading."""
        readings = self.readings or [(self.one_core_ms, self.all_cores_ms)]
        return any(all_cores > BUSY_LOAD * one_core for one_core, all_cores in readings)


class Environment(Record, frozen=True):
    """The machine and software behind a result. It holds no user or host name."""

    created: str
    workbench: str
    system: str
    processor: str
    cores: int
    python: str | None = None
    onnxruntime: str | None = None
    wheel: str | None = None
    speed: MachineSpeed | None = None  # while the result was timed
    options: dict[str, str] | None = None  # as in `named_options`; None where not recorded

    @property
    def on_arm(self) -> bool:
        """Whether the processor is an Arm one."""
        return self.system.lower().endswith(("arm64", "aarch64"))


class Device(Record, frozen=True):
    """The device that a plugin provider runs on, as ONNX Runtime describes it."""

    kind: str
    name: str
    vendor_id: int
    device_id: int
    plugin_version: str
    alike: int = 1  # how many such devices the provider has


class InputRecord(Record, frozen=True):
    """One input of the model, as it was fed."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    values: str  # how they were made, in words


class Projection(Record, frozen=True):
    """A few numbers that stand for an output, and change when it does."""

    values: tuple[float, ...]
    tolerance: float  # the relative distance that rounding may cause


class Fingerprint(Record, frozen=True):
    """A summary of the inputs, and of the CPU provider's outputs for them."""

    inputs: str
    outputs: dict[str, Projection]
    random: tuple[str, ...] = ()  # outputs that are left out


class ModelRecord(Record, frozen=True):
    """The model that was measured, and the inputs that it got."""

    name: str
    file_bytes: int
    nodes: int
    inputs: tuple[InputRecord, ...]
    dims: dict[str, int]
    assumed: dict[str, int]  # the sizes that nobody gave
    # Where the sets of inputs differ in size: the least and most of each such dimension.
    # `inputs` and `dims` describe the first set.
    ranges: dict[str, tuple[int, int]] = {}
    fingerprint: Fingerprint | None = None


_ANSWER_NAMES: dict[AnswerKind, str] = {
    "classes": "best classes or tokens",
    "lines": "lines of text",
    "ranks": "places in the order of scores",
    "detections": "decisions at a threshold of 0.5",
    "neighbours": "nearest neighbours",
    "frames": "frames of the spectrum",
    "labels": "labels",
}


class AnswerCounts(Record, frozen=True):
    """How many of one output's answers changed.

    The clear ones are those that the original prefers about two to one.
    """

    kind: AnswerKind
    total: int
    changed: int
    clear: int
    clear_changed: int

    @property
    def share(self) -> float:
        """The share of the clear answers that changed."""
        return self.clear_changed / max(self.clear, 1)

    @property
    def name(self) -> str:
        """What the answers are, in the plural."""
        return _ANSWER_NAMES[self.kind]

    @property
    def text(self) -> str:
        """The counts, as a clause."""
        of_all = f"{self.changed:,} of {self.total:,} {self.name} changed"
        if self.kind == "labels":
            return of_all
        return f"{of_all}, and {self.clear_changed:,} of the {self.clear:,} clear ones"


class Agreement(Record, frozen=True):
    """How a candidate's outputs compare with the reference's, over all checked sets."""

    verdict: Literal["match", "unproven", "differ"]
    # The worst relative L2 error, or the share of labels changed; None where shapes or NaNs differ.
    error: float | None
    tolerance: float
    detail: str = ""
    cosine: float | None = None  # of a whole output, on the worst set
    worst_set: str | None = None
    sets: int | None = None
    metric: float | None = None  # the user's own, and its value for the reference
    reference_metric: float | None = None
    cause: DisagreementCause | None = None  # the check that failed
    slice_error: float | None = None  # of the worst slice, over its limit: beyond 1 it is ruined
    labels_changed: float | None = None  # a share, over all sets and without ties
    top1_changed: float | None = None  # of scores: the share of rows with another best class
    top5_kept: float | None = None  # and the share of the five best that stay among them
    vector_cosine: float | None = None  # of the worst vector along an output's last axis
    # Of the output whose answers changed most: how many are clear, and the share that changed.
    answers: int | None = None
    answers_changed: float | None = None
    answer_counts: AnswerCounts | None = None

    @property
    def loss_text(self) -> str:
        """What a lossy step did to the outputs, as a clause."""
        if self.answer_counts:
            return self.answer_counts.text
        if self.error is None:
            return "the outputs could not be compared"
        return f"the outputs are off by up to {self.error:.2%}, and hold no answers to count"


class Comparison(Record, frozen=True):
    """A time over a baseline's time, with the 95% interval of that ratio."""

    ratio: float
    ci: Interval | None
    verdict: Verdict


class Measurement(Record, frozen=True, kw_only=True):
    """One time or size of a result, in the form that sweeps and comparisons share."""

    kind: str
    subject: str  # a candidate, variant, strategy or step
    metric: str  # ends in its unit
    provider: str | None = None
    status: str = "ok"
    value: float | None = None
    ci: Interval | None = None
    spread: Interval | None = None  # where the value of another run could well lie
    fastest_ms: float | None = None  # see `fastest_calls`
    evidence: Evidence | None = None
    nodes: dict[str, int] = {}
    options: dict[str, str] | None = None  # its own, as in `named_options`


def named_options(
    provider: str, options: Mapping[str, object], session: Mapping[str, object], fixed_shapes: bool
) -> dict[str, str]:
    """Return all that configures a session, by the names that the command line gives it."""
    named = {key: str(value) for key, value in session.items()}
    for key, value in options.items():
        named[f"{provider}.{key}"] = str(value)
    if fixed_shapes:
        named["fixed shapes"] = "on"
    return named


def fastest_calls(rounds: Rounds) -> float | None:
    """Return the time of calls that escaped a load: the 1st percentile, as few may have."""
    samples = sorted(chain.from_iterable(rounds))
    if not samples:
        return None
    return samples[len(samples) // 100]


def round_medians(rounds: Rounds) -> list[float]:
    """Return the median of each round that has samples."""
    return [median(samples) for samples in rounds if samples]
