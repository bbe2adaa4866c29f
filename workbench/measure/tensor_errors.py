"""Compare two models tensor by tensor, and find where the error comes from."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.measure.agreement import Allowance, relative_error, slice_error
from workbench.measure.inner_tensors import computed, open_exposed
from workbench.measure.process import Process
from workbench.models.graph import Graph, Node
from workbench.results.records import Agreement
from workbench.worker import api
from workbench.worker.protocol import Outputs

# The tensors come from unoptimized runs. If those show less than this share of the usual run's
# error, the optimizations make the difference.
_AS_IN_THE_USUAL_RUN = 0.3
_UNRELATED = 0.3  # a relative error that no rounding explains
# Of the tolerance. Any rounding is infinitely more than none, so growth is counted from here.
_HARMLESS_SHARE = 0.1
_FP32_ROUNDING = 1e-7  # about the precision of one fp32 value


@dataclass(frozen=True, eq=False, repr=False)  # Through `sources`, both would walk every path.
class TensorDifference:
    """How far one tensor of a model is from its counterpart in another."""

    name: str
    node: Node
    error: float  # relative L2; infinite where shapes or NaNs differ
    is_ruined: bool  # in some slice
    is_labels: bool
    sources: tuple["TensorDifference", ...]  # the nearest compared tensors that it is made from

    @property
    def added(self) -> float:
        """The error that this node adds to that of its inputs."""
        before = _largest_error(self.sources)
        return self.error - before if self.error > before else 0.0


def _largest_error(tensors: Iterable[TensorDifference]) -> float:
    return max((tensor.error for tensor in tensors), default=0)


def _worst(tensors: Iterable[TensorDifference]) -> TensorDifference:
    return max(tensors, key=lambda tensor: tensor.error)


def _outputs_among(graph: Graph, tensors: list[TensorDifference]) -> list[TensorDifference]:
    names = {port.name for port in graph.outputs}
    return [tensor for tensor in tensors if tensor.name in names]


def counterparts(original: Graph, other: Graph) -> dict[str, str]:
    """Return, for each shared tensor, its name in the other model.

    A quantizer drops a Relu and gives its name to the tensor before it, so only the dequantized
    value is the same thing.
    """
    in_original = computed(original)
    in_other = computed(other)
    restored_in_original = _dequantized_copies(in_original, in_other)
    restored_in_other = _dequantized_copies(in_other, in_original)
    names = {}
    for name in in_original:
        if name in in_other:
            names[restored_in_original.get(name, name)] = restored_in_other.get(name, name)
    return names


def _dequantized_copies(tensors: dict[str, Node], others: dict[str, Node]) -> dict[str, str]:
    """For each tensor that only this model quantizes, its dequantized copy."""
    quantized_from = {}
    for name, node in tensors.items():
        if node.operator == "QuantizeLinear" and name not in others:
            quantized_from[name] = node.inputs[0]
    copies = {}
    for name, node in tensors.items():
        if node.operator == "DequantizeLinear" and node.inputs[0] in quantized_from:
            copies[quantized_from[node.inputs[0]]] = name
    return copies


def without_reused_names(
    original: Graph, other: Graph, tensors: list[TensorDifference], tolerance: float
) -> list[TensorDifference]:
    """Leave out the tensors whose names mean different things in the two models.

    A name means two things if the models compute it in different ways, its values are unrelated,
    and yet all that is made from it agrees.
    """
    rewritten = _rewritten(original, other, tensors)
    harmful = {port.name for port in original.outputs}

    def counts(tensor: TensorDifference) -> bool:
        return tensor.name in harmful or tensor.name not in rewritten

    for tensor in reversed(tensors):
        if tensor.error > tolerance and counts(tensor):
            harmful.update(source.name for source in tensor.sources)
    return [tensor for tensor in tensors if counts(tensor)]


def _rewritten(original: Graph, other: Graph, tensors: list[TensorDifference]) -> set[str]:
    """The tensors with unrelated values that the other model computes in another way."""
    other_nodes = computed(other)
    names = counterparts(original, other)
    rewritten: set[str] = set()
    for tensor in tensors:
        if tensor.error > _UNRELATED:
            node = tensor.node
            twin = other_nodes[names[tensor.name]]
            is_same = node.operator == twin.operator and node.inputs == twin.inputs
            if not is_same or rewritten.intersection(node.inputs):
                rewritten.add(tensor.name)
    return rewritten


def sample_tensors(process: Process, graph: Graph, names: list[str], inputs: Path) -> Outputs:
    """Return the shape and some values of each named tensor. That ends the process."""
    with process, process.building():
        remote = open_exposed(process, graph, names).remote
        return process.call(api.introspection.sample_tensors, remote, inputs)


def differences(
    original: Graph, expected: Outputs, actual: Outputs, names: dict[str, str], allowance: Allowance
) -> list[TensorDifference]:
    """Compare the sampled tensors of two models, in the order of computing.

    `names` gives each tensor's name in `actual`. Whatever follows from a random node is left out.
    """
    compared = []
    random: set[str] = set()
    # For each tensor: itself if it was compared, or else the nearest compared ones before it.
    nearest: dict[str, tuple[TensorDifference, ...]] = {}
    for name, node in computed(original).items():
        sources: list[TensorDifference] = []
        for input_name in node.inputs:
            sources += nearest.get(input_name, ())
        nearest[name] = tuple(dict.fromkeys(sources))
        if node.is_random or random.intersection(node.inputs):
            random.add(name)
        elif name in expected and names.get(name) in actual:
            error, is_ruined = _error_and_ruin(expected[name], actual[names[name]], allowance)
            difference = TensorDifference(
                name=name,
                node=node,
                error=error,
                is_ruined=is_ruined,
                is_labels=expected[name]["values"].dtype.kind != "f",
                sources=nearest[name],
            )
            compared.append(difference)
            nearest[name] = (difference,)
    return compared


def _error_and_ruin(
    expected: dict[str, Any], actual: dict[str, Any], allowance: Allowance
) -> tuple[float, bool]:
    if expected["shape"] != actual["shape"]:
        return math.inf, True
    error = relative_error(expected["values"], actual["values"])
    if error == math.inf:
        return error, True
    return error, error > 0 and slice_error(expected["values"], actual["values"], allowance) > 1


def origins_of_ruin(graph: Graph, tensors: list[TensorDifference]) -> Iterator[TensorDifference]:
    """Yield where the ruin of each output starts. Ruin that reaches no output does no harm."""
    for output in _outputs_among(graph, tensors):
        if not output.is_ruined:
            continue
        origin = output
        while any(source.is_ruined for source in origin.sources):
            origin = _worst(source for source in origin.sources if source.is_ruined)
        yield origin


def _where_added(tensor: TensorDifference, tolerance: float) -> TensorDifference:
    """Go back along the largest errors, to where the error grows by the largest factor.

    The node that crosses the tolerance may only pass on an error that was just below it.
    """
    chain = [tensor]
    while chain[-1].sources:
        chain.append(_worst(chain[-1].sources))
    harmless = max(_HARMLESS_SHARE * tolerance, _FP32_ROUNDING)

    def growth(link: TensorDifference) -> float:
        return link.error / max(_largest_error(link.sources), harmless)

    return max(chain, key=growth)


def first_to_diverge(
    graph: Graph, tensors: list[TensorDifference], agreement: Agreement
) -> str | None:
    """Name the node at which the models part, or return None if the tensors show none."""
    beyond = [tensor for tensor in tensors if tensor.error > agreement.tolerance]
    ruined = None
    if agreement.verdict == "differ":
        ruined = next(origins_of_ruin(graph, tensors), None)

    if ruined and agreement.cause == "slices":
        return ruined.node.title
    if beyond:
        return _where_added(beyond[0], agreement.tolerance).node.title
    if ruined:
        return ruined.node.title
    if agreement.verdict == "differ":
        output_error = _largest_error(_outputs_among(graph, tensors))
        if output_error > _AS_IN_THE_USUAL_RUN * (agreement.error or math.inf):
            return max(tensors, key=lambda tensor: tensor.added).node.title
    return None
