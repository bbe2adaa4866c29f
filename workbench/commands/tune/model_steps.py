"""The steps that change the model itself: fusion, lower precision, and faster forms of a graph."""

import dataclasses
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.prospects import Prospects
from workbench.commands.tune.recipes import Recipes
from workbench.commands.tune.search import SearchStep
from workbench.convert import unpadding, weights
from workbench.convert.child import ConversionError, NothingToConvertError
from workbench.convert.float_nodes import HEAVY, ends_of, is_deep
from workbench.convert.variants import ModelConverter, ModelVariant
from workbench.errors import WorkbenchError
from workbench.measure.input_sets import InputSet
from workbench.models.graph import Graph, read_graph
from workbench.worker import arrays

ModelStep = SearchStep[Configuration]

# A transformer block has one of these operators, and at least the products of its attention.
_TRANSFORMER_OPERATORS = {"Softmax", "Erf"}
_LEAST_TRANSFORMER_MATMULS = 4
# Rows that run one by one are a little less efficient, so less padding than this cannot pay.
_LEAST_PADDING = 0.1
_SETS_TO_SHOW_PADDING = 4  # A model that reads its padding does so in every padded row.
# In 4 bits each weight is off by 16 times as much as in 8. So this error would become about 0.2.
_MOST_ERROR_BEFORE_4_BITS = 0.0125
_EXACT = 1e-6  # An error below it is no more than the rounding of fp32.
# What publishers add to the name of a converted model.
_CONVERTED_ENDING = re.compile(r"[._-](quantized|quant|q?u?int8|q8|q4|int4|fp16)$", re.IGNORECASE)
_CURED_BY_FUSION = ("missed-fusions",)
_QOPERATOR_PRODUCTS = {"QLinearConv", "QLinearMatMul", "QGemm"}


class _Int8Kind(NamedTuple):
    method: str  # "dynamic" or "static"
    fuses_first: bool = False


class _Int8Weights(NamedTuple):
    name_ending: str
    per_channel: bool
    reduced_range: bool
    clips: bool = True  # Static ranges leave out the rarest values.


_FULL_RANGE = _Int8Weights(", per channel", per_channel=True, reduced_range=False)
_REDUCED_RANGE = _Int8Weights(", per channel, reduced range", per_channel=True, reduced_range=True)
_PER_TENSOR = _Int8Weights("", per_channel=False, reduced_range=False)


class ConversionSteps:
    """The stages that convert one model. Each takes the best configuration, and yields steps."""

    def __init__(self, recipes: Recipes, converter: ModelConverter, prospects: Prospects) -> None:
        self._recipes = recipes
        self._converter = converter
        self._prospects = prospects
        self._graph = recipes.experiment.workload.graph
        self._original = ModelVariant("original", self._graph)
        self._fusions: dict[tuple[Path, bool], ModelVariant] = {}  # by source, and if for the CPU
        # The limit speaks of time. Smaller weights also save memory, and shorten the start.
        self._is_for_size = recipes.goal.needs_fresh_process

    def why_not_converted(self) -> str | None:
        """Say why no step can change the model, if so."""
        if self._graph.is_ort_format:
            return "the .ort format cannot be converted"
        return None

    def _source(self, best: Configuration) -> ModelVariant:
        """Return the model that a conversion starts from."""
        if any(step.kind == "repair" for step in best.steps):
            return self._with_constant_weights
        return self._original

    # Without loss

    def constants(self, best: Configuration) -> Iterator[ModelStep]:
        """Make constants of the weights that are listed as inputs. Later conversions keep that."""
        if not self._graph.replaceable_weights:
            return
        yield SearchStep(
            "constant weights",
            lambda name: best.on_top(name, self._with_constant_weights, kind="repair"),
            left_out=self.why_not_converted(),
            needs_timing=False,
            is_cheap=True,
            is_essential=True,
            cures=("weights-as-inputs",),
        )

    @functools.cached_property
    def _with_constant_weights(self) -> ModelVariant:
        return self._converter.with_constant_weights(self._original)

    def fusion(self, best: Configuration) -> Iterator[ModelStep]:
        """Fuse the model's transformer blocks."""
        if best.model.graph.path != self._source(best).graph.path:
            yield SearchStep("fused", left_out="another conversion was already adopted")
        elif reason := self._why_not_fused(best):
            yield SearchStep("fused", left_out=reason)
        else:
            make = functools.partial(self._with_fusion, best)
            yield SearchStep("fused", make, is_cheap=True, cures=_CURED_BY_FUSION)

    def _with_fusion(self, best: Configuration, name: str) -> Configuration:
        return best.with_model((name,), _if_changed(self._fused(best)))

    def _fused(self, best: Configuration) -> ModelVariant:
        for_cpu = best.target.provider.is_cpu
        source = self._source(best)
        key = (source.graph.path, for_cpu)
        if key not in self._fusions:
            self._fusions[key] = self._converter.fused(source, True, for_cpu)
        return self._fusions[key]

    def _why_not_fused(self, best: Configuration) -> str | None:
        provider = best.target.provider
        if provider.builds_engine:
            return f"{best.target.label} compiles the graph, and does its own fusion"
        operators = self._graph.operators
        has_products = operators["MatMul"] >= _LEAST_TRANSFORMER_MATMULS
        if not (has_products and operators.keys() & _TRANSFORMER_OPERATORS):
            return "the model has no transformer block"
        if self._graph.has_kv_cache:
            return "attention with a KV cache is not fused"
        if reason := self.why_not_converted():
            return reason
        return self._prospects.why_not_fused() if provider.is_cpu else None

    def branch_weights(self, best: Configuration) -> Iterator[ModelStep]:
        """Move weights into the branches that read them, where ONNX Runtime prepacks them."""
        inner_nodes = self._graph.nodes[self._graph.outer_nodes :]
        has_inner_products = any(node.operator in weights.PRODUCTS for node in inner_nodes)
        if not has_inner_products or not best.target.provider.is_cpu or best.model.is_lossy:
            return  # A quantized model has them there already.

        def make(name: str) -> Configuration:
            return best.on_top(name, _if_changed(self._converter.with_own_weights(best.model)))

        yield SearchStep("weights inside their branches", make, left_out=self.why_not_converted())

    def unsigned(self, best: Configuration) -> Iterator[ModelStep]:
        """Make the activations of a model in the QOperator format unsigned."""
        is_qoperator = self._graph.operators.keys() & _QOPERATOR_PRODUCTS
        if is_qoperator and best.target.provider.is_cpu:
            make = functools.partial(self._with_unsigned, best)
            yield SearchStep(
                "unsigned activations",
                make,
                left_out=self.why_not_converted(),
                cures=("signed-activations",),
            )

    def _with_unsigned(self, best: Configuration, name: str) -> Configuration:
        model = _if_changed(self._converter.unsigned(best.model))
        if self._error_of(model) > _EXACT:  # Without VNNI, the fast kernel can saturate.
            if not self._recipes.allows_loss:
                raise ConversionError("it changes outputs, and `--max-changed` was not given.", "")
            model = dataclasses.replace(model, is_lossy=True)
        return best.on_top(name, model)

    def _error_of(self, model: ModelVariant) -> float:
        checked = self._converter.verify(model, self._recipes.experiment.cpu)
        checked.process.close()
        error = checked.agreement.error
        return np.inf if error is None else error

    def padding(self, best: Configuration) -> Iterator[ModelStep]:
        """Run the rows of a padded batch one by one, each at its own length."""
        mask = unpadding.padding_mask(self._graph)
        if mask is None or self._graph.has_kv_cache or not best.target.provider.is_cpu:
            return
        sets = self._recipes.experiment.reference.timed
        padding = fmean(map(self._padding_of, sets))
        reason = self.why_not_converted() or unpadding.why_not_unpadded(self._graph)
        if padding < _LEAST_PADDING or not all(input_set.is_supplied for input_set in sets):
            reason = "the inputs show too little padding"
        if self._graph.precision != "fp32":  # Its wide tolerance would let changed outputs pass.
            reason = f"in {self._graph.precision}, it cannot be shown that no output changes"
        make = functools.partial(self._unpadded, best)
        name = "rows without their padding"
        yield SearchStep(name, make, left_out=reason, cures=("mostly-padding",))

    def _padding_of(self, input_set: InputSet) -> float:
        """Return the share of a set's positions that are masked out."""
        mask = unpadding.padding_mask(self._graph)
        assert mask is not None
        values = np.asarray(arrays.load(input_set.file)[mask.name])
        return 1 - np.count_nonzero(values) / values.size if values.size else 0

    def _unpadded(self, best: Configuration, name: str) -> Configuration:
        if best.is_lossy:  # Its own loss would hide a model whose outputs depend on the padding.
            exact = self._converter.unpadded(self._original)
            experiment = self._recipes.experiment
            most_padded = sorted(experiment.reference.timed, key=self._padding_of, reverse=True)
            few = experiment.reference.only(most_padded[:_SETS_TO_SHOW_PADDING].__contains__)
            checked = self._converter.verify(exact, experiment.cpu, reference=few)
            checked.process.close()
            if checked.agreement.verdict == "differ":
                raise ConversionError(f"it changes outputs: {checked.agreement.detail}.", "")
        return best.on_top(name, self._converter.unpadded(best.model))

    def optimized(self, best: Configuration, name: str) -> Configuration:
        """Return the configuration with the optimized graph in place of its model."""
        configuration = best.on_top(name, self._converter.optimized(best.model), kind="saved")
        if any("Conv" in operator for operator in configuration.model.graph.operators):
            return configuration  # Their layout depends on the CPU, so it is chosen at each start.
        options = {"graph_optimization_level": "ORT_DISABLE_ALL"}
        unoptimizing = configuration.with_session(name, options)
        return dataclasses.replace(unoptimizing, steps=configuration.steps)

    # With loss

    def precision(self, best: Configuration) -> Iterator[ModelStep]:
        """Try fp16 on a device, and on the CPU the kind of int8 that suits the model."""
        if reason := self._why_not_lossy():
            yield SearchStep("fp16", left_out=reason)
            yield SearchStep("int8", left_out=reason)
        elif best.target.provider.accelerator:
            yield from self._fp16_steps(best)
        else:
            yield SearchStep("fp16", left_out="the CPU computes fp16 in fp32")
            yield from self._original_in_fp32(best)
            yield from self._suitable_int8(best)

    def _why_not_lossy(self) -> str | None:
        if not self._recipes.allows_loss:
            return "it is lossy, and `--max-changed` was not given"
        return self.why_not_converted()

    def _fp16_steps(self, best: Configuration) -> Iterator[ModelStep]:
        provider = best.target.provider
        if self._graph.precision != "fp32":
            yield SearchStep("fp16", left_out=f"the model is {self._graph.precision} already")
        elif provider.fp16_switches:
            switch = {provider.fp16_switches[0]: provider.switch_words[1]}
            make = functools.partial(best.with_options, given=switch, is_lossy=True)
            yield SearchStep("fp16", make, is_lossy=True)
        else:
            yield SearchStep("fp16", lambda _: self._in_fp16(best, ("fp16",)), is_lossy=True)
            if not self._why_not_fused(best):
                names = ("fused", "fp16")
                yield SearchStep(
                    ", ".join(names), lambda _: self._in_fp16(best, names), is_lossy=True
                )

    def _in_fp16(self, best: Configuration, names: tuple[str, ...]) -> Configuration:
        source = _if_changed(self._fused(best)) if "fused" in names else self._source(best)
        with self._converter.judging_on(best.target):
            return best.with_model(names, self._converter.fp16(source))

    def _original_in_fp32(self, best: Configuration) -> Iterator[ModelStep]:
        """Try the model that a converted one was made from. It is often the faster on a CPU."""
        graph = _original_beside(self._graph)
        if graph is not None:
            model = ModelVariant("fp32", graph, is_lossy=True)  # Its outputs are not the same.
            name = f"{graph.path.name}, in fp32"
            yield SearchStep(
                name,
                lambda _: best.with_model((name,), model),
                is_lossy=True,
                cures=("dynamic-quantized-conv", "fp16-on-cpu"),
            )

    def _suitable_int8(self, best: Configuration) -> Iterator[ModelStep]:
        if self._graph.precision == "fp16":
            yield SearchStep("int8", left_out="the model is fp16 already")
        elif self._graph.operators["MatMulNBits"]:
            yield self._blocks_step(best, bits=8)
        elif reason := self._why_not_int8():
            yield SearchStep("int8", left_out=reason)
        elif self._prospects.is_convolutional:
            yield from self._int8_steps(best, _Int8Kind("static"))
        elif self._is_like_a_decoder:
            # Where one scale for all activations is too coarse, blocks are the cure.
            yield self._blocks_step(best, bits=8)
            make = functools.partial(self._in_int8_columns, best)
            yield SearchStep("int8 dynamic, per channel", make, is_lossy=True)
        else:
            fuses_first = not best.model.is_lossy and not self._why_not_fused(best)
            yield from self._int8_steps(best, _Int8Kind("dynamic", fuses_first))

    @property
    def _is_like_a_decoder(self) -> bool:
        """Whether memory bounds it, and no fusion that needs ONNX Runtime's quantizer applies."""
        if self._graph.precision != "fp32" or self._graph.operators["LSTM"]:
            return False
        is_transformer = not self._graph.operators.keys().isdisjoint(_TRANSFORMER_OPERATORS)
        is_encoder = is_transformer and not self._graph.has_kv_cache
        return not (is_encoder or self._is_for_size) and self._prospects.waits_for_weights

    def _in_int8_columns(self, best: Configuration, name: str) -> Configuration:
        model = self._converter.in_int8_columns(self._source(best))
        return best.with_model((name,), _if_changed(model))

    def _why_not_int8(self) -> str | None:
        if self._graph.operators.keys().isdisjoint(HEAVY) and not self._is_for_size:
            return "the model has no matrix product or convolution in float"
        if self._graph.precision == "int8" and self._prospects.is_convolutional:
            return "the model is int8 already"
        return None if self._is_for_size else self._prospects.why_not_int8()

    def other_precision(self, best: Configuration) -> Iterator[ModelStep]:
        """Try 4 bits where 8 did well, and otherwise the kinds that `precision` did not try."""
        if self._why_not_lossy() or self._graph.precision != "fp32":
            return
        if best.target.provider.accelerator:
            yield from self._int8_steps(best, _Int8Kind("static"))
            return
        if self._graph.operators["MatMulNBits"] or self._why_not_int8():
            return
        if self._prospects.is_convolutional:
            return
        if self._is_like_a_decoder:
            if best.model.name.startswith("blocks"):
                yield self._four_bits_step(best)
        elif not best.is_lossy:
            yield self._blocks_step(best, bits=8)
            if self._graph.operators.keys().isdisjoint(_TRANSFORMER_OPERATORS):
                yield from self._int8_steps(best, _Int8Kind("static"))

    def _four_bits_step(self, best: Configuration) -> ModelStep:
        step = self._blocks_step(best, bits=4)
        error = self._recipes.errors.get(best.model.graph.path, 0)
        if error <= _MOST_ERROR_BEFORE_4_BITS:
            return step
        reason = f"8 bits have an error of {error:.2g} already, and 4 would have many times that"
        return dataclasses.replace(step, left_out=reason)

    def _blocks_step(self, best: Configuration, bits: int) -> ModelStep:
        name = f"{bits}-bit weights in blocks"
        cures: tuple[str, ...] = ()
        if self._graph.operators["MatMulNBits"]:
            name = f"accuracy_level=4, and its float weights in {bits}-bit blocks"
            cures = ("no-accuracy-level",)

        def make(name: str) -> Configuration:
            model = self._converter.in_blocks(self._source(best), bits)
            return best.with_model((name,), _if_changed(model))

        return SearchStep(name, make, is_lossy=True, cures=cures)

    def _int8_steps(self, best: Configuration, kind: _Int8Kind) -> Iterator[ModelStep]:
        if not best.target.provider.is_cpu:  # A later one is tried if those before it are wrong.
            forms = [_FULL_RANGE, _REDUCED_RANGE, _PER_TENSOR]
        elif self._converter.products_saturate:
            forms = [_FULL_RANGE._replace(reduced_range=True)]
        else:
            forms = [_FULL_RANGE]
        if kind.method == "static" and best.target.provider.is_cpu and not is_deep(self._graph):
            # A shallow network may decide by its rarest values, and is quickly converted again.
            ending = f"{forms[0].name_ending}, no clipping"
            forms.append(forms[0]._replace(name_ending=ending, clips=False))
        for form in forms:
            names = [f"int8 {kind.method}{form.name_ending}"]
            if kind.fuses_first:
                names.insert(0, "fused")
            make = functools.partial(self._in_int8, best, kind, form, tuple(names))
            cures = _CURED_BY_FUSION if kind.fuses_first else ()
            yield SearchStep(", ".join(names), make, family=str(kind), is_lossy=True, cures=cures)

    def _never_static(self, form: _Int8Weights) -> list[str]:
        """Return the nodes that static int8 would harm more than it speeds them up."""
        nodes = self._graph.nodes
        if not form.clips and self._prospects.is_convolutional:  # It is the last try.
            return [node.title for node in nodes if node.operator not in ("Conv", "Constant")]
        kept = ends_of(self._graph)
        if self._prospects.mostly_convolves:
            kept += [node.title for node in nodes if node.operator in ("MatMul", "Gemm")]
        return list(dict.fromkeys(kept))

    def _in_int8(
        self,
        best: Configuration,
        kind: _Int8Kind,
        form: _Int8Weights,
        names: tuple[str, ...],
        _joined_names: str,
    ) -> Configuration:
        source = self._fused(best) if kind.fuses_first else self._source(best)
        in_float = []
        if kind.method == "static" and best.target.provider.is_cpu:
            in_float = self._never_static(form)
        with self._converter.judging_on(best.target):
            model = self._converter.int8(
                source,
                kind.method,
                form.per_channel,
                form.reduced_range,
                keep=in_float,
                clips=form.clips,
                with_tables=self._is_for_size,
            )
        if kind.fuses_first and not source.changed:
            names = names[1:]
        return best.with_model(names, _if_changed(model))


# The later ones build on what the earlier adopted.
CONVERSION_STAGES = (
    ConversionSteps.constants,
    ConversionSteps.precision,
    ConversionSteps.other_precision,
    ConversionSteps.fusion,
    ConversionSteps.unsigned,
    ConversionSteps.branch_weights,
    ConversionSteps.padding,
)


def _if_changed(model: ModelVariant) -> ModelVariant:
    if not model.changed:
        raise NothingToConvertError(f"{model.note or 'there was nothing to change'}.", "")
    return model


def _original_beside(graph: Graph) -> Graph | None:
    """Return the fp32 model that lies beside a converted one, under the name without its ending."""
    path: Path = graph.path.with_stem(_CONVERTED_ENDING.sub("", graph.path.stem))
    if path == graph.path or not path.is_file():
        return None
    try:
        original = read_graph(path)
        original.check_external_data()
    except WorkbenchError:
        return None

    def ports(model: Graph) -> list[tuple[str, int]]:
        return [(port.name, port.element_type) for port in (*model.inputs, *model.outputs)]

    return original if original.precision == "fp32" and ports(original) == ports(graph) else None
