"""Figures of a selection."""

from itertools import accumulate
from statistics import median

from plotly.graph_objects import Figure

from workbench.commands.select.result import CandidateResult, Selection
from workbench.results import theme
from workbench.results.text import counted, duration, number, size

_STOPS = {
    "tight": "stopped once the intervals were tight",
    "budget": "stopped when the budget was spent",
    "rounds": "stopped at the limit of rounds",
}


def _why_untimed(each: CandidateResult) -> str:
    return "emulated: not timed" if each.status == "ok" else each.status


def latency(result: Selection) -> Figure:
    title = "Time for one run"
    if not result.timed:
        return theme.empty_figure(title, "No provider could be timed.")
    untimed = [c for c in result.candidates if c not in result.timed and c.status != "skipped"]
    shown = [*result.timed, *untimed]
    note = (
        f"Measured, copies included. Median and 95% interval; {_STOPS[result.stopped or 'budget']}."
    )
    chart = theme.bar_figure(title, note, "milliseconds", [each.label for each in shown])
    medians = [each.median_ms for each in shown]
    colours = [theme.provider_colour(each.provider) for each in shown]
    errors = theme.whiskers(medians, [each.ci_ms for each in shown])
    theme.add_bars(chart, "median", medians, colours, error_x=errors, showlegend=False)
    theme.label_ends(
        chart,
        [each.ci_ms[1] if each.ci_ms else each.median_ms or 0 for each in shown],
        [duration(each.median_ms) if each.median_ms else _why_untimed(each) for each in shown],
    )
    return chart


def placement(result: Selection) -> Figure:
    title, ran = "Where the nodes run", [each for each in result.candidates if each.nodes]
    if not ran:
        return theme.empty_figure(title, "No provider ran the model.")
    note = "From each session's assignment. Totals differ, as the graph is rewritten for each."
    chart = theme.bar_figure(title, note, "nodes", [each.label for each in ran])
    hosts = dict.fromkeys(name for each in ran for name in each.nodes)
    for host in sorted(hosts, key=lambda name: name == "cpu"):
        counts = [each.nodes.get(host, 0) for each in ran]
        theme.add_bars(chart, f"on {host}", counts, theme.provider_colour(host), showlegend=True)
    theme.label_ends(
        chart,
        [sum(each.nodes.values()) for each in ran],
        [" + ".join(f"{count} on {name}" for name, count in each.nodes.items()) for each in ran],
    )
    return chart


def partitions(result: Selection) -> Figure:
    title, ran = "The graph, in order", [each for each in result.candidates if each.partitions]
    if not ran:
        return theme.empty_figure(title, "No provider ran the model.")
    note = "Each block is a stretch of nodes on one provider; hover for its operators."
    chart = theme.bar_figure(title, note, "nodes, in the order they run", [c.label for c in ran])
    blocks = [
        (row, end - part.nodes, part)
        for row, each in enumerate(ran)
        for part, end in zip(
            each.partitions, accumulate(p.nodes for p in each.partitions), strict=True
        )
    ]
    for provider in dict.fromkeys(part.provider for _, _, part in blocks):
        rows, starts, parts = zip(*(b for b in blocks if b[2].provider == provider), strict=True)
        chart.add_bar(
            name=theme.label(f"on {provider}"),
            y=rows,
            base=starts,
            x=[part.nodes for part in parts],
            hovertext=[theme.label(f"{part.nodes}: {part.operators}", 120) for part in parts],
            hoverinfo="text",
            orientation="h",
            width=theme.BAR_WIDTH,
            marker_color=theme.provider_colour(provider),
            showlegend=True,
        )
    texts = [
        counted(len(each.partitions), "partition")
        + f", {size(sum(node.bytes_crossing for node in each.cpu_nodes))} cross"
        * bool(each.cpu_nodes)
        for each in ran
    ]
    theme.label_ends(chart, [sum(part.nodes for part in each.partitions) for each in ran], texts)
    return chart.update_layout(barmode="overlay")


def agreement(result: Selection) -> Figure:
    title = "Distance from the CPU's outputs"
    judged = [(each, each.agreement) for each in result.candidates if each.agreement]
    if not judged:
        return theme.empty_figure(title, "No provider ran the model.")
    note = "The worst over outputs and two inputs. The tick is the candidate's tolerance."
    names = [each.label for each, _ in judged]
    chart = theme.bar_figure(title, note, "relative L2 error", names)
    floor, rows = 1e-9, list(range(len(judged)))
    errors = [found.error for _, found in judged]
    chart.add_scatter(
        name="tolerance",
        showlegend=False,
        x=[max(found.tolerance, floor) for _, found in judged],
        y=rows,
        mode="markers",
        marker={"symbol": "line-ns", "size": 22, "line": {"width": 2, "color": theme.INK}},
    )
    chart.add_scatter(
        name="error",
        x=[1 if error is None else max(error, floor) for error in errors],
        y=rows,
        text=[
            "not comparable" if error is None else number(error) if error else "identical"
            for error in errors
        ],
        mode="markers+text",
        textposition="middle left",
        marker={"size": 13, "color": [theme.provider_colour(each.provider) for each, _ in judged]},
        hoverinfo="text",
        showlegend=False,
    )
    return chart.update_xaxes(type="log", range=[-10.5, 1], exponentformat="power")


def rounds(result: Selection) -> Figure:
    title = "The median of each round"
    if not result.timed:
        return theme.empty_figure(title, "No provider could be timed.")
    note = (
        "Measured. Candidates take turns, so a change in the machine's pace shows in all of them."
    )
    chart = theme.figure(title, note, "round", "milliseconds", height=340)
    dashes = ("solid", "dot", "dash", "dashdot")
    for place, each in enumerate(result.timed):
        chart.add_scatter(
            name=theme.label(each.label),
            x=list(range(1, len(each.rounds) + 1)),
            y=[median(samples) for samples in each.rounds],
            line={"color": theme.provider_colour(each.provider), "dash": dashes[place % 4]},
            showlegend=True,
        )
    return chart.update_yaxes(rangemode="tozero")


VIEWS = {
    "latency": latency,
    "placement": placement,
    "partitions": partitions,
    "agreement": agreement,
    "rounds": rounds,
}
