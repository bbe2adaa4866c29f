"""Measure what quantizing each node does to the outputs, and find the fewest to leave in float."""

import bisect
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from workbench.convert import switchable
from workbench.convert.float_nodes import HEAVY
from workbench.measure.agreement import Allowance, judge
from workbench.measure.experiment import Experiment
from workbench.measure.inner_tensors import computed
from workbench.measure.input_sets import InputSet, stratified
from workbench.measure.tensor_errors import counterparts
from workbench.models.graph import Graph, Node
from workbench.results.records import Agreement
from workbench.runtime.conversion import ConversionProcess
from workbench.worker import arrays
from workbench.worker.protocol import Outputs

_MOST_GROUPS, _FEWEST_GROUPS = 96, 8
_SETS = 3  # beside the worst
_NOT_FLOAT = {"Shape", "Size", "ArgMax", "ArgMin", "TopK", "Cast", "NonZero", "NonMaxSuppression"}
_NOT_FLOAT |= {"Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal", "IsNaN", "IsInf"}


class Sensitivity:
    """`source` and `quantized` must have the same opset."""

    def __init__(
        self, experiment: Experiment, convert: ConversionProcess, source: Graph, quantized: Graph
    ) -> None:
        self._experiment, shared = experiment, counterparts(source, quantized)
        own, theirs = computed(source), computed(quantized)
        ends = {*shared, *shared.values()}

        def is_quantized(name: str) -> bool:
            nodes = _back_to(ends - {name}, shared[name], theirs)
            reads = (theirs[each] for node in nodes for each in node.inputs if each in theirs)
            restored = [node for node in reads if node.operator == "DequantizeLinear"]
            return any(_quantizes(node) for node in (*nodes, *restored))

        switched = [n for n in shared if own[n].operator not in _NOT_FLOAT and is_quantized(n)]
        # A dropped Relu shares its switch with the node before it.
        self._nodes = [_back_to(shared, name, own) for name in switched]
        roles, model = experiment.reference.roles, quantized.path.with_name("switchable.onnx")
        ranked = [r.scores for r in roles.rankings.values() if r.scores in own] if roles else []
        files = str(source.path), str(quantized.path), str(model)
        convert(switchable.join, *files, shared, switched, ranked)
        self._file = model.with_name("switched.npz")
        self._runner = experiment.runner(experiment.cpu, model).activate()
        self._exact: dict[str, Outputs] = {}
        self._ranking: list[list[int]] = []  # groups of switches, the most harmful first
        self._hardest: list[InputSet] = []

    def close(self) -> None:
        self._runner.deactivate()

    @property
    def used_sets(self) -> list[InputSet]:
        """The usual ones are among those that calibrate, which leaves the others to judge."""
        usual = stratified(self._experiment.reference.sets[::2], _SETS)
        return list(dict.fromkeys([*self._hardest, *usual]))

    def fewest(
        self, worst: InputSet, allowance: Allowance, goal: float, seconds: float
    ) -> list[str] | None:
        """Nodes with which at most `goal` of the allowance is used, and half of the heavy nodes
        are still quantized; failing that, any with which the allowance is just kept."""
        self._hardest.append(worst)
        self._ranking = self._ranking or self._ranked(worst, allowance, seconds)
        sets = self.used_sets
        heavy = [
            sum(node.operator in HEAVY for place in group for node in self._nodes[place])
            for group in self._ranking
        ]
        most = int((np.cumsum(heavy) <= sum(heavy) // 2).sum())

        def spent(count: int) -> float:
            on = [place for group in self._ranking[count:] for place in group]
            return allowance.spent_by(self._judged(on, sets, allowance))

        if not most or spent(most) > 1:
            return None
        count = 1 + bisect.bisect_left(range(1, most), True, key=lambda n: spent(n) <= goal)
        places = sorted(place for group in self._ranking[:count] for place in group)
        return [*dict.fromkeys(node.title for place in places for node in self._nodes[place][::-1])]

    def _ranked(self, worst: InputSet, allowance: Allowance, seconds: float) -> list[list[int]]:
        self._judged([], [worst], allowance)
        start = time.monotonic()
        self._run([], worst)
        affordable = max(int(seconds / (time.monotonic() - start + 1e-3)), _FEWEST_GROUPS)
        count = max(min(len(self._nodes), _MOST_GROUPS, affordable), 1)
        groups = [each.tolist() for each in np.array_split(np.arange(len(self._nodes)), count)]

        def harm(group: list[int]) -> float:
            # In proportion to the error, whichever limit is the tight one.
            found = self._judged(group, [worst], replace(allowance, min_cosine=None))
            if found.error is None:
                return np.inf
            return max(found.error / (allowance.tolerance or 1), found.slice_error or 0)

        return sorted(groups, key=harm, reverse=True)

    def _judged(self, on: list[int], sets: Sequence[InputSet], allowance: Allowance) -> Agreement:
        def pairs() -> Iterator[tuple[str, Outputs, Outputs]]:
            for each in sets:
                if each.name not in self._exact:
                    self._exact[each.name] = self._run([], each)
                yield each.name, self._exact[each.name], self._run(on, each)

        reference = self._experiment.reference
        return judge(pairs(), allowance, reference.random, reference.roles)

    def _run(self, on: list[int], each: InputSet) -> Outputs:
        switches = np.isin(np.arange(len(self._nodes)), on)
        arrays.save(self._file, {**arrays.load(each.file), switchable.SWITCHES: switches})
        return self._runner.infer(self._file)[0]


def _quantizes(node: Node) -> bool:
    return "uantize" in node.operator or node.operator.startswith("Q")


def _back_to(ends: Collection[str], name: str, makers: dict[str, Node]) -> list[Node]:
    """The nodes that make a tensor from those in `ends`, the last first."""
    nodes, waiting = list[Node](), [name]
    while waiting:
        if (node := makers.get(waiting.pop())) and node not in nodes:
            nodes.append(node)
            waiting += [each for each in node.inputs if each not in ends]
    return nodes
