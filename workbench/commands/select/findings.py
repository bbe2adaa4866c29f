"""What a selection means for the user."""

from collections.abc import Iterator

from msgspec.structs import replace

from workbench.commands.select.result import CandidateResult, Selection
from workbench.eps import describe_provider
from workbench.measure.benchmark import TIGHT
from workbench.measure.failures import lacks_gpu, unused_providers
from workbench.measure.findings import placement_findings
from workbench.measure.statistics import MARGIN
from workbench.results.records import Finding, Severity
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
# An interval twice as wide as the one at which timing stops early is worth a remark.
_WIDE_INTERVAL_SHARE = 4 * TIGHT


def selection_findings(selection: Selection, named: bool, warming: list[str]) -> list[Finding]:
    """Return the findings about the ranking and each candidate.

    `named` says whether the user chose the providers. `warming` are the labels of the candidates
    that were still getting faster when their warm-up ended.
    """
    findings = [
        *_verdict(selection),
        *_wide_intervals(selection),
        *_winner_by_size(selection),
        *_new_shape_costs(selection),
    ]
    unused = []
    if not named:
        unused = [candidate for candidate in selection.candidates if _lacks_its_gpu(candidate)]
    findings += unused_providers([candidate.provider for candidate in unused])
    for candidate in selection.candidates:
        if candidate not in unused:
            findings += _of_candidate(candidate, named)
            findings += _of_placement(candidate)
    findings += _emulated(selection)
    for label in warming:
        message = f"{label} was still getting faster when its warm-up time ran out."
        remedy = "Raise `--budget`."
        findings.append(Finding("warm-up-unfinished", "info", message, remedy, subject=label))
    return findings


def _lacks_its_gpu(candidate: CandidateResult) -> bool:
    return candidate.status == "unavailable" and lacks_gpu(describe_provider(candidate.provider))


def _verdict(selection: Selection) -> Iterator[Finding]:
    if not selection.timed:
        return
    best = selection.timed[0]
    if selection.winner:
        remedy = f"Use {selection.winner}, and check at start-up that the session really has it."
        if best.provider == "cpu":
            remedy = f"Use {selection.winner} on this machine."
        time = {"median_ms": best.median_ms}
        yield Finding("winner", "info", selection.ranking, remedy, selection.winner, time)
        return

    message = (
        f"{selection.ranking} None of them is clearly more than {MARGIN:.0%} faster than the "
        "others."
    )
    comparisons = [candidate.against_fastest for candidate in selection.contenders]
    remedy = "Use the one that is simplest to ship, or raise `--budget` on a quieter machine."
    if all(versus and versus.verdict == "same" for versus in comparisons):
        remedy = "Use the one that is simplest to ship."
    labels = [candidate.label for candidate in selection.contenders]
    data = {"candidates": labels, "median_ms": best.median_ms}
    yield Finding("too-close-to-call", "info", message, remedy, data=data)


def _winner_by_size(selection: Selection) -> Iterator[Finding]:
    sizes_won: dict[str, list[str]] = {}
    for at_size in selection.by_size:
        if at_size.winner:
            sizes_won.setdefault(at_size.winner, []).append(at_size.name)
    if len(sizes_won) <= 1:
        return
    wins = []
    for label, sizes in sizes_won.items():
        if len(sizes) == 1:
            wins.append(f"{label} at {sizes[0]}")
        else:
            wins.append(f"{label} from {sizes[0]} to {sizes[-1]}")
    message = f"The fastest candidate depends on the input size: {'; '.join(wins)}."
    remedy = (
        "Check that these inputs have the same sizes as your real requests, or choose the "
        "provider by input size."
    )
    yield Finding("winner-depends-on-size", "info", message, remedy, data={"sizes_won": sizes_won})


def _new_shape_costs(selection: Selection) -> Iterator[Finding]:
    for candidate in selection.timed:
        if not candidate.new_shape_charge_ms:
            continue
        message = (
            f"On {candidate.label}, the first run at each new shape takes "
            f"{duration(candidate.new_shape_ms or 0)} longer. That adds "
            f"{duration(candidate.new_shape_charge_ms)} to its time per input."
        )
        remedy = "Pad your inputs to a few sizes, and run each size once at start-up."
        data = {"new_shape_ms": candidate.new_shape_ms, "charge_ms": candidate.new_shape_charge_ms}
        yield Finding("new-shapes-cost", "warning", message, remedy, candidate.label, data)


def _wide_intervals(selection: Selection) -> Iterator[Finding]:
    if selection.stopped == "tight":
        return
    for candidate in selection.timed:
        if not (candidate.ci_ms and candidate.median_ms):
            continue
        low, high = candidate.ci_ms
        if high - low <= _WIDE_INTERVAL_SHARE * candidate.median_ms:
            continue
        rounds = len(candidate.rounds)
        message = (
            f"The median time of {candidate.label} is only approximate, because timing ended after "
            f"{counted(rounds, 'round')}. It is {duration(candidate.median_ms)}, with a "
            f"95% interval of {span(candidate.ci_ms)} ms."
        )
        remedy = "Close other programs, or raise `--budget`."
        data = {"rounds": rounds, "median_ms": candidate.median_ms, "ci_ms": candidate.ci_ms}
        yield Finding("wide-interval", "info", message, remedy, candidate.label, data)


def _emulated(selection: Selection) -> Iterator[Finding]:
    ran = [row for row in selection.candidates if row.nodes]
    labels = [row.label for row in ran if row.evidence == "emulated"]
    if not labels:
        return
    message = (
        f"{' and '.join(labels)} ran on an emulated device. The node placement and outputs "
        "are real. The speed was not measured, because it would say nothing about real "
        "hardware."
    )
    remedy = "To measure the speed, run this on a machine that has the real device."
    yield Finding("emulated", "info", message, remedy, data={"candidates": labels})


def _of_candidate(candidate: CandidateResult, named: bool) -> Iterator[Finding]:
    label = candidate.label
    provider = candidate.provider
    data = {"provider": provider}
    if candidate.status == "unavailable":
        message = f"{label} is unavailable: {candidate.reason}."
        severity: Severity = "warning" if named else "info"
        yield Finding("provider-unavailable", severity, message, candidate.remedy, label, data)
    elif candidate.status == "failed":
        message = f"{label} failed on this model: {candidate.reason}."
        yield Finding("provider-failed", "warning", message, candidate.remedy, label, data)
    elif candidate.device and candidate.device.alike > 1 and ":" not in label:
        devices = candidate.device.alike
        message = f"{provider} has {devices} devices; the first was measured."
        remedy = f"Compare them with `--provider {provider}:0 --provider {provider}:1`."
        yield Finding("several-devices", "info", message, remedy, provider, {"devices": devices})


def _of_placement(candidate: CandidateResult) -> Iterator[Finding]:
    """The engine's findings on placement, with what the nodes on the CPU cost."""
    for finding in placement_findings(candidate.label, candidate.provider, candidate.operators):
        if not candidate.cpu_nodes:
            remedy = "Run `workbench copies` to see how many bytes are copied for these nodes."
            yield replace(finding, remedy=remedy)
            continue
        nodes = candidate.cpu_nodes
        worst = max(nodes, key=lambda node: (node.why != "shape", node.bytes_crossing))
        copied_bytes = sum(node.bytes_crossing for node in nodes)
        message = (
            f"{finding.message} Because of this, {size(copied_bytes)} is copied between host and "
            "device in each run."
        )
        data = {**finding.data, "copied_bytes": copied_bytes}
        if worst.why != "shape":
            message += f" The node that causes the most copying is '{worst.name}': {worst.detail}."
            data["worst_node"] = worst.name
        yield replace(finding, message=message, remedy=_CPU_NODE_REMEDIES[worst.why], data=data)
