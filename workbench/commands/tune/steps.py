"""What the search may try next. Each stage offers candidates to the best configuration so far."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from workbench.commands.tune.configuration import Configuration, Saved
from workbench.commands.tune.recipes import Recipes
from workbench.eps.options import release
from workbench.measure.converter import ModelConverter, ModelVariant
from workbench.results.text import counted
from workbench.worker.processes import usable_cores

_TRANSFORMER_OPERATORS = {"Softmax", "Erf"}
_NO_TOLERANCE = "it is lossy, and no tolerance was given"
_SIZES_ASSUMED = "the sizes were assumed; give them with `--dim`, `--shape` or `--inputs`"
_SPINNING = "session.intra_op.allow_spinning"


@dataclass(frozen=True)
class SearchStep:
    """`make` is lazy, as a conversion takes seconds. Of a `family`, the first right one runs."""

    name: str
    make: Callable[[str], Configuration] | None = None
    left_out: str | None = None
    family: str | None = None
    needs_timing: bool = False  # It may cost speed, so a software device does not get it.


class SearchSteps:
    def __init__(self, recipes: Recipes, converter: ModelConverter, objective: str) -> None:
        self.recipes, self.converter, self.objective = recipes, converter, objective
        self.work = recipes.experiment.workload
        self._fused: ModelVariant | None = None

    @property
    def stages(self) -> list[Callable[[Configuration], Iterator[SearchStep]]]:
        """The likeliest gains first, as the budget may end at any point."""
        if self.objective == "startup":
            return [self.precompiled, self.optimization, self.precision, self.threads, self.options]
        if self.objective == "memory":
            return [
                self.precision,
                self.allocation,
                self.threads,
                self.optimization,
                self.precompiled,
            ]
        stages = [self.fusion, self.precision, self.threads, self.options, self.optimization]
        if self.objective == "throughput":
            return [*stages[:2], self.batches, self.callers, *stages[2:], self.precompiled]
        return [*stages, self.shapes, self.binding, self.precompiled]

    def _unconvertible(self) -> str | None:
        return "the .ort format cannot be converted" if self.work.graph.is_ort_format else None

    def fusion(self, best: Configuration) -> Iterator[SearchStep]:
        def make(name: str) -> Configuration:
            self._fused = self.converter.fused(best.model, quickly=True)
            return best.changed(name, model=self._fused)

        why = self._unconvertible()
        if best.target.provider.builds_engine:
            why = f"{best.target.label} compiles the graph, and fuses by itself"
        elif (
            not self.work.graph.operators.keys() & _TRANSFORMER_OPERATORS
            or self.work.graph.operators["MatMul"] < 4
        ):
            why = "the model has no transformer block"
        yield SearchStep("fused", make, why)

    def precision(self, best: Configuration) -> Iterator[SearchStep]:
        provider, graph = best.target.provider, best.model.graph
        why = self._unconvertible() or (None if self.recipes.allows_loss else _NO_TOLERANCE)
        why = why or (
            f"the model is {graph.precision} already" if graph.precision != "fp32" else None
        )
        on_host = not provider.accelerator

        def half(name: str) -> Configuration:
            if provider.fp16_switches:
                switch = {provider.fp16_switches[0]: provider.switch_words[1]}
                return best.with_options(name, switch, is_lossy=True)
            return best.changed(name, model=self.converter.fp16(best.model), is_lossy=True)

        yield SearchStep(
            "fp16", half, why or ("the CPU computes fp16 in fp32" if on_host else None)
        )
        kinds = ["static"] if provider.accelerator else ["dynamic", "static"]
        if graph.operators["Conv"] > graph.operators["MatMul"] + graph.operators["Gemm"]:
            kinds = ["static"]  # Dynamic quantization leaves convolutions alone.
        if why:
            yield SearchStep("int8", left_out=why)
            return
        bases = [best]
        if self._fused and best.model is not self._fused:  # It may pay only once the rest is quick.
            bases.append(best.changed("fused", model=self._fused))
        for base in bases:
            for kind in kinds:
                for per_channel, reduce_range in ((True, False), (True, True), (False, False)):
                    yield self._int8(base, base is not best, kind, per_channel, reduce_range)

    def _int8(
        self, base: Configuration, fuses: bool, kind: str, per_channel: bool, reduce_range: bool
    ) -> SearchStep:
        parts = {f"int8 {kind}": True, "per channel": per_channel, "reduced range": reduce_range}
        name = ", ".join(part for part, applies in parts.items() if applies)

        def make(_: str) -> Configuration:
            feeds = self.recipes.examples.get(False).feeds
            model = self.converter.int8(base.model, kind, per_channel, reduce_range, feeds)
            return base.changed(name, model=model, is_lossy=True)

        return SearchStep(f"fused, {name}" if fuses else name, make, family=f"int8 {fuses}")

    def threads(self, best: Configuration) -> Iterator[SearchStep]:
        if not best.target.provider.is_cpu or best.callers > 1:
            why = (
                "the callers share the cores" if best.callers > 1 else "it runs off the CPU's pool"
            )
            yield SearchStep("threads", left_out=why)
            return
        cores = usable_cores()
        # By default it takes one thread for each physical core of the machine.
        counts = {1, cores, cores // 2, *(n for n in (2, 4, 8) if n < cores)} - {0}
        for count in sorted(counts, reverse=True):
            yield self._session(best, counted(count, "thread"), intra_op_num_threads=count)
        if cores > 1:
            yield self._session(best, "no spinning", **{_SPINNING: "0"})

    def _session(self, best: Configuration, name: str, **given: object) -> SearchStep:
        taken = given.keys() & self.recipes.experiment.cpu.session_options.keys()
        return SearchStep(
            name, lambda step: best.with_session(step, given), "you set that" if taken else None
        )

    def optimization(self, best: Configuration) -> Iterator[SearchStep]:
        levels = ["EXTENDED", "BASIC"] if self.objective in ("startup", "memory") else ["EXTENDED"]
        for level in levels if not best.saved else ():
            name = f"{level.lower()} optimization"
            yield self._session(best, name, graph_optimization_level=f"ORT_ENABLE_{level}")

    def allocation(self, best: Configuration) -> Iterator[SearchStep]:
        yield self._session(best, "no arena", enable_cpu_mem_arena=False, enable_mem_pattern=False)
        yield self._session(best, "no prepacking", **{"session.disable_prepacking": "1"})

    def options(self, best: Configuration) -> Iterator[SearchStep]:
        provider, version = best.target.provider, best.target.runtime.version
        for key, value in provider.worth_trying:
            known, why = (provider.options or {}).get(key), None
            if key in best.target.options:
                why = "you set that"
            elif known and release(known.since) > release(version):
                why = f"it needs ONNX Runtime {known.since}"

            def make(name: str, own: dict[str, str] = {key: value}) -> Configuration:  # noqa: B006
                return best.with_options(name, own)

            yield SearchStep(f"{key}={value}", make, why)

    def shapes(self, best: Configuration) -> Iterator[SearchStep]:
        def make(name: str) -> Configuration:
            return best.changed(name, model=self.converter.fixed(best.model))

        is_open = any(not isinstance(s, int) for p in self.work.graph.inputs for s in p.shape or ())
        why = None if is_open else "they are fixed already"
        why = why or self._unconvertible() or (_SIZES_ASSUMED if self.work.record.assumed else None)
        yield SearchStep("fixed shapes", make, why)

    def binding(self, best: Configuration) -> Iterator[SearchStep]:
        provider, why = best.target.provider, None
        if provider.memory is None:
            why = f"{provider.name} has no memory of its own"
        elif self.work.record.assumed:
            why = _SIZES_ASSUMED
        elif not self.recipes.examples.get(False).keeps_shapes:
            why = "it needs numeric tensors of unchanging shapes"
        yield SearchStep("IO binding", lambda name: best.changed(name, binds=True), why)
        key = provider.capture_option or ""

        def capture(name: str) -> Configuration:
            change = best.with_session if "." in key else best.with_options
            return change(name, provider.capture_switch, binds=True)

        yield SearchStep(
            "graph capture",
            capture,
            why or (None if key else "it cannot capture"),
            needs_timing=True,
        )

    def batches(self, best: Configuration) -> Iterator[SearchStep]:
        fixed = best.target.provider.needs_fixed_shapes or not self.recipes.examples.batched
        for factor in (4, 16) if not fixed else ():
            yield SearchStep(f"{factor}× the batch", functools.partial(best.changed, batch=factor))
        if fixed:
            yield SearchStep("a larger batch", left_out="the batch is fixed")

    def callers(self, best: Configuration) -> Iterator[SearchStep]:
        provider = best.target.provider
        count = usable_cores() if provider.is_cpu else 2
        threads = {"intra_op_num_threads": 1} if provider.is_cpu else {}
        why = "it takes one run at a time" if provider.one_run_at_a_time else None
        yield SearchStep(
            f"{count} concurrent runs",
            lambda name: best.with_session(name, threads, callers=count),
            why or ("there is one core" if count == 1 else None),
        )

    def precompiled(self, best: Configuration) -> Iterator[SearchStep]:
        provider = best.target.provider
        # A recipe knows only ONNX Runtime's route to a context; the provider's cache serves too.
        ways: dict[Saved, object] = {
            "context": provider.writes_context and not provider.context_options,
            "cache": provider.cache_options,
            "optimized": not provider.builds_engine and not self._unconvertible(),
        }
        names = {
            "context": "precompiled",
            "cache": "provider cache",
            "optimized": "saved optimized graph",
        }
        for way in (way for way, offered in ways.items() if offered):
            wanted = provider.builds_engine or self.objective in ("startup", "memory")
            yield SearchStep(
                names[way],
                functools.partial(best.changed, saved=way),
                None if wanted else "it only shortens start-up",
                family="saved",
            )
