"""What a selection means for the user."""

from collections.abc import Iterator

from msgspec.structs import replace

from workbench.commands.select.result import CandidateResult, Selection
from workbench.eps import describe_provider
from workbench.measure.benchmark import TIGHT
from workbench.measure.failures import lacks_gpu, unused_providers
from workbench.measure.findings import placement_findings
from workbench.measure.statistics import MARGIN
from workbench.results.records import Finding
from workbench.results.text import counted, duration, size, span

_CPU_NODE_REMEDIES = {
    "shape": (
        "These nodes only compute shapes, and are harmless. With fixed shapes, ONNX Runtime "
        "removes them."
    ),
    "operator": "Replace that operator at export, or move it to the model's start or end.",
    "opset": "Export the model at an opset for which the provider has that kernel.",
    "type": "Export that part of the model with a data type that the kernel supports.",
    "declined": "Check the node's attributes and shapes against the provider's documentation.",
    "unknown": "Look the operator up in the provider's documentation.",
}


def selection_findings(selection: Selection, named: bool, warming: list[str]) -> list[Finding]:
    findings = [*_verdict(selection), *_precision(selection), *_by_size(selection)]
    unused = [] if named else [each for each in selection.candidates if _lacks_its_gpu(each)]
    findings += unused_providers([each.provider for each in unused])
    for candidate in (each for each in selection.candidates if each not in unused):
        findings += _of_candidate(candidate, named)
        findings += _of_placement(candidate)
    if emulated := [each.label for each in selection.candidates if each.evidence == "emulated"]:
        message = (
            f"{' and '.join(emulated)} ran on an emulated device. The node placement and outputs "
            "are real. The speed was not measured, because it would say nothing about real "
            "hardware."
        )
        remedy = "To measure the speed, run this on a machine that has the real device."
        findings.append(Finding("emulated", "info", message, remedy))
    for label in warming:
        message = f"{label} was still getting faster when its warm-up time ran out."
        findings.append(Finding("warm-up-unfinished", "info", message, "Raise `--budget`."))
    return findings


def _lacks_its_gpu(each: CandidateResult) -> bool:
    return each.status == "unavailable" and lacks_gpu(describe_provider(each.provider))


def _verdict(selection: Selection) -> Iterator[Finding]:
    if selection.winner:
        remedy = f"Use {selection.winner}, and check at start-up that the session really has it."
        if selection.timed[0].provider == "cpu":
            remedy = f"Use {selection.winner} on this machine."
        yield Finding("winner", "info", selection.ranking, remedy)
    elif selection.timed:
        verdicts = {c.against_fastest.verdict for c in selection.contenders if c.against_fastest}
        message = (
            f"{selection.ranking} None of them is clearly more than {MARGIN:.0%} faster than the "
            "others."
        )
        remedy = "Use the one that is simplest to ship"
        remedy += "." if verdicts == {"same"} else ", or raise `--budget` on a quieter machine."
        yield Finding("too-close-to-call", "info", message, remedy)


def _by_size(selection: Selection) -> Iterator[Finding]:
    wins: dict[str, list[str]] = {}
    for each in selection.by_size:
        wins.setdefault(each.winner or "", []).append(each.name)
    if len(wins.keys() - {""}) > 1:
        where = [
            f"{k} from {v[0]} to {v[-1]}" if v[1:] else f"{k} at {v[0]}"
            for k, v in wins.items()
            if k
        ]
        message = f"The fastest candidate depends on the input size: {'; '.join(where)}."
        remedy = (
            "Check that these inputs have the same sizes as your real requests, or choose the "
            "provider by input size."
        )
        yield Finding("winner-depends-on-size", "info", message, remedy)
    for candidate in (each for each in selection.timed if each.new_shape_charge_ms):
        message = (
            f"On {candidate.label}, the first run at each new shape takes "
            f"{duration(candidate.new_shape_ms or 0)} longer. That adds "
            f"{duration(candidate.new_shape_charge_ms)} to its time per input."
        )
        remedy = "Pad your inputs to a few sizes, and run each size once at start-up."
        yield Finding("new-shapes-cost", "warning", message, remedy)


def _precision(selection: Selection) -> Iterator[Finding]:
    for each in selection.timed:
        if selection.stopped == "tight" or not (each.ci_ms and each.median_ms):
            continue
        if each.ci_ms[1] - each.ci_ms[0] > 4 * TIGHT * each.median_ms:
            message = (
                f"The median time of {each.label} is only approximate, because timing ended after "
                f"{counted(len(each.rounds), 'round')}. It is {duration(each.median_ms)}, with a "
                f"95% interval of {span(each.ci_ms)} ms."
            )
            remedy = "Close other programs, or raise `--budget`."
            yield Finding("wide-interval", "info", message, remedy)


def _of_candidate(each: CandidateResult, named: bool) -> Iterator[Finding]:
    if each.status == "unavailable":
        message = f"{each.label} is unavailable: {each.reason}."
        yield Finding(
            "provider-unavailable",
            "warning" if named else "info",
            message,
            each.remedy,
            subject=each.label,
            data={"provider": each.provider},
        )
    elif each.status == "failed":
        message = f"{each.label} failed on this model: {each.reason}."
        yield Finding(
            "provider-failed",
            "warning",
            message,
            each.remedy,
            subject=each.label,
            data={"provider": each.provider},
        )
    elif each.device and each.device.alike > 1 and ":" not in each.label:
        message = f"{each.provider} has {each.device.alike} devices; the first was measured."
        remedy = f"Compare them with `--provider {each.provider}:0 --provider {each.provider}:1`."
        yield Finding("several-devices", "info", message, remedy)


def _of_placement(each: CandidateResult) -> Iterator[Finding]:
    for finding in placement_findings(each.label, each.provider, each.operators):
        if not each.cpu_nodes:
            yield replace(
                finding,
                remedy="Run `workbench copies` to see how many bytes are copied for these nodes.",
            )
            continue
        worst = max(each.cpu_nodes, key=lambda node: (node.why != "shape", node.bytes_crossing))
        moved = sum(node.bytes_crossing for node in each.cpu_nodes)
        message = (
            f"{finding.message} Because of this, {size(moved)} is copied between host and device "
            "in each run."
        )
        if worst.why != "shape":
            message += f" The node that causes the most copying is '{worst.name}': {worst.detail}."
        remedy = _CPU_NODE_REMEDIES[worst.why]
        yield replace(finding, message=message, remedy=remedy)
