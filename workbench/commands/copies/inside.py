"""Memcpy nodes, each traced back to its tensor and to the CPU node that it serves."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from workbench.models.graph import Node, read_graph
from workbench.worker.protocol import WatchedCopies


@dataclass(frozen=True)
class Memcpy:
    node: str
    tensor: str
    cpu_node: str | None
    direction: str
    sizes: list[tuple[int, int]]  # bytes, and how often


def memcpy_nodes(watched: WatchedCopies, prefix: str) -> list[Memcpy]:
    """`watched` has one model's copies and, where it could be saved, its partitioned graph."""
    nodes = read_graph(Path(watched["graph"])).nodes if watched["graph"] else ()
    by_name = {node.name: node for node in nodes}
    writer = {name: node for node in nodes for name in node.outputs}
    readers: dict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        for name in node.inputs:
            readers[name].append(node)
    found = []
    for name, direction, sizes in watched["copies"]:
        tensor, behind = name, None
        if memcpy := by_name.get(name):
            source, target = memcpy.inputs[0], memcpy.outputs[0]
            tensor = min(source, target, key=len)  # The other side has a suffix.
            goes_up = direction == "h2d"
            behind = writer.get(source) if goes_up else next(iter(readers[target]), None)
        title = behind.title if behind else None
        found.append(Memcpy(name, prefix + tensor, title, direction, sizes))
    return found
