"""The tables of a recording."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from workbench.analysis.traces.records import Activity, NodeTime
from workbench.results.text import Row, duration

if TYPE_CHECKING:
    from workbench.commands.trace.result import Trace


def _costs(trace: "Trace", self_us: float, total: float) -> Row:
    return {
        f"self µs {trace.per}": self_us / trace.steady_count,
        "% of node time": 100 * self_us / total,
    }


def _total(trace: "Trace") -> float:
    return sum(node.self_us for node in trace.nodes) or 1


def _grouped(trace: "Trace", key: Callable[[NodeTime], Row]) -> list[Row]:
    groups: dict[tuple[Any, ...], list[NodeTime]] = {}
    for node in trace.nodes:
        groups.setdefault(tuple(key(node).items()), []).append(node)
    spent = {columns: sum(n.self_us for n in nodes) for columns, nodes in groups.items()}
    total, has_kernels = _total(trace), any(node.device_us for node in trace.nodes)
    rows = []
    for columns in sorted(spent, key=lambda columns: -spent[columns]):
        row = {
            **dict(columns),
            "nodes": len(groups[columns]),
            **_costs(trace, spent[columns], total),
        }
        if has_kernels:
            on_device = sum(node.device_us or 0 for node in groups[columns])
            row[f"device µs {trace.per}"] = on_device / trace.steady_count
        rows.append(row)
    return rows


def _nodes(trace: "Trace") -> list[Row]:
    total, rows = _total(trace), []
    has_kernels = any(node.device_us for node in trace.nodes)
    has_origins = any(node.made_from not in ((), (node.name,)) for node in trace.nodes)
    for node in trace.nodes:
        row: Row = {"node": node.name, "operator": node.operator, "provider": node.provider}
        row |= _costs(trace, node.self_us, total)
        if len(trace.steady_runs) > 1:
            row |= dict(zip(("5% µs", "median µs", "95% µs"), node.spread_us, strict=True))
        if has_kernels:
            row[f"device µs {trace.per}"] = (node.device_us or 0) / trace.steady_count
        rows.append(row | ({"made from": ", ".join(node.made_from)} if has_origins else {}))
    return rows


def _shapes(trace: "Trace") -> list[Row]:
    total = _total(trace)
    return [
        {"operator": each.operator, "inputs": each.inputs, **_costs(trace, each.self_us, total)}
        for each in trace.shapes
    ]


GROUPINGS: dict[str, Callable[["Trace"], list[Row]]] = {
    "operator": lambda trace: _grouped(
        trace, lambda n: {"operator": n.operator, "provider": n.provider}
    ),
    "node": _nodes,
    "provider": lambda trace: _grouped(trace, lambda node: {"provider": node.provider}),
    "shape": _shapes,
    "module": lambda trace: _grouped(trace, lambda node: {"module": "/" + "/".join(node.module)}),
}


def further_tables(trace: "Trace") -> dict[str, list[Row]]:
    tables = {f"By {name}": rows(trace) for name, rows in GROUPINGS.items() if name != "operator"}
    for title in ("By provider", "By module"):
        tables[title] = tables[title] * (len(tables[title]) > 1)
    tables["Slowest runs"] = [
        {
            "run": each.run + 1,
            "µs": each.duration_us,
            "over the median": each.excess_us,
            "new shapes": each.new_shapes,
            "mostly in": "; ".join(
                f"{name} +{duration(us / 1000)}" for name, us in each.causes.items()
            ),
        }
        for each in trace.slow_runs
    ]
    tables["Peak memory"] = [
        {"provider": each.provider, "peak bytes": each.peak_bytes, "raised by": node, "bytes": rise}
        for each in trace.memory
        for node, rise in each.peak_nodes.items()
    ]
    titles = {"copy": "Copies", "kernel": "Kernels", "wait": "Waits", "call": "Driver calls"}
    for kind, title in titles.items():
        tables[title] = [_activity(each) for each in trace.activities if each.kind == kind]
    return tables


def _activity(each: Activity) -> Row:
    row: Row = {each.kind: each.name, "events": each.events, "µs in all": each.total_us}
    if each.kind == "copy":
        row.update({"host memory": each.memory, "bytes": each.total_bytes})
    return row
