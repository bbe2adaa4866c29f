"""Timelines: a lane for each provider, thread and depth."""

from collections import Counter

from workbench.commands.trace.result import Trace
from workbench.results import theme
from workbench.results.text import counted, duration, shortened
from workbench.results.theme import Plot
from workbench.traces.records import Span, Timeline

NO_RUN = "The recording holds no separate runs."


def typical(trace: Trace) -> Plot:
    if trace.typical_timeline is None:
        return overview(trace)
    return draw(trace.typical_timeline, "A typical run, node by node", trace)


def first_run(trace: Trace) -> Plot:
    title, line = "The first run, node by node", trace.first_timeline or trace.typical_timeline
    return draw(line, title, trace) if line else theme.empty_plot(title, NO_RUN)


def overview(trace: Trace) -> Plot:
    is_mean = trace.recorder == "trtexec-profile"
    title = "The layers' mean times, end to end" if is_mean else "The whole recording"
    return draw(trace.overview, title, trace)


def draw(line: Timeline, title: str, trace: Trace) -> Plot:
    note = f"{trace.evidence.capitalize()}. "
    note += f"Run {line.run + 1:,} of {trace.runs:,}. " if line.run is not None else ""
    if any(lane.busy for lane in line.lanes):
        note += f"{counted(line.events, 'event')}, summed. Darker means busier."
    else:
        note += "Hover over a bar for its name; drag to zoom."
    note += f" {counted(line.lanes_left_out, 'lane')} left out." if line.lanes_left_out else ""
    axis = f"time in the {'recording' if line.run is None else 'run'} (ms)"
    chart = theme.bar_plot(title, note, axis, [lane.name for lane in line.lanes], 40)
    _add_slices(chart, line)
    _add_spans(chart, line)
    return chart.styled(
        xaxis={"range": [line.start_us / 1000, max(line.end_us, line.start_us + 1) / 1000]},
        yaxis={"fixedrange": True},
        **theme.LEGEND_BELOW,
    )


def _add_slices(chart: Plot, line: Timeline) -> None:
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
                colorscale=[(0, theme.CLEAR), (0.001, theme.faint(colour)), (1, colour)],
                showscale=False,
                hovertemplate="busy %{z:.0%}<extra></extra>",
            )


def _add_spans(chart: Plot, line: Timeline) -> None:
    """The costliest operators get a colour each; copies are always vermilion."""
    spans = [
        (row, span, _family(span)) for row, lane in enumerate(line.lanes) for span in lane.spans
    ]
    spent: Counter[str] = Counter()
    for _, span, family in spans:
        if family == span.operator:
            spent[family] += round(span.duration_us)
    colours = dict(zip((name for name, _ in spent.most_common()), theme.SERIES, strict=False))
    colours |= {"copies": theme.VERMILION, "others": theme.GREY}
    for name, colour in colours.items():
        blocks = [
            (row, span.start_us / 1000, span.duration_us / 1000, _hover(span))
            for row, span, family in spans
            if name == (family if family in colours else "others")
        ]
        chart.blocks(blocks, colour, shortened(name, 24))


def _hover(span: Span) -> str:
    time = duration(span.duration_us / 1000)
    return f"{theme.label(span.name, 90)}<br>{theme.label(span.operator)} {time}"


def _family(span: Span) -> str:
    is_copy = span.operator.startswith(("Memcpy", "h2d", "d2h", "d2d"))
    return "copies" if is_copy else span.operator or "others"
