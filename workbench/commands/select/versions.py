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
    for each in field:
        if each.target.provider.is_cpu:
            version = each.target.runtime.version
            is_ok = rows[each.target.label].status == "ok"
            is_right[version] = is_ok and is_right.get(version, True)
    right = [version for version in is_right if is_right[version]]
    if not right or len(right) == len(is_right):
        return findings
    advice = f"Or use ONNX Runtime {right[0]}, whose outputs are right."
    return [
        replace(each, remedy=f"{each.remedy} {advice}") if each.id == OPTIMIZER_FINDING else each
        for each in findings
    ]
