"""Which outputs change from run to run, and so cannot be compared."""

from collections.abc import Callable, Collection, Iterator

import numpy as np
import onnx

from workbench.measure.agreement.allowance import TOLERANCES
from workbench.measure.agreement.distance import relative_error
from workbench.models.graph import Graph, parse
from workbench.models.uses import subgraphs
from workbench.worker.protocol import Outputs

_NOISE = ("RandomNormal", "RandomNormalLike")
_DRAWS = ("RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli")
# Threads may sum in another order each time; only more than that is randomness.
_SUMMING_ERROR = TOLERANCES["fp32"] / 10
# Noise counts as silenced if an output with this many distinct values repeats exactly, this many
# times. An output of few values could repeat by chance.
_ENOUGH_VALUES = 64
_REPEATS = 3
_VALUES_LOOKED_AT = 10_000  # Counting the distinct ones sorts them.


def random_outputs(first: Outputs, again: Outputs) -> frozenset[str]:
    """Name the outputs that differ between two runs on the same inputs."""
    return frozenset(
        name for name in first if relative_error(first[name], again.get(name)) > _SUMMING_ERROR
    )


def find_random(graph: Graph, first: Outputs, run_again: Callable[[], Outputs]) -> frozenset[str]:
    """Name the model's random outputs.

    A draw can come out the same twice, so the graph decides. Only Gaussian noise is cleared by
    repeating, since models such as text-to-speech have an input that scales it to 0.
    """
    random = random_outputs(first, run_again()) | _downstream_of(graph, _DRAWS)
    noisy = _downstream_of(graph, _NOISE) - random
    silenced = {name for name in noisy if _has_many_values(first.get(name))}
    if silenced:
        for _ in range(_REPEATS):
            again = run_again()
            silenced = {name for name in silenced if relative_error(first[name], again[name]) == 0}
    return random | (noisy - silenced)


def _has_many_values(value: object) -> bool:
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
        return False
    return len(np.unique(value.ravel()[:_VALUES_LOOKED_AT])) >= _ENOUGH_VALUES


def _downstream_of(graph: Graph, operators: Collection[str]) -> frozenset[str]:
    """The outputs that depend on such an operator, be it in a branch, a loop or a function."""
    if not graph.functions and not graph.operators.keys() & set(operators):
        return frozenset()
    model = parse(graph.path)[0]
    sources = _with_calling_functions(model, operators)
    reached: set[str] = set()
    for _ in range(2):  # The nodes of a file need not be in order.
        for node in model.graph.node:
            for inner in _with_nested_nodes(node):
                if inner.op_type in sources or reached.intersection(inner.input):
                    reached.update(filter(None, node.output))
                    break
    return frozenset(reached.intersection(output.name for output in graph.outputs))


def _with_calling_functions(model: onnx.ModelProto, operators: Collection[str]) -> set[str]:
    """Those operators, and the model's functions that use one."""
    sources = set(operators)
    for _ in model.functions:  # One may call another.
        for function in model.functions:
            for body in subgraphs(function):
                if any(node.op_type in sources for node in body.node):
                    sources.add(function.name)
    return sources


def _with_nested_nodes(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    yield node
    for attribute in node.attribute:
        if attribute.HasField("g"):
            for body in subgraphs(attribute.g):
                yield from body.node
