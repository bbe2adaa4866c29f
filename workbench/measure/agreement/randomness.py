"""Which outputs change from run to run, and so cannot be compared."""

from collections.abc import Callable

import numpy as np

from workbench.measure.agreement.distance import random_outputs, relative_error
from workbench.measure.agreement.roles import downstream_of
from workbench.models.graph import Graph
from workbench.worker.protocol import Outputs

_NOISE = ("RandomNormal", "RandomNormalLike")
_DRAWS = ("RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli")
_ENOUGH_VALUES, _REPEATS = 64, 3


def find_random(graph: Graph, first: Outputs, run_again: Callable[[], Outputs]) -> frozenset[str]:
    """A draw can come out the same twice, so the graph decides. Only Gaussian noise is cleared by
    repeating, since models such as text-to-speech have an input that scales it to 0."""
    random = random_outputs(first, run_again()) | downstream_of(graph, _DRAWS)
    noisy = downstream_of(graph, _NOISE) - random
    silenced = {name for name in noisy if _is_rich(first.get(name))}
    for _ in range(_REPEATS if silenced else 0):
        again = run_again()
        silenced = {name for name in silenced if relative_error(first[name], again[name]) == 0}
    return random | (noisy - silenced)


def _is_rich(value: object) -> bool:
    is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    return is_float and len(np.unique(np.ravel(np.asarray(value))[:10_000])) >= _ENOUGH_VALUES
