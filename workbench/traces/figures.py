"""Figures of a trace."""

from collections import Counter

from plotly.graph_objects import Figure

from workbench.results import theme
from workbench.results.text import Row, counted, duration
from workbench.traces.result import Timeline, Trace

_MOST_BARS = 15
_MOST_LANES = 14
_MOST_POINTS = 5000
_NO_RUN = "The trace holds no finished run."
_PARTS = {
    "nodes_us": ("nodes", theme.BLUE),
    "memcpy_us": ("Memcpy nodes", theme.VERMILION),
    "gaps_us": ("unexplained: between nodes", theme.GREY),
    "outside_us": ("unexplained: outside the executor", theme.YELLOW),
}


def _evidence(trace: Trace) -> str:
    return f"{trace.evidence.capitalize()}, profiler on."


def timeline(trace: Trace) -> Figure:
    return _timeline(trace, trace.typical_timeline, "A typical run, node by node")


def first_run(trace: Trace) -> Figure:
    return _timeline(trace, trace.first_timeline, "The first run, node by node")


def _timeline(trace: Trace, line: Timeline | None, title: str) -> Figure:
    if line is None:
        return theme.empty_figure(title, _NO_RUN)
    spent: Counter[str] = Counter()
    for span in line.spans:
        spent[trace.nodes[span.node].operator] += round(span.duration_us)
    lanes = ["whole run", *(name for name, _ in spent.most_common(_MOST_LANES))]
    lane_of = {name: place for place, name in enumerate(lanes) if place}
    lanes += ["other operators"] * (len(spent) > _MOST_LANES)
    note = (
        f"{_evidence(trace)} Run {line.run + 1:,} of {trace.runs:,}; hover over a bar for its node."
    )
    note += f" The {line.left_out:,} shortest are left out." * bool(line.left_out)
    chart = theme.bar_figure(title, note, "milliseconds from the start of the run", lanes)
    whole = trace.run_times[line.run].duration_us / 1000
    theme.add_bars(chart, "whole run", [whole], theme.GREY, showlegend=False)
    for provider in dict.fromkeys(trace.nodes[span.node].provider for span in line.spans):
        pairs = [(s, trace.nodes[s.node]) for s in line.spans]
        pairs = [(span, node) for span, node in pairs if node.provider == provider]
        colour = theme.provider_colour(provider)
        chart.add_bar(
            name=theme.label(f"on {provider}"),
            base=[span.start_us / 1000 for span, _ in pairs],
            x=[span.duration_us / 1000 for span, _ in pairs],
            y=[lane_of.get(node.operator, len(lanes) - 1) for _, node in pairs],
            hovertext=[
                f"{theme.label(node.name, 90)}<br>{duration(span.duration_us / 1000)}"
                for span, node in pairs
            ],
            hoverinfo="text",
            orientation="h",
            width=theme.BAR_WIDTH,
            # The outline keeps a node visible when it is shorter than a pixel.
            marker={"color": colour, "line": {"color": colour, "width": 0.6}},
            showlegend=True,
        )
    return chart.update_layout(barmode="overlay", height=185 + 27 * max(len(lanes), 2))


def operators(trace: Trace) -> Figure:
    return _ranking(trace, trace.rows(), "operator", "Time by operator")


def nodes(trace: Trace) -> Figure:
    return _ranking(trace, trace.node_rows(), "node", "The costliest nodes")


def _ranking(trace: Trace, rows: list[Row], column: str, title: str) -> Figure:
    if not rows:
        return theme.empty_figure(title, "The trace holds no node.")
    shown = rows[:_MOST_BARS]
    note = f"{_evidence(trace)} Self time, warm-up apart."
    note += f" The top {len(shown)} of {len(rows):,}." * (len(rows) > len(shown))
    names = [str(row[column]) for row in shown]
    chart = theme.bar_figure(title, note, "milliseconds per run", names)
    times = [float(row["self µs per run"] or 0) / 1000 for row in shown]
    for provider in dict.fromkeys(str(row["provider"]) for row in shown):
        own = [
            t if row["provider"] == provider else None for t, row in zip(times, shown, strict=True)
        ]
        colour = theme.provider_colour(provider)
        theme.add_bars(chart, f"on {provider}", own, colour, showlegend=True)
    theme.label_ends(chart, times, [f"{row['% of node time']:.1f}%" for row in shown])
    return chart.update_layout(height=185 + 27 * max(len(shown), 2))


def runs(trace: Trace) -> Figure:
    title = "Every run, in order"
    if not trace.runs:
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
        return chart.update_yaxes(type="log", dtick="D2", title="milliseconds (log scale)")
    return chart.update_yaxes(rangemode="tozero")


def accounting(trace: Trace) -> Figure:
    title = "What the nodes explain"
    if not trace.runs:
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
