"""Plots of a trace."""

from collections import defaultdict

from workbench.commands.trace import timeline_plots
from workbench.commands.trace.result import SPREAD_COLUMNS, Trace
from workbench.commands.trace.timeline_plots import NO_RUN
from workbench.results import theme
from workbench.results.text import counted, duration, size
from workbench.results.theme import Plot

_MOST_BARS = 15
_MOST_LEAVES = 1500
_MOST_POINTS = 5000
_PARTS = {
    "nodes_us": ("nodes", theme.BLUE),
    "memcpy_us": ("Memcpy nodes", theme.VERMILION),
    "gaps_us": ("between nodes", theme.GREY),
    "outside_us": ("before and after the nodes", theme.YELLOW),
}


def _evidence(trace: Trace) -> str:
    return trace.evidence.capitalize() + (", profiler on." if trace.recorder == "ort" else ".")


def ranking(trace: Trace, grouping: str, provider: str | None = None) -> Plot:
    title = f"Time by {grouping}"
    rows = [r for r in trace.by(grouping).rows if provider in (None, r.get("provider", provider))]
    if not rows:
        return theme.empty_plot(title, f"The recording holds no {grouping}.")
    shown, note = rows[:_MOST_BARS], f"{_evidence(trace)} Self time, without warm-up."
    times, lows, highs = (
        [float(row.get(column) or 0) / 1000 for row in shown]
        for column in (trace.self_time_column, SPREAD_COLUMNS[0], SPREAD_COLUMNS[-1])
    )
    note += f" The top {len(shown)} of {len(rows):,}." if len(rows) > len(shown) else ""
    note += " Whiskers span 90% of the runs." if any(highs) else ""
    names = [str(r.get(grouping) or f"{r['operator']}: {r.get('inputs', '')}") for r in shown]
    chart = theme.bar_plot(title, note, f"milliseconds {trace.per}", names, 27)
    spreads = [(low, high) if high else None for low, high in zip(lows, highs, strict=True)]
    colours = {f"on {node.provider}": theme.provider_colour(node.provider) for node in trace.nodes}
    groups = [f"on {row['provider']}" if row.get("provider") else "" for row in shown]
    chart.bars_by_group(times, groups, colours | {"": theme.BLUE}, spreads)
    return chart.label_ends(f"{row['% of node time']:.1f}%" for row in shown)


def modules(trace: Trace) -> Plot:
    title = "Time by module"
    if not any(node.self_us for node in trace.nodes):
        return theme.empty_plot(title, "The recording holds no node.")
    spent: dict[tuple[str, ...], float] = defaultdict(float)
    colours = {}
    for place, node in enumerate(trace.nodes):
        leaf = f" {node.operator}"  # The space keeps it apart from a module of the same name.
        path = (*node.module, leaf) if place < _MOST_LEAVES else ("the rest",)
        colours[path] = theme.provider_colour(node.provider)
        for length in range(len(path) + 1):
            spent[path[:length]] += node.self_us / trace.steady_count / 1000
    ids = {path: str(number) for number, path in enumerate(spent)}
    note = (
        f"{_evidence(trace)} Self time {trace.per}, by the paths in node names. Click to zoom in."
    )
    parents = {path[:-1] for path in spent if path}
    chart = theme.plot(title, note, height=440, margin={"t": 90, "b": 10})
    chart.add_icicle(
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
    return chart


def memory(trace: Trace) -> Plot:
    title = "Memory in use"
    if not trace.memory:
        return theme.empty_plot(title, "Only recent versions of ONNX Runtime record it.")
    note = f"{_evidence(trace)} Allocated after each node. The dotted line is the peak."
    chart = theme.plot(title, note, "time in the recording (ms)", "MB")
    for each in trace.memory:
        colour = theme.provider_colour(each.provider)
        name = f"{each.provider}: peak {size(each.peak_bytes)}"
        x, y = [time / 1000 for time in each.times_us], [count / 1e6 for count in each.in_use]
        chart.curve(x, y, colour, name, mode="lines", line={"shape": "hv", "width": 1})
        chart.rule("y", each.peak_bytes / 1e6, color=colour, width=1)
    highest = max(each.peak_bytes for each in trace.memory) / 1e6
    lowest = min(min(each.in_use) for each in trace.memory) / 1e6  # The weights are always there.
    room = 0.1 * (highest - lowest or highest)
    return chart.styled(yaxis={"range": [max(lowest - room, 0), highest + room]})


def runs(trace: Trace) -> Plot:
    title, times = "Every run, in order", [run.duration_us / 1000 for run in trace.run_times]
    if not times:
        return theme.empty_plot(title, NO_RUN)
    stride, note = -(-trace.runs // _MOST_POINTS), _evidence(trace)
    note += f" Of each {stride} runs, the slowest is drawn." if stride > 1 else ""
    axis = theme.axis_for(times, "milliseconds", log_above=20)
    chart = theme.plot(title, note, "run", height=340, yaxis=axis)
    early, late = range(trace.warm_up_runs), range(trace.warm_up_runs, trace.runs)
    for name, places, colour in (("warm-up", early, theme.VERMILION), ("later", late, theme.BLUE)):
        groups = (places[first : first + stride] for first in range(0, len(places), stride))
        drawn = [max(group, key=times.__getitem__) for group in groups]
        chart.dots([place + 1 for place in drawn], [times[place] for place in drawn], colour, name)
    return chart


def accounting(trace: Trace) -> Plot:
    title = "Where the time of a run goes"
    if not trace.run_times:
        return theme.empty_plot(title, NO_RUN)
    groups = {f"mean of {counted(len(trace.steady_runs), 'later run')}": trace.steady_runs}
    groups = {"first run": trace.run_times[:1], **(groups if trace.warm_up_runs else {})}
    note = f"{_evidence(trace)} Input and output copies and waiting are not in any node."
    chart = theme.bar_plot(title, note, "% of the run", list(groups))
    totals = [sum(run.duration_us for run in group) for group in groups.values()]
    for part, (name, colour) in _PARTS.items():
        sums = [sum(getattr(run, part) for run in group) for group in groups.values()]
        shares = [100 * each / (total or 1) for each, total in zip(sums, totals, strict=True)]
        if any(shares):
            chart.bars(shares, colour, name)
    means = [total / len(group) for total, group in zip(totals, groups.values(), strict=True)]
    chart.label_ends((duration(mean / 1000) for mean in means), room=1.15)
    return chart.styled(xaxis={"tickvals": [0, 25, 50, 75, 100]})


VIEWS = {
    "timeline": timeline_plots.typical,
    "operators": lambda trace: ranking(trace, "operator"),
    "nodes": lambda trace: ranking(trace, "node"),
    "shapes": lambda trace: ranking(trace, "shape"),
    "modules": modules,
    "runs": runs,
    "accounting": accounting,
    "memory": memory,
    "overview": timeline_plots.overview,
    "first-run": timeline_plots.first_run,
}
MAIN_VIEWS = ("operators",)  # A report has the viewer too, with its timeline.
