"""What the limit says of a model's steps on the CPU: which to try first, and which not at all."""

import functools
from collections.abc import Callable

from workbench.measure.experiment import Experiment
from workbench.measure.limit.counting import INT8
from workbench.measure.limit.estimate import HeldCall, LimitEstimate
from workbench.measure.limit.records import WORTH_TRYING
from workbench.measure.limit.tracing import traced_limit

# In a shorter run the profiler's own time hides that of the nodes, and each step is quickly tried.
_SHORTEST_RUN_MS = 1
# With this share of the products' time, int8 convolutions alone give most of the gain.
_MOSTLY = 0.7


class Prospects:
    """The limit of one model, which is found when it is first needed.

    `share` is the part of the tuned cost that the model's calls take. Without a limit, no step is
    ruled out.
    """

    def __init__(self, experiment: Experiment, share: float = 1) -> None:
        self._experiment = experiment
        self._share = share

    @functools.cached_property
    def _estimate(self) -> LimitEstimate | None:
        experiment = self._experiment
        if experiment.run_ms < _SHORTEST_RUN_MS:
            return None
        # Memory bounds every decoder, and its thousands of nodes are slow to trace.
        if experiment.workload.graph.has_kv_cache:
            return None
        profiled: LimitEstimate | None
        profiled = experiment.shared.recall(experiment.fact_name("limit", experiment.cpu))
        return profiled or traced_limit(experiment)

    def why_not_int8(self) -> str | None:
        """Say that int8 could gain too little, if so."""
        if self._estimate is None:
            return None
        return self._too_little(self._estimate.limit.most_from_int8)

    def why_not_fused(self) -> str | None:
        """Say that fusion could gain too little, if so."""
        if self._estimate is None:
            return None
        return self._too_little(self._estimate.limit.most_from_fusion)

    def why_not_another_layout(self) -> str | None:
        """Say why leaving the blocked layout of convolutions could not gain, if so."""
        share = self._time_share(lambda held: held.call.label.operator.startswith("Reorder"))
        return None if share is None else self._too_little(1 / (1 - min(share, 0.99)))

    def why_not_fewer_threads(self, count: int, of: int) -> str | None:
        """Say that so few threads could not even keep the present pace, if so."""
        if self._estimate is None or count >= of:
            return None
        limit = self._estimate.limit
        is_hopeless = limit.bound == "arithmetic" and limit.share > count / of
        if limit.is_near or is_hopeless:
            return f"the model is at {limit.share:.0%} of the limit of {of} threads"
        return None

    def _too_little(self, most: float | None) -> str | None:
        if most is None:
            return None
        whole = 1 / (1 - self._share + self._share / most)
        if whole >= WORTH_TRYING:
            return None
        return f"by the machine's limit, it could gain at most {whole - 1:.1%}"

    def _time_share(self, is_counted: Callable[[HeldCall], bool]) -> float | None:
        if self._estimate is None:
            return None
        calls = self._estimate.calls
        whole = sum(held.unprofiled_us * held.call.per_run for held in calls)
        counted = sum(held.unprofiled_us * held.call.per_run for held in calls if is_counted(held))
        return counted / whole if whole else None

    @property
    def is_convolutional(self) -> bool:
        """Whether convolutions take more of its time than other float products do."""
        if self._share_of_convolutions is None:
            operators = self._experiment.workload.graph.operators
            return operators["Conv"] > operators["MatMul"] + operators["Gemm"]
        return self._share_of_convolutions > 1 / 2

    @property
    def mostly_convolves(self) -> bool:
        """Whether its other float products take too little time to be worth their rounding."""
        return (self._share_of_convolutions or 0) > _MOSTLY

    @property
    def _share_of_convolutions(self) -> float | None:
        convolving = self._time_share(lambda held: _is_float_product(held) and _convolves(held))
        multiplying = self._time_share(_is_float_product)
        if convolving is None or not multiplying:
            return None
        return convolving / multiplying

    @property
    def waits_for_weights(self) -> bool:
        """Whether its products mostly wait for their weights, as a decoder's do."""
        if self._experiment.workload.graph.has_kv_cache:
            return True
        waiting = self._time_share(lambda held: held.weights_us > held.arithmetic_us)
        return waiting is not None and waiting > 1 / 2


def _is_float_product(held: HeldCall) -> bool:
    return bool(held.work.operations) and held.work.element != INT8


def _convolves(held: HeldCall) -> bool:
    return "Conv" in held.call.label.operator
