"""The faults that only the user can remove, as actions that a report can rank beside its gains."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from workbench.batch.report.findings import Occurrence
from workbench.batch.report.result import Action
from workbench.commands.watch.result import Watch
from workbench.results.text import number

_Data = dict[str, Any]
_MOST_SAVED = 0.99  # Some of the time is always left, whatever an estimate says.


def _repeated_tokens_ms(data: _Data) -> float:
    tokens = data["repeated_tokens"] + data["new_tokens"]
    return float(data["run_ms"] * data["repeated_tokens"] / tokens)


# What to do about each fault, and the most time that doing so can save.
_FAULTS: dict[str, tuple[str, Callable[[_Data], float]]] = {
    "session-recreated": ("Create the session of {} once.", lambda data: data["recreated_ms"]),
    "kv-cache-unused": ("Run {} with a KV cache.", _repeated_tokens_ms),
    "mostly-padding": ("Pad the inputs of {} less.", lambda data: data["padding_ms"]),
    "session-before-fork": (
        "Create the session of {} after the fork.",
        lambda data: data["run_ms"] * (1 - 1 / data["threads"]),
    ),
}
# The sections whose warnings are about what the user runs, and not about how it was measured.
_KINDS_WITH_FAULTS = ("watch", "profile", "doctor")
_NOT_FAULTS = (
    "emulated", "profiler-distortion", "host-side-times", "event-cap-reached", "only-first-run",
    "agreement-unproven", "recording-stopped",
)  # fmt: skip
_PROVIDER_FAULTS = ("silent-fallback", "provider-unavailable")


def costed_faults(
    occurrences: Iterable[Occurrence], recording: Watch
) -> Iterator[tuple[Action, Occurrence]]:
    """Yield an action for each fault of a program whose cost is known, with its finding."""
    sessions = {session.name: session for session in recording.sessions}
    for occurrence in occurrences:
        finding = occurrence.finding
        session = sessions.get(finding.subject)
        if finding.severity == "info" or session is None or not finding.data:
            continue
        if finding.id in _FAULTS:
            advice, wasted_ms = _FAULTS[finding.id]
            saved_ms = wasted_ms(finding.data)
        elif finding.id == "batches-would-gain":
            advice = "Call {} with batches."
            saved_ms = session.run_ms * (1 - 1 / finding.data["speedup"])
        else:
            continue
        saved_share = min(saved_ms / session.total_ms, 1) * recording.share_of(session)
        speedup = 1 / (1 - min(saved_share, _MOST_SAVED))
        action = Action(
            advice=advice.format(session.name),
            gain=f"The program could be up to {number(speedup)}× as fast (estimated).",
            speedup=speedup,
            section=occurrence.section,
            reason=finding.message,
            how=finding.remedy,
            is_estimate=True,
        )
        yield action, occurrence


def first_fault(
    occurrences: Iterable[Occurrence], *, of_provider: bool = False
) -> Occurrence | None:
    """Return the most urgent fault of the model, the program or the machine, if there is one."""
    for occurrence in occurrences:
        finding = occurrence.finding
        if finding.severity == "info" or finding.id in _NOT_FAULTS:
            continue
        if finding.id in _PROVIDER_FAULTS:
            return occurrence
        if occurrence.kind in _KINDS_WITH_FAULTS and not of_provider:
            return occurrence
    return None
