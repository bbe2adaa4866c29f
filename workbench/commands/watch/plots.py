"""Plots of a recorded program."""

from itertools import cycle
from typing import NamedTuple

from workbench.commands.watch.result import BusySpan, CallShape, Watch, WatchedSession
from workbench.results import theme
from workbench.results.text import counted, dimensions, duration
from workbench.results.theme import Plot

# More of these would make a plot too crowded to read.
_MOST_LANES = 12
_MOST_POINTS = 500
_MOST_INPUTS_NAMED = 3
_LEAST_MS_IN_SECONDS = 2000  # A shorter timeline is labelled in milliseconds.
_LAST_LANE = "the rest of the program"


class _Series(NamedTuple):
    name: str
    colour: str


_SERIES = {
    "import": _Series("import onnxruntime", theme.PURPLE),
    "create": _Series("creating a session", theme.ORANGE),
    "run": _Series("calls", theme.BLUE),
    "outside": _Series("outside ONNX Runtime", theme.GREY),
}


def _largest_sessions(result: Watch) -> list[WatchedSession]:
    """Return the sessions that take the most time, in the order of their first use."""
    largest = sorted(result.sessions, key=lambda session: -session.total_ms)[:_MOST_LANES]
    return [session for session in result.sessions if session in largest]


def timeline(result: Watch) -> Plot:
    """Plot when each session was being made or run."""
    sessions = _largest_sessions(result)
    if result.wall_ms >= _LEAST_MS_IN_SECONDS:
        unit = "seconds"
        ms_per_unit = 1000
    else:
        unit = "milliseconds"
        ms_per_unit = 1
    names = [f"{session.name} ({session.provider})" for session in sessions]
    note = f"{duration(result.inside_ms)} of {duration(result.wall_ms)} is inside ONNX Runtime."
    chart = theme.bar_plot(f"{result.program}: timeline", note, unit, [*names, _LAST_LANE])

    lanes = {result.sessions.index(session): lane for lane, session in enumerate(sessions)}
    blocks: dict[str, list[tuple[int, float, float, str]]] = {kind: [] for kind in _SERIES}
    for span in _spans_and_gaps(result):
        if span.kind in ("create", "run") and span.session not in lanes:
            continue
        lane = lanes.get(span.session, len(sessions))
        text = _SERIES[span.kind].name
        if span.kind == "run":
            text = counted(span.count, "call")
        hover = f"{text}: {duration(span.ms)}"
        blocks[span.kind].append((lane, span.start_ms / ms_per_unit, span.ms / ms_per_unit, hover))
    for kind, series in _SERIES.items():
        chart.blocks(blocks[kind], series.colour, series.name)
    return chart.styled(xaxis={"range": [0, result.wall_ms / ms_per_unit]})


def _spans_and_gaps(result: Watch) -> list[BusySpan]:
    """Return the recorded spans in order, with one of the kind `outside` in each gap."""
    spans = []
    reached_ms = 0.0
    for span in sorted(result.stretches, key=lambda span: span.start_ms):
        if span.start_ms > reached_ms:
            spans.append(_gap(reached_ms, span.start_ms))
        spans.append(span)
        reached_ms = max(reached_ms, span.start_ms + span.ms)
    if result.wall_ms > reached_ms:
        spans.append(_gap(reached_ms, result.wall_ms))
    return spans


def _gap(start_ms: float, end_ms: float) -> BusySpan:
    return BusySpan(session=-1, kind="outside", start_ms=start_ms, ms=end_ms - start_ms, count=1)


def shares(result: Watch) -> Plot:
    """Plot each model's share of the time."""
    sessions = _largest_sessions(result)
    names = [session.name for session in sessions]
    note = "Calls that overlap share their time."
    title = "Each model's share of the time"
    chart = theme.bar_plot(title, note, "% of the time", [*names, _LAST_LANE])

    totals = []
    creating = []
    running = []
    for session in sessions:
        percent = 100 * result.share_of(session)
        creating_percent = percent * session.create_ms / (session.total_ms or 1)
        totals.append(percent)
        creating.append(creating_percent)
        running.append(percent - creating_percent)
    outside = 100 * (1 - result.inside_ms / result.wall_ms)
    percents_by_kind: dict[str, list[float]] = {
        "create": [*creating, 0],
        "run": [*running, 0],
        "outside": [*[0] * len(sessions), outside],
    }
    for kind, percents in percents_by_kind.items():
        chart.bars(percents, _SERIES[kind].colour, _SERIES[kind].name)
    return chart.label_ends(f"{percent:.0f}%" for percent in [*totals, outside])


def sizes(result: Watch) -> Plot:
    """Plot the time of a call against the size of its inputs."""
    title = "Time against input size"
    sessions = [session for session in _largest_sessions(result) if session.shapes]
    if not sessions:
        return theme.empty_plot(title, "No call was recorded.")
    note = "One dot for each shape. A larger dot stands for more of that model's calls."
    all_shapes: list[CallShape] = []
    for session in sessions:
        all_shapes += session.shapes
    x_axis = theme.axis_for([max(shape.input_bytes, 1) for shape in all_shapes], "kB of inputs")
    y_axis = theme.axis_for([shape.median_ms for shape in all_shapes], "median ms of a call")
    chart = theme.plot(title, note, xaxis=x_axis, yaxis=y_axis)

    for session, colour in zip(sessions, cycle(theme.SERIES)):
        shapes = sorted(session.shapes, key=lambda shape: -shape.runs)[:_MOST_POINTS]
        chart.dots(
            [max(shape.input_bytes, 1) / 1000 for shape in shapes],
            [shape.median_ms for shape in shapes],
            colour,
            session.name,
            marker={"size": [_dot_pixels(shape) for shape in shapes], "opacity": 0.75},
            hovertext=[_hover_text(shape) for shape in shapes],
        )
    return chart


def _dot_pixels(shape: CallShape) -> float:
    """Return a diameter from 7 to 23 pixels, so that the area grows with the share of calls."""
    return float(7 + 16 * shape.share**0.5)


def _hover_text(shape: CallShape) -> str:
    input_shapes = list(shape.inputs.values())[:_MOST_INPUTS_NAMED]
    return ", ".join([*map(dimensions, input_shapes), counted(shape.runs, "call")])


def memory(result: Watch) -> Plot:
    """Plot the resident memory of each process over time."""
    title = f"{result.program}: memory"
    if not result.memory:
        return theme.empty_plot(title, "The recording holds no readings of memory.")
    note = "Resident host memory, read after calls. A device's memory is not in it."
    chart = theme.plot(title, note, "seconds", "MB", yaxis={"rangemode": "tozero"})
    for process in result.memory:
        seconds = [ms / 1000 for ms in process.times_ms]
        megabytes = [count / 1e6 for count in process.resident_bytes]
        colour = theme.VERMILION if process.growth_bytes else theme.BLUE
        chart.curve(seconds, megabytes, colour, mode="lines")
    return chart


VIEWS = {"timeline": timeline, "shares": shares, "sizes": sizes, "memory": memory}
MAIN_VIEWS = ("timeline", "shares", "sizes")
