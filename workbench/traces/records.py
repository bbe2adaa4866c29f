"""The parts of an analysed recording. Times are in microseconds."""

from dataclasses import dataclass
from typing import NamedTuple

from workbench.results.records import Record

Microseconds = int | float


class NodeOrigin(NamedTuple):
    """What a node of a trace stands for in the model."""

    made_from: tuple[str, ...] = ()  # the model's own nodes
    module: tuple[str, ...] = ()


Origins = dict[str, NodeOrigin]  # by the name of the trace's node


def microseconds(value: float) -> Microseconds:
    """Return a time as it is saved: as a whole number if it is one, or else to the nanosecond."""
    if float(value).is_integer():
        return int(value)
    return round(float(value), 3)


@dataclass(frozen=True)
class ModelFacts:
    """What a trace cannot show. The sets hold names of the trace's nodes."""

    reading_fp16: frozenset[str]
    reading_denormals: frozenset[str]
    reading_overridable: frozenset[str]  # where ONNX Runtime gains from a constant weight
    denormal_weights: tuple[str, ...]  # those with the most denormal values first
    overridable_weights: int
    tree_nodes: int  # of all its tree ensembles
    categorical_splits: int  # among those
    is_ort_format: bool


class Totals(Record, frozen=True):
    """Sums over the whole file, warm-up included."""

    run_us: Microseconds
    node_events: int
    node_self_us: Microseconds
    memcpy_events: int
    memcpy_us: Microseconds
    kernel_events: int = 0  # timed on the device
    kernel_us: Microseconds = 0


class RunTime(Record, frozen=True, gc=False):
    """One run. Its last four parts add up to its duration."""

    start_us: Microseconds
    duration_us: Microseconds
    nodes_us: Microseconds
    memcpy_us: Microseconds
    gaps_us: Microseconds  # in the executor, between nodes
    outside_us: Microseconds  # outside the executor: boundary copies, and waiting for a device

    @property
    def unexplained_us(self) -> Microseconds:
        """The time in which no node ran."""
        return self.gaps_us + self.outside_us


class NodeTime(Record, frozen=True, kw_only=True):
    """The time of one node. All but `warm_up_us` covers the runs after warm-up."""

    name: str
    operator: str
    provider: str
    events: int
    self_us: Microseconds
    warm_up_us: Microseconds
    spread_us: tuple[Microseconds, ...]  # in one run: the 5th percentile, median and 95th
    device_us: Microseconds | None = None  # its kernels, where they were recorded
    inputs: str = ""  # the shapes that took most time
    module: tuple[str, ...] = ()
    made_from: tuple[str, ...] = ()  # the model's own nodes, where the model was given
    pool_share: float | None = None  # of its time, in calls that used the thread pool
    # These three come from `profile`, for the nodes whose work it could count.
    least_us: Microseconds | None = None  # what the machine needs for the work behind `self_us`
    operations: int | None = None  # in one run
    bytes: int | None = None

    @property
    def spare_us(self) -> Microseconds:
        """The time that could be won: all of it, unless its work is known to need some."""
        return self.self_us - (self.least_us or 0)


class ShapeTime(Record, frozen=True):
    """The time of one operator at one set of input shapes, after warm-up."""

    operator: str
    inputs: str
    events: int
    self_us: Microseconds


class SlowRun(Record, frozen=True):
    """A run that took much longer than the others at its shapes."""

    run: int
    duration_us: Microseconds
    excess_us: Microseconds  # over the median at its shapes
    causes: dict[str, Microseconds]  # a node or a part of the run -> its own excess
    new_shapes: bool


class Activity(Record, frozen=True, kw_only=True):
    """Kernels, copies, waits or driver calls of one name, over the whole file."""

    kind: str
    name: str
    direction: str | None = None
    memory: str | None = None  # a copy's host side: pageable, pinned or managed
    events: int
    total_us: Microseconds
    total_bytes: int | None = None


class Memory(Record, frozen=True, kw_only=True):
    """What one provider's allocator had in use after each node."""

    provider: str
    peak_bytes: int  # inside nodes too, where that was recorded
    peak_run: int | None
    peak_nodes: dict[str, int]  # the nodes that raised the peak most in that run -> by how much
    times_us: tuple[Microseconds, ...]
    in_use: tuple[int, ...]


class Pool(Record, frozen=True):
    """How the nodes on the CPU used the thread pool."""

    threads: int
    parallel_share: float  # of node time, in calls that used the pool
    waiting_share: float  # of node time, the calling thread waiting for the others


class Span(Record, frozen=True, array_like=True, gc=False):
    """One event on a timeline."""

    name: str
    operator: str
    start_us: Microseconds  # from the timeline's origin
    duration_us: Microseconds


class Lane(Record, frozen=True, kw_only=True):
    """A row of a timeline: its events or, if they are too many, the busy share of equal slices."""

    name: str
    provider: str
    spans: tuple[Span, ...] = ()
    busy: tuple[float, ...] = ()


class Timeline(Record, frozen=True, kw_only=True):
    """One run or the whole recording, as lanes that can be drawn."""

    run: int | None
    start_us: Microseconds  # from its origin: the run's start, or else the recording's
    end_us: Microseconds
    events: int
    lanes: tuple[Lane, ...]
    lanes_left_out: int = 0


class DeviceUse(Record, frozen=True):
    """For how long at least one kernel, or one copy, was running on any GPU."""

    gpus: int
    streams: int
    kernels_us: Microseconds
    copies_us: Microseconds


class Packed(Record, frozen=True):
    """Columns of whole numbers, as `packing.pack` writes them."""

    rows: int
    widths: dict[str, int]  # bytes for one number, by column
    bdata: str


class EventTable(Record, frozen=True, kw_only=True):
    """The events that the viewer draws, lane by lane and in order of their start."""

    labels: tuple[tuple[str, str, str, str], ...]  # kind, name, operator and provider
    lanes: tuple[str, ...]
    shapes: tuple[str, ...]
    origin_us: Microseconds  # the start of the recording, on the clock of `RunTime.start_us`
    ticks_per_us: int
    columns: Packed
    left_out: int = 0  # events beyond the limit
    lanes_left_out: int = 0
