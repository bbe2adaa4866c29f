"""Figures of a build."""

from plotly.graph_objects import Figure

from workbench.commands.footprint.result import Footprint
from workbench.results import theme
from workbench.results.text import size

_MOST_BARS = 12
_ORIGINS = {"the build": theme.BLUE, "a plugin or driver": theme.ORANGE, "the system": theme.GREY}
_VERDICTS = {"native": theme.GREEN, "compiled at start-up": theme.ORANGE, "cannot run": theme.GREY}
_GENERATIONS = {
    61: "GTX 10", 70: "V100", 75: "T4, RTX 20", 80: "A100", 86: "RTX 30", 89: "RTX 40, L4",
    90: "H100", 100: "B200", 120: "RTX 50", 121: "GB10",
}  # fmt: skip


def sizes(result: Footprint) -> Figure:
    shown = result.libraries[:_MOST_BARS]
    names = [each.name.rpartition("/")[2] for each in shown]
    chart = theme.bar_figure(
        f"The libraries of {result.source}", "Read from the files.", "MB", names
    )
    on_gpu = [each.gpu_code_bytes / 1e6 for each in shown]
    rest = [(each.file_bytes - each.gpu_code_bytes) / 1e6 for each in shown]
    theme.add_bars(chart, "host code and data", rest, theme.BLUE)
    if any(on_gpu):
        theme.add_bars(chart, "GPU code", on_gpu, theme.GREEN)
    theme.label_ends(
        chart, [e.file_bytes / 1e6 for e in shown], [size(e.file_bytes) for e in shown]
    )
    return chart


def loaded(result: Footprint) -> Figure:
    title, shown = "What the model really loads", result.loaded[:_MOST_BARS]
    if not shown:
        return theme.empty_figure(title, "No model was run.")
    note = f"Measured on {result.loaded_for}: mapped after a run, beyond Python and numpy."
    chart = theme.bar_figure(title, note, "MB", [each.name for each in shown])
    for origin, colour in _ORIGINS.items():
        values = [each.file_bytes / 1e6 if each.origin == origin else None for each in shown]
        if any(values):
            theme.add_bars(chart, f"from {origin}", values, colour, showlegend=True)
    theme.label_ends(
        chart, [e.file_bytes / 1e6 for e in shown], [size(e.file_bytes) for e in shown]
    )
    return chart


def gpus(result: Footprint) -> Figure:
    title, code = "Which NVIDIA GPUs this build runs on", result.architectures
    if code is None:
        return theme.empty_figure(title, "This build has no CUDA provider.")
    chart = theme.figure(
        title, f"Read from the CUDA provider: {code}.", "compute capability", height=290
    )
    names = {gpu: f"{gpu / 10}<br>{name}" for gpu, name in _GENERATIONS.items()}
    for verdict, colour in _VERDICTS.items():
        own = [name for gpu, name in names.items() if code.support(gpu) == verdict]
        marker = {"color": colour, "size": 18}
        chart.add_scatter(
            x=own, y=[verdict] * len(own), mode="markers", marker=marker, hoverinfo="skip"
        )
    chart.update_xaxes(categoryorder="array", categoryarray=list(names.values()))
    chart.update_yaxes(
        categoryorder="array", categoryarray=list(_VERDICTS)[::-1], range=[-0.5, 2.5]
    )
    return chart.update_layout(showlegend=False)


VIEWS = {"sizes": sizes, "loaded": loaded, "gpus": gpus}
