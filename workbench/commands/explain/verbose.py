"""Node placements and pauses, from a verbose log, and the findings about them."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from workbench.diagnosis.logs.entries import LONGEST_ENTRY, LogEntry
from workbench.diagnosis.logs.records import Gap, GapPhase, Placed
from workbench.eps import describe_provider
from workbench.results.records import Finding
from workbench.results.text import counted, duration, plain, shortened

_LEAST_GAP_SECONDS = 0.001  # Nearly every pair of lines has a shorter one.
_LONG_PAUSE_SECONDS = 1  # Someone who waits notices this much.
_LONGEST_QUOTE = 160  # characters of a line, so that it fits a table
_MOST_LISTED = 10  # sessions, and providers of a session

# These patterns are for text without spaces, since a line may have been wrapped anywhere.
_PLACED = re.compile(r"(?:Allnodes|Node\(s\))placedon\[(\w+)\]\.Numberofnodes:(\d+)")
_LISTED_NODE = re.compile(r"(\w+)\(.*\)")
_BUILDER_MADE = re.compile(r"Initbuilderkernellibrary|InitCUDA")
_ENGINE_LOADED = re.compile(r"[Dd]e[Ss]erializ|Loadedenginesize")
_BUILD_ENDS = re.compile(
    r"Enginegenerationcompleted|[Ee]nginebuildfor.*took|Detected\d+inputsand\d+output|"
    r"Serializedengine|\]Serialized|TotalHostPersistentMemory|TotalActivationMemory"
)
_BUILD_GOES_ON = re.compile(
    r"[Tt]imingcacheinuse|[Bb]uildingengine|TimingRunner|Tactic|Autotuning|"
    r"Compilerbackendisused|Graphoptimizationtime"
)

# What happens in each phase, and the remedy.
_PHASES: dict[GapPhase, tuple[str, str]] = {
    "tensorrt-builder": (
        "Creating TensorRT's builder",
        "An engine cache does not save this time, but an EPContext model does. See `workbench "
        "compile`.",
    ),
    "tensorrt-engine-build": (
        "Building TensorRT engines",
        "Set `trt_engine_cache_enable` and shape profiles, or use `workbench compile`.",
    ),
    "tensorrt-engine-load": (
        "Loading TensorRT engines",
        "The engine cache was already used. To load faster, make the engine smaller.",
    ),
}


def placements(log: list[LogEntry], text: str) -> tuple[Placed, ...]:
    """Return the nodes that each session placed on each provider."""
    messages = [entry.squeezed for entry in log]
    if not log:  # A pasted excerpt may have lost its timestamps.
        messages = ["".join(line.split()) for line in text.splitlines()]

    listings: list[tuple[Placed, Counter[str]]] = []
    session = 0
    operators: Counter[str] | None = None  # of the list that is being read
    for message in messages:
        if message.endswith("Nodeplacements"):
            session += 1
        if header := _PLACED.search(message):
            provider = describe_provider(header[1]).name
            nodes = int(header[2])
            placed = Placed(session=max(session, 1), provider=provider, nodes=nodes, operators={})
            operators = Counter()
            listings.append((placed, operators))
        elif operators is not None:
            if node := _LISTED_NODE.fullmatch(message[:LONGEST_ENTRY]):
                operators[node[1]] += 1
            else:
                operators = None
    return tuple(replace(placed, operators=dict(seen.most_common())) for placed, seen in listings)


def placement_findings(placements: Sequence[Placed]) -> Iterator[Finding]:
    """Yield a finding for each of the first sessions."""
    sessions = list(dict.fromkeys(placed.session for placed in placements))
    for session in sessions[:_MOST_LISTED]:
        parts = [placed for placed in placements if placed.session == session]
        listed = parts[:_MOST_LISTED]
        where = ", ".join(f"{counted(part.nodes, 'node')} on {part.provider}" for part in listed)
        title = f"Session {session}" if len(sessions) > 1 else "The session"
        remedy = "`workbench select MODEL` says why a node stays on the CPU."
        if all(part.provider == "cpu" for part in parts):
            remedy = "If you expected a GPU, it is not used: run `workbench doctor`."
        yield Finding(
            "node-placement",
            "info",
            f"{title} has {where}.",
            remedy,
            subject=f"session {session}",
            data={"session": session, "nodes": {part.provider: part.nodes for part in listed}},
        )


def gaps(log: list[LogEntry]) -> list[Gap]:
    """Return the pauses between entries, longest first."""
    pauses = []
    for before, after in itertools.pairwise(log):
        seconds = after.seconds - before.seconds
        if seconds < _LEAST_GAP_SECONDS:
            continue
        gap = Gap(
            seconds=round(seconds, 6),  # The log has microseconds.
            line=after.line,
            phase=_phase(before.squeezed, after.squeezed),
            before=_brief(before.text),
            after=_brief(after.text),
        )
        pauses.append(gap)
    return sorted(pauses, key=lambda gap: -gap.seconds)


def gap_findings(gaps: Sequence[Gap]) -> Iterator[Finding]:
    """Yield the time of each known phase, and the longest pause if it has no known phase."""
    for phase, (activity, remedy) in _PHASES.items():
        total_ms = sum(round(gap.seconds * 1000) for gap in gaps if gap.phase == phase)
        if total_ms:
            message = f"{activity} took {duration(total_ms)}."
            yield Finding(phase, "info", message, remedy, data={"total_ms": total_ms})
    if not gaps:
        return
    longest = gaps[0]
    if longest.phase == "other" and longest.seconds >= _LONG_PAUSE_SECONDS:
        pause_ms = longest.seconds * 1000
        message = (
            f"The longest pause is {duration(pause_ms)}, before line {longest.line}, "
            f"after: {longest.before}"
        )
        remedy = (
            "Check whether your own code was running at that time. `workbench compile` measures "
            "each part of start-up."
        )
        data = {"pause_ms": pause_ms, "line": longest.line}
        yield Finding("longest-pause", "info", message, remedy, data=data)


def _phase(before: str, after: str) -> GapPhase:
    # TensorRT reports each step when it is done, so the line after a pause names it.
    if _BUILDER_MADE.search(after):
        return "tensorrt-builder"
    if _ENGINE_LOADED.search(after):
        return "tensorrt-engine-load"
    if _BUILD_ENDS.search(after) or _BUILD_GOES_ON.search(before) or _BUILD_GOES_ON.search(after):
        return "tensorrt-engine-build"
    return "other"


def _brief(text: str) -> str:
    return shortened(" ".join(plain(text).split()), _LONGEST_QUOTE)
