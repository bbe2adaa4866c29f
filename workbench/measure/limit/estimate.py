"""Hold the work of a traced run against the machine's rates."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from workbench.errors import ProviderError
from workbench.measure.candidates import Target
from workbench.measure.experiment import Experiment
from workbench.measure.limit.calls import NodeCall
from workbench.measure.limit.counting import INT8, NodeWork, count_work
from workbench.measure.limit.rates import Rates, measure_rates
from workbench.measure.limit.records import Bottleneck, Limit

# A call this short does next to no work, so its traced time is mostly that of being recorded.
_TINY_US = 15
# What the executor spends on a node without the profiler, at most. Time beyond it is the nodes'.
_MOST_DISPATCH_US = 3
# With less of the time counted, the limit would say more about what is missing than about the run.
_LEAST_COUNTED = 0.5
# A trace's times are whole microseconds, so a call this long is timed to 1%.
_EXACTLY_TIMED_US = 100
# A product whose weights take less than this share of its arithmetic has rows enough already.
_MUCH_READING = 0.25
_INT8_SHRINKS_BY = 4


@dataclass(frozen=True)
class HeldCall:
    """A counted call, with what it needs. Times are for one call."""

    call: NodeCall
    work: NodeWork
    arithmetic_us: float
    weights_us: float
    activations_us: float
    recording_us: float  # the part of its traced time that the profiler adds

    @property
    def needs_us(self) -> float:
        """The time of its arithmetic or of its memory, as a processor does both at once."""
        return max(self.arithmetic_us, self.weights_us + self.activations_us)

    @property
    def least_us(self) -> float:
        """What it needs, or its fastest time if that is less, as on data in a core's own cache."""
        if self.call.label.provider != "cpu":
            return self.needs_us  # Its time is only that of its launch.
        return min(self.needs_us, self.call.fastest_us)

    @property
    def unprofiled_us(self) -> float:
        """About what it takes without the profiler."""
        return max(self.call.mean_us - self.recording_us, self.least_us)

    @property
    def best_us(self) -> float:
        """Its fastest time without the profiler, which other work on the machine changes least."""
        return max(self.call.fastest_us - self.recording_us, self.least_us)


@dataclass(frozen=True)
class LimitEstimate:
    """The limit of a run, and the calls that it was summed from. On a device there are none."""

    limit: Limit
    calls: list[HeldCall]


def estimate_limit(
    experiment: Experiment, target: Target, calls: Sequence[NodeCall], run_ms: float
) -> LimitEstimate | None:
    """Return the limit of a run that takes `run_ms`, or None if too little of it is known."""
    counted = [(call, work) for call in calls if (work := count_work(call)) is not None]
    if _counted_share(calls, [call for call, _ in counted]) < _LEAST_COUNTED:
        return None
    elements = {work.element for _, work in counted}
    sizes = {_weight_bytes(counted), *(work.activation_bytes for _, work in counted)}
    try:
        rates = measure_rates(experiment, target, elements, sizes)
    except ProviderError:
        return None  # The provider cannot run a product of the model's type by itself.
    return limit_at(rates, calls, run_ms, on_cpu=target.provider.is_cpu)


def limit_at(rates: Rates, calls: Sequence[NodeCall], run_ms: float, on_cpu: bool) -> LimitEstimate:
    """Return the limit of a run on a machine with these rates."""
    counted = [(call, work) for call in calls if (work := count_work(call)) is not None]
    if on_cpu:
        rates = _at_least_as_traced(rates, counted)
    weights_rate = rates.bytes_at(_weight_bytes(counted))
    recording_us = _recording_us(calls)
    held = []
    for call, work in counted:
        held.append(
            HeldCall(
                call,
                work,
                arithmetic_us=1e6 * work.operations / rates.operations_in(work.element),
                weights_us=1e6 * work.weight_bytes / weights_rate,
                activations_us=1e6 * work.activation_bytes / rates.bytes_at(work.activation_bytes),
                recording_us=recording_us,
            )
        )
    run = _Run(calls, held, recording_us, run_us=1000 * run_ms)
    least_ms = min(run.least_us / 1000, run_ms)
    limit = Limit(
        operations=round(
            sum(held_call.work.operations * held_call.call.per_run for held_call in held)
        ),
        bytes=round(sum(held_call.work.bytes * held_call.call.per_run for held_call in held)),
        least_ms=least_ms,
        share=least_ms / run_ms,
        bound=run.bound() if on_cpu else run.bound_by_needs(),
        counted_share=_counted_share(calls, [held_call.call for held_call in held]),
        operations_per_second=rates.operations,
        bytes_per_second=weights_rate,
        most_from_int8=run.most_from_int8(rates) if on_cpu else None,
        most_from_batch=run.most_from_batch() if on_cpu else None,
        most_from_fusion=run.most_from_fusion() if on_cpu else None,
    )
    return LimitEstimate(limit, held if on_cpu else [])


def unprofiled_ms(calls: Sequence[NodeCall]) -> float:
    """Guess the time of a run without the profiler, where that was not measured."""
    recording_us = _recording_us(calls)
    return sum((max(call.mean_us - recording_us, 0) + 1) * call.per_run for call in calls) / 1000


def _at_least_as_traced(rates: Rates, counted: Iterable[tuple[NodeCall, NodeWork]]) -> Rates:
    """Raise each rate to that of the model's fastest plain product.

    The probe may have met a slow moment of a shared machine, and would then tell the user to stop.
    """
    operations = dict(rates.operations)
    for call, work in counted:
        is_plain = call.label.operator.endswith(("MatMul", "Gemm", "Conv"))
        if is_plain and call.fastest_us >= _EXACTLY_TIMED_US and work.element in operations:
            reached = 1e6 * work.operations / call.fastest_us
            operations[work.element] = max(operations[work.element], reached)
    return Rates(operations, rates.memory)


def _weight_bytes(counted: Iterable[tuple[NodeCall, NodeWork]]) -> float:
    """Return the size of the weights that the runs read, those of each node once."""
    return sum({call.node: work.weight_bytes for call, work in counted}.values())


def _counted_share(calls: Iterable[NodeCall], counted: Iterable[NodeCall]) -> float:
    whole = sum(call.mean_us * call.per_run for call in calls)
    if not whole:
        return 0
    return sum(call.mean_us * call.per_run for call in counted) / whole


def _recording_us(calls: Sequence[NodeCall]) -> float:
    tiny = [call.fastest_us for call in calls if call.fastest_us < _TINY_US]
    return statistics.median(tiny) if tiny else 0


class _Run:
    """A run without the profiler, shared out among its calls. All times are for one run."""

    def __init__(
        self, calls: Sequence[NodeCall], held: list[HeldCall], recording_us: float, run_us: float
    ) -> None:
        self._held = held
        self._run_us = run_us
        self.least_us = sum(held_call.least_us * held_call.call.per_run for held_call in held)
        counted = {id(held_call.call) for held_call in held}
        uncounted_us = 0.0
        for call in calls:
            if id(call) not in counted:
                uncounted_us += max(call.mean_us - recording_us, 0) * call.per_run
        in_nodes_us = uncounted_us + sum(
            held_call.unprofiled_us * held_call.call.per_run for held_call in held
        )

        # The call from Python counts as several more nodes.
        most_dispatch_us = _TINY_US + _MOST_DISPATCH_US * sum(call.per_run for call in calls)
        self._dispatch_us = min(max(run_us - in_nodes_us, 0), most_dispatch_us)
        # The trace and the timing were taken apart, so the nodes are scaled to fit the timing.
        self._scale = (run_us - self._dispatch_us) / in_nodes_us if in_nodes_us else 0
        self._uncounted_us = uncounted_us * self._scale

    def _time_us(self, held: HeldCall) -> float:
        return held.unprofiled_us * held.call.per_run * self._scale

    def bound(self) -> Bottleneck:
        """Return what most of the time goes to, by what each call needs most of."""
        times: dict[Bottleneck, float] = {
            "arithmetic": 0,
            "memory": 0,
            "overhead": self._dispatch_us,
        }
        for held in self._held:
            if held.call.fastest_us < _TINY_US or not held.work.bytes:
                times["overhead"] += self._time_us(held)
            else:
                times[_bound_of(held)] += self._time_us(held)
        return max(times, key=times.__getitem__)

    def bound_by_needs(self) -> Bottleneck:
        """Return what most of the least time goes to. A device's nodes have no times to go by."""
        times: dict[Bottleneck, float] = {"arithmetic": 0, "memory": 0}
        for held in self._held:
            times[_bound_of(held)] += held.needs_us * held.call.per_run
        return max(times, key=times.__getitem__)

    def most_from_int8(self, rates: Rates) -> float:
        """Let each product in float run at the limit of int8, with no change of layout."""
        saved_us = 0.0
        for held in self._held:
            work = held.work
            if held.call.label.operator.startswith("Reorder"):
                saved_us += self._time_us(held)
            elif work.operations and work.element != INT8:
                arithmetic_us = 1e6 * work.operations / rates.operations[INT8]
                memory_us = (held.weights_us + held.activations_us) / _INT8_SHRINKS_BY
                needs_us = max(arithmetic_us, memory_us) * held.call.per_run
                saved_us += max(self._time_us(held) - needs_us, 0)
        return self._speedup(self._run_us - saved_us)

    def most_from_batch(self) -> float:
        """Let a large batch share the overhead, and the weights of products with few rows."""
        left_us = 0.0
        for held in self._held:
            needs_us = max(held.arithmetic_us, held.activations_us) * held.call.per_run
            reads_much = held.weights_us > _MUCH_READING * held.arithmetic_us
            if (held.work.operations and reads_much) or held.call.fastest_us < _TINY_US:
                left_us += min(needs_us, self._time_us(held))
            else:
                left_us += self._time_us(held)
        return self._speedup(left_us + self._uncounted_us)

    def most_from_fusion(self) -> float:
        """Let every counted node that multiplies no matrices vanish into its neighbours."""
        products_us = sum(self._time_us(held) for held in self._held if held.work.operations)
        in_others_us = sum(self._time_us(held) for held in self._held) - products_us
        if not products_us:  # Even one fused node has to read its inputs.
            products_us = in_others_us / max(len(self._held), 1)
        return self._speedup(products_us + self._uncounted_us)

    def _speedup(self, left_us: float) -> float:
        return max(self._run_us / max(left_us, 1), 1)


def _bound_of(held: HeldCall) -> Bottleneck:
    if held.arithmetic_us > held.weights_us + held.activations_us:
        return "arithmetic"
    return "memory"
