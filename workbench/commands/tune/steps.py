"""What the search may try next. Each stage offers candidates to the best configuration so far."""

import functools
from collections.abc import Iterator

import numpy as np

from workbench.commands.tune.batching import plan_batching
from workbench.commands.tune.configuration import Configuration, Saved
from workbench.commands.tune.recipes import Recipes
from workbench.commands.tune.search import SearchStep, Stage
from workbench.convert.converter import ModelConverter, ModelVariant
from workbench.eps.options import release
from workbench.recorder.interception import FLUSH_DENORMALS
from workbench.results.text import counted
from workbench.traces.model_facts import has_denormal_weights
from workbench.worker.processes import usable_cores

_TRANSFORMER_OPERATORS = {"Softmax", "Erf"}
_NO_TOLERANCE = "it is lossy, and `--max-changed` was not given"
_SIZES_ASSUMED = "the sizes were assumed; give them with `--dim`, `--shape` or `--inputs`"
FLUSHED = "denormals as zero"
SPINNING = "session.intra_op.allow_spinning"
ModelStep = SearchStep[Configuration]


class SearchSteps:
    def __init__(self, recipes: Recipes, converter: ModelConverter) -> None:
        self.recipes, self.converter, self.objective = recipes, converter, recipes.goal.objective
        self.work = recipes.experiment.workload
        self._original = ModelVariant("original", self.work.graph)

    @property
    def stages(self) -> list[Stage[Configuration]]:
        """The likeliest large gain first, as the budget may end at any point."""
        settings = [self.threads, self.options, self.optimization]
        arithmetic = [self.denormals, self.precision, self.fusion]
        last = [self.other_precision, self.shapes, self.binding, self.precompiled]
        orders: dict[str, list[Stage[Configuration]]] = {
            "startup": [
                self.precompiled,
                self.optimization,
                self.precision,
                self.threads,
                self.options,
            ],
            "memory": [
                self.allocation,
                self.precision,
                self.threads,
                self.optimization,
                self.precompiled,
            ],
            "cpu": [self.threads, *arithmetic, *settings[1:], *last],
            "throughput": [
                *arithmetic,
                self.callers,
                self.batches,
                *settings,
                self.other_precision,
                self.precompiled,
            ],
        }
        return orders.get(self.objective, [*arithmetic, *settings, *last])

    def _unconvertible(self) -> str | None:
        return "the .ort format cannot be converted" if self.work.graph.is_ort_format else None

    def _why_not_fused(self, best: Configuration) -> str | None:
        operators = self.work.graph.operators
        if best.target.provider.builds_engine:
            return f"{best.target.label} compiles the graph, and does its own fusion"
        if not operators.keys() & _TRANSFORMER_OPERATORS or operators["MatMul"] < 4:
            return "the model has no transformer block"
        return self._unconvertible()

    @functools.cached_property
    def _fused(self) -> ModelVariant:
        return self.converter.fused(self._original, quickly=True)

    def fusion(self, best: Configuration) -> Iterator[ModelStep]:
        why = "another conversion was already adopted" if best.model.is_lossy else None
        yield SearchStep(
            "fused",
            lambda name: best.with_model((name,), self._fused),
            self._why_not_fused(best) or why,
        )

    def denormals(self, best: Configuration) -> Iterator[ModelStep]:
        if best.target.provider.is_cpu and has_denormal_weights(self.work.graph):
            yield self._session(best, FLUSHED, **{FLUSH_DENORMALS: "1"})

    def _why_not_lossy(self) -> str | None:
        precision = self.work.graph.precision
        why = self._unconvertible() or (None if self.recipes.allows_loss else _NO_TOLERANCE)
        return why or (f"the model is {precision} already" if precision != "fp32" else None)

    def precision(self, best: Configuration) -> Iterator[ModelStep]:
        """fp16 on a device, and on the CPU the kind of int8 that suits the model."""
        provider, why = best.target.provider, self._why_not_lossy()

        def half(name: str) -> Configuration:
            if provider.fp16_switches:
                switch = {provider.fp16_switches[0]: provider.switch_words[1]}
                return best.with_options(name, switch, is_lossy=True)
            with self.converter.judging_on(best.target):
                return best.with_model((name,), self.converter.fp16(self._original))

        on_host = None if provider.accelerator else "the CPU computes fp16 in fp32"
        yield SearchStep("fp16", half, why or on_host, is_lossy=True)
        if why:
            yield SearchStep("int8", left_out=why)
        elif on_host:
            yield from self._int8(best, *self._int8_kinds(best)[0])

    def other_precision(self, best: Configuration) -> Iterator[ModelStep]:
        for kind, fuses in self._int8_kinds(best)[0 if best.target.provider.accelerator else 1 :]:
            yield from () if self._why_not_lossy() else self._int8(best, kind, fuses)

    def _int8_kinds(self, best: Configuration) -> list[tuple[str, bool]]:
        """Each with whether to fuse first. Dynamic quantization leaves convolutions alone."""
        operators, fuses = self.work.graph.operators, not self._why_not_fused(best)
        if (
            best.target.provider.accelerator
            or operators["Conv"] > operators["MatMul"] + operators["Gemm"]
        ):
            return [("static", False)]
        return [*([("dynamic", True)] if fuses else []), ("dynamic", False), ("static", False)]

    def _int8(self, best: Configuration, kind: str, fuses: bool) -> Iterator[ModelStep]:
        def make(steps: tuple[str, ...], options: tuple[bool, bool], _: str) -> Configuration:
            source = self._fused if fuses else self._original
            with self.converter.judging_on(best.target):
                return best.with_model(steps, self.converter.int8(source, kind, *options))

        ways = {
            ", per channel": (True, False),
            ", per channel, reduced range": (True, True),
            "": (False, False),
        }
        for ending, options in ways.items():
            steps = (*(["fused"] if fuses else []), f"int8 {kind}{ending}")
            make_it, family = functools.partial(make, steps, options), f"{kind} {fuses}"
            yield SearchStep(", ".join(steps), make_it, family=family, is_lossy=True)

    def threads(self, best: Configuration) -> Iterator[ModelStep]:
        if not best.target.provider.is_cpu or best.callers > 1:
            why = (
                "concurrent runs already share the cores"
                if best.callers > 1
                else "the provider does not use the CPU thread pool"
            )
            yield SearchStep("threads", left_out=why)
            return
        cores = usable_cores()
        # By default it takes one thread for each physical core of the machine.
        counts = {1, cores, cores // 2, *(n for n in (2, 4, 8) if n < cores)} - {0}
        for count in sorted(counts, reverse=self.objective != "cpu"):
            yield self._session(best, counted(count, "thread"), intra_op_num_threads=count)
        if cores > 1:
            yield self._session(best, "no spinning", **{SPINNING: "0"})

    def _session(self, best: Configuration, name: str, **given: object) -> ModelStep:
        taken = given.keys() & self.recipes.experiment.cpu.session_options.keys()
        why = "it is set already" if given.items() <= best.target.session_options.items() else None
        return SearchStep(
            name,
            lambda step: best.with_session(step, given),
            "you already set this option" if taken else why,
        )

    def optimization(self, best: Configuration) -> Iterator[ModelStep]:
        levels = ["EXTENDED", "BASIC"] if self.objective in ("startup", "memory") else ["EXTENDED"]
        for level in levels:
            name = f"{level.lower()} optimization"
            step = self._session(best, name, graph_optimization_level=f"ORT_ENABLE_{level}")
            why = "the saved graph is already optimized" if best.saved else None
            if best.target.provider.builds_engine and self._is_slow(best):
                why = why or f"{best.target.label} optimizes the graph itself, in a slow build"
            yield SearchStep(name, left_out=why) if why else step

    def _is_slow(self, best: Configuration) -> bool:
        return self.recipes.experiment.builds.is_slow(best.target.label)

    def allocation(self, best: Configuration) -> Iterator[ModelStep]:
        yield self._session(best, "no arena", enable_cpu_mem_arena=False, enable_mem_pattern=False)
        yield self._session(best, "no prepacking", **{"session.disable_prepacking": "1"})

    def options(self, best: Configuration) -> Iterator[ModelStep]:
        provider, version = best.target.provider, best.target.runtime.version
        for key, value in provider.worth_trying:
            known, why = (provider.options or {}).get(key), None
            if key in best.target.options:
                why = "you already set this option"
            elif known and release(known.since) > release(version):
                why = f"it needs ONNX Runtime {known.since}"

            def make(name: str, own: dict[str, str] = {key: value}) -> Configuration:  # noqa: B006
                return best.with_options(name, own)

            yield SearchStep(f"{key}={value}", make, why)

    def shapes(self, best: Configuration) -> Iterator[ModelStep]:
        def make(name: str) -> Configuration:
            return best.changed(name, model=self.converter.fixed(best.model))

        is_open = any(not isinstance(s, int) for p in self.work.graph.inputs for s in p.shape or ())
        why = None if is_open else "the shapes are already fixed"
        why = why or self._unconvertible() or (_SIZES_ASSUMED if self.work.record.assumed else None)
        if not (why or best.target.fixed_shapes):
            why = "the recipe would then accept only one input size; `--fixed-shapes` allows that"
        yield SearchStep("fixed shapes", make, why)

    def binding(self, best: Configuration) -> Iterator[ModelStep]:
        provider, why = best.target.provider, None
        if obstacle := provider.binding_obstacle(best.target.options):
            why = obstacle
        elif self.work.record.assumed:
            why = _SIZES_ASSUMED
        elif not self._keeps_shapes():
            why = "it needs numeric tensors whose shapes do not change"
        yield SearchStep(
            "IO binding", lambda name: best.changed(name, binds=True), why, needs_timing=False
        )
        key = provider.capture_option or ""

        def capture(name: str) -> Configuration:
            change = best.with_session if "." in key else best.with_options
            return change(name, provider.capture_switch, binds=True)

        if not key:
            why = why or "the provider does not support graph capture"
        elif provider.captures_by_default:
            why = why or "the provider captures graphs by default"
        yield SearchStep("graph capture", capture, why)

    def _keeps_shapes(self) -> bool:
        reference, seen = self.recipes.experiment.reference, set()
        for each, outputs in zip(reference.sets, reference.outputs, strict=True):
            values = [*self.work.feeds.values(), *outputs.values()]
            if not all(
                isinstance(v, np.ndarray) and v.dtype.kind != "O" and v.size for v in values
            ):
                return False
            seen.add((each.shapes, *(value.shape for value in values)))
        return len(seen) == 1

    def batches(self, best: Configuration) -> Iterator[ModelStep]:
        experiment = self.recipes.experiment
        plan = "the shapes are fixed" if best.takes_one_shape else plan_batching(experiment)
        if isinstance(plan, str):
            yield SearchStep("a larger batch", left_out=plan)
            return
        mix = experiment.reference.timed
        is_varied = len({each.shapes for each in mix}) > 1
        for size in (4, 16):
            name = f"batches of {size}, sorted by length" if plan.padded else f"{size}× the batch"
            too_few = (
                f"{len(mix)} inputs are too few to measure it"
                if is_varied and len(mix) < 2 * size
                else None
            )
            yield SearchStep(
                name, functools.partial(best.changed, batch=size, batching=plan), too_few
            )

    def callers(self, best: Configuration) -> Iterator[ModelStep]:
        provider = best.target.provider
        count = usable_cores() if provider.is_cpu else 2
        threads = {"intra_op_num_threads": 1} if provider.is_cpu else {}
        why = "the provider allows only one run at a time" if provider.one_run_at_a_time else None
        yield SearchStep(
            f"{count} concurrent runs",
            lambda name: best.with_session(name, threads, callers=count),
            why or ("this machine has only one core" if count == 1 else None),
        )

    def precompiled(self, best: Configuration, counts_start: bool = False) -> Iterator[ModelStep]:
        provider = best.target.provider
        # A recipe knows only ONNX Runtime's route to a context; the provider's cache serves too.
        ways: dict[Saved, object] = {
            "context": provider.writes_context and not provider.context_options(),
            "cache": best.target.cache_options,
            "optimized": not provider.builds_engine and not self._unconvertible(),
        }
        names = {
            "context": "precompiled",
            "cache": "provider cache",
            "optimized": "saved optimized graph",
        }
        for way in (way for way, offered in ways.items() if offered):
            wanted = provider.builds_engine or counts_start or self.recipes.counts_start
            yield SearchStep(
                names[way],
                functools.partial(best.changed, kind="saved", saved=way),
                None if wanted else "it only shortens start-up",
                family="saved",
                is_essential=self._is_slow(best),  # Or the recipe would build at every start.
                needs_timing=False,
            )
