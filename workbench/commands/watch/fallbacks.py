"""Findings on where a program's sessions ran, and on what ONNX Runtime said meanwhile."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from workbench.commands.doctor.gpus import driver_from_smi
from workbench.commands.watch.journals import ProcessJournal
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
_MOST_LINES = 200


def _ort_lines(texts: Sequence[str]) -> str:
    lines = dict.fromkeys(line for text in texts for line in _OF_ORT.findall(uncoloured(text)))
    return "\n".join(shortened(line, 2000) for line in [*lines][:_MOST_LINES])


def whole_log(journals: Sequence[ProcessJournal], unsent: str) -> str:
    logs = _ort_lines([*(note["text"] for own in journals for note in own.notes["log"]), unsent])
    errors = dict.fromkeys(note["text"] for own in journals for note in own.notes["error"])
    return "\n".join(filter(None, [logs, *errors]))


def placement_findings(session: WatchedSession, group: SessionGroup) -> Iterator[Finding]:
    asked = [each for each in map(describe_provider, session.providers_asked) if not each.skip]
    wanted = next((each for each in asked if not each.is_cpu), None)
    available = [describe_provider(each) for each in group.first.about["available"]]
    cost = f"Its {counted(session.runs, 'call')} took {duration(session.run_ms)} on that provider."
    if wanted and wanted.name not in session.providers_got:
        fallback = _why_not(wanted, asked, available, group)
        message = (
            f"{session.name} asked for {wanted.name}, but ran on {session.provider}: "
            f"{fallback.why} {cost}"
        )
        data = {"wanted": wanted.name, "provider": session.provider}
        if fallback.cause:
            data["cause"] = fallback.cause.id
            data["cause_provider"] = fallback.cause.data.get("provider", "")
        yield Finding("silent-fallback", "warning", message, fallback.remedy, session.name, data)
    elif session.evidence == "emulated":
        message = (
            f"{session.name} ran on {session.provider} with an emulated device, not a real GPU."
        )
        yield Finding("emulated", "warning", message, "`workbench doctor` says why.")
    elif wanted and session.nodes is None:
        message = (
            f"This ONNX Runtime does not say which nodes of {session.name} {wanted.name} runs."
        )
        remedy = (
            f"`workbench select {shell_word(session.model)} --require {wanted.name}` finds out."
        )
        yield Finding("placement-unknown", "info", message, remedy)
    elif (
        wanted
        and session.nodes
        and (left := session.nodes.get("cpu", 0)) > sum(session.nodes.values()) / 2
    ):
        message = (
            f"{session.name} leaves {left} of its {sum(session.nodes.values())} nodes on the CPU."
        )
        yield Finding(
            "mostly-on-cpu",
            "warning",
            message,
            "Run `workbench report` on the recording to see why.",
        )
    elif not wanted and session.provider == "cpu":
        gpus = [each for each in available if each.memory and not each.builds_engine]
        for each in [each for each in gpus if not each.uses_cuda or driver_from_smi()][:1]:
            message = (
                "The program does not ask for a GPU, although its ONNX Runtime includes "
                f"{each.name}."
            )
            remedy = "Run `workbench tune` on the recording to try the GPU."
            yield Finding("gpu-not-asked-for", "info", message, remedy)


class _Fallback(NamedTuple):
    why: str
    remedy: str
    cause: Finding | None = None  # the known error in the log that shows it


def _why_not(
    wanted: Provider, asked: list[Provider], available: list[Provider], group: SessionGroup
) -> _Fallback:
    about = group.first.about
    doctor = f"`workbench doctor --python {shell_word(about['executable'])}` finds the cause."
    if asked[0].is_cpu:
        return _Fallback(
            "the CPU is first in the list of providers, so it gets every node.",
            f"Put {wanted.ort_name} first.",
        )
    if wanted.name in (describe_provider(each).name for each in group.note["got"]):
        remedy = "Run `workbench report` on the recording to see the reason for each node."
        return _Fallback(f"{wanted.name} supports none of its nodes.", remedy)
    if wanted.ort_name in group.note["plugins"] and not group.note["device_kinds"]:
        remedy = "Add it with `SessionOptions.add_provider_for_devices`."
        why = "it is a plugin, and naming a plugin in `providers` has no effect."
        return _Fallback(why, remedy)
    if wanted.name not in (each.name for each in available):
        return _Fallback(
            f"{about['wheel']} {about['onnxruntime']} does not include {wanted.name}.",
            wanted.install,
        )
    errors = [note["text"] for note in group.first.notes["error"] if not note["raised"]]
    said = "\n".join([_ort_lines([note["text"] for _, note in group.notes("log")]), *errors])
    for known in (each for each in recognise(said) if each.severity != "info"):
        return _Fallback(f"{wanted.name} did not start. {known.message}", known.remedy, known)
    if last := said.strip().rpartition("\n")[2]:
        return _Fallback(
            f"{wanted.name} did not start. ONNX Runtime said: {shortened(last, 300)}", doctor
        )
    if not any(group.notes("log")):
        why = "its log is copied only in a program with one thread"
        return _Fallback(
            f"{wanted.name} did not start. ONNX Runtime may have printed why; {why}.", doctor
        )
    return _Fallback(
        f"{wanted.name} did not start, and ONNX Runtime's log does not say why.", doctor
    )


def log_findings(
    result: Watch, journals: Sequence[ProcessJournal], earlier: Sequence[Finding]
) -> Iterator[Finding]:
    """Yield the errors in the log, but not one that an earlier finding gave as its cause."""
    told = {(finding.data.get("cause"), finding.data.get("cause_provider")) for finding in earlier}
    for known in recognise(_MISSING_PROVIDER.sub("", result.log)):
        if (known.id, known.data.get("provider", "")) not in told:
            yield known
    raised = (note["text"] for own in journals for note in own.notes["error"] if note["raised"])
    for text in [each for each in dict.fromkeys(raised) if not recognise(each)][:3]:
        message = f"ONNX Runtime raised an error in the program: {shortened(text, 400)}"
        yield Finding(
            "program-error", "warning", message, "Check the model with `workbench inspect`."
        )
