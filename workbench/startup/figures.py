"""Figures of a compilation."""

from plotly.graph_objects import Figure

from workbench.results import theme
from workbench.results.text import duration
from workbench.startup.result import Compilation

_PHASES = {
    "python_ms": ("start Python", theme.GREY),
    "import_ms": ("import ONNX Runtime", theme.SKY),
    "provider_ms": ("load the provider", theme.BLUE),
    "create_ms": ("create the session", theme.VERMILION),
    "first_run_ms": ("first run", theme.GREEN),
}


def phases(result: Compilation) -> Figure:
    note = f"The median of {len(result.variants[0].starts)} fresh processes. "
    note += "The first run is emulated." if result.evidence == "emulated" else "Measured."
    names = [each.name for each in result.variants]
    title = f"From process start to first result on {result.provider}"
    chart = theme.bar_figure(title, note, "milliseconds", names)
    ends = [0.0] * len(names)
    for phase, (name, colour) in _PHASES.items():
        times = [each.typical(phase) for each in result.variants]
        theme.add_bars(chart, name, times, colour)
        ends = [end + each for end, each in zip(ends, times, strict=True)]
    theme.label_ends(chart, ends, [duration(each.first_result_ms) for each in result.variants])
    return chart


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
