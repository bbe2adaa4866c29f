"""Plots of a build."""

from workbench.commands.footprint.result import Footprint
from workbench.results import theme
from workbench.results.text import size
from workbench.results.theme import Plot

_MOST_BARS = 12  # More would crowd the plot, and the table has them all.
_ORIGINS = {"the build": theme.BLUE, "a plugin or driver": theme.ORANGE, "the system": theme.GREY}
_VERDICTS = {"native": theme.GREEN, "compiled at start-up": theme.ORANGE, "cannot run": theme.GREY}
_GENERATIONS = {
    61: "GTX 10", 70: "V100", 75: "T4, RTX 20", 80: "A100", 86: "RTX 30", 89: "RTX 40, L4",
    90: "H100", 100: "B200", 120: "RTX 50", 121: "GB10",
}  # fmt: skip


def sizes(result: Footprint) -> Plot:
    """Draw the largest libraries, and how much of each is GPU code."""
    shown = result.libraries[:_MOST_BARS]
    names = [library.file_name for library in shown]
    chart = theme.bar_plot(f"The libraries of {result.source}", "Read from the files.", "MB", names)
    host_mb = [(library.file_bytes - library.gpu_code_bytes) / 1e6 for library in shown]
    chart.bars(host_mb, theme.BLUE, "host code and data")
    gpu_mb = [library.gpu_code_bytes / 1e6 for library in shown]
    if any(gpu_mb):
        chart.bars(gpu_mb, theme.GREEN, "GPU code")
    return chart.label_ends(size(library.file_bytes) for library in shown)


def loaded(result: Footprint) -> Plot:
    """Draw the largest libraries that the model loads, by where they come from."""
    title = "What the model really loads"
    shown = result.loaded[:_MOST_BARS]
    if not shown:
        return theme.empty_plot(title, "No model was run.")
    note = (
        f"Measured on {result.loaded_for}: the files loaded by one run, besides Python and numpy."
    )
    chart = theme.bar_plot(title, note, "MB", [library.name for library in shown])
    origins = [f"from {library.origin}" for library in shown]
    colours = {f"from {origin}": colour for origin, colour in _ORIGINS.items()}
    chart.bars_by_group([library.file_bytes / 1e6 for library in shown], origins, colours)
    return chart.label_ends(size(library.file_bytes) for library in shown)


def gpus(result: Footprint) -> Plot:
    """Draw how the build runs on each generation of NVIDIA's GPUs."""
    title = "Which NVIDIA GPUs this build runs on"
    code = result.architectures
    if code is None:
        return theme.empty_plot(title, "This build has no CUDA provider.")
    note = f"Read from the CUDA provider: {code}."
    rows = list(reversed(_VERDICTS))
    axis = {"categoryorder": "array", "categoryarray": rows, "range": [-0.5, len(rows) - 0.5]}
    chart = theme.plot(title, note, "compute capability", height=290, yaxis=axis)
    names = [f"{gpu / 10}<br>{name}" for gpu, name in _GENERATIONS.items()]
    verdicts = [code.support(gpu) for gpu in _GENERATIONS]
    colours = [_VERDICTS[verdict] for verdict in verdicts]
    return chart.dots(names, verdicts, colours, marker={"size": 18}, hoverinfo="skip")


VIEWS = {"sizes": sizes, "loaded": loaded, "gpus": gpus}
MAIN_VIEWS = ("loaded", "sizes")
