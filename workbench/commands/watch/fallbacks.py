"""Findings on where a program's sessions ran, and on what ONNX Runtime said meanwhile."""

import re
from collections.abc import Iterator, Sequence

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
        why, remedy = _why_not(wanted, asked, available, group)
        message = (
            f"{session.name} asked for {wanted.name}, but ran on {session.provider}: {why} {cost}"
        )
        yield Finding("silent-fallback", "warning", message, remedy)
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


def _why_not(
    wanted: Provider, asked: list[Provider], available: list[Provider], group: SessionGroup
) -> tuple[str, str]:
    about = group.first.about
    doctor = f"`workbench doctor --python {shell_word(about['executable'])}` finds the cause."
    if asked[0].is_cpu:
        return (
            "the CPU is first in the list of providers, so it gets every node.",
            f"Put {wanted.ort_name} first.",
        )
    if wanted.name in (describe_provider(each).name for each in group.note["got"]):
        remedy = "Run `workbench report` on the recording to see the reason for each node."
        return f"{wanted.name} supports none of its nodes.", remedy
    if wanted.ort_name in group.note["plugins"] and not group.note["device_kinds"]:
        remedy = "Add it with `SessionOptions.add_provider_for_devices`."
        return "it is a plugin, and naming a plugin in `providers` has no effect.", remedy
    if wanted.name not in (each.name for each in available):
        return (
            f"{about['wheel']} {about['onnxruntime']} does not include {wanted.name}.",
            wanted.install,
        )
    errors = [note["text"] for note in group.first.notes["error"] if not note["raised"]]
    said = "\n".join([_ort_lines([note["text"] for _, note in group.notes("log")]), *errors])
    for known in (each for each in recognise(said) if each.severity != "info"):
        return f"{wanted.name} did not start. {known.message}", known.remedy
    if last := said.strip().rpartition("\n")[2]:
        return f"{wanted.name} did not start. ONNX Runtime said: {shortened(last, 300)}", doctor
    if not any(group.notes("log")):
        why = "its log is copied only in a program with one thread"
        return f"{wanted.name} did not start. ONNX Runtime may have printed why; {why}.", doctor
    return f"{wanted.name} did not start, and ONNX Runtime's log does not say why.", doctor


def log_findings(result: Watch, journals: Sequence[ProcessJournal], said: str) -> Iterator[Finding]:
    """`said` is what other findings have told already."""
    known = recognise(_MISSING_PROVIDER.sub("", result.log))
    yield from (each for each in known if each.remedy not in said)
    raised = (note["text"] for own in journals for note in own.notes["error"] if note["raised"])
    for text in [each for each in dict.fromkeys(raised) if not recognise(each)][:3]:
        message = f"ONNX Runtime raised an error in the program: {shortened(text, 400)}"
        yield Finding(
            "program-error", "warning", message, "Check the model with `workbench inspect`."
        )
