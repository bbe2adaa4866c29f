"""Compare two models tensor by tensor, and find where the error comes from."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from workbench.measure.agreement import Allowance, relative_error, slice_error
from workbench.measure.inner_tensors import computed, open_exposed
from workbench.measure.process import Process
from workbench.models.graph import Graph, Node
from workbench.results.records import Agreement
from workbench.worker import api
from workbench.worker.protocol import Outputs

_AS_IN_THE_USUAL_RUN = 0.3  # of its error; with less, the optimizations make the difference
_UNRELATED = 0.3  # a relative error that no rounding explains
# Of the tolerance. Any rounding is infinitely more than none, so growth is counted from here.
_HARMLESS_SHARE = 0.1
_FP32_ROUNDING = 1e-7


@dataclass(frozen=True, eq=False, repr=False)  # Through `sources`, both would walk every path.
class TensorDifference:
    name: str
    node: Node
    error: float  # relative L2; infinite where shapes or NaNs differ
    is_ruined: bool  # in some slice
    is_labels: bool
    sources: tuple["TensorDifference", ...]  # the nearest compared tensors that it is made from

    @property
    def added(self) -> float:
        """The error that this node adds to that of its inputs."""
        before = max((each.error for each in self.sources), default=0)
        return self.error - before if self.error > before else 0.0


def counterparts(original: Graph, other: Graph) -> dict[str, str]:
    """For each shared tensor, its name in the other model. A quantizer drops a Relu and gives its
    name to the tensor before it, so only the dequantized value is the same thing."""
    own, theirs = computed(original), computed(other)
    here, there = _restored(own, theirs), _restored(theirs, own)
    return {here.get(name, name): there.get(name, name) for name in own if name in theirs}


def _restored(tensors: dict[str, Node], others: dict[str, Node]) -> dict[str, str]:
    """For each tensor that only this model quantizes, its dequantized copy."""
    quantized = {
        name: node.inputs[0]
        for name, node in tensors.items()
        if node.operator == "QuantizeLinear" and name not in others
    }
    return {
        quantized[node.inputs[0]]: name
        for name, node in tensors.items()
        if node.operator == "DequantizeLinear" and node.inputs[0] in quantized
    }


def without_reused_names(
    original: Graph, other: Graph, tensors: list[TensorDifference], tolerance: float
) -> list[TensorDifference]:
    """A name means two things if the models compute it in different ways, its values are
    unrelated, and yet all that is made from it agrees."""
    theirs, names, rewritten = computed(other), counterparts(original, other), set[str]()
    for each in (each for each in tensors if each.error > _UNRELATED):
        node, twin = each.node, theirs[names[each.name]]
        is_same = (node.operator, node.inputs) == (twin.operator, twin.inputs)
        if not is_same or rewritten.intersection(node.inputs):
            rewritten.add(each.name)
    harmful = {each.name for each in original.outputs}
    for each in reversed(tensors):
        if each.error > tolerance and (each.name in harmful or each.name not in rewritten):
            harmful.update(source.name for source in each.sources)
    return [each for each in tensors if each.name in harmful or each.name not in rewritten]


def sample_tensors(process: Process, graph: Graph, names: list[str], inputs: Path) -> Outputs:
    with process, process.building():
        remote = open_exposed(process, graph, names).remote
        return process.call(api.introspection.sample_tensors, remote, inputs)


def differences(
    original: Graph, expected: Outputs, actual: Outputs, names: dict[str, str], allowance: Allowance
) -> list[TensorDifference]:
    found, random = list[TensorDifference](), set[str]()
    nearest: dict[str, tuple[TensorDifference, ...]] = {}
    for name, node in computed(original).items():
        sources = {s.name: s for each in node.inputs for s in nearest.get(each, ())}
        nearest[name] = tuple(sources.values())
        if node.is_random or random.intersection(node.inputs):
            random.add(name)
        elif name in expected and names.get(name) in actual:
            wanted, got = expected[name], actual[names[name]]
            same_shape = wanted["shape"] == got["shape"]
            error = relative_error(wanted["values"], got["values"]) if same_shape else math.inf
            is_ruined = error == math.inf or (
                error > 0 and slice_error(wanted["values"], got["values"], allowance) > 1
            )
            is_labels = wanted["values"].dtype.kind != "f"
            found.append(TensorDifference(name, node, error, is_ruined, is_labels, nearest[name]))
            nearest[name] = (found[-1],)
    return found


def origins_of_ruin(graph: Graph, tensors: list[TensorDifference]) -> Iterator[TensorDifference]:
    """Back from each ruined output, since ruin that never reaches one does no harm."""
    outputs = {each.name for each in graph.outputs}
    for tensor in (each for each in tensors if each.name in outputs and each.is_ruined):
        while ruined := [each for each in tensor.sources if each.is_ruined]:
            tensor = max(ruined, key=lambda each: each.error)
        yield tensor


def _where_added(tensor: TensorDifference, tolerance: float) -> TensorDifference:
    """Back along the largest errors, to where the error grows by the largest factor. The node that
    crosses the tolerance may only pass on an error that was just below it."""
    chain = [tensor]
    while chain[-1].sources:
        chain.append(max(chain[-1].sources, key=lambda each: each.error))
    harmless = max(_HARMLESS_SHARE * tolerance, _FP32_ROUNDING)

    def growth(each: TensorDifference) -> float:
        before = max((source.error for source in each.sources), default=0)
        return each.error / max(before, harmless)

    return max(chain, key=growth)


def first_to_diverge(
    graph: Graph, tensors: list[TensorDifference], agreement: Agreement
) -> str | None:
    beyond = [each for each in tensors if each.error > agreement.tolerance]
    beyond = [_where_added(each, agreement.tolerance) for each in beyond[:1]]
    suspects = beyond
    if agreement.verdict == "differ":
        ruined = list(origins_of_ruin(graph, tensors))
        suspects = ruined + beyond if agreement.cause == "slices" else beyond + ruined
        outputs = {each.name for each in graph.outputs}
        error = max((each.error for each in tensors if each.name in outputs), default=0)
        if error > _AS_IN_THE_USUAL_RUN * (agreement.error or math.inf):
            suspects.append(max(tensors, key=lambda each: each.added))
    return suspects[0].node.title if suspects else None
