"""Node placements and pauses, from a verbose log."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from workbench.diagnosis.logs.entries import LONGEST_ENTRY, LogEntry
from workbench.diagnosis.logs.records import Gap, Placed
from workbench.eps import describe_provider
from workbench.results.text import plain, shortened

_LEAST_GAP_SECONDS = 0.001
_PLACED = re.compile(r"(?:Allnodes|Node\(s\))placedon\[(\w+)\]\.Numberofnodes:(\d+)")
_LISTED_NODE = re.compile(r"(\w+)\(.*\)")
_BUILD_ENDS = re.compile(
    r"Enginegenerationcompleted|[Ee]nginebuildfor.*took|Detected\d+inputsand\d+output|"
    r"Serializedengine|\]Serialized|TotalHostPersistentMemory|TotalActivationMemory"
)
_BUILD_GOES_ON = re.compile(
    r"[Tt]imingcacheinuse|[Bb]uildingengine|TimingRunner|Tactic|Autotuning|"
    r"Compilerbackendisused|Graphoptimizationtime"
)


def placements(log: list[LogEntry], text: str) -> tuple[Placed, ...]:
    # A pasted excerpt may have lost its timestamps.
    messages = [each.squeezed for each in log] or ["".join(s.split()) for s in text.splitlines()]
    groups: list[tuple[int, str, int, Counter[str]]] = []
    session, listing = 0, None
    for message in messages:
        session += message.endswith("Nodeplacements")
        if header := _PLACED.search(message):
            provider, listing = describe_provider(header[1]).name, Counter[str]()
            groups.append((session or 1, provider, int(header[2]), listing))
        elif listing is not None and (node := _LISTED_NODE.fullmatch(message[:LONGEST_ENTRY])):
            listing[node[1]] += 1
        else:
            listing = None
    return tuple(
        Placed(session=session, provider=provider, nodes=nodes, operators=dict(seen.most_common()))
        for session, provider, nodes, seen in groups
    )


def all_gaps(log: list[LogEntry]) -> Iterator[Gap]:
    for before, after in itertools.pairwise(log):
        if (seconds := after.seconds - before.seconds) >= _LEAST_GAP_SECONDS:
            yield Gap(
                seconds=round(seconds, 6),
                line=after.line,
                phase=_phase(before.squeezed, after.squeezed),
                before=_brief(before.text),
                after=_brief(after.text),
            )


def _phase(before: str, after: str) -> Any:
    """TensorRT reports each step when it is done, so the line after a pause names it."""
    if "Initbuilderkernellibrary" in after or "InitCUDA" in after:
        return "tensorrt-builder"
    if re.search(r"[Dd]e[Ss]erializ|Loadedenginesize", after):
        return "tensorrt-engine-load"
    if _BUILD_ENDS.search(after) or _BUILD_GOES_ON.search(before) or _BUILD_GOES_ON.search(after):
        return "tensorrt-engine-build"
    return "other"


def _brief(text: str) -> str:
    return shortened(" ".join(plain(text).split()), 160)
