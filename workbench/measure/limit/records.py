"""The limit of a run, as a result holds it."""

from typing import Literal

from workbench.results.records import Record

Bottleneck = Literal["arithmetic", "memory", "overhead"]

# The best kernels of a real model reach about nine tenths of the measured rates, and the nodes
# between them less. So from this share on, no setting is likely to gain what could be measured.
NEAR = 0.7
# A smaller gain is lost among the differences between two processes, and is not worth a change.
WORTH_TRYING = 1.03


class Limit(Record, frozen=True, kw_only=True):
    """What the work of one run needs on this machine. It is an estimate.

    Each `most_from_…` is a ceiling on a speed-up. On a device, none is known.
    """

    operations: int  # A multiplication and an addition are two.
    bytes: int  # read and written by the nodes
    least_ms: float
    share: float  # `least_ms` over the time of a run without the profiler
    bound: Bottleneck
    counted_share: float  # of the time of the nodes
    operations_per_second: dict[str, float]  # by the type that is computed in
    bytes_per_second: float  # at the size of the model's weights
    most_from_int8: float | None = None
    most_from_batch: float | None = None  # for each item of the batch
    most_from_fusion: float | None = None

    @property
    def share_text(self) -> str:
        """The share, as it is shown."""
        return f"{self.share:.0%}" if self.share >= 0.01 else "under 1%"

    @property
    def is_near(self) -> bool:
        """Whether the run is so near the limit that only less work can make it much faster."""
        # Nodes may each be at their limit, and yet move bytes that fusion would spare them.
        return self.share >= NEAR and (self.most_from_fusion or 1) <= 1 / NEAR
