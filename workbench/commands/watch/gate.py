"""`watch --require`: fail a user's CI when a program's sessions are not on a provider."""

from collections.abc import Iterator, Sequence

from workbench.commands.watch.result import Watch, WatchedSession
from workbench.results.gates import USE_HARDWARE, Requirement, undecided, unmet_requirement
from workbench.results.records import Finding
from workbench.results.text import shell_word

_MOST_SESSIONS_NAMED = 5  # so that the message stays short
_SEE_REASON = "See the other findings of this recording for the reason, or run `workbench doctor`."


def requirement_findings(result: Watch, requirement: Requirement) -> Iterator[Finding]:
    """Yield the objections to a recording.

    Each session that was used must run on a required provider, and each of those must run a
    session.
    """
    used = [session for session in result.sessions if session.runs]
    if not used:
        used = list(result.sessions)
    missed = [session for session in used if session.provider not in requirement.names]
    idle = _idle_providers(requirement.names, used)

    if missed:
        yield _ran_elsewhere(requirement.names, missed[:_MOST_SESSIONS_NAMED])
    elif idle:
        message = f"No session ran on {' or '.join(idle)}."
        yield unmet_requirement(message, _SEE_REASON, data={"providers": idle})
    for session in used:
        if session.provider in requirement.names:
            yield from _session_objection(session, requirement)


def _idle_providers(names: list[str], sessions: Sequence[WatchedSession]) -> list[str]:
    busy: set[str] = set()
    for session in sessions:
        busy.update(session.providers_got)
    return [name for name in names if name not in busy]


def _ran_elsewhere(required: list[str], sessions: Sequence[WatchedSession]) -> Finding:
    where = "; ".join(f"{session.name} ran on {session.provider}" for session in sessions)
    message = f"{' or '.join(required)} is required, and {where}."
    ran_on = {session.name: session.provider for session in sessions}
    return unmet_requirement(message, _SEE_REASON, data={"providers": required, "ran_on": ran_on})


def _session_objection(session: WatchedSession, requirement: Requirement) -> Iterator[Finding]:
    start = f"{session.provider} is required, but"
    data = {"provider": session.provider}
    if requirement.refuses(session.evidence):
        message = f"{start} {session.name} ran on an emulated device."
        yield unmet_requirement(message, USE_HARDWARE, subject=session.name, data=data)
    elif session.nodes is None and session.provider != "cpu":
        message = f"{start} this ONNX Runtime does not say whether it runs nodes of {session.name}."
        command = f"workbench select {shell_word(session.model)} --require {session.provider}"
        remedy = f"Use a newer ONNX Runtime, or check with `{command}`."
        yield undecided(message, remedy, subject=session.name, data=data)
