"""Choose the nodes to leave in float, where a conversion does too much damage."""

from collections import defaultdict

from workbench.measure.tensor_errors import TensorDifference, origins_of_ruin
from workbench.models.graph import Graph, Node

# The gain of a conversion lies in these, so they are the ones that are rationed.
HEAVY = {"Conv", "ConvTranspose", "MatMul", "Gemm", "Attention", "LSTM", "GRU"}
_EXPLAINED = 0.8  # of the added error


class FloatNodes:
    """`with_readers`: a tensor stays in float only if its readers do too, as in a static model."""

    def __init__(self, graph: Graph, with_readers: bool) -> None:
        self._graph, self._with_readers = graph, with_readers
        nodes = [n for n in graph.nodes[: graph.outer_nodes] if n.operator != "Constant"]
        self._order = [node.title for node in nodes]
        self._heavy = {node.title for node in nodes if node.operator in HEAVY}
        self._readers = defaultdict[str, list[Node]](list)
        for node in nodes:
            for name in node.inputs:
                self._readers[name].append(node)
        self._head = set[str]()  # what follows the last heavy nodes
        for node in reversed(nodes):
            if node.title not in self._heavy and self._readers_of(node) <= self._head:
                self._head.add(node.title)

    def _readers_of(self, node: Node) -> set[str]:
        return {each.title for name in node.outputs for each in self._readers[name]}

    def _around(self, node: Node) -> set[str]:
        if not self._with_readers:
            return {node.title}
        readers = self._readers_of(node)
        is_last = readers <= self._head  # The head costs little time, and mixes scales.
        return {node.title, *readers, *(self._head if is_last else ())}

    def more(
        self, kept: list[str], tensors: list[TensorDifference], only_ruin: bool, share: float
    ) -> list[str]:
        """`kept` and the next suspects, with at most that share of the heavy nodes."""
        most = min(max(int(share * len(self._heavy)), 1), len(self._heavy) - 1)
        chosen = set(kept)

        def take(tensor: TensorDifference) -> bool:
            for wanted in (self._around(tensor.node), {tensor.node.title}):
                if len((chosen | wanted) & self._heavy) <= max(most, 0):
                    chosen.update(wanted)
                    return True
            return False

        for tensor in origins_of_ruin(self._graph, tensors):
            take(tensor)
        if not only_ruin or chosen == set(kept):
            floats = [each for each in tensors if each.added and not each.is_labels]
            left = _EXPLAINED * sum(min(each.added, 1) for each in floats)
            for tensor in sorted(floats, key=lambda each: -each.added):
                if left > 0 and take(tensor):
                    left -= min(tensor.added, 1)
        return [title for title in self._order if title in chosen]
