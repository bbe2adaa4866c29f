"""Plots of host-device copies: of whole passes, and of single transfers and operators."""

from collections import Counter
from typing import Any

import numpy as np

from workbench.commands.copies.link import LEAST_MS
from workbench.commands.copies.result import LINKS, WAYS, Copies, Link, Strategy, Stretch
from workbench.results import theme
from workbench.results.text import duration, size
from workbench.results.theme import Plot

# More tensors, or thinner flows, would leave no room for their labels.
_MOST_TENSORS = 6
_MOST_FLOWS = 5
_LEAST_FLOW = 0.04  # of the strategy's bytes

_STRATEGY_COLOURS = {
    "run": theme.VERMILION,
    "bound": theme.SKY,
    "resident": theme.GREEN,
    "pinned": theme.BLUE,
    "stream": theme.YELLOW,
    "captured": theme.PURPLE,
}
_WAY_COLOURS = {"h2d": theme.BLUE, "d2h": theme.ORANGE}
_STRETCH_COLOURS = {**_WAY_COLOURS, "host": theme.PURPLE, "model": theme.GREEN}
_STRETCH_NAMES = {**WAYS, "host": "host step", "model": "model"}
_LOG = {"type": "log", "dtick": 1}
_BY_SIZE: dict[str, Any] = {"height": 420, "xaxis": {**_LOG, "exponentformat": "SI"}, "yaxis": _LOG}


def _names(result: Copies) -> list[str]:
    return [strategy.name for strategy in result.strategies]


def moved(result: Copies) -> Plot:
    """Draw the bytes that each strategy copies in each direction."""
    title = f"Bytes copied in {result.extent}"
    if not result.has_device_memory:
        return theme.empty_plot(title, result.headline)
    note = f"On {result.provider}. Counted from where each tensor lives, Memcpy nodes included."
    chart = theme.bar_plot(title, note, "bytes", _names(result))
    strategies = result.strategies
    chart.bars([strategy.h2d_bytes for strategy in strategies], _WAY_COLOURS["h2d"], WAYS["h2d"])
    chart.bars([strategy.d2h_bytes for strategy in strategies], _WAY_COLOURS["d2h"], WAYS["d2h"])
    chart.label_ends(size(strategy.total_bytes) for strategy in strategies)
    return chart.rule("x", result.least_bytes, f"the least possible: {size(result.least_bytes)}")


def time(result: Copies) -> Plot:
    """Draw the time of each strategy, and the part of it that is copies."""
    title = f"Time for {result.extent} on {result.provider}"
    if result.evidence == "emulated":
        note = "Emulated, so these times say nothing about hardware."
    else:
        note = "Total measured, with its 95% interval."
    if result.has_device_memory:
        note += " Copies estimated: count × the time of one transfer."
    chart = theme.bar_plot(title, note, "milliseconds", _names(result))

    strategies = result.strategies
    rest_ms = [max(strategy.total_ms - strategy.copy_ms, 0) for strategy in strategies]
    if result.has_device_memory:
        copy_ms = [min(strategy.copy_ms, strategy.total_ms) for strategy in strategies]
        chart.bars(copy_ms, theme.VERMILION, "copies")
        chart.bars(rest_ms, theme.GREY, "everything else")
    else:
        chart.bars(rest_ms, theme.GREY, "")
    total_ms = [strategy.total_ms for strategy in strategies]
    intervals = [strategy.ci_ms for strategy in strategies]
    chart.data[-1].error_x = theme.whiskers(total_ms, intervals)
    return chart.label_ends(_time_label(strategy) for strategy in strategies)


def _time_label(strategy: Strategy) -> str:
    label = duration(strategy.total_ms)
    if strategy.copy_ms:
        label += f", copies {duration(strategy.copy_ms)}"
    return label


def tensors(result: Copies) -> Plot:
    """Draw the tensors with the most bytes copied, under each strategy."""
    title = "Which tensors are copied"
    by_strategy: dict[str, Counter[str]] = {}
    totals: Counter[str] = Counter()
    for strategy in result.strategies:
        by_tensor: Counter[str] = Counter()
        for row in strategy.transfers:
            by_tensor[f"{row.tensor} ({WAYS[row.direction]})"] += row.total_bytes
        by_strategy[strategy.name] = by_tensor
        totals += by_tensor
    shown = [tensor for tensor, _ in totals.most_common(_MOST_TENSORS)]
    if not shown:
        return theme.empty_plot(title, result.headline)

    note = f"In {result.extent} on {result.provider}; the {len(shown)} with the most bytes copied."
    row_height = 20 * len(by_strategy)
    chart = theme.bar_plot(title, note, "bytes", shown, row_height, barmode="group", bargap=0.2)
    for name, by_tensor in by_strategy.items():
        values = [by_tensor[tensor] for tensor in shown]
        labels = [size(value) for value in values]
        chart.bars(values, _STRATEGY_COLOURS[name], name, **theme.outside(labels))
    return chart


def timeline(result: Copies) -> Plot:
    """Draw what the host and the device do over time, in two lanes for each strategy."""
    title = "Host and device under each strategy"
    if not result.has_device_memory:
        return theme.empty_plot(title, result.headline)
    note = "The order is real. The lengths are estimated from the time of single copies."
    lanes = []
    for name in _names(result):
        lanes += [f"{name}: host", f"{name}: device"]
    chart = theme.bar_plot(title, note, "milliseconds", lanes, 26)
    for kind, colour in _STRETCH_COLOURS.items():
        edge = "rgba(255,255,255,0.7)" if kind == "model" else None
        chart.blocks(_blocks(result, kind), colour, _STRETCH_NAMES[kind], edge)
    for place in range(1, len(result.strategies)):
        chart.rule("y", 2 * place - 0.5, color=theme.GREY, dash="solid", width=0.5)
    return chart


def _blocks(result: Copies, kind: str) -> list[tuple[int, float, float, str]]:
    """The lane, start, length and tooltip of each stretch of one kind."""
    blocks = []
    for place, strategy in enumerate(result.strategies):
        lane = 2 * place
        if kind == "model":
            lane += 1  # the device's
        for stretch in strategy.timeline:
            if stretch.kind == kind:
                blocks.append((lane, stretch.start_ms, stretch.ms, _hover(stretch)))
    return blocks


def _hover(stretch: Stretch) -> str:
    text = f"{theme.label(stretch.name, 90)}<br>{duration(stretch.ms)}"
    if stretch.moved_bytes:
        text += f", {size(stretch.moved_bytes)}"
    return text


def flow(result: Copies) -> Plot:
    """Draw where the bytes flow under plain run, and below it under the leanest strategy."""
    title = f"Where the bytes flow in {result.extent}"
    plain = result.strategy("run")
    if not plain.total_bytes:
        return theme.empty_plot(title, result.headline)
    note = "From the host, through the device, and back. Each strategy has a scale of its own."
    chart = theme.plot(title, note, height=440, margin={"t": 80, "b": 20})
    leanest = result.leanest
    if leanest is plain:
        _add_flows(chart, plain, (0, 1))
        return chart
    # The lower diagram's height follows its share of the bytes, but stays large enough to read.
    share = leanest.total_bytes / (plain.total_bytes + leanest.total_bytes)
    lower_height = 0.7 * max(share, 0.1)
    _add_flows(chart, plain, (lower_height + 0.15, 1))
    _add_flows(chart, leanest, (0, lower_height))
    return chart


def _add_flows(chart: Plot, strategy: Strategy, band: tuple[float, float]) -> None:
    """Add one strategy's Sankey diagram. `band` is its bottom and top, from 0 to 1."""
    device = 0  # the first node; each tensor adds one
    labels = [f"{strategy.name}: {size(strategy.total_bytes)}"]
    colours = [_STRATEGY_COLOURS[strategy.name]]
    links: dict[str, list[Any]] = {"source": [], "target": [], "value": [], "color": []}
    for direction, colour in _WAY_COLOURS.items():
        for tensor, moved_bytes in _largest_flows(strategy, direction).items():
            node = len(labels)
            labels.append(theme.label(f"{tensor}, {size(moved_bytes)}"))
            colours.append(colour)
            if direction == "h2d":
                links["source"].append(node)
                links["target"].append(device)
            else:
                links["source"].append(device)
                links["target"].append(node)
            links["value"].append(moved_bytes)
            links["color"].append(theme.faint(colour))
    chart.add_sankey(
        node={"label": labels, "color": colours, "pad": 14, "line": {"width": 0}},
        link=links,
        domain={"y": band},
        valueformat=",d",
        valuesuffix=" B",
        textfont={"color": theme.INK, "shadow": "none", "size": 12},
    )


def _largest_flows(strategy: Strategy, direction: str) -> Counter[str]:
    flows: Counter[str] = Counter()
    for row in strategy.transfers:
        if row.direction != direction:
            continue
        if row.total_bytes > _LEAST_FLOW * strategy.total_bytes and len(flows) < _MOST_FLOWS:
            flows[row.tensor] += row.total_bytes
        else:
            flows["the rest"] += row.total_bytes
    return flows


def steps(result: Copies) -> Plot:
    """Draw how the copy time adds up from call to call."""
    title = "Copy time as the steps go by"
    if not result.has_device_memory:
        return theme.empty_plot(title, result.headline)
    note = "Estimated from the time of single transfers, added up. Flat means no copies."
    chart = theme.plot(title, note, "model calls", "milliseconds of copying")
    for place, strategy in enumerate(result.strategies):
        calls = [0]
        copy_ms: list[float] = [0]
        texts = [""]
        for point in strategy.progress:
            calls.append(point.calls)
            copy_ms.append(point.copy_ms)
            texts.append(size(point.moved_bytes))
        colour = _STRATEGY_COLOURS[strategy.name]
        line = {"dash": "dash" if place > 2 else "solid"}  # The resident ones share one line.
        chart.curve(calls, copy_ms, colour, strategy.name, hovertext=texts, mode="lines", line=line)
    return chart.styled(yaxis={"rangemode": "tozero"})


def results(result: Copies) -> Plot:
    """Draw the images that the pipeline made under each strategy."""
    title = "The result under each strategy"
    shown = [strategy for strategy in result.strategies if strategy.preview]
    if not shown:
        return theme.empty_plot(title, "It is not a batch of small grey images.")
    chart = theme.plot(title, "The first images of the batch.", height=110 + 80 * len(shown))
    blank = (0.0,) * len(shown[0].preview[0])
    pixels = []
    for strategy in shown:
        pixels += [blank, *strategy.preview, blank]
    chart.add_heatmap(z=pixels, colorscale="Greys", showscale=False, hoverinfo="skip")
    side = len(shown[0].preview) + 2
    chart.update_yaxes(
        tickvals=[side * place + (side - 1) / 2 for place in range(len(shown))],
        ticktext=[strategy.name for strategy in shown],
        autorange="reversed",
        scaleanchor="x",
        showgrid=False,
        ticklabelstandoff=8,
    )
    chart.update_xaxes(visible=False, constrain="domain", constraintoward="left")
    return chart.styled(margin={"t": 80, "b": 20})


def latency(result: Copies) -> Plot:
    """Draw the time of one transfer against its size."""
    return _by_size(result, "Time of one transfer", "milliseconds", as_rate=False)


def bandwidth(result: Copies) -> Plot:
    """Draw the bandwidth of one transfer against its size."""
    return _by_size(result, "Bandwidth of one transfer", "GB/s", as_rate=True)


def _by_size(result: Copies, title: str, unit: str, *, as_rate: bool) -> Plot:
    if not result.links:
        return theme.empty_plot(title, result.headline)
    note = f"Dots {result.evidence}; lines are the fit, time = latency + bytes ÷ bandwidth."
    chart = theme.plot(title, note, "bytes", unit, **_BY_SIZE)
    for link in result.links:
        _add_link(chart, link, as_rate)
    return chart.styled(**theme.LEGEND_BELOW)


def _add_link(chart: Plot, link: Link, as_rate: bool) -> None:
    """Add a link's fit as a line, and its timed transfers as dots."""

    def heights(sizes: Any, ms: Any) -> Any:
        if as_rate:
            return (sizes / ms / 1e6).tolist()
        return ms.tolist()

    colour = _WAY_COLOURS[link.direction]
    latency_ms = link.latency_us / 1000
    name = (
        f"{WAYS[link.direction]}, {link.memory}: {duration(latency_ms)}, {link.gb_per_s:.1f} GB/s"
    )
    line = {"dash": "solid", "width": 1.5}
    marker = {"size": 8, "symbol": "circle"}
    if link.memory == "pinned":
        line["dash"] = "dash"
        marker["symbol"] = "diamond"

    fine_sizes = np.geomspace(link.sizes[0], link.sizes[-1], 50)
    fit = heights(fine_sizes, latency_ms + fine_sizes / link.gb_per_s / 1e6)
    chart.curve(fine_sizes.tolist(), fit, colour, name, line=line)
    timed = heights(np.array(link.sizes), np.maximum(link.ms, LEAST_MS))
    chart.dots(list(link.sizes), timed, colour, name, marker=marker, showlegend=False)


def other_links(result: Copies) -> Plot:
    """Draw the estimated copy time on other links, with a slider to choose one."""
    title = f"Copy time for {result.extent} on other links"
    if not result.links:
        return theme.empty_plot(title, result.headline)
    note = "Estimated: transfers × the latency fitted here + bytes ÷ the link's peak bandwidth."
    chart = theme.bar_plot(title, note, "milliseconds (estimated)", _names(result))
    positions = []
    for link, gb_per_s in LINKS.items():
        times = list(result.copy_ms_at(gb_per_s).values())
        texts = [_saving_label(ms, plain_ms=times[0]) for ms in times]
        label = link
        if np.isfinite(gb_per_s):
            label += f", {gb_per_s:.0f} GB/s"
        positions.append(
            {"method": "restyle", "label": label, "args": [{"x": [times], "text": [texts]}]}
        )
        if not chart.data:  # The slider starts at the first link.
            colours = [_STRATEGY_COLOURS[name] for name in _names(result)]
            chart.bars(times, colours, **theme.outside(texts))
            chart.update_xaxes(range=[0, 1.4 * (max(times) or 1)])
    slider = {"steps": positions, "currentvalue": {"visible": False}, "pad": {"t": 60}, "len": 0.9}
    return chart.styled(sliders=[slider], height=chart.layout.height + 80)


def _saving_label(ms: float, plain_ms: float) -> str:
    label = duration(ms)
    if ms < plain_ms:
        label += f", saves {duration(plain_ms - ms)}"
    return label


def aliasing(result: Copies) -> Plot:
    """Draw the time of the operators that only change a shape, against the tensor's size."""
    title = "Operators that only change a shape"
    if not result.aliasing:
        return theme.empty_plot(title, "Not measured: ask for it with `--aliasing`.")
    note = (
        f"{result.evidence.capitalize()} on {result.provider}, optimizer off. "
        "Solid: it writes a graph output. Dotted: an inner tensor. A flat line copies nothing."
    )
    chart = theme.plot(title, note, "bytes", "milliseconds", **_BY_SIZE)
    operators = list(dict.fromkeys(timed.operator for timed in result.aliasing))
    for timed in result.aliasing:
        colour = theme.SERIES[operators.index(timed.operator)]
        line = {"dash": "solid" if timed.writes_output else "dot"}
        legend = {"legendgroup": timed.operator, "showlegend": timed.writes_output}
        chart.curve(timed.sizes, timed.ms, colour, timed.operator, line=line, **legend)
    return chart


VIEWS = {
    "bytes": moved,
    "time": time,
    "tensors": tensors,
    "timeline": timeline,
    "flow": flow,
    "steps": steps,
    "results": results,
    "latency": latency,
    "bandwidth": bandwidth,
    "links": other_links,
    "aliasing": aliasing,
}
