"""Timelines: a lane for each provider, thread and depth."""

from collections import Counter

from plotly.graph_objects import Figure

from workbench.analysis.traces.records import Span, Timeline
from workbench.commands.trace.result import Trace
from workbench.results import theme
from workbench.results.text import counted, duration

_OPERATOR_COLOURS = (theme.BLUE, theme.ORANGE, theme.GREEN, theme.PURPLE, theme.SKY, theme.YELLOW)
_NO_RUN = "The recording holds no separate runs."


def typical(trace: Trace) -> Figure:
    if trace.typical_timeline is None:
        return overview(trace)
    return draw(trace.typical_timeline, "A typical run, node by node", trace)


def first_run(trace: Trace) -> Figure:
    title, line = "The first run, node by node", trace.first_timeline or trace.typical_timeline
    return draw(line, title, trace) if line else theme.empty_figure(title, _NO_RUN)


def overview(trace: Trace) -> Figure:
    is_mean = trace.recorder == "trtexec-profile"
    title = "The layers' mean times, end to end" if is_mean else "The whole recording"
    return draw(trace.overview, title, trace)


def draw(line: Timeline, title: str, trace: Trace) -> Figure:
    note = f"{trace.evidence.capitalize()}. "
    note += f"Run {line.run + 1:,} of {trace.runs:,}. " if line.run is not None else ""
    if any(lane.busy for lane in line.lanes):
        note += f"{counted(line.events, 'event')}, summed: the darker a slice, the busier its lane."
    else:
        note += "Hover over a bar for its name; drag to zoom."
    note += f" {counted(line.lanes_left_out, 'lane')} left out." * bool(line.lanes_left_out)
    origin = "recording" if line.run is None else "run"
    names = [lane.name for lane in line.lanes]
    chart = theme.bar_figure(title, note, f"milliseconds from the start of the {origin}", names)
    _add_slices(chart, line)
    _add_spans(chart, line)
    chart.update_xaxes(range=[line.start_us / 1000, max(line.end_us, line.start_us + 1) / 1000])
    chart.update_yaxes(fixedrange=True)
    legend = {"yref": "container", "y": 0, "yanchor": "bottom"}
    chart.update_layout(barmode="overlay", legend=legend, margin={"t": 80})
    return chart.update_layout(height=205 + 36 * max(len(names), 2))


def _add_slices(chart: Figure, line: Timeline) -> None:
    for place, lane in enumerate(line.lanes):
        if lane.busy:
            width = (line.end_us - line.start_us) / len(lane.busy) / 1000
            colour = theme.provider_colour(lane.provider)
            chart.add_heatmap(
                z=[lane.busy],
                x0=line.start_us / 1000 + width / 2,
                dx=width,
                y=[place - theme.BAR_WIDTH / 2, place + theme.BAR_WIDTH / 2],
                zmin=0,
                zmax=1,
                colorscale=[(0, "rgba(0,0,0,0)"), (0.001, theme.faint(colour)), (1, colour)],
                showscale=False,
                hovertemplate="busy %{z:.0%}<extra></extra>",
            )


def _add_spans(chart: Figure, line: Timeline) -> None:
    """The costliest operators get a colour each; copies are always vermilion."""
    spent: Counter[str] = Counter()
    for span in (
        span for lane in line.lanes for span in lane.spans if _family(span) == span.operator
    ):
        spent[span.operator] += round(span.duration_us)
    top = [name for name, _ in spent.most_common(len(_OPERATOR_COLOURS))]
    colours = dict(zip(top, _OPERATOR_COLOURS, strict=False))
    colours |= {"copies": theme.VERMILION, "others": theme.GREY}
    drawn: dict[str, list[tuple[int, Span]]] = {name: [] for name in colours}
    for place, lane in enumerate(line.lanes):
        for span in lane.spans:
            drawn[_family(span) if _family(span) in colours else "others"].append((place, span))
    for name, spans in drawn.items():
        chart.add_bar(
            name=theme.label(name, 24),
            base=[span.start_us / 1000 for _, span in spans],
            x=[span.duration_us / 1000 for _, span in spans],
            y=[place for place, _ in spans],
            hovertext=[
                f"{theme.label(span.name, 90)}<br>{theme.label(span.operator)} "
                f"{duration(span.duration_us / 1000)}"
                for _, span in spans
            ],
            hoverinfo="text",
            orientation="h",
            width=theme.BAR_WIDTH,
            # The outline keeps a node visible when it is shorter than a pixel.
            marker={"color": colours[name], "line": {"color": colours[name], "width": 0.4}},
            showlegend=True,
        )


def _family(span: Span) -> str:
    is_copy = span.operator.startswith(("Memcpy", "h2d", "d2h", "d2d"))
    return "copies" if is_copy else span.operator or "others"
