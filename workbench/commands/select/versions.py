"""Which version of ONNX Runtime avoids an optimizer that changes the outputs."""

from collections.abc import Mapping

from msgspec.structs import replace

from workbench.commands.select.entrants import Entrant
from workbench.commands.select.result import CandidateResult
from workbench.measure.self_checks import OPTIMIZER_FINDING
from workbench.results.records import Finding


def with_right_version(
    findings: list[Finding], field: list[Entrant], rows: Mapping[str, CandidateResult]
) -> list[Finding]:
    """The remedy also names a version in which every candidate on the CPU was right."""
    is_right: dict[str, bool] = {}
    for candidate in field:
        if candidate.target.provider.is_cpu:
            version = candidate.target.runtime.version
            is_ok = rows[candidate.target.label].status == "ok"
            is_right[version] = is_ok and is_right.get(version, True)
    right = [version for version in is_right if is_right[version]]
    if not right or len(right) == len(is_right):
        return findings
    advice = f"Or use ONNX Runtime {right[0]}, whose outputs are right."
    return [
        replace(finding, remedy=f"{finding.remedy} {advice}")
        if finding.id == OPTIMIZER_FINDING
        else finding
        for finding in findings
    ]
