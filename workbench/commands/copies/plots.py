"""Figures of host-device copies."""

from collections import Counter

from plotly.graph_objects import Figure

from workbench.commands.copies import link_plots
from workbench.commands.copies.link_plots import STRATEGY_COLOURS, WAY_COLOURS
from workbench.commands.copies.result import WAYS, Copies
from workbench.results import theme
from workbench.results.text import duration, size

_MOST_TENSORS = 6
_LEAST_FLOW = 0.04
_STRETCHES = {
    "h2d": ("upload", theme.BLUE),
    "d2h": ("download", theme.ORANGE),
    "host": ("host step", theme.PURPLE),
    "model": ("model", theme.GREEN),
}


def moved(result: Copies) -> Figure:
    title = f"Bytes that cross in {result.extent}"
    if not result.has_device_memory:
        return theme.empty_figure(title, result.headline)
    note = f"On {result.provider}. Counted from where each tensor lives, Memcpy nodes included."
    shown = result.strategies
    chart = theme.bar_figure(title, note, "bytes", [each.name for each in shown])
    theme.add_bars(chart, "host to device", [each.h2d_bytes for each in shown], theme.BLUE)
    theme.add_bars(chart, "device to host", [each.d2h_bytes for each in shown], theme.ORANGE)
    totals = [each.total_bytes for each in shown]
    theme.label_ends(chart, totals, [size(total) for total in totals])
    least = {"color": theme.INK, "dash": "dot", "width": 1.5}
    name = f"the least possible: {size(result.least_bytes)}"
    chart.add_vline(result.least_bytes, line=least, name=name, showlegend=True)
    return chart


def time(result: Copies) -> Figure:
    note = "Total measured, with its 95% interval"
    if result.evidence == "emulated":
        note = "Emulated: says nothing about hardware"
    note += ". Copies estimated: count × the time of one transfer." * result.has_device_memory
    shown = result.strategies
    title = f"Time for {result.extent} on {result.provider}"
    chart = theme.bar_figure(title, note, "milliseconds", [each.name for each in shown])
    copying = [min(each.copy_ms, each.total_ms) for each in shown]
    totals = [each.total_ms for each in shown]
    if result.has_device_memory:
        theme.add_bars(chart, "copies", copying, theme.VERMILION)
    rest = [total - part for total, part in zip(totals, copying, strict=True)]
    errors = theme.whiskers(totals, [each.ci_ms for each in shown])
    theme.add_bars(chart, "everything else", rest, theme.GREY, error_x=errors)
    texts = [
        duration(each.total_ms) + (f", copies {duration(each.copy_ms)}" if each.copy_ms else "")
        for each in shown
    ]
    theme.label_ends(chart, [(each.ci_ms or (0, each.total_ms))[1] for each in shown], texts)
    return chart


def tensors(result: Copies) -> Figure:
    title = "Which tensors cross"
    by_strategy = {each.name: Counter[str]() for each in result.strategies}
    for strategy in result.strategies:
        for each in strategy.transfers:
            by_strategy[strategy.name][f"{each.tensor} ({WAYS[each.direction]})"] += (
                each.total_bytes
            )
    overall = sum(by_strategy.values(), Counter[str]())
    if not overall:
        return theme.empty_figure(title, result.headline)
    names = [name for name, _ in overall.most_common(_MOST_TENSORS)]
    note = f"In {result.extent} on {result.provider}; the {len(names)} that move most."
    chart = theme.bar_figure(title, note, "bytes", names)
    for name, moved_bytes in by_strategy.items():
        values = [moved_bytes[tensor] for tensor in names]
        texts = [size(value) for value in values]
        style = {"text": texts, "textposition": "outside", "cliponaxis": False}
        theme.add_bars(chart, name, values, STRATEGY_COLOURS[name], **style)
    return chart.update_layout(
        barmode="group", bargap=0.2, height=175 + 20 * len(by_strategy) * len(names)
    )


def timeline(result: Copies) -> Figure:
    title = "Host and device under each strategy"
    if not result.has_device_memory:
        return theme.empty_figure(title, result.headline)
    note = "Estimated: the order is real; copies are timed alone, and models fill the rest."
    lanes = [f"{each.name}: {side}" for each in result.strategies for side in ("host", "device")]
    chart = theme.bar_figure(title, note, "milliseconds", lanes)
    for kind, (name, colour) in _STRETCHES.items():
        drawn = [
            (2 * place + (kind == "model"), each)
            for place, strategy in enumerate(result.strategies)
            for each in strategy.timeline
            if each.kind == kind
        ]
        edge = "rgba(255,255,255,0.7)" if kind == "model" else colour
        chart.add_bar(
            name=name,
            base=[each.start_ms for _, each in drawn],
            x=[each.ms for _, each in drawn],
            y=[lane for lane, _ in drawn],
            hovertext=[
                f"{theme.label(each.name, 90)}<br>{duration(each.ms)}"
                + f", {size(each.moved_bytes)}" * bool(each.moved_bytes)
                for _, each in drawn
            ],
            hoverinfo="text",
            orientation="h",
            width=theme.BAR_WIDTH,
            marker={"color": colour, "line": {"color": edge, "width": 1}},
        )
    for place in range(1, len(result.strategies)):
        chart.add_hline(2 * place - 0.5, line={"color": theme.GREY, "width": 0.5})
    return chart.update_layout(barmode="overlay", height=185 + 26 * len(lanes))


def flow(result: Copies) -> Figure:
    title = f"Where the bytes flow in {result.extent}"
    if not result.strategy("run").total_bytes:
        return theme.empty_figure(title, result.headline)
    note = "From the host, through the device, and back. Each strategy has a scale of its own."
    shown = list({each.name: each for each in (result.strategy("run"), result.leanest)}.values())
    chart = theme.figure(title, note, height=440)
    lower = 0.7 * max(shown[-1].total_bytes / sum(each.total_bytes for each in shown), 0.1)
    bands = [(lower + 0.15, 1), (0, lower)] if len(shown) > 1 else [(0, 1)]
    for each, band in zip(shown, bands, strict=True):
        labels, colours = [f"{each.name}: {size(each.total_bytes)}"], [STRATEGY_COLOURS[each.name]]
        link: dict[str, list[object]] = {"source": [], "target": [], "value": [], "color": []}
        for direction, colour in WAY_COLOURS.items():
            moved: Counter[str] = Counter()
            for row in (row for row in each.transfers if row.direction == direction):
                named = row.total_bytes > _LEAST_FLOW * each.total_bytes and len(moved) < 5
                moved[row.tensor if named else "the rest"] += row.total_bytes
            for tensor, count in moved.items():
                ends = (len(labels), 0) if direction == "h2d" else (0, len(labels))
                for column, value in zip(
                    link.values(), (*ends, count, theme.faint(colour)), strict=True
                ):
                    column.append(value)
                labels.append(theme.label(f"{tensor} {WAYS[direction]}, {size(count)}"))
                colours.append(colour)
        chart.add_sankey(
            node={"label": labels, "color": colours, "pad": 14, "line": {"width": 0}},
            link=link,
            domain={"y": band},
            valueformat=",d",
            valuesuffix=" B",
            textfont={"color": theme.INK, "shadow": "none", "size": 12},
        )
    return chart.update_layout(margin={"t": 80, "b": 20})


def steps(result: Copies) -> Figure:
    title = "Copy time as the steps go by"
    if not result.has_device_memory:
        return theme.empty_figure(title, result.headline)
    note = "Estimated: each transfer so far, at the time of one timed alone. Flat: nothing crosses."
    chart = theme.figure(title, note, "model calls", "milliseconds of copying")
    for place, each in enumerate(result.strategies):
        chart.add_scatter(
            name=each.name,
            x=[0, *(point.calls for point in each.progress)],
            y=[0, *(point.copy_ms for point in each.progress)],
            hovertext=["", *(size(point.moved_bytes) for point in each.progress)],
            mode="lines",
            # Strategies that keep tensors resident share one line.
            line={"color": STRATEGY_COLOURS[each.name], "dash": "dash" if place > 2 else "solid"},
        )
    return chart.update_yaxes(rangemode="tozero")


def results(result: Copies) -> Figure:
    title, shown = "The result under each strategy", [s for s in result.strategies if s.preview]
    if not shown:
        return theme.empty_figure(title, "It is not a batch of small grey images.")
    side = len(shown[0].preview) + 2
    chart = theme.figure(title, "The first images of the batch.", height=110 + 80 * len(shown))
    blank = (0.0,) * len(shown[0].preview[0])
    pixels = [row for each in shown for row in (blank, *each.preview, blank)]
    chart.add_heatmap(z=pixels, colorscale="Greys", showscale=False, hoverinfo="skip")
    chart.update_yaxes(
        tickvals=[side * place + (side - 1) / 2 for place in range(len(shown))],
        ticktext=[each.name for each in shown],
        autorange="reversed",
        scaleanchor="x",
        showgrid=False,
        ticklabelstandoff=8,
    )
    chart.update_xaxes(visible=False, constrain="domain", constraintoward="left")
    return chart.update_layout(margin={"t": 80, "b": 20})


VIEWS = {
    "bytes": moved,
    "time": time,
    "tensors": tensors,
    "timeline": timeline,
    "flow": flow,
    "steps": steps,
    "results": results,
    "latency": link_plots.latency,
    "bandwidth": link_plots.bandwidth,
    "links": link_plots.other_links,
    "aliasing": link_plots.aliasing,
}
