"""Plots of a selection."""

from collections.abc import Iterable
from itertools import chain, cycle

from workbench.commands.select.result import CandidateResult, Selection
from workbench.results import theme
from workbench.results.records import round_medians
from workbench.results.text import counted, duration, number, size
from workbench.results.theme import Plot

_NONE_RAN = "No provider ran the model."
_FLOOR = 1e-9  # where a log axis draws an error of nothing
_STOPS = {
    "tight": "timing stopped once the intervals were narrow",
    "budget": "timing stopped when the time budget ended",
    "rounds": "timing stopped after the most rounds allowed",
}
_DASHES = ("solid", "dot", "dash", "dashdot")  # They tell candidates of one provider apart.
_MOST_HOVER_CHARACTERS = 120  # A longer text would run off the plot.


def latency(result: Selection) -> Plot:
    """Draw each candidate's median time, with its interval."""
    title = "Average time for one input" if result.by_size else "Time for one run"
    if not result.timed:
        return theme.empty_plot(title, result.headline)
    shown = list(result.timed)
    for candidate in result.candidates:
        if candidate not in result.timed and candidate.status != "skipped":
            shown.append(candidate)
    stop = _STOPS[result.stopped or "budget"]
    note = f"Measured, copies included. Median and 95% interval; {stop}."
    chart = theme.bar_plot(title, note, "milliseconds", _labels(shown))
    medians = [candidate.median_ms for candidate in shown]
    intervals = [candidate.ci_ms for candidate in shown]
    chart.bars(medians, _colours(shown), intervals=intervals)
    return chart.label_ends(map(_time_text, shown))


def _time_text(candidate: CandidateResult) -> str:
    if candidate.median_ms:
        return duration(candidate.median_ms)
    if candidate.status == "ok":
        return "emulated: not timed"
    return candidate.status


def placement(result: Selection) -> Plot:
    """Draw how many nodes of each candidate run on each provider."""
    title = "Where the nodes run"
    ran = [candidate for candidate in result.candidates if candidate.nodes]
    if not ran:
        return theme.empty_plot(title, _NONE_RAN)
    note = "The totals can differ, because ONNX Runtime rewrites the graph for each provider."
    chart = theme.bar_plot(title, note, "nodes", _labels(ran))
    providers = chain.from_iterable(candidate.nodes for candidate in ran)
    for provider in _cpu_last(providers):
        counts = [candidate.nodes.get(provider, 0) for candidate in ran]
        chart.bars(counts, theme.provider_colour(provider), f"on {provider}")
    return chart.label_ends(map(_nodes_text, ran))


def _nodes_text(candidate: CandidateResult) -> str:
    return " + ".join(f"{count} on {provider}" for provider, count in candidate.nodes.items())


def partitions(result: Selection) -> Plot:
    """Draw each candidate's graph as blocks of nodes that follow one another on one provider."""
    title = "The graph, in order"
    ran = [candidate for candidate in result.candidates if candidate.partitions]
    if not ran:
        return theme.empty_plot(title, _NONE_RAN)
    note = "Each block is a group of nodes on one provider. Hover to see its operators."
    chart = theme.bar_plot(title, note, "nodes, in the order they run", _labels(ran))
    blocks: dict[str, list[tuple[int, float, float, str]]] = {}
    for row, candidate in enumerate(ran):
        start = 0
        for part in candidate.partitions:
            text = theme.label(f"{part.nodes}: {part.operators}", _MOST_HOVER_CHARACTERS)
            blocks.setdefault(part.provider, []).append((row, start, part.nodes, text))
            start += part.nodes
    for provider in _cpu_last(blocks):
        chart.blocks(blocks[provider], theme.provider_colour(provider), f"on {provider}")
    return chart.label_ends(map(_partitions_text, ran))


def _partitions_text(candidate: CandidateResult) -> str:
    text = counted(len(candidate.partitions), "partition")
    if candidate.cpu_nodes:
        copied_bytes = sum(node.bytes_crossing for node in candidate.cpu_nodes)
        text += f", {size(copied_bytes)} copied"
    return text


def agreement(result: Selection) -> Plot:
    """Draw each candidate's largest error, beside its tolerance."""
    title = "Difference from the CPU's outputs"
    judged = [candidate for candidate in result.candidates if candidate.agreement]
    if not judged:
        return theme.empty_plot(title, _NONE_RAN)
    agreements = [candidate.agreement for candidate in judged if candidate.agreement]
    note = "The largest error over all outputs and inputs. The vertical mark is the tolerance."
    axis = {"type": "log", "range": [-10.5, 1], "exponentformat": "power"}
    chart = theme.bar_plot(title, note, "relative L2 error", _labels(judged), xaxis=axis)
    rows = list(range(len(judged)))

    tick = {"symbol": "line-ns", "size": 22, "line": {"width": 2, "color": theme.INK}}
    tolerances = [max(agreement.tolerance, _FLOOR) for agreement in agreements]
    chart.dots(tolerances, rows, theme.INK, marker=tick)

    errors: list[float] = []
    texts = []
    for agreement in agreements:
        if agreement.error is None:
            errors.append(1)
            texts.append("not comparable")
        elif agreement.error == 0:
            errors.append(_FLOOR)
            texts.append("identical")
        else:
            errors.append(max(agreement.error, _FLOOR))
            texts.append(number(agreement.error))
    return chart.dots(
        errors,
        rows,
        _colours(judged),
        marker={"size": 13},
        text=texts,
        mode="markers+text",
        textposition="middle left",
        hoverinfo="text",
    )


def rounds(result: Selection) -> Plot:
    """Draw each candidate's median, round by round."""
    title = "The median of each round"
    if not result.timed:
        return theme.empty_plot(title, result.headline)
    note = "Measured. Candidates take turns, so a change in the machine's speed shows in them all."
    chart = theme.plot(title, note, "round", "milliseconds", 340, yaxis={"rangemode": "tozero"})
    for candidate, dash in zip(result.timed, cycle(_DASHES)):
        colour = theme.provider_colour(candidate.provider)
        times = round_medians(candidate.rounds)
        chart.curve(None, times, colour, candidate.label, x0=1, line={"dash": dash})
    return chart


def sizes(result: Selection) -> Plot:
    """Draw each candidate's time against the one size that varies, or else against all elements."""
    title = "Time against input size"
    if not result.by_size:
        why = "The timed inputs have one size. Give real ones, or a range."
        return theme.empty_plot(title, why)
    varying = set(chain.from_iterable(at_size.sizes for at_size in result.by_size))
    dimension = varying.pop() if len(varying) == 1 else ""
    positions = [at_size.sizes.get(dimension, at_size.elements) for at_size in result.by_size]
    note = "Measured in the same rounds. The extra time of the first run at each shape is left out."
    axis_title = theme.label(dimension) or "elements in the inputs"
    chart = theme.plot(title, note, axis_title, "milliseconds", 360, yaxis={"rangemode": "tozero"})
    hover_texts = [theme.label(at_size.name) for at_size in result.by_size]
    for candidate, dash in zip(result.timed, cycle(_DASHES)):
        chart.curve(
            positions,
            [at_size.median_ms[candidate.label] for at_size in result.by_size],
            theme.provider_colour(candidate.provider),
            candidate.label,
            line={"dash": dash},
            hovertext=hover_texts,
            mode="lines+markers",
        )
    return chart


def _labels(candidates: list[CandidateResult]) -> list[str]:
    return [candidate.label for candidate in candidates]


def _colours(candidates: list[CandidateResult]) -> list[str]:
    return [theme.provider_colour(candidate.provider) for candidate in candidates]


def _cpu_last(providers: Iterable[str]) -> list[str]:
    """Each provider once."""
    return sorted(dict.fromkeys(providers), key=lambda provider: provider == "cpu")


VIEWS = {
    "latency": latency,
    "placement": placement,
    "partitions": partitions,
    "agreement": agreement,
    "rounds": rounds,
    "sizes": sizes,
}
MAIN_VIEWS = ("latency", "placement", "sizes")
