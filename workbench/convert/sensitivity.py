"""Measure what quantizing each node does to the outputs, and find the fewest to leave in float."""

import bisect
import itertools
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from workbench.convert import switchable
from workbench.convert.child import ConversionProcess
from workbench.convert.float_nodes import HEAVY
from workbench.measure.agreement import Allowance, judge
from workbench.measure.experiment import Experiment
from workbench.measure.inner_tensors import computed
from workbench.measure.input_sets import InputSet, stratified
from workbench.measure.tensor_errors import counterparts
from workbench.models.graph import Graph, Node
from workbench.results.records import Agreement
from workbench.worker import arrays
from workbench.worker.protocol import Outputs

# Nodes are ranked in groups. Each group costs one run, and smaller groups leave less in float.
_MOST_GROUPS = 96
_FEWEST_GROUPS = 8
_USUAL_SETS = 3  # beside the worst. Each is run at every step of the search.
# Their outputs may be of another type than float, and so cannot be switched.
_NOT_FLOAT = {
    "Shape", "Size", "ArgMax", "ArgMin", "TopK", "Cast", "NonZero", "NonMaxSuppression",
    "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal", "IsNaN", "IsInf",
}  # fmt: skip


class Sensitivity:
    """A session in which each node can be switched between float and int8.

    `source` and `quantized` must have the same opset. A switch goes by its index.
    """

    def __init__(
        self, experiment: Experiment, convert: ConversionProcess, source: Graph, quantized: Graph
    ) -> None:
        self._experiment = experiment
        shared = counterparts(source, quantized)
        makers = computed(source)
        switched = _quantized_tensors(shared, makers, computed(quantized))
        # The nodes behind each switch. A dropped Relu shares its switch with the node before it.
        self._nodes = [_back_to(shared, name, makers) for name in switched]
        scores = []  # Outputs that rank are judged by these inner tensors.
        if roles := experiment.reference.roles:
            scores = [role.scores for role in roles.rankings.values() if role.scores in makers]
        model = quantized.path.with_name("switchable.onnx")
        convert(
            switchable.join,
            source=str(source.path),
            quantized=str(quantized.path),
            target=str(model),
            shared=shared,
            switched=switched,
            exposed=scores,
        )
        self._file = model.with_name("switched.npz")
        self._runner = experiment.runner(experiment.cpu, model).activate()
        self._exact: dict[str, Outputs] = {}  # by set, with every switch off
        self._ranking: list[list[int]] = []  # groups of switches, the most harmful first
        self._hardest: list[InputSet] = []

    def close(self) -> None:
        """End the session."""
        self._runner.deactivate()

    @property
    def used_sets(self) -> list[InputSet]:
        """The worst sets so far, and a few that calibrate. The others are left to judge."""
        usual = stratified(self._experiment.reference.sets[::2], _USUAL_SETS)
        return list(dict.fromkeys([*self._hardest, *usual]))

    def fewest(
        self, worst: InputSet, allowance: Allowance, goal: float, seconds: float
    ) -> list[str] | None:
        """Return the fewest nodes to keep in float, so that `goal` of the allowance is enough.

        Half of the heavy nodes always stay quantized. If the goal is out of reach then, it is
        enough to keep the allowance; if that is too, the result is None.
        """
        self._hardest.append(worst)
        if not self._ranking:
            self._ranking = self._ranked(worst, allowance, seconds)
        sets = self.used_sets
        heavy = [self._heavy_nodes(group) for group in self._ranking]
        most_groups = int((np.cumsum(heavy) <= sum(heavy) // 2).sum())

        def spent(float_groups: int) -> float:
            switched_on = list(itertools.chain(*self._ranking[float_groups:]))
            return allowance.spent_by(self._judged(switched_on, sets, allowance))

        def meets_goal(float_groups: int) -> bool:
            return spent(float_groups) <= goal

        if not most_groups or spent(most_groups) > 1:
            return None
        count = 1 + bisect.bisect_left(range(1, most_groups), True, key=meets_goal)
        titles = []
        for switch in sorted(itertools.chain(*self._ranking[:count])):
            titles += [node.title for node in reversed(self._nodes[switch])]
        return list(dict.fromkeys(titles))

    def _heavy_nodes(self, group: list[int]) -> int:
        count = 0
        for switch in group:
            count += sum(node.operator in HEAVY for node in self._nodes[switch])
        return count

    def _ranked(self, worst: InputSet, allowance: Allowance, seconds: float) -> list[list[int]]:
        """Split the switches into as many groups as there is time for, the most harmful first."""
        self._judged([], [worst], allowance)  # This also warms up the run that is timed.
        start = time.monotonic()
        self._run([], worst)
        run_seconds = time.monotonic() - start + 1e-3  # never zero
        affordable = max(int(seconds / run_seconds), _FEWEST_GROUPS)
        count = max(min(len(self._nodes), _MOST_GROUPS, affordable), 1)
        groups = [group.tolist() for group in np.array_split(np.arange(len(self._nodes)), count)]

        def harm(group: list[int]) -> float:
            # In proportion to the error, whichever limit is the tight one.
            agreement = self._judged(group, [worst], replace(allowance, min_cosine=None))
            if agreement.error is None:
                return np.inf
            return max(agreement.error / (allowance.tolerance or 1), agreement.slice_error or 0)

        return sorted(groups, key=harm, reverse=True)

    def _judged(
        self, switched_on: list[int], sets: Sequence[InputSet], allowance: Allowance
    ) -> Agreement:
        def pairs() -> Iterator[tuple[str, Outputs, Outputs]]:
            for input_set in sets:
                name = input_set.name
                if name not in self._exact:
                    self._exact[name] = self._run([], input_set)
                yield name, self._exact[name], self._run(switched_on, input_set)

        reference = self._experiment.reference
        return judge(pairs(), allowance, reference.random, reference.roles)

    def _run(self, switched_on: list[int], input_set: InputSet) -> Outputs:
        switches = np.isin(np.arange(len(self._nodes)), switched_on)
        arrays.save(self._file, {**arrays.load(input_set.file), switchable.SWITCHES: switches})
        return self._runner.infer(self._file)[0]


def _quantized_tensors(
    shared: Mapping[str, str], makers: dict[str, Node], quantized_makers: dict[str, Node]
) -> list[str]:
    """Return the float tensors that the quantized model computes with integers."""
    ends = {*shared, *shared.values()}
    tensors = []
    for name, counterpart in shared.items():
        if makers[name].operator in _NOT_FLOAT:
            continue
        nodes = _back_to(ends - {name}, counterpart, quantized_makers)
        if any(_quantizes(node) or _reads_dequantized(node, quantized_makers) for node in nodes):
            tensors.append(name)
    return tensors


def _reads_dequantized(node: Node, makers: dict[str, Node]) -> bool:
    feeding = [makers[name] for name in node.inputs if name in makers]
    return any(maker.operator == "DequantizeLinear" for maker in feeding)


def _quantizes(node: Node) -> bool:
    return "uantize" in node.operator or node.operator.startswith("Q")


def _back_to(ends: Collection[str], name: str, makers: dict[str, Node]) -> list[Node]:
    """Return the nodes that make a tensor from those in `ends`, the last first."""
    nodes: list[Node] = []
    waiting = [name]
    while waiting:
        node = makers.get(waiting.pop())
        if node and node not in nodes:
            nodes.append(node)
            waiting += [operand for operand in node.inputs if operand not in ends]
    return nodes
