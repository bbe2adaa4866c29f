"""Figures of a trace."""

from collections import defaultdict

from plotly.graph_objects import Figure

from workbench.commands.trace import timeline_plots
from workbench.commands.trace.result import Trace
from workbench.results import theme
from workbench.results.text import counted, duration, size

_MOST_BARS = 15
_MOST_LEAVES = 1500
_MOST_POINTS = 5000
_NO_RUN = "The recording holds no separate runs."
_PARTS = {
    "nodes_us": ("nodes", theme.BLUE),
    "memcpy_us": ("Memcpy", theme.VERMILION),
    "gaps_us": ("unexplained: between nodes", theme.GREY),
    "outside_us": ("unexplained: outside the executor", theme.YELLOW),
}


def _evidence(trace: Trace) -> str:
    return f"{trace.evidence.capitalize()}{', profiler on' * (trace.recorder == 'ort')}."


def operators(trace: Trace) -> Figure:
    return ranking(trace, "operator")


def nodes(trace: Trace) -> Figure:
    return ranking(trace, "node")


def shapes(trace: Trace) -> Figure:
    return ranking(trace, "shape")


def ranking(trace: Trace, grouping: str, provider: str | None = None) -> Figure:
    title = f"Time by {grouping}"
    rows = [
        row for row in trace.by(grouping).rows if provider in (None, row.get("provider", provider))
    ]
    if not rows:
        return theme.empty_figure(title, f"The recording holds no {grouping}.")
    shown = rows[:_MOST_BARS]
    note = f"{_evidence(trace)} Self time, warm-up apart."
    note += f" The top {len(shown)} of {len(rows):,}." * (len(rows) > len(shown))
    note += " Whiskers span 90% of the runs." * ("5% µs" in shown[0])
    names = [
        str(row.get(grouping) or f"{row['operator']}: {row.get('inputs', '')}") for row in shown
    ]
    chart = theme.bar_figure(title, note, f"milliseconds {trace.per}", names)

    def column(name: str) -> list[float]:
        return [float(row.get(name) or 0) / 1000 for row in shown]

    times, highs = column(f"self µs {trace.per}"), column("95% µs")
    spreads = [
        (low, high) if high else None for low, high in zip(column("5% µs"), highs, strict=True)
    ]
    for name in dict.fromkeys(row.get("provider") for row in shown):
        own = [
            t if row.get("provider") == name else None for t, row in zip(times, shown, strict=True)
        ]
        colour = theme.provider_colour(str(name)) if name else theme.BLUE
        style = {"showlegend": bool(name), "error_x": theme.whiskers(own, spreads)}
        theme.add_bars(chart, f"on {name}" if name else "", own, colour, **style)
    ends = list(map(max, times, highs))
    theme.label_ends(chart, ends, [f"{row['% of node time']:.1f}%" for row in shown])
    return chart.update_layout(height=185 + 27 * max(len(shown), 2))


def modules(trace: Trace) -> Figure:
    title = "Time by module"
    if not any(node.self_us for node in trace.nodes):
        return theme.empty_figure(title, "The recording holds no node.")
    spent: dict[tuple[str, ...], float] = defaultdict(float)
    colours = {}
    for place, node in enumerate(trace.nodes):
        # A leaf is marked apart from a module of the same name.
        path = (
            (*(node.module or [node.operator]), f" {node.operator}")
            if place < _MOST_LEAVES
            else ("the rest",)
        )
        colours[path] = theme.provider_colour(node.provider)
        for length in range(len(path) + 1):
            spent[path[:length]] += node.self_us / trace.steady_count / 1000
    ids = {path: str(number) for number, path in enumerate(spent)}
    note = f"{_evidence(trace)} Self time {trace.per}, by the paths in node names. Click to go in."
    parents = {path[:-1] for path in spent if path}
    return (
        theme.figure(title, note, height=440)
        .add_icicle(
            ids=list(ids.values()),
            labels=[theme.label(path[-1].strip() if path else "all", 40) for path in spent],
            parents=[ids[path[:-1]] if path else "" for path in spent],
            values=[0 if path in parents else ms for path, ms in spent.items()],
            hovertext=[duration(ms) for ms in spent.values()],
            hoverinfo="label+text+percent root",
            marker={"colors": [theme.faint(colours.get(path, theme.GREY)) for path in spent]},
            textfont={"color": theme.INK},
            tiling={"orientation": "v", "pad": 1},
            maxdepth=7,
        )
        .update_layout(margin={"t": 90, "b": 10})
    )


def memory(trace: Trace) -> Figure:
    title = "Memory in use"
    if not trace.memory:
        return theme.empty_figure(title, "Only recent versions of ONNX Runtime record it.")
    note = (
        f"{_evidence(trace)} The allocator's figure after each node; dotted, its peak within one."
    )
    chart = theme.figure(title, note, "milliseconds from the start of the recording", "MB")
    for each in trace.memory:
        colour, by = theme.provider_colour(each.provider), next(iter(each.peak_nodes), "")
        chart.add_scatter(
            name=theme.label(
                f"{each.provider}: peak {size(each.peak_bytes)}, raised most by {by}", 100
            ),
            x=[time / 1000 for time in each.times_us],
            y=[count / 1e6 for count in each.in_use],
            mode="lines",
            line={"color": colour, "shape": "hv", "width": 1},
            showlegend=True,
        )
        chart.add_hline(each.peak_bytes / 1e6, line={"color": colour, "dash": "dot", "width": 1})
    highest = max(each.peak_bytes for each in trace.memory) / 1e6
    lowest = min(min(each.in_use) for each in trace.memory) / 1e6  # The weights are always there.
    room = 0.1 * (highest - lowest or highest)
    return chart.update_yaxes(range=[max(lowest - room, 0), highest + room])


def runs(trace: Trace) -> Figure:
    title = "Every run, in order"
    if not trace.run_times:
        return theme.empty_figure(title, _NO_RUN)
    times = [run.duration_us / 1000 for run in trace.run_times]
    stride = -(-trace.runs // _MOST_POINTS)
    note = _evidence(trace) + f" Of each {stride} runs, the slowest is drawn." * (stride > 1)
    chart = theme.figure(title, note, "run", "milliseconds", height=340)
    warm_up, steady = range(trace.warm_up_runs), range(trace.warm_up_runs, trace.runs)
    for name, places, colour in (
        ("warm-up", warm_up, theme.VERMILION),
        ("later", steady, theme.BLUE),
    ):
        groups = (places[first : first + stride] for first in range(0, len(places), stride))
        drawn = [max(group, key=times.__getitem__) for group in groups]
        x, y = [place + 1 for place in drawn], [times[place] for place in drawn]
        chart.add_scatter(name=name, x=x, y=y, mode="markers", marker_color=colour)
    if max(times) > 20 * min(times) > 0:
        return chart.update_yaxes(
            type="log", dtick="D2", minorloglabels="complete", title="milliseconds (log scale)"
        )
    return chart.update_yaxes(rangemode="tozero")


def accounting(trace: Trace) -> Figure:
    title = "What the nodes explain"
    if not trace.run_times:
        return theme.empty_figure(title, _NO_RUN)
    groups = {f"mean of {counted(len(trace.steady_runs), 'later run')}": trace.steady_runs}
    groups = {"first run": trace.run_times[:1], **(groups if trace.warm_up_runs else {})}
    note = f"{_evidence(trace)} Copies of inputs and outputs and waits for a device have no event."
    chart = theme.bar_figure(title, note, "% of the run", list(groups))
    totals = [sum(run.duration_us for run in group) for group in groups.values()]
    for part, (name, colour) in _PARTS.items():
        sums = [sum(getattr(run, part) for run in group) for group in groups.values()]
        shares = [100 * each / (total or 1) for each, total in zip(sums, totals, strict=True)]
        if any(shares):
            theme.add_bars(chart, name, shares, colour, showlegend=True)
    means = [total / len(group) for total, group in zip(totals, groups.values(), strict=True)]
    theme.label_ends(chart, [100] * len(groups), [duration(mean / 1000) for mean in means])
    return chart.update_xaxes(range=[0, 115], tickvals=[0, 25, 50, 75, 100])


VIEWS = {
    "timeline": timeline_plots.typical,
    "operators": operators,
    "nodes": nodes,
    "shapes": shapes,
    "modules": modules,
    "runs": runs,
    "accounting": accounting,
    "memory": memory,
    "overview": timeline_plots.overview,
    "first-run": timeline_plots.first_run,
}
