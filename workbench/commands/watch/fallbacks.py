"""Findings on where a program's sessions ran, and on what ONNX Runtime said meanwhile."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from workbench.commands.doctor.gpus import driver_from_smi
from workbench.commands.watch.journals import Note, ProcessJournal
from workbench.commands.watch.result import Watch, WatchedSession
from workbench.commands.watch.sessions import SessionGroup
from workbench.diagnosis.logs.cleaning import uncoloured
from workbench.diagnosis.logs.recognition import recognise
from workbench.eps import Provider, describe_provider
from workbench.results.records import Finding
from workbench.results.text import counted, duration, shell_word, shortened

# The program's own lines may be among them, and are not kept.
_OF_ORT = re.compile(
    r"^.*(?:\[[WEF]:onnxruntime|\[ONNXRuntimeError\]|Specified provider ').*", re.M
)
# If that mattered, it is a silent fallback. Many programs list every provider that they can use.
_MISSING_PROVIDER = re.compile(r"Specified provider '.*")
# These keep the saved log small, and the messages short enough to read.
_MOST_LINES = 200
_LONGEST_LINE = 2000
_LONGEST_LINE_QUOTED = 300
_LONGEST_ERROR_QUOTED = 400
_MOST_UNKNOWN_ERRORS = 3


def _ort_lines(texts: Iterable[str]) -> str:
    """Return the distinct lines that ONNX Runtime wrote in these texts."""
    lines = []
    for text in texts:
        lines += _OF_ORT.findall(uncoloured(text))
    distinct = list(dict.fromkeys(lines))[:_MOST_LINES]
    return "\n".join(shortened(line, _LONGEST_LINE) for line in distinct)


def _all_notes(journals: Sequence[ProcessJournal], kind: str) -> Iterator[Note]:
    for process in journals:
        yield from process.notes[kind]


def whole_log(journals: Sequence[ProcessJournal], unsent: str) -> str:
    """Return ONNX Runtime's lines from all processes, followed by the errors that it raised."""
    texts = [note["text"] for note in _all_notes(journals, "log")]
    errors = dict.fromkeys(note["text"] for note in _all_notes(journals, "error"))
    parts = [_ort_lines([*texts, unsent]), *errors]
    return "\n".join(part for part in parts if part)


def placement_findings(session: WatchedSession, group: SessionGroup) -> Iterator[Finding]:
    """Yield the one thing that matters most about where a session ran, if there is any."""
    wanted = _wanted_provider(session)
    if wanted and wanted.name not in session.providers_got:
        yield _silent_fallback(session, wanted, group)
    elif session.evidence == "emulated":
        yield _emulated(session)
    elif wanted and session.nodes is None:
        yield _placement_unknown(session, wanted)
    elif wanted and session.nodes:
        yield from _mostly_on_cpu(session.name, session.nodes)
    elif not wanted and session.provider == "cpu":
        yield from _gpu_not_asked_for(session, group)


def _asked_providers(session: WatchedSession) -> list[Provider]:
    """Return the providers that the program asked for, without those that never run a node."""
    providers = [describe_provider(name) for name in session.providers_asked]
    return [provider for provider in providers if not provider.skip]


def _wanted_provider(session: WatchedSession) -> Provider | None:
    """Return the first provider other than the CPU that the program asked for."""
    for provider in _asked_providers(session):
        if not provider.is_cpu:
            return provider
    return None


def _available_providers(group: SessionGroup) -> list[Provider]:
    return [describe_provider(name) for name in group.first.about["available"]]


def _emulated(session: WatchedSession) -> Finding:
    message = f"{session.name} ran on {session.provider} with an emulated device, not a real GPU."
    remedy = "`workbench doctor` says why."
    data = {"provider": session.provider}
    return Finding("emulated", "warning", message, remedy, subject=session.name, data=data)


def _placement_unknown(session: WatchedSession, wanted: Provider) -> Finding:
    message = f"This ONNX Runtime does not say which nodes of {session.name} {wanted.name} runs."
    remedy = f"`workbench select {shell_word(session.model)} --require {wanted.name}` finds out."
    data = {"provider": wanted.name}
    return Finding("placement-unknown", "info", message, remedy, subject=session.name, data=data)


def _mostly_on_cpu(name: str, nodes: dict[str, int]) -> Iterator[Finding]:
    on_cpu = nodes.get("cpu", 0)
    total = sum(nodes.values())
    if on_cpu > total / 2:
        message = f"{name} leaves {on_cpu} of its {total} nodes on the CPU."
        remedy = "Run `workbench report` on the recording to see why."
        data = {"cpu_nodes": on_cpu, "nodes": total}
        yield Finding("mostly-on-cpu", "warning", message, remedy, subject=name, data=data)


def _gpu_not_asked_for(session: WatchedSession, group: SessionGroup) -> Iterator[Finding]:
    for provider in _available_providers(group):
        is_plain_gpu = provider.memory and not provider.builds_engine
        if not is_plain_gpu or (provider.uses_cuda and not driver_from_smi()):
            continue
        message = (
            "The program does not ask for a GPU, although its ONNX Runtime includes "
            f"{provider.name}."
        )
        remedy = "Run `workbench tune` on the recording to try the GPU."
        data = {"provider": provider.name}
        yield Finding("gpu-not-asked-for", "info", message, remedy, subject=session.name, data=data)
        break


class _Fallback(NamedTuple):
    """Why a session did not get the provider that it asked for."""

    why: str
    remedy: str
    cause: Finding | None = None  # the known error in the log that shows it


def _silent_fallback(session: WatchedSession, wanted: Provider, group: SessionGroup) -> Finding:
    fallback = _why_not(wanted, session, group)
    message = (
        f"{session.name} asked for {wanted.name}, but ran on {session.provider}: {fallback.why} "
        f"Its {counted(session.runs, 'call')} took {duration(session.run_ms)} on that provider."
    )
    data: dict[str, Any] = {
        "wanted": wanted.name,
        "provider": session.provider,
        "calls": session.runs,
        "run_ms": session.run_ms,
    }
    if fallback.cause:
        data["cause"] = fallback.cause.id
        data["cause_provider"] = fallback.cause.data.get("provider", "")
    return Finding(
        "silent-fallback", "warning", message, fallback.remedy, subject=session.name, data=data
    )


def _why_not(wanted: Provider, session: WatchedSession, group: SessionGroup) -> _Fallback:
    if _asked_providers(session)[0].is_cpu:
        why = "the CPU is first in the list of providers, so it gets every node."
        return _Fallback(why, f"Put {wanted.ort_name} first.")
    if any(describe_provider(name).name == wanted.name for name in group.note["got"]):
        remedy = "Run `workbench report` on the recording to see the reason for each node."
        return _Fallback(f"{wanted.name} supports none of its nodes.", remedy)
    if wanted.ort_name in group.note["plugins"] and not group.note["device_kinds"]:
        why = "it is a plugin, and naming a plugin in `providers` has no effect."
        return _Fallback(why, "Add it with `SessionOptions.add_provider_for_devices`.")
    if all(provider.name != wanted.name for provider in _available_providers(group)):
        about = group.first.about
        why = f"{about['wheel']} {about['onnxruntime']} does not include {wanted.name}."
        return _Fallback(why, wanted.install)
    return _why_it_did_not_start(wanted, group)


def _why_it_did_not_start(wanted: Provider, group: SessionGroup) -> _Fallback:
    logs = [note["text"] for _, note in group.notes("log")]
    caught_errors = [note["text"] for note in group.first.notes["error"] if not note["raised"]]
    said = "\n".join([_ort_lines(logs), *caught_errors])
    start = f"{wanted.name} did not start"
    for known in recognise(said):
        if known.severity != "info":
            return _Fallback(f"{start}. {known.message}", known.remedy, cause=known)

    last_line = said.strip().rpartition("\n")[2]
    if last_line:
        why = f"{start}. ONNX Runtime said: {shortened(last_line, _LONGEST_LINE_QUOTED)}"
    elif not logs:
        why = (
            f"{start}. ONNX Runtime may have printed why; its log is copied only in a program "
            "with one thread."
        )
    else:
        why = f"{start}, and ONNX Runtime's log does not say why."
    python = shell_word(group.first.about["executable"])
    return _Fallback(why, f"`workbench doctor --python {python}` finds the cause.")


def log_findings(
    result: Watch, journals: Sequence[ProcessJournal], earlier: Sequence[Finding]
) -> Iterator[Finding]:
    """Yield the errors in the log, but not one that an earlier finding gave as its cause."""
    told = {(finding.data.get("cause"), finding.data.get("cause_provider")) for finding in earlier}
    for known in recognise(_MISSING_PROVIDER.sub("", result.log)):
        if (known.id, known.data.get("provider", "")) not in told:
            yield known

    raised = dict.fromkeys(note["text"] for note in _all_notes(journals, "error") if note["raised"])
    unknown = [text for text in raised if not recognise(text)]
    for text in unknown[:_MOST_UNKNOWN_ERRORS]:
        quoted = shortened(text, _LONGEST_ERROR_QUOTED)
        message = f"ONNX Runtime raised an error in the program: {quoted}"
        remedy = "Check the model with `workbench inspect`."
        yield Finding("program-error", "warning", message, remedy)
