"""Memcpy nodes, each traced back to its tensor and to the CPU node that it serves."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.models.graph import Node, read_graph


@dataclass(frozen=True)
class Memcpy:
    node: str
    tensor: str
    cpu_node: str | None
    direction: str
    sizes: list[tuple[int, int]]  # bytes, and how often


def memcpy_nodes(watched: dict[str, Any], prefix: str) -> list[Memcpy]:
    """`watched` has one model's copies and, where it could be saved, its partitioned graph."""
    nodes = read_graph(Path(watched["graph"])).nodes if watched["graph"] else ()
    by_name = {node.name: node for node in nodes}
    writer = {name: node for node in nodes for name in node.outputs}
    readers: dict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        for name in node.inputs:
            readers[name].append(node)
    found = []
    for copy in watched["copies"]:
        tensor, behind = copy["node"], None
        if memcpy := by_name.get(copy["node"]):
            source, target = memcpy.inputs[0], memcpy.outputs[0]
            tensor = min(source, target, key=len)  # The other side has a suffix.
            goes_up = copy["direction"] == "h2d"
            behind = writer.get(source) if goes_up else next(iter(readers[target]), None)
        title = behind.title if behind else None
        found.append(Memcpy(copy["node"], prefix + tensor, title, copy["direction"], copy["sizes"]))
    return found
