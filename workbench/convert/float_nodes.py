"""Choose the nodes to leave in float, where a conversion does too much damage."""

from collections import defaultdict
from collections.abc import Iterator

from workbench.measure.tensor_errors import TensorDifference, origins_of_ruin
from workbench.models.graph import Graph, Node

# The gain of a conversion lies in these, so they are the ones that are rationed.
HEAVY = {"Conv", "ConvTranspose", "MatMul", "Gemm", "Attention", "LSTM", "GRU"}
# The share of the added error whose nodes are kept. The rest is spread over many, for little gain.
_EXPLAINED = 0.8
_SHARES_OF_FIRST_BLOCKS = (1 / 16, 1 / 5)  # of the convolutions, on each try
_LEAST_DEEP = 16  # heavy nodes. Of fewer, the two at the ends may be much of the time.


class FloatNodes:
    """Picks suspects from the error of each tensor.

    With `with_readers`, a tensor stays in float only if its readers do too, as in a static model.
    """

    def __init__(self, graph: Graph, with_readers: bool) -> None:
        self._graph = graph
        self._with_readers = with_readers
        nodes = [node for node in graph.nodes[: graph.outer_nodes] if node.operator != "Constant"]
        self._order = [node.title for node in nodes]
        self._heavy = {node.title for node in nodes if node.operator in HEAVY}
        self._readers: dict[str, set[str]] = defaultdict(set)
        for node in nodes:
            for name in node.inputs:
                self._readers[name].add(node.title)
        self._head: set[str] = set()  # what follows the last heavy nodes
        for node in reversed(nodes):
            if node.title not in self._heavy and self._readers_of(node) <= self._head:
                self._head.add(node.title)

    def _readers_of(self, node: Node) -> set[str]:
        readers: set[str] = set()
        for name in node.outputs:
            readers |= self._readers[name]
        return readers

    def _around(self, node: Node) -> set[str]:
        """Return the nodes that must stay in float for this node's outputs to do so."""
        if not self._with_readers:
            return {node.title}
        readers = self._readers_of(node)
        if readers <= self._head:  # The head costs little time, and mixes scales.
            return {node.title, *self._head}
        return {node.title, *readers}

    def more(
        self, kept: list[str], tensors: list[TensorDifference], only_ruin: bool, share: float
    ) -> list[str]:
        """Return `kept` and the next suspects, with at most that share of the heavy nodes."""
        most_heavy = max(int(share * len(self._heavy)), 1)
        most_heavy = min(most_heavy, max(len(self._heavy) - 1, 0))  # One is always converted.
        chosen = set(kept)

        def take(tensor: TensorDifference) -> bool:
            for wanted in (self._around(tensor.node), {tensor.node.title}):
                if len((chosen | wanted) & self._heavy) <= most_heavy:
                    chosen.update(wanted)
                    return True
            return False

        for tensor in origins_of_ruin(self._graph, tensors):
            take(tensor)
        if not only_ruin or chosen == set(kept):
            floats = [tensor for tensor in tensors if tensor.added and not tensor.is_labels]
            unexplained = _EXPLAINED * sum(min(tensor.added, 1) for tensor in floats)
            for tensor in sorted(floats, key=lambda tensor: -tensor.added):
                if unexplained > 0 and take(tensor):
                    unexplained -= min(tensor.added, 1)
        return [title for title in self._order if title in chosen]


def is_deep(graph: Graph) -> bool:
    """Say whether a network has so many heavy nodes that no single one is much of its time."""
    return sum(node.operator in HEAVY for node in graph.nodes[: graph.outer_nodes]) >= _LEAST_DEEP


def ends_of(graph: Graph) -> list[str]:
    """Return a deep network's first and last heavy node, with all that lies outside them.

    The first has too few channels for int8 to gain, and the last takes next to no time. Yet their
    rounding reaches every answer.
    """
    nodes = [node for node in graph.nodes[: graph.outer_nodes] if node.operator != "Constant"]
    heavy = [place for place, node in enumerate(nodes) if node.operator in HEAVY]
    if not is_deep(graph):
        return []
    stem = nodes[: heavy[1]] if nodes[heavy[0]].operator == "Conv" else []
    head = nodes[heavy[-1] :]
    return [node.title for node in (*stem, *head)]


def first_blocks(graph: Graph) -> Iterator[list[str]]:
    """Yield longer and longer beginnings of a deep convolutional network, each of whole blocks.

    Its early channels differ widely in size, so one scale for a tensor fits them worst. And a run
    of float nodes costs one conversion, where scattered ones cost two each.
    """
    nodes = [node for node in graph.nodes[: graph.outer_nodes] if node.operator != "Constant"]
    convolutions = sum(node.operator == "Conv" for node in nodes)
    if convolutions < _LEAST_DEEP:
        return
    from_inputs = {info.name for info in graph.inputs}
    last_read = {}
    for place, node in enumerate(nodes):
        if read := from_inputs.intersection(node.inputs):
            from_inputs.update(node.outputs)
            last_read.update(dict.fromkeys(read, place))

    shares = list(_SHARES_OF_FIRST_BLOCKS)
    made = {info.name for info in graph.inputs}
    passed = 0
    for place, node in enumerate(nodes):
        crossing = [name for name in made if last_read.get(name, -1) >= place]
        begins_block = node.operator == "Conv" and len(crossing) == 1
        if begins_block and shares and passed >= shares[0] * convolutions:
            if passed > convolutions / 2:
                return
            shares.pop(0)
            yield [earlier.title for earlier in nodes[:place]]
        made.update(node.outputs)
        passed += node.operator == "Conv"
