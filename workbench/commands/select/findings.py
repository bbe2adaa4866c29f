"""What a selection means for the user."""

from collections.abc import Iterator

from msgspec.structs import replace

from workbench.commands.select.result import CandidateResult, Selection
from workbench.measure.benchmark import TIGHT
from workbench.measure.findings import placement_findings
from workbench.measure.statistics import MARGIN
from workbench.results.records import Finding
from workbench.results.text import counted, duration, size, span

_CPU_NODE_REMEDIES = {
    "shape": "They are harmless; fixing the shapes folds them away.",
    "operator": "Replace that operator at export, or move it to the model's start or end.",
    "opset": "Export the model at an opset for which the provider has that kernel.",
    "type": "Export that part of the model in a type that the kernel takes.",
    "declined": "Check the node's attributes and shapes against the provider's documentation.",
    "unknown": "Look the operator up in the provider's documentation.",
}


def selection_findings(selection: Selection, named: bool, warming: list[str]) -> list[Finding]:
    findings = [*_verdict(selection), *_precision(selection), *_by_size(selection)]
    for candidate in selection.candidates:
        findings += _of_candidate(candidate, named)
        findings += _of_placement(candidate)
    if emulated := [each.label for each in selection.candidates if each.evidence == "emulated"]:
        message = (
            f"{' and '.join(emulated)} ran on software here. Placement and outputs are real, "
            "but speed would say nothing about hardware, so it was not timed."
        )
        remedy = "Run this on a machine that has the device to learn its speed."
        findings.append(Finding("emulated", "info", message, remedy))
    for label in warming:
        message = (
            f"{label} was still getting faster when its share of the budget for warm-up ended."
        )
        findings.append(Finding("warm-up-unfinished", "info", message, "Raise `--budget`."))
    return findings


def _verdict(selection: Selection) -> Iterator[Finding]:
    if selection.winner:
        remedy = f"Use {selection.winner}, and check at start-up that the session really has it."
        if selection.timed[0].provider == "cpu":
            remedy = f"Use {selection.winner} on this machine."
        yield Finding("winner", "info", selection.ranking, remedy)
    elif selection.timed:
        verdicts = {c.against_fastest.verdict for c in selection.contenders if c.against_fastest}
        message = f"{selection.ranking} None is surely more than {MARGIN:.0%} faster."
        remedy = "Take the one that is simplest to ship"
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
        message = f"Which is fastest depends on the input's size: {'; '.join(where)}."
        remedy = "Check that these inputs have the sizes of your real traffic, or route by size."
        yield Finding("winner-depends-on-size", "info", message, remedy)
    for candidate in (each for each in selection.timed if each.new_shape_charge_ms):
        message = (
            f"On {candidate.label}, the first run at each new shape takes "
            f"{duration(candidate.new_shape_ms or 0)} longer. That adds "
            f"{duration(candidate.new_shape_charge_ms)} to its time for an input."
        )
        remedy = "Pad your inputs to a few sizes, and run each size once at start-up."
        yield Finding("new-shapes-cost", "warning", message, remedy)


def _precision(selection: Selection) -> Iterator[Finding]:
    for each in selection.timed:
        if selection.stopped == "tight" or not (each.ci_ms and each.median_ms):
            continue
        if each.ci_ms[1] - each.ci_ms[0] > 4 * TIGHT * each.median_ms:
            message = (
                f"Timing ended after {counted(len(each.rounds), 'round')}, with the median "
                f"of {each.label} known only roughly: {duration(each.median_ms)}, "
                f"somewhere in {span(each.ci_ms)} ms."
            )
            remedy = "Close other programs, or raise `--budget`."
            yield Finding("wide-interval", "info", message, remedy)


def _of_candidate(each: CandidateResult, named: bool) -> Iterator[Finding]:
    if each.status == "unavailable":
        message = f"{each.label} is unavailable: {each.reason}."
        yield Finding("provider-unavailable", "warning" if named else "info", message, each.remedy)
    elif each.status == "failed":
        message = f"{each.label} failed on this model: {each.reason}."
        yield Finding("provider-failed", "warning", message, each.remedy)
    elif each.device and each.device.alike > 1 and ":" not in each.label:
        message = f"{each.provider} has {each.device.alike} devices; the first was measured."
        remedy = f"Compare them with `--provider {each.provider}:0 --provider {each.provider}:1`."
        yield Finding("several-devices", "info", message, remedy)


def _of_placement(each: CandidateResult) -> Iterator[Finding]:
    for finding in placement_findings(each.label, each.provider, each.operators):
        if not each.cpu_nodes:
            yield replace(finding, remedy="Run `workbench copies` to see how many bytes they move.")
            continue
        worst = max(each.cpu_nodes, key=lambda node: (node.why != "shape", node.bytes_crossing))
        moved = sum(node.bytes_crossing for node in each.cpu_nodes)
        message = f"{finding.message} They make {size(moved)} cross in each run."
        if worst.why != "shape":
            message += f" The costliest is '{worst.name}': {worst.detail}."
        remedy = _CPU_NODE_REMEDIES[worst.why]
        yield replace(finding, message=message, remedy=remedy)
