"""What the search may try next. Each stage offers candidates to the best configuration so far.

To try a session option, add a line to `SESSION_STEPS`. For any other step, add a method to
`SearchSteps` that yields its candidates, and name it in `stages`. Those that convert the model are
in `model_steps`.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil

from workbench.commands.tune.batching import plan_batching
from workbench.commands.tune.configuration import Configuration, Saved
from workbench.commands.tune.model_steps import CONVERSION_STAGES, ConversionSteps, ModelStep
from workbench.commands.tune.prospects import Prospects
from workbench.commands.tune.recipes import Recipes
from workbench.commands.tune.search import SearchStep, Stage
from workbench.convert.variants import ModelConverter
from workbench.eps.options import release
from workbench.recorder.interception import FLUSH_DENORMALS
from workbench.results.text import counted
from workbench.traces.model_facts import has_denormal_weights
from workbench.worker.processes import usable_cores


@dataclass(frozen=True)
class SessionStep:
    """A step that only sets session options. It is tried on models and on programs."""

    name: str
    options: dict[str, Any]  # attributes of `SessionOptions`, or config entries
    objectives: tuple[str, ...]  # those that it may improve


SESSION_STEPS = (
    SessionStep(
        "no arena", {"enable_cpu_mem_arena": False, "enable_mem_pattern": False}, ("memory",)
    ),
    SessionStep("no prepacking", {"session.disable_prepacking": "1"}, ("memory",)),
)

FLUSHED = "denormals as zero"
SPINNING = "session.intra_op.allow_spinning"
THREADS = "intra_op_num_threads"
LEVEL = "graph_optimization_level"

# Each size is a candidate that costs a process and a check, so there are only a few.
_SMALL_THREAD_COUNTS = (2, 4, 8)
_BATCH_SIZES = (4, 16)
_CALLERS_ON_A_DEVICE = 2  # One can copy while the other computes.

_SET_BY_USER = "you already set this option"
_SIZES_ASSUMED = "the sizes were assumed; give them with `--dim`, `--shape` or `--inputs`"


class SearchSteps:
    """The stages for one model. Each takes the best configuration so far, and yields steps."""

    def __init__(self, recipes: Recipes, converter: ModelConverter, share: float = 1) -> None:
        """`share` is the part of the tuned cost that this model's calls take."""
        self.recipes = recipes
        self.converter = converter
        self.objective = recipes.goal.objective
        self.work = recipes.experiment.workload
        self.prospects = Prospects(recipes.experiment, share)
        self.conversions = ConversionSteps(recipes, converter, self.prospects)

    @property
    def conversion_stages(self) -> list[Stage[Configuration]]:
        """The stages that convert the model."""
        return [functools.partial(stage, self.conversions) for stage in CONVERSION_STAGES]

    @property
    def stages(self) -> list[Stage[Configuration]]:
        """The stages, with the likeliest large gain first, as the budget may end at any point."""
        precision = self.conversions.precision
        first: list[Stage[Configuration]]
        if self.objective == "startup":
            first = [self.precompiled, self.optimization, precision]
            return [*first, self.threads, self.options, self.session_options]
        if self.objective == "memory":
            first = [self.session_options, precision]
            return [*first, self.threads, self.optimization, self.precompiled]

        arithmetic = [self.denormals, *self.conversion_stages]
        settings = [self.options, self.optimization, self.session_options]
        if self.objective == "throughput":
            first = [*arithmetic, self.callers, self.batches, self.threads]
            return [*first, *settings, self.precompiled]

        last = [self.shapes, self.binding, self.precompiled]
        if self.objective == "cpu":
            return [self.threads, *arithmetic, *settings, *last]
        return [*arithmetic, self.threads, *settings, *last]

    # Options of the session and of the provider

    def session_options(self, best: Configuration) -> Iterator[ModelStep]:
        """Try the `SESSION_STEPS` that may improve the objective."""
        for step in SESSION_STEPS:
            if self.objective in step.objectives:
                yield self._session_step(best, step.name, step.options)

    def denormals(self, best: Configuration) -> Iterator[ModelStep]:
        """Treat denormal numbers as zero, if the weights have any."""
        if best.target.provider.is_cpu and has_denormal_weights(self.work.graph):
            yield self._session_step(best, FLUSHED, {FLUSH_DENORMALS: "1"}, ("denormal-weights",))

    def threads(self, best: Configuration) -> Iterator[ModelStep]:
        """Try other sizes of the CPU's thread pool, and a pool that does not spin."""
        if best.callers > 1:
            yield SearchStep("threads", left_out="concurrent runs already share the cores")
            return
        if not best.target.provider.is_cpu:
            yield SearchStep("threads", left_out="the provider does not use the CPU thread pool")
            return
        # By default ONNX Runtime takes one thread for each physical core of the machine.
        cores = usable_cores()
        counts = {1, cores, cores // 2} - {0}
        counts.update(count for count in _SMALL_THREAD_COUNTS if count < cores)
        for count in sorted(counts, reverse=self.objective != "cpu"):
            name = counted(count, "thread")
            is_default = THREADS not in best.target.session_options
            if is_default and count == cores == psutil.cpu_count(logical=False):
                yield SearchStep(name, left_out="that is the default on this machine")
            elif reason := self._why_not_fewer_threads(best, count, cores):
                yield SearchStep(name, left_out=reason)
            else:
                yield self._session_step(best, name, {THREADS: count}, ("thread-pool",))
        if cores > 1:
            yield self._session_step(best, "no spinning", {SPINNING: "0"})

    def _why_not_fewer_threads(self, best: Configuration, count: int, cores: int) -> str | None:
        if (
            self.objective not in ("latency", "throughput")
            or THREADS in best.target.session_options
        ):
            return None
        return self.prospects.why_not_fewer_threads(count, of=cores)

    def optimization(self, best: Configuration) -> Iterator[ModelStep]:
        """Try lower levels of graph optimization."""
        levels = ["EXTENDED"]
        if self.objective in ("startup", "memory"):
            levels.append("BASIC")
        for level in levels:
            name = f"{level.lower()} optimization"
            if best.saved:
                yield SearchStep(name, left_out="the saved graph is already optimized")
            elif best.target.provider.builds_engine and self.recipes.builds_slowly(best):
                reason = f"{best.target.label} optimizes the graph itself, in a slow build"
                yield SearchStep(name, left_out=reason)
            elif not_worth := self._why_not_less_optimized(best):
                yield SearchStep(name, left_out=not_worth)
            else:
                options = {LEVEL: f"ORT_ENABLE_{level}"}
                yield self._session_step(best, name, options)

    def _why_not_less_optimized(self, best: Configuration) -> str | None:
        """On the CPU, the highest level only changes the layout of convolutions."""
        if self.recipes.counts_start or not best.target.provider.is_cpu:
            return None
        if not any("Conv" in operator for operator in self.work.graph.operators):
            return "it changes only convolutions, and the model has none"
        return self.prospects.why_not_another_layout()

    def _session_step(
        self, best: Configuration, name: str, options: dict[str, Any], cures: tuple[str, ...] = ()
    ) -> ModelStep:
        if options.keys() & self.recipes.experiment.cpu.session_options.keys():
            return SearchStep(name, left_out=_SET_BY_USER)
        if options.items() <= best.target.session_options.items():
            return SearchStep(name, left_out="it is set already")
        return SearchStep(name, functools.partial(best.with_session, given=options), cures=cures)

    def options(self, best: Configuration) -> Iterator[ModelStep]:
        """Try the provider options that the provider's module lists as `worth_trying`."""
        provider = best.target.provider
        for key, value in provider.worth_trying:
            name = f"{key}={value}"
            option = (provider.options or {}).get(key)
            if key in best.target.options:
                yield SearchStep(name, left_out=_SET_BY_USER)
            elif option and release(option.since) > release(best.target.runtime.version):
                yield SearchStep(name, left_out=f"it needs ONNX Runtime {option.since}")
            else:
                yield SearchStep(name, functools.partial(best.with_options, given={key: value}))

    # Fixed shapes

    def shapes(self, best: Configuration) -> Iterator[ModelStep]:
        """Fix the model's input shapes."""

        def make(name: str) -> Configuration:
            return best.changed(name, model=self.converter.fixed(best.model))

        yield SearchStep("fixed shapes", make, left_out=self._why_not_fixed(best))

    def _why_not_fixed(self, best: Configuration) -> str | None:
        sizes: list[object] = []
        for port in self.work.graph.inputs:
            sizes += port.shape or []
        if all(isinstance(size, int) for size in sizes):
            return "the shapes are already fixed"
        if reason := self.conversions.why_not_converted():
            return reason
        if self.work.record.assumed:
            return _SIZES_ASSUMED
        if not best.target.fixed_shapes:
            return "the recipe would then accept only one input size; `--fixed-shapes` allows that"
        return None

    # Ways to call the session

    def binding(self, best: Configuration) -> Iterator[ModelStep]:
        """Try fixed buffers on the device, and with them a captured graph."""
        provider = best.target.provider
        reason = self._why_not_bound(best)
        bind = functools.partial(best.changed, binds=True)
        yield SearchStep("IO binding", bind, left_out=reason, needs_timing=False)

        if reason:
            yield SearchStep("graph capture", left_out=reason)
        elif not provider.capture_option:
            reason = "the provider does not support graph capture"
            yield SearchStep("graph capture", left_out=reason)
        elif provider.captures_by_default:
            yield SearchStep("graph capture", left_out="the provider captures graphs by default")
        else:
            is_config_entry = "." in provider.capture_option
            change = best.with_session if is_config_entry else best.with_options
            capture = functools.partial(change, given=provider.capture_switch, binds=True)
            yield SearchStep("graph capture", capture)

    def _why_not_bound(self, best: Configuration) -> str | None:
        if obstacle := best.target.provider.binding_obstacle(best.target.options):
            return obstacle
        if self.work.record.assumed:
            return _SIZES_ASSUMED
        if not self._keeps_shapes():
            return "it needs numeric tensors whose shapes do not change"
        return None

    def _keeps_shapes(self) -> bool:
        """Say whether all inputs and outputs are tensors of numbers, of one shape in every set."""
        reference = self.recipes.experiment.reference
        all_shapes = set()
        for input_set, outputs in zip(reference.sets, reference.outputs, strict=True):
            values = [*self.work.feeds.values(), *outputs.values()]
            if not all(map(_is_bindable, values)):
                return False
            all_shapes.add((input_set.shapes, *(value.shape for value in values)))
        return len(all_shapes) == 1

    def batches(self, best: Configuration) -> Iterator[ModelStep]:
        """Let several requests share a run."""
        if best.takes_one_shape:
            yield SearchStep("a larger batch", left_out="the shapes are fixed")
            return
        batching = plan_batching(self.recipes.experiment)
        if isinstance(batching, str):
            yield SearchStep("a larger batch", left_out=batching)
            return

        mix = self.recipes.experiment.reference.timed
        is_varied = len({input_set.shapes for input_set in mix}) > 1
        for size in _BATCH_SIZES:
            name = f"{size}× the batch"
            if batching.padded:
                name = f"batches of {size}, sorted by length"
            # Varied inputs are not repeated, and must fill two batches by themselves.
            if is_varied and len(mix) < 2 * size:
                yield SearchStep(name, left_out=f"{len(mix)} inputs are too few to measure it")
            else:
                make = functools.partial(best.changed, batch=size, batching=batching)
                yield SearchStep(name, make)

    def callers(self, best: Configuration) -> Iterator[ModelStep]:
        """Let several threads run the session at once."""
        provider = best.target.provider
        count = _CALLERS_ON_A_DEVICE
        options = {}
        if provider.is_cpu:
            count = usable_cores()
            options[THREADS] = 1

        name = f"{count} concurrent runs"
        if provider.one_run_at_a_time:
            yield SearchStep(name, left_out="the provider allows only one run at a time")
        elif count == 1:
            yield SearchStep(name, left_out="this machine has only one core")
        else:
            make = functools.partial(best.with_session, given=options, callers=count)
            yield SearchStep(name, make)

    # Start-up

    def precompiled(self, best: Configuration, counts_start: bool = False) -> Iterator[ModelStep]:
        """Keep what was compiled or optimized for the next start."""
        provider = best.target.provider
        names: dict[Saved, str] = {}
        # A recipe knows only ONNX Runtime's route to a context; the provider's cache serves too.
        if provider.writes_context and not provider.context_options():
            names["context"] = "precompiled"
        if best.target.cache_options:
            names["cache"] = "provider cache"
        if not provider.builds_engine and not self.conversions.why_not_converted():
            names["optimized"] = "saved optimized graph"

        reason = None
        if not (provider.builds_engine or counts_start or self.recipes.counts_start):
            reason = "it only shortens start-up"
        for saved, name in names.items():
            yield SearchStep(
                name,
                functools.partial(best.changed, kind="saved", saved=saved),
                left_out=reason,
                family="saved",
                is_essential=self.recipes.builds_slowly(best),  # Or it would build at every start.
                needs_timing=False,
            )


def _is_bindable(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind != "O" and value.size > 0
