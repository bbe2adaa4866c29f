"""Plots of a build."""

from workbench.commands.footprint.result import Footprint
from workbench.results import theme
from workbench.results.text import size
from workbench.results.theme import Plot

_MOST_BARS = 12  # More would crowd the plot, and the table has them all.
_ORIGINS = {"the build": theme.BLUE, "a plugin or driver": theme.ORANGE, "the system": theme.GREY}
_VERDICTS = {"native": theme.GREEN, "compiled at start-up": theme.ORANGE, "cannot run": theme.GREY}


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
    support = result.support_by_generation
    chart = theme.bar_plot(title, note, "", list(support), 24)
    chart.bars_by_group([1] * len(support), list(support.values()), _VERDICTS)
    chart.label_ends(support.values(), room=2)
    return chart.styled(xaxis={"visible": False}, showlegend=False)


VIEWS = {"sizes": sizes, "loaded": loaded, "gpus": gpus}
MAIN_VIEWS = ("loaded", "sizes")
