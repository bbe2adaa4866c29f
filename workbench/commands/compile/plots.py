"""Figures of a compilation."""

from itertools import accumulate

from plotly.graph_objects import Figure

from workbench.commands.compile.result import Compilation, typical
from workbench.results import theme
from workbench.results.text import duration

_COLOURS = {
    "start Python": theme.GREY,
    "import ONNX Runtime": theme.SKY,
    "load the provider": theme.BLUE,
    "create the session": theme.VERMILION,
    "read the model": theme.YELLOW,
    "optimize the graph": theme.ORANGE,
    "partition and compile": theme.VERMILION,
    "unattributed": theme.PURPLE,
    "first run": theme.GREEN,
}
_TIMED = {
    "start Python": "python_ms",
    "import ONNX Runtime": "import_ms",
    "load the provider": "provider_ms",
    "create the session": "create_ms",
    "first run": "first_run_ms",
}


def _note(result: Compilation) -> str:
    note = f"The median of {len(result.variants[0].starts)} fresh processes, file cache warm. "
    return note + ("The first run is emulated." if result.evidence == "emulated" else "Measured.")


def phases(result: Compilation) -> Figure:
    title, shown = f"From process start to first result on {result.provider}", result.variants
    chart = theme.bar_figure(title, _note(result), "milliseconds", [each.name for each in shown])
    for name, field in _TIMED.items():
        theme.add_bars(chart, name, [typical(list(v.starts), field) for v in shown], _COLOURS[name])
    totals = [each.first_result_ms for each in shown]
    theme.label_ends(chart, totals, [duration(total) for total in totals])
    return chart


def waterfall(result: Compilation) -> Figure:
    rows = [
        (each.name, phase, end)
        for each in result.variants
        for phase, end in zip(each.phases, accumulate(p.ms for p in each.phases), strict=True)
        if each.creations
    ]
    note = f"{_note(result)} ≈ is estimated: a share of a logged creation."
    names = [f"{variant}: {phase.name}" for variant, phase, _ in rows]
    chart = theme.bar_figure("Where start-up goes", note, "milliseconds from process start", names)
    style = {"base": [end - phase.ms for _, phase, end in rows], "showlegend": False}
    colours = [_COLOURS[phase.name] for _, phase, _ in rows]
    theme.add_bars(chart, "phase", [phase.ms for _, phase, _ in rows], colours, **style)
    texts = ["≈ " * phase.estimated + duration(phase.ms) for _, phase, _ in rows]
    theme.label_ends(chart, [end for _, _, end in rows], texts)
    return chart.update_layout(barmode="overlay", height=185 + 24 * len(rows))


def session(result: Compilation) -> Figure:
    note = "Measured in fresh processes, the provider already loaded. Median and 95% interval."
    variants = result.variants
    title = f"Creating the session on {result.provider}"
    chart = theme.bar_figure(title, note, "milliseconds", [each.name for each in variants])
    times = [each.create_ms for each in variants]
    errors = theme.whiskers(times, [each.create_ci_ms for each in variants])
    colour = theme.provider_colour(result.provider)
    theme.add_bars(chart, "median", times, colour, error_x=errors, showlegend=False)
    ends = [each.create_ci_ms[1] if each.create_ci_ms else each.create_ms for each in variants]
    theme.label_ends(chart, ends, [duration(each) for each in times])
    return chart


VIEWS = {"phases": phases, "waterfall": waterfall, "session": session}
