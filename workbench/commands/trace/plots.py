"""Plots of a trace."""

import math
from collections import Counter, defaultdict

from workbench.commands.trace.costing import duration_us
from workbench.commands.trace.result import SPREAD_COLUMNS, Trace
from workbench.results import theme
from workbench.results.text import Row, counted, duration, shortened, size
from workbench.results.theme import Plot
from workbench.traces.records import RunTime, Span, Timeline

# These trade how much a plot shows against how quickly it is read and drawn.
_MOST_BARS = 15
_MOST_LEAVES = 1500
_MOST_POINTS = 5000
_NO_RUN = "The recording holds no separate runs."
# By the field of a RunTime: what that part of a run is called, and its colour.
_PARTS = {
    "nodes_us": ("nodes", theme.BLUE),
    "memcpy_us": ("Memcpy nodes", theme.VERMILION),
    "gaps_us": ("between nodes", theme.GREY),
    "outside_us": ("before and after the nodes", theme.YELLOW),
}


def _evidence(trace: Trace) -> str:
    if trace.recorder == "ort":
        return f"{trace.evidence.capitalize()}, profiler on."
    return f"{trace.evidence.capitalize()}."


def ranking(trace: Trace, grouping: str) -> Plot:
    """Draw the costliest operators, nodes or shapes as bars."""
    title = f"Time by {grouping}"
    rows = trace.by(grouping).rows
    rows.sort(key=lambda row: -_milliseconds(row, trace.self_time_column))
    if not rows:
        return theme.empty_plot(title, f"The recording holds no {grouping}.")
    shown = rows[:_MOST_BARS]
    times = [_milliseconds(row, trace.self_time_column) for row in shown]
    spreads = [_spread(row) for row in shown]
    names = [_bar_name(row, grouping) for row in shown]
    groups = [f"on {row['provider']}" if row.get("provider") else "" for row in shown]
    colours = {f"on {node.provider}": theme.provider_colour(node.provider) for node in trace.nodes}
    colours[""] = theme.BLUE

    note = f"{_evidence(trace)} Self time, without warm-up."
    if len(rows) > len(shown):
        note += f" The top {len(shown)} of {len(rows):,}."
    if any(spreads):
        note += " Whiskers span 90% of the runs."
    chart = theme.bar_plot(title, note, f"milliseconds {trace.per}", names, 27)
    chart.bars_by_group(times, groups, colours, spreads)
    return chart.label_ends(f"{row['% of node time']:.1f}%" for row in shown)


def _milliseconds(row: Row, column: str) -> float:
    return float(row.get(column) or 0) / 1000


def _spread(row: Row) -> tuple[float, float] | None:
    high = _milliseconds(row, SPREAD_COLUMNS[-1])
    if not high:
        return None
    return _milliseconds(row, SPREAD_COLUMNS[0]), high


def _bar_name(row: Row, grouping: str) -> str:
    if row.get(grouping):
        return str(row[grouping])
    return f"{row['operator']}: {row.get('inputs', '')}"


def modules(trace: Trace) -> Plot:
    """Draw the time of the nodes as a tree of the modules that they are in."""
    title = "Time by module"
    if not any(node.self_us for node in trace.nodes):
        return theme.empty_plot(title, "The recording holds no node.")
    spent_ms: dict[tuple[str, ...], float] = defaultdict(float)  # by path; the root's is empty
    colours = {}
    for place, node in enumerate(trace.nodes):
        # The space keeps an operator apart from a module of the same name.
        path = (*node.module, f" {node.operator}")
        if place >= _MOST_LEAVES:
            path = ("the rest",)
        colours[path] = theme.provider_colour(node.provider)
        for length in range(len(path) + 1):
            spent_ms[path[:length]] += node.self_us / trace.steady_count / 1000

    ids = {path: str(number) for number, path in enumerate(spent_ms)}
    _root, *below_root = spent_ms
    with_children = {path[:-1] for path in below_root}
    note = (
        f"{_evidence(trace)} Self time {trace.per}, by the paths in node names. Click to zoom in."
    )
    chart = theme.plot(title, note, height=440, margin={"t": 90, "b": 10})
    chart.add_icicle(
        ids=list(ids.values()),
        labels=["all", *(theme.label(path[-1].strip(), 40) for path in below_root)],
        parents=["", *(ids[path[:-1]] for path in below_root)],
        # plotly adds the children's values to their parent's own.
        values=[0 if path in with_children else time for path, time in spent_ms.items()],
        hovertext=[duration(time) for time in spent_ms.values()],
        hoverinfo="label+text+percent root",
        marker={"colors": [theme.faint(colours.get(path, theme.GREY)) for path in spent_ms]},
        textfont={"color": theme.INK},
        tiling={"orientation": "v", "pad": 1},
        maxdepth=7,
    )
    return chart


def memory(trace: Trace) -> Plot:
    """Draw what each allocator had in use through the recording."""
    title = "Memory in use"
    if not trace.memory:
        return theme.empty_plot(title, "Only recent versions of ONNX Runtime record it.")
    note = f"{_evidence(trace)} Allocated after each node. The dotted line is the peak."
    chart = theme.plot(title, note, "time in the recording (ms)", "MB")
    for allocator in trace.memory:
        colour = theme.provider_colour(allocator.provider)
        name = f"{allocator.provider}: peak {size(allocator.peak_bytes)}"
        times_ms = [time / 1000 for time in allocator.times_us]
        in_use_mb = [count / 1e6 for count in allocator.in_use]
        line = {"shape": "hv", "width": 1}
        chart.curve(times_ms, in_use_mb, colour, name, mode="lines", line=line)
        chart.rule("y", allocator.peak_bytes / 1e6, color=colour, width=1)
    # The weights are always there, so the axis need not start at zero.
    highest = max(allocator.peak_bytes for allocator in trace.memory) / 1e6
    lowest = min(min(allocator.in_use) for allocator in trace.memory) / 1e6
    room = 0.1 * (highest - lowest or highest)
    return chart.styled(yaxis={"range": [max(lowest - room, 0), highest + room]})


def runs(trace: Trace) -> Plot:
    """Draw the time of each run, in order."""
    title = "Every run, in order"
    times = [run.duration_us / 1000 for run in trace.run_times]
    if not times:
        return theme.empty_plot(title, _NO_RUN)
    stride = math.ceil(trace.runs / _MOST_POINTS)
    note = _evidence(trace)
    if stride > 1:
        note += f" Of each {stride} runs, the slowest is drawn."
    axis = theme.axis_for(times, "milliseconds", log_above=20)
    chart = theme.plot(title, note, "run", height=340, yaxis=axis)

    def add_dots(places: range, colour: str, name: str) -> None:
        drawn = []
        for first in range(0, len(places), stride):
            drawn.append(max(places[first : first + stride], key=lambda place: times[place]))
        chart.dots([place + 1 for place in drawn], [times[place] for place in drawn], colour, name)

    add_dots(range(trace.warm_up_runs), theme.VERMILION, "warm-up")
    add_dots(range(trace.warm_up_runs, trace.runs), theme.BLUE, "later")
    return chart


def accounting(trace: Trace) -> Plot:
    """Draw the parts that the first run and the later ones are made of."""
    title = "Where the time of a run goes"
    if not trace.run_times:
        return theme.empty_plot(title, _NO_RUN)
    groups = {"first run": trace.run_times[:1]}
    if trace.warm_up_runs:
        groups[f"mean of {counted(len(trace.steady_runs), 'later run')}"] = trace.steady_runs
    note = f"{_evidence(trace)} Input and output copies and waiting are not in any node."
    chart = theme.bar_plot(title, note, "% of the run", list(groups))
    for part, (name, colour) in _PARTS.items():
        percents = [_percent(group, part) for group in groups.values()]
        if any(percents):
            chart.bars(percents, colour, name)
    means = [_total(group, "duration_us") / len(group) for group in groups.values()]
    chart.label_ends(map(duration_us, means), room=1.15)
    return chart.styled(xaxis={"tickvals": [0, 25, 50, 75, 100]})


def _total(run_times: tuple[RunTime, ...], part: str) -> float:
    return float(sum(getattr(run, part) for run in run_times))


def _percent(run_times: tuple[RunTime, ...], part: str) -> float:
    return 100 * _total(run_times, part) / (_total(run_times, "duration_us") or 1)


def typical_run(trace: Trace) -> Plot:
    """Draw the timeline of the median run or, without runs, of the whole recording."""
    if trace.typical_timeline is None:
        return overview(trace)
    return _timeline(trace.typical_timeline, "A typical run, node by node", trace)


def first_run(trace: Trace) -> Plot:
    """Draw the timeline of the first run."""
    title = "The first run, node by node"
    line = trace.first_timeline or trace.typical_timeline  # A typical first run is saved once.
    if line is None:
        return theme.empty_plot(title, _NO_RUN)
    return _timeline(line, title, trace)


def overview(trace: Trace) -> Plot:
    """Draw the timeline of the whole recording."""
    title = "The whole recording"
    if trace.recorder == "trtexec-profile":
        title = "The layers' mean times, end to end"
    return _timeline(trace.overview, title, trace)


def _timeline(line: Timeline, title: str, trace: Trace) -> Plot:
    note = f"{trace.evidence.capitalize()}. "
    axis = "time in the recording (ms)"
    if line.run is not None:
        note += f"Run {line.run + 1:,} of {trace.runs:,}. "
        axis = "time in the run (ms)"
    if any(lane.busy for lane in line.lanes):
        note += f"{counted(line.events, 'event')}, summed. Darker means busier."
    else:
        note += "Hover over a bar for its name; drag to zoom."
    if line.lanes_left_out:
        note += f" {counted(line.lanes_left_out, 'lane')} left out."
    chart = theme.bar_plot(title, note, axis, [lane.name for lane in line.lanes], 40)
    _add_slices(chart, line)
    _add_spans(chart, line)
    return chart.styled(
        xaxis={"range": [line.start_us / 1000, max(line.end_us, line.start_us + 1) / 1000]},
        yaxis={"fixedrange": True},
        **theme.LEGEND_BELOW,
    )


def _add_slices(chart: Plot, line: Timeline) -> None:
    """Shade each lane that is summed by how busy it was."""
    for place, lane in enumerate(line.lanes):
        if not lane.busy:
            continue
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
    """Draw a bar for each event, in the colour of its family."""
    colours = _family_colours(line)
    blocks: dict[str, list[tuple[int, float, float, str]]] = {family: [] for family in colours}
    for row, lane in enumerate(line.lanes):
        for span in lane.spans:
            family = _family(span)
            if family not in colours:
                family = "others"
            blocks[family].append(
                (row, span.start_us / 1000, span.duration_us / 1000, _hover(span))
            )
    for family, colour in colours.items():
        chart.blocks(blocks[family], colour, shortened(family, 24))


def _family_colours(line: Timeline) -> dict[str, str]:
    """Give the costliest operators a colour each. Copies are always vermilion."""
    spent: Counter[str] = Counter()
    for lane in line.lanes:
        for span in lane.spans:
            if _family(span) == span.operator:
                spent[span.operator] += round(span.duration_us)
    costliest = [operator for operator, _ in spent.most_common()]
    colours = dict(zip(costliest, theme.SERIES, strict=False))
    return colours | {"copies": theme.VERMILION, "others": theme.GREY}


def _family(span: Span) -> str:
    if span.operator.startswith(("Memcpy", "h2d", "d2h", "d2d")):
        return "copies"
    return span.operator or "others"


def _hover(span: Span) -> str:
    time = duration_us(span.duration_us)
    return f"{theme.label(span.name, 90)}<br>{theme.label(span.operator)} {time}"


VIEWS = {
    "timeline": typical_run,
    "operators": lambda trace: ranking(trace, "operator"),
    "nodes": lambda trace: ranking(trace, "node"),
    "shapes": lambda trace: ranking(trace, "shape"),
    "modules": modules,
    "runs": runs,
    "accounting": accounting,
    "memory": memory,
    "overview": overview,
    "first-run": first_run,
}
MAIN_VIEWS = ("operators",)  # A report has the viewer too, with its timeline.
