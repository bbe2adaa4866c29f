"""Figures of host-device copies."""

from collections import Counter

from plotly.graph_objects import Figure

from workbench.results import theme
from workbench.results.text import duration, size
from workbench.transfers.result import Copies

_MOST_TENSORS = 12
_STRATEGY_COLOURS = {"run": theme.VERMILION, "bound": theme.SKY, "resident": theme.GREEN}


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
            way = "up" if each.direction == "h2d" else "down"
            by_strategy[strategy.name][f"{each.tensor} ({way})"] += each.total_bytes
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
        theme.add_bars(chart, name, values, _STRATEGY_COLOURS.get(name, theme.GREY), **style)
    return chart.update_layout(barmode="group", bargap=0.2, height=175 + 64 * len(names))
