"""Plots of a compilation."""

from workbench.commands.compile.result import TIMED_PHASES, Compilation, Phase, Variant, typical
from workbench.results import theme
from workbench.results.text import duration
from workbench.results.theme import Plot

_COLOURS = {
    "start Python": theme.GREY,
    "import ONNX Runtime": theme.SKY,
    "load the provider": theme.BLUE,
    "create the session": theme.VERMILION,
    "first run": theme.GREEN,
    "read the model": theme.YELLOW,
    "optimize the graph": theme.ORANGE,
    "partition and compile": theme.VERMILION,
}


def _note(result: Compilation) -> str:
    counts = [len(variant.starts) for variant in result.variants]
    note = f"The median of {max(counts)} new processes" if max(counts) > 1 else "One new process"
    if min(counts) < max(counts):
        note += " (one where it is slow)"
    if result.evidence == "emulated":
        return f"{note}, with a warm file cache. The first run is emulated."
    return f"{note}, with a warm file cache. Measured."


def phases(result: Compilation) -> Plot:
    """Draw each variant's time to its first result, as one bar of five phases."""
    title = f"From process start to first result on {result.provider}"
    names = [variant.name for variant in result.variants]
    chart = theme.bar_plot(title, _note(result), "milliseconds", names)
    for field, phase in TIMED_PHASES.items():
        times = [_phase_ms(variant, field) for variant in result.variants]
        chart.bars(times, _COLOURS[phase], phase)
    return chart.label_ends(duration(variant.first_result_ms) for variant in result.variants)


def _phase_ms(variant: Variant, field: str) -> float:
    """Return the phase as it counts in the variant's total, where it may be of all variants."""
    for phase in variant.phases:
        if phase.name == TIMED_PHASES[field]:
            return phase.ms
    return typical(variant.starts, field)


def waterfall(result: Compilation) -> Plot:
    """Draw the phases of the source and of the best variant, each where the one before ends."""
    shown = []
    names = []
    starts_ms = []
    for variant in result.broken_down:
        start_ms = 0.0
        for phase in variant.phases:
            if phase.is_known:
                shown.append(phase)
                names.append(f"{variant.name}: {phase.name}")
                starts_ms.append(start_ms)
                start_ms += phase.ms
    note = f"{_note(result)} Times with ≈ are estimated from the log of one session."
    axis = "milliseconds from process start"
    chart = theme.bar_plot("Where start-up goes", note, axis, names, 24, barmode="overlay")
    colours = [_COLOURS.get(phase.name, theme.PURPLE) for phase in shown]
    chart.bars([phase.ms for phase in shown], colours, base=starts_ms)
    return chart.label_ends(_phase_label(phase) for phase in shown)


def _phase_label(phase: Phase) -> str:
    if phase.estimated:
        return f"≈ {duration(phase.ms)}"
    return duration(phase.ms)


def session(result: Compilation) -> Plot:
    """Draw each variant's time to create its session, with the 95% interval."""
    title = f"Creating the session on {result.provider}"
    note = "Measured in new processes, after loading the provider. Median and 95% interval."
    names = [variant.name for variant in result.variants]
    times = [variant.create_ms for variant in result.variants]
    intervals = [variant.create_ci_ms for variant in result.variants]
    chart = theme.bar_plot(title, note, "milliseconds", names)
    chart.bars(times, theme.provider_colour(result.provider), intervals=intervals)
    return chart.label_ends(map(duration, times))


VIEWS = {"phases": phases, "waterfall": waterfall, "session": session}
MAIN_VIEWS = ("phases",)
